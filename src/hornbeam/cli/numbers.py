"""Parses numbers: plain, with a decimal comma or grouped digits, or with a unit."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.arrow import TRIAL_CELL_COUNT, factorize, match_cells, to_numpy, try_cast
from hornbeam.cli.file_options import DecimalMark
from hornbeam.runtime.arrays import Array

DECIMAL_MARKS: tuple[DecimalMark, ...] = ("point", "comma")
_MAX_EXACT_INTEGER = 2**53
_SPACES = " '’\u00a0\u202f"
# The patterns that Python's re also uses have no Unicode classes.
_DIGITS = rf"[.,]?[0-9](?:[0-9.,{_SPACES}]*[0-9])?[.,]?(?:[eE][-+]?[0-9]+)?"
_MAGNITUDES = {
    mark: (
        rf"(?:[0-9]+[{sign}]?[0-9]*|[{sign}][0-9]+)(?:[eE][-+]?[0-9]+)?"
        rf"|[1-9][0-9]{{0,2}}(?:{groups})(?:[{sign}][0-9]*)?"
    )
    for mark, sign, groups in (
        ("point", ".", rf"(?:,[0-9]{{2}})*(?:[,{_SPACES}][0-9]{{3}})+"),
        ("comma", ",", rf"(?:[.{_SPACES}][0-9]{{3}})+"),
    )
}
_CURRENCY_CODES = "USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|KRW|SEK|NOK|DKK|PLN|BRL|MXN|ZAR"
_PREFIX = rf"[A-Z]{{0,2}}\p{{Sc}}|{_CURRENCY_CODES}"
# Without a space, only these are units: 12A and 3rd are codes.
_ATTACHED_SUFFIX = (
    rf"\p{{Sc}}|[%‰℃㎡]|°[CF]?|{_CURRENCY_CODES}|[mk]?g|lbs?|oz|[mck]?m[2²3³]?|mi|ft|m?l|m?s|min|h"
    r"|[kM]?Wh?|[kKMGT]B|km/h|mph|\p{Han}{1,2}|\p{Hangul}{1,2}"
)
_SUFFIX = rf" [\pL°][\pL/²³.]{{0,11}}[23]?| ?(?:{_ATTACHED_SUFFIX})"
_DECORATED_NUMBER = (
    rf"^(?P<sign>[-+(]?)(?P<prefix>(?:{_PREFIX})?) ?(?P<inner_sign>[-(]?)(?P<digits>{_DIGITS})"
    rf"(?P<inner_end>[-)]?)(?P<suffix>(?:{_SUFFIX})?)(?P<end>\)?)$"
)
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_SURVEYED_NUMBER = re.compile(rf"[^0-9.,]{{0,5}}({_DIGITS})[^0-9]{{0,12}}")
# These scale a number, so a column without them cannot be compared with one that has them.
_MULTIPLIER = re.compile(
    r"(?i).*(‰|[千万萬億亿천만억]|\b(k|mn?|bn?|mio|mrd|tsd|bp|thousand|\w+llion)\b).*"
)


class AmbiguousNumberError(Exception):
    """The cell at ``index`` has a different value with each decimal mark."""

    def __init__(self, index: int) -> None:
        self.index = index


@dataclass(frozen=True)
class DecimalConvention:
    """The decimal ``marks`` that a file may have, and the ``default`` for cells such as 1.234.

    Without a ``default`` such cells are refused, but with ``assumes_plain`` only those like 1,234.
    """

    marks: tuple[DecimalMark, ...] = DECIMAL_MARKS
    default: DecimalMark | None = None
    assumes_plain: bool = False


def detect_decimal_marks(columns: Iterable[Collection[str]]) -> set[DecimalMark]:
    """Return each mark that is the only one under which all cells of some column are numbers."""
    found: set[DecimalMark] = set()
    for cells in columns:
        text = "".join(cells)
        if "," not in text and ("." not in text or "point" in found):
            continue
        matches = [_SURVEYED_NUMBER.fullmatch(cell) for cell in cells]
        digits = [match[1] for match in matches if match]
        marks = [
            mark
            for mark in DECIMAL_MARKS
            if all(re.fullmatch(_MAGNITUDES[mark], cell) for cell in digits)
        ]
        if len(marks) == 1 and len(digits) == len(matches):
            found.update(marks)
    return found


def is_multiplier(unit: str) -> bool:
    return unit != "m" and _MULTIPLIER.fullmatch(unit) is not None


def parse_plain_numbers(cells: pa.Array) -> Array | None:
    """Whole numbers become integers, with every digit. None if some cell is not a plain number."""
    values = try_cast(cells, pa.float64())
    if values is None or not len(values):
        return values
    if not all((np.rint(part) == part).all() for part in (values[:TRIAL_CELL_COUNT], values)):
        return values
    if np.abs(values).max() < _MAX_EXACT_INTEGER:
        return values.astype(np.int64)
    exact = (try_cast(cells, kind) for kind in (pa.int64(), pa.uint64()))
    return next((integers for integers in exact if integers is not None), values)


def _parse_digits(cells: pa.Array, mark: DecimalMark) -> Array | None:
    """Parse cells whose grouping is valid for ``mark``."""
    separators = f"[{',' if mark == 'point' else '.'}{_SPACES}]"
    if match_cells(cells, separators).any():
        cells = pc.replace_substring_regex(cells, separators, "")
    return parse_plain_numbers(pc.replace_substring(cells, ",", "."))


def _normalize_characters(cells: pa.Array) -> pa.Array:
    """Replace full-width digits and typographic minus signs and spaces. NFKC would turn ² to 2."""
    if not pc.string_is_ascii(cells).false_count:
        return cells
    cells = pc.replace_substring_regex(cells, "[−–－]", "-")
    cells = pc.replace_substring_regex(cells, "[\u00a0\u202f\u2009]", " ")
    if match_cells(cells, "[０-９％]").any():
        for character in "０１２３４５６７８９．，＋％":
            cells = pc.replace_substring(cells, character, chr(ord(character) - 0xFEE0))
    return cells


@dataclass(frozen=True)
class NumberTokens:
    """Cells split into unsigned ``digits``, ``signs`` and units.

    A sign is 0 where the cell is not a number. ``unit_codes`` are indexes into ``units``.
    """

    digits: pa.Array
    signs: Array
    unit_codes: Array
    units: list[str]

    @classmethod
    def from_cells(cls, cells: pa.Array) -> "NumberTokens":
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.combine_chunks()
        # A cell that does not match has empty fields.
        groups = pc.extract_regex(_normalize_characters(cells), _DECORATED_NUMBER)
        digits = groups.field("digits")
        sign_codes, signs = _concatenate_fields(groups, "sign", "inner_sign", "inner_end", "end")
        unit_codes, spellings = _concatenate_fields(groups, "prefix", "suffix")
        # "1 month" and "2 months" have one unit.
        singular = [re.sub(r"(?<=[a-z]{2})s$", "", unit.strip()) for unit in spellings]
        units, merged_codes = np.unique(np.array(singular, str), return_inverse=True)
        sign_values = np.array([_SIGNS.get(sign, 0) for sign in signs], np.int8)[sign_codes]
        sign_values[to_numpy(groups.is_null())] = 0
        return cls(digits, sign_values, merged_codes[unit_codes], units.tolist())

    def find_modal_unit(self) -> str:
        counts = np.bincount(self.unit_codes[self.signs != 0], minlength=1)
        return self.units[counts.argmax()]

    def match_unit(self, unit: str) -> Array:
        has_unit = np.array([candidate == unit for candidate in self.units])
        return has_unit[self.unit_codes] & (self.signs != 0)

    def match_mark(self, mark: DecimalMark) -> Array:
        return match_cells(self.digits, f"^(?:{_MAGNITUDES[mark]})$")

    def to_values(self, mark: DecimalMark) -> Array | None:
        """Every cell must satisfy `match_mark`."""
        values = _parse_digits(self.digits, mark)
        return values if values is None or (self.signs > 0).all() else values * self.signs


def _concatenate_fields(groups: pa.StructArray, *names: str) -> tuple[Array, list[str]]:
    """Return each row's index among the distinct concatenations of the fields, and those."""
    fields = [groups.field(name) for name in names]
    separator = pc.utf8_slice_codeunits(fields[0], 0, 0)
    codes, distinct = factorize(pc.binary_join_element_wise(*fields, separator))
    return codes, distinct.to_pylist()


class NumberParser:
    """Parses one column, batch after batch. A batch fixes the mark and the unit for later ones.

    Attributes:
        marks: The decimal marks that are consistent with the cells so far.
        unit: The unit of the cells so far, "" for none, or None before the first cell.
    """

    def __init__(self, convention: DecimalConvention) -> None:
        self.marks, self._default = convention.marks, convention.default
        self._assumes_plain = convention.assumes_plain or convention.default == "point"
        self.unit: str | None = None

    @property
    def accepts_plain_fractions(self) -> bool:
        is_point = self.marks == ("point",) or (len(self.marks) > 1 and self._assumes_plain)
        return is_point and not self.unit

    def record_plain_fractions(self) -> None:
        self.marks, self.unit = ("point",), ""

    def parse(self, cells: pa.Array) -> Array | None:
        """Parse trimmed cells without nulls. None if some cell is not a number."""
        if not len(cells):
            return np.zeros(0)
        if not self.unit and (values := parse_plain_numbers(cells)) is not None:
            if self.marks == ("point",) or not pc.any(pc.match_substring(cells, ".")).as_py():
                self.unit = ""
                return values
            if self.accepts_plain_fractions:
                self.record_plain_fractions()
                return values
        # Matching is much faster than splitting into tokens.
        pattern = f"^[-+]?(?:{_MAGNITUDES[self.marks[0]]})$"
        if len(self.marks) == 1 and not self.unit and match_cells(cells, pattern).all():
            self.unit = ""
            return _parse_digits(cells, self.marks[0])
        for part in (cells[:TRIAL_CELL_COUNT], cells):
            tokens = NumberTokens.from_cells(part)
            unit = tokens.find_modal_unit() if self.unit is None else self.unit
            if not tokens.match_unit(unit).all():
                return None
        marks = tuple(mark for mark in self.marks if tokens.match_mark(mark).all())
        if len(marks) > 1 and (has_mark := match_cells(tokens.digits, "[.,]")).any():
            is_plain = self._assumes_plain and not match_cells(tokens.digits, ",").any()
            if self._default is None and not is_plain:
                raise AmbiguousNumberError(int(has_mark.argmax()))
            marks = (self._default or "point",)
        if not marks:
            return None
        self.marks, self.unit = marks, unit
        return tokens.to_values(marks[0])

    def find_invalid_cell(self, cells: pa.Array) -> tuple[int, str | None]:
        """Return the index of the first cell that `parse` rejects, and the unit of the others.

        The unit is None if the cell is not a number with any unit or mark.
        """
        tokens = NumberTokens.from_cells(cells)
        unit = tokens.find_modal_unit() if self.unit is None else self.unit
        has_mark = max(map(tokens.match_mark, self.marks), key=np.count_nonzero)
        is_infinite = match_cells(cells, "(?i)^[-+]?inf(inity)?$")
        is_valid = has_mark & tokens.match_unit(unit)
        # Infinity is valid only among plain numbers, so any other cell is reported first.
        is_tolerated = is_valid | is_infinite
        index = int((is_valid if is_tolerated.all() else is_tolerated).argmin())
        return index, unit if tokens.signs[index] else None
