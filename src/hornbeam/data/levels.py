"""The key of a category level, and the rules that match a level that has no exact match."""

import functools
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from hornbeam.data.raw import RawColumn, find_used_indexes, used_levels
from hornbeam.data.spellings import (
    BLANK_FORM,
    count_leading_zeros,
    list_normal_forms,
    normalize_text,
    normalize_texts,
)
from hornbeam.data.times import (
    TIME_KINDS,
    detect_time_kind,
    format_times,
    get_time_kind,
    parse_times,
)
from hornbeam.runtime.arrays import Array

LevelKind = Literal["text", "number", "mixed", "datetime", "duration"]

UNSEEN = -1.0
# Codes below `UNSEEN` stand for levels that are refused.
MISTYPED = -2.0
AMBIGUOUS = -3.0
# The size of an ONNX graph is quadratic in this, so a longer level must match exactly.
MAX_FORM_LENGTH = 255
# With p = x * FLOAT32_SPLITTER, p - (p - x) is x rounded to 24 bits. SQLite has no float32.
FLOAT32_SPLITTER = 2.0**29 + 1
FLOAT32_LIMIT = 2.0**128
_MIN_BULK_LEVELS = 16
_HEAD_ROW_COUNT = 128


def round_to_float32(number: float) -> float:
    if not abs(number) < FLOAT32_LIMIT:
        return number
    product = number * FLOAT32_SPLITTER
    return product - (product - number)


def read_level_times(raw: RawColumn, kind: str) -> tuple[Array, Array]:
    """The levels of a category as times, and a mask of those that are not of this ``kind``."""
    if raw.times is not None and get_time_kind(raw.times) == kind:
        return raw.times, np.zeros(len(raw.times), bool)
    if raw.times is not None:
        return parse_times([None] * len(raw.times), kind)[0], ~np.isnat(raw.times)
    return parse_times(raw.levels, kind)


def _find_first_text(raw: RawColumn) -> str:
    """A value that is not blank, or "". The whole column is scanned only if its head has none."""
    indexes = (index for index in raw.values[:_HEAD_ROW_COUNT].tolist() if index >= 0)
    head = (level for index in indexes if (level := raw.levels[index]) is not None)

    def find_text(levels: Iterable[Any]) -> str:
        return next(filter(None, (str(level).strip(" ") for level in levels)), "")

    return find_text(head) or find_text(used_levels(raw))


def find_distinct_times(raw: RawColumn) -> RawColumn | None:
    """The levels in use as times, or None unless all of them are times or ISO 8601 text."""
    if not (text := _find_first_text(raw)):
        return None
    kind: Any = detect_time_kind(text) if raw.times is None else get_time_kind(raw.times)
    if kind is None:
        return None
    indexes = np.array(find_used_indexes(raw))
    times, is_invalid = (array[indexes] for array in read_level_times(raw, kind))
    return None if is_invalid.any() else RawColumn(kind, times[~np.isnat(times)])


def list_keys(raw: RawColumn, level_kind: LevelKind | None) -> Sequence[Any]:
    """The key of each level of a category, as `Column.categories` stores it. None is missing."""
    if level_kind in TIME_KINDS:
        return format_times(read_level_times(raw, level_kind)[0])
    return raw.levels


def infer_level_kind(keys: Iterable[Any], previous: LevelKind | None) -> LevelKind | None:
    """The kind of a column that has ``keys`` in addition to levels of the ``previous`` kind."""
    if previous in TIME_KINDS:
        return previous
    kinds: set[Any] = {"text" if key_type is str else "number" for key_type in set(map(type, keys))}
    kinds |= {previous} - {None}
    return "mixed" if len(kinds) > 1 else next(iter(kinds), None)


def _index_codes(pairs: Iterable[tuple[Any, float]]) -> dict[Any, float]:
    """A key that is paired with two codes is `AMBIGUOUS`."""
    index: dict[Any, float] = {}
    for key, code in pairs:
        if index.setdefault(key, code) != code:
            index[key] = AMBIGUOUS
    return index


class LevelMatcher:
    """Matches levels to the categories of a column with `Column.key_version` 2.

    ``codes`` maps each category to its code. The SQL and ONNX writers export `aliases`, `forms`
    and `rounds_to_float32`, which with ``codes`` determine every match.

    A column ``is_open_ended`` if it had rare levels, as typed text has. Its categories that differ
    only in padding, case or width are then taken as one word, whose new spellings match the first.
    """

    def __init__(
        self,
        codes: dict[Any, float],
        level_kind: LevelKind,
        training_levels: Collection[Any],
        is_open_ended: bool,
    ) -> None:
        self._codes, self._level_kind, self._training_levels = codes, level_kind, training_levels
        self._is_open_ended = is_open_ended
        self._has_text = level_kind in ("text", "mixed")

    @functools.cached_property
    def forms(self) -> dict[str, float]:
        """The code for each normal form. Blank text is missing, unless a category is blank."""
        if not self._has_text:
            return {}
        pairs, first_codes = [], dict[tuple[str, int], float]()
        for category, own_code in self._codes.items():
            for form in list_normal_forms(category):
                code = own_code if len(form) <= MAX_FORM_LENGTH else AMBIGUOUS
                if self._is_open_ended:
                    code = first_codes.setdefault((form, count_leading_zeros(str(category))), code)
                pairs.append((form, code))
        forms = _index_codes(pairs)
        forms.setdefault(BLANK_FORM, math.nan)
        return forms

    @functools.cached_property
    def _fractions(self) -> list[float]:
        """The categories that are floats other than integer ids."""
        floats = (key for key in self._codes if type(key) is float and math.isfinite(key))
        is_numeric = self._level_kind == "number"
        return [key for key in floats if key % 1 or abs(key) >= 2**64] if is_numeric else []

    @functools.cached_property
    def rounds_to_float32(self) -> bool:
        """Whether the categories are float32 values, so that a level is rounded to match them."""
        return bool(self._fractions) and all(round_to_float32(key) == key for key in self._codes)

    @functools.cached_property
    def _float32_codes(self) -> dict[float, float]:
        """The code for the float32 value of each float64 category."""
        rounded = ((round_to_float32(key), self._codes[key]) for key in self._fractions)
        return _index_codes(pair for pair in rounded if pair[0] not in self._codes)

    @functools.cached_property
    def rare_spellings(self) -> tuple[Any, ...]:
        """Training levels that are not categories, and stay unseen although they resemble one.

        They were pooled as rare. A model must not refuse its training rows as ambiguous, and
        "007" beside "7" in one table is evidence of two different ids.
        """
        categories = list(self._codes)

        def is_distinct(level: Any) -> bool:
            code = self._match_inexactly(level)
            if not code >= 0:
                return code == AMBIGUOUS
            category = str(categories[int(code)])
            return self._has_text and (
                count_leading_zeros(str(level)) != count_leading_zeros(category)
            )

        pooled = (level for level in self._training_levels if level not in self._codes)
        return tuple(filter(is_distinct, pooled))

    @functools.cached_property
    def aliases(self) -> dict[Any, float]:
        """The code for each level that is matched exactly although it is not a category."""
        return self._float32_codes | dict.fromkeys(self.rare_spellings, UNSEEN)

    @functools.cached_property
    def _time_codes(self) -> dict[Any, float]:
        """The code for the key of each text category that spells a time."""
        return _index_codes(
            (key, code)
            for kind in TIME_KINDS
            for key, code in zip(
                format_times(parse_times(list(self._codes), kind)[0]),
                self._codes.values(),
                strict=True,
            )
            if key is not None
        )

    def _match_inexactly(self, level: Any) -> float:
        is_text = isinstance(level, str)
        if self._level_kind == "mixed" or (is_text and self._has_text):
            return self.forms.get(normalize_text(str(level)), UNSEEN)
        if is_text or self._level_kind != "number":
            return MISTYPED
        if self.rounds_to_float32:
            return self._codes.get(round_to_float32(level), UNSEEN)
        return self._float32_codes.get(level, UNSEEN)

    def match_level(self, level: Any) -> float:
        """The code of a `plain_level` that is neither missing nor a category."""
        code = self._match_inexactly(level)
        return code if code in (UNSEEN, MISTYPED) else self.aliases.get(level, code)

    def match_levels(self, raw: RawColumn) -> list[float]:
        """The code of each level of a category."""
        if self._level_kind in TIME_KINDS:
            return self._match_times(raw)
        keys = raw.levels
        codes: list[Any] = list(map(self._codes.get, keys))
        if None not in codes:
            return codes
        indexes = [index for index, code in enumerate(codes) if code is None]
        if self._has_text and len(indexes) >= _MIN_BULK_LEVELS:
            texts = [keys[index] for index in indexes]
            if set(map(type, texts)) == {str}:
                # Most such levels are new ids, which need no call of `match_level`.
                is_near = map(self.forms.__contains__, normalize_texts(texts))
                indexes = list(itertools.compress(indexes, is_near))
                codes = [UNSEEN if code is None else code for code in codes]
        for index in indexes:
            level = keys[index]
            codes[index] = math.nan if level is None or level != level else self.match_level(level)
        if raw.times is not None and self._has_text:
            pairs = zip(format_times(raw.times), codes, strict=True)
            return [self._time_codes.get(key, code) if code < 0 else code for key, code in pairs]
        return codes

    def _match_times(self, raw: RawColumn) -> list[float]:
        times, is_invalid = read_level_times(raw, self._level_kind)
        return [
            MISTYPED if invalid else math.nan if key is None else self._codes.get(key, UNSEEN)
            for key, invalid in zip(format_times(times), is_invalid.tolist(), strict=True)
        ]
