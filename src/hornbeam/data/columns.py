"""What a model remembers about one column, and how that column's values become floats."""

import bisect
import functools
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hornbeam.data.levels import (
    AMBIGUOUS,
    MISTYPED,
    LevelKind,
    LevelMatcher,
    find_distinct_times,
    infer_level_kind,
    list_keys,
    read_level_times,
)
from hornbeam.data.levels import UNSEEN as UNSEEN
from hornbeam.data.profile import ColumnProfile
from hornbeam.data.raw import (
    FEW_CELLS,
    Kind,
    Levels,
    Name,
    RawColumn,
    as_category,
    as_numbers,
    find_used_indexes,
    used_levels,
)
from hornbeam.data.times import NANOSECONDS_PER_SECOND, TIME_KINDS, get_time_kind, split_seconds
from hornbeam.errors import DataError, DataTypeError, ParameterError
from hornbeam.runtime.arrays import Array

MAX_SPECIAL_VALUES = 64
_MAX_KNOTS = 65_535
_MOST_KNOTTED_VALUES = 1 << 20
_EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class Column:
    """A number stays itself, a time becomes seconds since 1970 in UTC, and a category becomes its
    position in ``categories``, or `UNSEEN`. Missing is NaN.

    Where floats would merge training values (large integers, nanoseconds), a value becomes the
    number of ``knots`` below it instead, and special value ``k`` becomes ``-1 - k``.
    ``single_precision`` records that the special values were rounded to float32 in training.
    A ``blank`` column had no value in training, so its type is unknown and no tree uses it.
    ``profile`` is None in an imported model, and in a file of format version 1.

    Only a category has the remaining fields. With ``key_version`` 1 a level matches by equality
    alone, as in format version 1, imported models and the drop-in modules. With 2 it follows
    `LevelMatcher`, and ``level_kind`` is the type of the training levels (None if there were
    none). An ``ordered`` column has all its declared levels as ``categories``, in their order.
    ``training_levels`` still holds the levels that are later removed from ``categories``.
    """

    name: Name
    kind: Kind = "number"
    categories: tuple[str | int | float, ...] = ()
    special_values: tuple[int | float, ...] = ()
    special_labels: tuple[str, ...] = ()
    single_precision: bool = False
    knots: tuple[int, ...] = ()
    blank: bool = field(default=False, kw_only=True)
    profile: ColumnProfile | None = field(default=None, kw_only=True, compare=False, repr=False)
    # These are not in the repr, of which the checkpoints of format version 1 hold a digest.
    key_version: int = field(default=1, kw_only=True, repr=False)
    level_kind: LevelKind | None = field(default=None, kw_only=True, repr=False)
    ordered: bool = field(default=False, kw_only=True, repr=False)
    training_levels: tuple[Any, ...] = field(default=(), kw_only=True, compare=False, repr=False)

    @functools.cached_property
    def codes(self) -> dict[Any, float]:
        return {category: float(code) for code, category in enumerate(self.categories)}

    @functools.cached_property
    def has_text(self) -> set[bool]:
        """For the levels in training, whether each was text. The key of a time is text."""
        if self.level_kind is not None:
            return {True, False} if self.level_kind == "mixed" else {self.level_kind != "number"}
        return {isinstance(category, str) for category in self.categories}

    @functools.cached_property
    def matcher(self) -> LevelMatcher | None:
        """None if levels match by equality alone."""
        if self.level_kind is None:
            return None
        is_open_ended = bool(self.profile and self.profile.unseen_share)
        return LevelMatcher(self.codes, self.level_kind, self.training_levels, is_open_ended)

    @functools.cached_property
    def encoded_special_values(self) -> Array:
        if self.knots:
            return -1.0 - np.arange(len(self.special_values))
        return np.array(self.special_values, np.float64)

    @property
    def passes_through(self) -> bool:
        """Whether a float in this column is its own encoding."""
        return self.kind == "number" and not self.special_values and not self.knots

    def encode(self, raw: RawColumn) -> Array:
        """float32 or float64, sharing the input's memory where nothing changes."""
        if self.kind == "category":
            return self._encode_category(raw)
        if self.blank and raw.kind != self.kind:
            return np.full(len(raw.values), np.nan)
        if raw.kind == "category" and self.kind in TIME_KINDS:
            return self._encode_time_levels(raw)
        if raw.kind == "category":
            raw = as_numbers(raw, self.name)
        if raw.kind != self.kind:
            if all_missing(raw):
                return np.full(len(raw.values), np.nan)
            raise DataTypeError(
                f"column {self.name!r} held {self.kind}s at fit, but now holds {raw.kind}s"
            )
        values = self._rank(raw) if self.knots else to_floats(raw.values)
        if self.special_values:
            values = self._mark_special_values(raw.values, values)
        return values if raw.missing is None else np.where(raw.missing, np.nan, values)

    def _encode_time_levels(self, raw: RawColumn) -> Array:
        times, is_invalid = read_level_times(raw, self.kind)
        if is_invalid.any() and (rows := np.append(is_invalid, False)[raw.values]).any():
            example = "2024-01-31T13:05:00" if self.kind == "datetime" else "13:05:00"
            raise DataTypeError(
                f"column {self.name!r} held {self.kind}s at fit, but now holds text "
                f"({raw.levels[raw.values[rows.argmax()]]!r}) that is not of the form {example!r}. "
                "If the column holds categories, list it in categorical_features"
            )
        encoded = self.encode(RawColumn(self.kind, times, np.isnat(times)))
        return np.append(encoded, np.nan).take(raw.values)

    def code_of(self, level: Any) -> float:
        """The encoding of a `plain_level`. Below `UNSEEN` if only `encode` can decide."""
        code = self.codes.get(level)
        if code is not None:
            return code
        if level is None or level != level:
            return np.nan
        if self.matcher is not None:
            return self.matcher.match_level(level)
        return UNSEEN if isinstance(level, str) in self.has_text or not self.codes else MISTYPED

    def _codes_of(self, raw: RawColumn) -> Array:
        """The code of each level, with a NaN appended for position -1."""
        levels, matcher = raw.levels, self.matcher
        known = levels.encoded if isinstance(levels, Levels) else None
        if known is not None and known[0] is self:
            return known[1]
        dtype = np.float32 if len(self.categories) < 2**24 else np.float64
        codes = map(self.code_of, levels) if matcher is None else matcher.match_levels(raw)
        lookup = np.array([*codes, np.nan], dtype)
        if isinstance(levels, Levels):
            levels.encoded = self, lookup
        return lookup

    def _select_levels(self, raw: RawColumn) -> RawColumn:
        if raw.version1_levels is None or self.key_version > 1:
            return raw
        return replace(raw, levels=raw.version1_levels)

    def _encode_category(self, raw: RawColumn) -> Array:
        raw = self._select_levels(_cheap_levels(raw))
        codes = self._codes_of(raw).take(raw.values)
        if np.count_nonzero(is_refused := codes < UNSEEN):
            row = is_refused.argmax()
            raise self._build_level_error(raw.levels[raw.values[row]], codes[row])
        return codes

    def _build_level_error(self, level: Any, code: float) -> DataError:
        if code == AMBIGUOUS:
            similar = (
                category
                for category in self.categories
                if replace(self, categories=(category,), training_levels=()).code_of(level)
                != UNSEEN
            )
            return DataError(
                f"column {self.name!r} holds {level!r}, which is not a category but resembles "
                f"{list(itertools.islice(similar, 2))}: spell it exactly as in training"
            )
        expected = f"such as {self.categories[0]!r}" if self.categories else f"({self.level_kind})"
        return DataTypeError(
            f"column {self.name!r} had categories {expected} at fit, but now holds {level!r}, "
            "which is of another type"
        )

    @functools.cached_property
    def _knots_by_type(self) -> dict[Any, tuple[int, Array]]:
        """For each integer type so far: how many knots lie below its range, and those within."""
        return {}

    def _rank(self, raw: RawColumn) -> Array:
        values = _exact_values(raw.values)
        if values.dtype.kind == "f":
            if (np.abs(values[np.isfinite(values)]) >= np.float64(_EXACT_INTEGERS)).any():
                raise DataTypeError(
                    f"column {self.name!r} held integers too large for floats at fit, but now "
                    "holds floats, which have lost digits: pass it as (nullable) integers"
                )
            ranks = np.searchsorted(np.array(self.knots, np.float64), values)
            return np.where(np.isnan(values), np.nan, ranks)
        if values.dtype not in self._knots_by_type:
            limits = np.iinfo(values.dtype)
            below = bisect.bisect_left(self.knots, limits.min)
            inside = self.knots[below : bisect.bisect_right(self.knots, limits.max)]
            self._knots_by_type[values.dtype] = below, np.array(inside, values.dtype)
        below, knots = self._knots_by_type[values.dtype]
        return below + np.searchsorted(knots, values).astype(np.float64)

    def _mark_special_values(self, original: Array, values: Array) -> Array:
        rounded = self.single_precision or (
            original.dtype.itemsize == 4 and original.dtype.kind == "f"
        )
        if not (rounded or self.knots):
            return values
        codes = self.special_values
        if rounded:
            with np.errstate(over="ignore"):
                codes = tuple(np.array(codes, np.float32).astype(np.float64))
            if len(set(codes)) < len(codes):
                raise DataError(
                    f"float32 cannot tell the special values of column {self.name!r} apart"
                )
        values = values.astype(np.float64)
        for code, encoded in zip(codes, self.encoded_special_values, strict=True):
            values[original == code] = encoded
        return values

    def with_categories_of(self, raw: RawColumn) -> "Column":
        """The column with any new categories appended, so that the old codes still hold."""
        if self.blank:
            return replace(self, blank=all_missing(raw))
        raw = self._select_levels(as_category(raw))
        if self.key_version > 1:
            return self._append_keys(raw)
        new = {level for level in used_levels(raw) if level not in self.codes}
        return replace(self, categories=(*self.categories, *_sort_levels(new)))

    def _append_keys(self, raw: RawColumn) -> "Column":
        order = None if raw.read_order is None else raw.read_order()
        raw = raw if order is None else order
        indexes, level_kind = find_used_indexes(raw), self.level_kind
        if level_kind is not None:
            # A level that already matches keeps its code, so the earlier trees keep its score.
            codes = self._codes_of(raw)
            indexes = [index for index in indexes if codes[index] < 0]
        elif indexes and raw.times is not None:
            level_kind = get_time_kind(raw.times)
        keys = dict.fromkeys(map(list_keys(raw, level_kind).__getitem__, indexes))
        keys.pop(None, None)
        if not keys:
            return self
        new = tuple(_sort_levels(keys) if order is None else keys)
        return replace(
            self,
            categories=self.categories + new,
            level_kind=infer_level_kind(new, level_kind),
            training_levels=self.training_levels + new,
            # Earlier trees score a later level as unseen, which is outside the order.
            ordered=order is not None and self.level_kind is None,
        )


def _sort_levels(levels: Collection[Any]) -> list[Any]:
    """Numbers, then text."""
    numbers = [level for level in levels if not isinstance(level, str)]
    return sorted(numbers) + sorted(level for level in levels if isinstance(level, str))


def infer_column(
    name: Name,
    raw: RawColumn,
    categorical: bool,
    special: Mapping[Any, str],
    format_version: int = 2,
) -> Column:
    if special and (categorical or raw.kind != "number"):
        raise ParameterError(f"special_values names column {name!r}, which does not hold numbers")
    if raw.kind == "category" and not (categorical or raw.is_declared):
        if format_version > 1:
            raw = find_distinct_times(raw) or raw
        elif raw.times is not None and str not in map(type, raw.levels):
            raw = as_numbers(raw, name)  # Arrow's periods
    if categorical or raw.kind == "category":
        column = Column(name, "category", key_version=format_version).with_categories_of(raw)
        if len(column.has_text) > 1 and not categorical:
            raise DataTypeError(
                f"column {name!r} mixes numbers ({column.categories[0]!r}) and text "
                f"({column.categories[-1]!r}): clean it, or list it in categorical_features"
            )
        return column
    if not special and all_missing(raw.take(slice(1))) and all_missing(raw):
        return Column(name, raw.kind, blank=True)
    if len(special) > MAX_SPECIAL_VALUES:
        raise ParameterError(f"column {name!r} has over {MAX_SPECIAL_VALUES} special_values")
    single = bool(special) and raw.values.dtype.kind == "f" and raw.values.dtype.itemsize == 4
    return Column(
        name, raw.kind, (), tuple(special), tuple(special.values()), single, _knots(raw, special)
    )


def _cheap_levels(raw: RawColumn) -> RawColumn:
    """Like `as_category`, but spares a sort where levels that repeat or go unused allow it."""
    values = raw.values
    if raw.kind != "number" or raw.missing is not None:
        return as_category(raw)
    if len(values) <= FEW_CELLS:
        return RawColumn("category", np.arange(len(values)), None, values.tolist())
    low, high = np.fmin.reduce(values).item(), np.fmax.reduce(values).item()
    if 0 <= low <= high < len(values) // 4:
        codes = np.where(values == values, values, np.int8(-1)).astype(np.intp)
        if not ((codes != values) & (codes >= 0)).any():
            return RawColumn("category", codes, None, range(int(high) + 1))
    return as_category(raw)


def all_missing(raw: RawColumn) -> bool:
    if raw.kind == "category":
        return not used_levels(raw)
    present = raw.present()
    return bool((present != present).all())


def to_floats(values: Array) -> Array:
    """Numbers as native floats, wide enough to hold them; times as seconds, whatever their unit."""
    if values.dtype.kind in "Mm":
        seconds, nanoseconds = split_seconds(values)
        return seconds + nanoseconds / NANOSECONDS_PER_SECOND
    narrow = values.dtype.itemsize <= (4 if values.dtype.kind == "f" else 2)
    return values.astype(np.float32 if narrow else np.float64, copy=False)


def _exact_values(values: Array) -> Array:
    """Times as nanoseconds, clipped to the years that 64 bits can hold."""
    if values.dtype.kind not in "Mm":
        return values.astype(np.int8) if values.dtype == bool else values
    seconds, nanoseconds = split_seconds(values)
    limit = np.iinfo(np.int64).max // NANOSECONDS_PER_SECOND - 1
    return np.clip(seconds, -limit, limit) * NANOSECONDS_PER_SECOND + nanoseconds


def may_merge(values: Array) -> bool:
    """Whether float64 might be too coarse for these values."""
    if values.dtype.kind in "Mm":
        # Until the year 2106, float64 seconds tell microseconds apart.
        seconds, nanoseconds = split_seconds(values)
        is_far = (np.abs(seconds) >= 2**32).any()
        return bool((nanoseconds if is_far else nanoseconds % 1000).any())
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or values.size == 0:
        return False
    return max(int(values.max()), -int(values.min())) > _EXACT_INTEGERS


def thinned(distinct: RawColumn) -> RawColumn:
    """Enough of a column's distinct integers or times to place its knots.

    Those with the least hashes are kept, so thinning parts and then their union changes nothing.
    """
    values = distinct.values
    if len(values) <= _MOST_KNOTTED_VALUES or distinct.kind == "category":
        return distinct
    hashes = _exact_values(values).astype(np.uint64)
    for _ in range(2):
        hashes = (hashes ^ (hashes >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return distinct.take(hashes < np.partition(hashes, _MOST_KNOTTED_VALUES)[_MOST_KNOTTED_VALUES])


def _knots(raw: RawColumn, special: Mapping[Any, str]) -> tuple[int, ...]:
    present = raw.present()
    if not may_merge(present):
        return ()
    distinct = thinned(RawColumn(raw.kind, raw.distinct())).values
    if np.diff(to_floats(distinct)).all():
        return ()
    exact = _exact_values(distinct)
    for code in special:
        exact = exact[exact != code]
    midpoints = (exact[:-1] >> 1) + (exact[1:] >> 1) + (exact[:-1] & exact[1:] & 1)
    step = -(-len(midpoints) // _MAX_KNOTS) or 1
    return tuple(midpoints[::step].tolist()) or (int(distinct[0]),)
