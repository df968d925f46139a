"""What a column of text holds: numbers, times or categories. An ambiguous column is refused."""

import contextlib
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.arrow import (
    TRIAL_CELL_COUNT,
    factorize,
    from_numpy,
    from_texts,
    match_cells,
    to_numpy,
    try_cast,
)
from hornbeam.cli.dates import DATE_SHAPE, ZONE_SUFFIX, AmbiguousDates, DateReader
from hornbeam.cli.durations import DURATION_SHAPE, parse_durations, parse_nanoseconds
from hornbeam.cli.files import tidy
from hornbeam.cli.numbers import (
    AmbiguousNumberError,
    DecimalConvention,
    NumberParser,
    NumberTokens,
    is_multiplier,
    parse_plain_numbers,
)
from hornbeam.cli.options import Reading
from hornbeam.cli.typed import is_text, typed_column
from hornbeam.data.columns import Column, all_missing
from hornbeam.data.levels import AMBIGUOUS
from hornbeam.data.raw import Kind, Levels, RawColumn, category_of, is_fractional
from hornbeam.errors import DataError
from hornbeam.runtime.arrays import Array

# These mean a gap among numbers or dates. Among text they are text: NA is Namibia.
MISSING_MARKERS = (
    "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT",
    "NULL", "null", "None", "\\N", "?", ".",
)  # fmt: skip
_SPACES = " '’\u00a0\u202f"
_NUMBER_SHAPE = (
    rf"^[-+−(]?\p{{Sc}}? ?-?[.,]?\p{{Nd}}[\p{{Nd}}.,{_SPACES}]*([eE][-+]?\d+)?[\p{{Sc}}%)-]?$"
)
_SURVEYED_CELLS = 1024
# Text with a unit and up to this many distinct values may be labels, such as "10+ years".
_MAX_LABEL_COUNT = 20
_MAX_MIXED_UNITS = 5
_DECIMAL_ADVICE = "Pass --decimal comma for 1.234,5 or --decimal point for 1,234.5"


@dataclass(frozen=True)
class _Filled:
    """The trimmed cells of a column that are not ``gaps``."""

    cells: pa.Array
    gaps: Array

    def column(self, kind: Kind, values: Array) -> RawColumn:
        if len(values) == len(self.gaps):
            return RawColumn(kind, values)
        spread = np.zeros(len(self.gaps), values.dtype)
        spread[~self.gaps] = values
        return RawColumn(kind, spread, self.gaps)


def _has_fractions(values: Array | None) -> bool:
    return values is not None and is_fractional(RawColumn("number", values))


def _booleans(cells: pa.Array) -> Array | None:
    pattern = "(?i)^(true|false)$"
    if match_cells(cells[:TRIAL_CELL_COUNT], pattern).all() and match_cells(cells, pattern).all():
        return try_cast(cells, pa.bool_())
    return None


def _are_codes(cells: pa.Array, values: Array) -> bool:
    """Digits that a number would not keep: leading zeros, or more of them than 64 bits hold."""
    if values.dtype.kind == "f":
        return np.abs(values).max() >= 2**63 and bool(match_cells(cells, r"^\d+$").all())
    from_zero = cells.filter(pc.starts_with(cells, "0"))
    longer = from_zero.filter(from_numpy(to_numpy(pc.binary_length(from_zero)) > 1))
    return bool(match_cells(longer, r"^\d+$").any())


def _has_mixed_units(distinct: pa.Array) -> bool:
    """Whether most of many ``distinct`` cells are numbers, with one of a few units."""
    if len(distinct) <= _MAX_LABEL_COUNT:
        return False
    tokens = NumberTokens.from_cells(distinct[:_SURVEYED_CELLS])
    return bool((tokens.signs != 0).mean() > 0.5) and len(tokens.units) <= _MAX_MIXED_UNITS


class CellReader:
    """Reads one column of a file, whole or batch after batch.

    ``default_date_format`` and ``saved_unit`` are those of the column in the training file.
    """

    def __init__(
        self,
        name: str,
        path: str,
        reading: Reading,
        convention: DecimalConvention,
        default_date_format: str | None,
        saved_unit: str,
    ) -> None:
        self._name, self._place, self._reading = name, path, reading
        self._blanks = ("", *map(tidy, reading.na_values))
        self._gap_texts = from_texts((*self._blanks, *MISSING_MARKERS))
        self._convention, self._saved_unit = convention, saved_unit
        self.number_parser = NumberParser(convention)
        self.date_reader = DateReader(reading.date_format, default_date_format, reading.min_year)
        self._rows_done = 0

    def infer(self, cells: pa.Array) -> RawColumn:
        if (fractions := self._fractions(cells)) is not None:
            return fractions
        if 2 * len(cells[:_SURVEYED_CELLS].unique()) < _SURVEYED_CELLS < len(cells):
            # Each spelling is read once. A column in doubt is read again, to name the row.
            positions, distinct = factorize(cells, "encode")
            with contextlib.suppress(DataError):
                return self._infer(distinct, np.bincount(positions)).take(positions)
        return self._infer(cells, np.ones(len(cells), np.uint8))

    def _infer(self, cells: pa.Array, repeats: Array) -> RawColumn:
        filled = self._filled(cells)
        # Before numbers, since pandas writes a duration of whole days as "5 days".
        if len(filled.cells) and (durations := self._parse_durations(filled.cells)) is not None:
            return filled.column("duration", durations)
        values = self._numbers_in(filled)
        if values is not None:
            if len(values) and _are_codes(filled.cells, values):
                return self.categories(cells)
            return filled.column("number", values)
        if (times := self._times_in(filled.cells)) is not None:
            return filled.column("datetime", times)
        (positions, distinct), weights = factorize(filled.cells), repeats[~filled.gaps]
        for shape, fault in (
            (DATE_SHAPE, self._not_a_date),
            (DURATION_SHAPE, self._describe_invalid_duration),
            (_NUMBER_SHAPE, self._not_a_number),
        ):
            fits = match_cells(distinct, shape)
            is_majority = fits.mean() > 0.5 or np.average(fits[positions], None, weights) > 0.5
            if is_majority or (shape == _NUMBER_SHAPE and _has_mixed_units(distinct)):
                raise DataError(
                    f"{fault(filled)}. If the column holds categories, pass "
                    f"--categorical-features {self._name!r}; if it is no feature, --ignore it"
                )
        return self.categories(cells)

    def codes(self, cells: pa.Array) -> RawColumn:
        """A column that the user calls categorical. Numbers stay numbers, so 7.0 is 7."""
        filled = self._filled(cells)
        # Codes such as 1,2 and "5 kg" stay text, unless a decimal comma is established.
        if self._convention.marks == ("comma",):
            parser = NumberParser(self._convention)
            values = parser.parse(filled.cells)
            values = None if parser.unit else values
        else:
            values = parse_plain_numbers(filled.cells)
        values = _booleans(filled.cells) if values is None else values
        if values is None or (len(values) and _are_codes(filled.cells, values)):
            return self.categories(cells)
        return filled.column("number", values)

    def read_target(
        self, cells: pa.Array, has_classes: bool, kept_classes: Collection[str]
    ) -> RawColumn:
        """Read a training target. A missing-value marker is refused unless in ``kept_classes``."""
        trimmed = pc.utf8_trim_whitespace(cells)
        markers = [marker for marker in MISSING_MARKERS if marker not in self._blanks]
        is_marker = pc.is_in(trimmed, from_texts(markers))
        if found := trimmed.filter(is_marker).unique().to_pylist():
            for marker in found:
                if marker not in kept_classes:
                    row = to_numpy(pc.is_in(trimmed, from_texts([marker]))).argmax() + 1
                    raise DataError(
                        f"the target {self._where} has {marker!r} in row {row:,}, which marks a "
                        f"missing value: remove those rows, or pass --keep-class {marker!r} if it "
                        "is a class"
                    )
            return self.categories(cells)
        column = self.codes(cells) if has_classes else self.infer(cells)
        has_word = column.kind == "duration" or (self.number_parser.unit or "").isalpha()
        if has_word and not is_fractional(column) and len(column.distinct()) <= _MAX_LABEL_COUNT:
            self.number_parser = NumberParser(self._convention)
            return self.categories(cells)
        return column

    def like(self, column: Column, cells: pa.Array) -> RawColumn:
        """The next cells, of any type, as what a model's column held when it was fitted."""
        has_text = column.kind == "category" and column.has_text != {False}
        if not is_text(cells.type):
            result = self._convert_typed(column, cells, has_text)
        elif column.blank:
            result = self.codes(cells)
        elif "datetime" in (column.kind, column.level_kind):
            result = self._times(cells)
        elif "duration" in (column.kind, column.level_kind):
            result = self._read_durations(cells)
        elif has_text:
            result = self.categories(cells, column)
        else:
            result = self._rescale(self.numbers(cells), self.number_parser.unit)
        self._rows_done += len(cells)
        return result

    def _convert_typed(self, column: Column, array: pa.Array, has_text: bool) -> RawColumn:
        if has_text and pa.types.is_time(array.type):
            positions, distinct = factorize(array)
            return category_of(positions, distinct.to_pylist())
        is_number = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
        if (
            has_text
            and False not in column.has_text
            and (is_number or pa.types.is_decimal(array.type))
        ):
            return self.categories(
                pc.if_else(
                    array.is_null(nan_is_null=True),
                    pa.nulls(len(array), pa.string()),
                    array.cast(pa.string()),
                ),
                column,
            )
        if pa.types.is_duration(array.type) and column.kind == "number" and column.profile is None:
            # Models of format version 1 were trained on the stored integers.
            array = array.cast(pa.int64())
        result = self.read_typed(array)
        is_filled = result.kind == "number" and not all_missing(result)
        return self._rescale(result, "" if is_filled else None)

    def read_typed(self, array: pa.Array) -> RawColumn:
        """Read a column that has a type of its own, applying only ``na_values``."""
        column = typed_column(array, self._name)
        if not self._reading.na_values:
            return column
        if column.kind == "category":
            return self._mask_marker_levels(column)
        if column.kind != "number":
            return column
        missing = self._match_numeric_markers(column.values)
        return replace(
            column, missing=missing if column.missing is None else missing | column.missing
        )

    def apply_dictionary(self, column: RawColumn, dictionary: RawColumn | None) -> RawColumn:
        """Give a category ``column`` the type and order that its file's ``dictionary`` declares."""
        if dictionary is None or column.kind != "category":
            return column
        if dictionary.read_order is None:
            return replace(column, is_declared=True)
        order = self._mask_marker_levels(dictionary.read_order())
        return replace(column, is_declared=True, read_order=lambda: order)

    def _mask_marker_levels(self, column: RawColumn) -> RawColumn:
        markers = self._blanks[1:]
        levels = [None if tidy(str(level)) in markers else level for level in column.levels]
        return replace(column, levels=levels)

    def _match_numeric_markers(self, values: Array) -> Array:
        """Compare by value, so that ``--na-values -999`` also matches -999.0."""
        mark = self._reading.decimal or self._reading.saved.decimal
        is_marker = np.zeros(len(values), bool)
        for text in self._blanks[1:] if values.dtype != bool else ():
            parser = NumberParser(DecimalConvention(default=mark or "point"))
            if (marker := parser.parse(from_texts([text]))) is not None and not parser.unit:
                is_marker |= values == marker.item()
        return is_marker

    def _rescale(self, column: RawColumn, unit: str | None) -> RawColumn:
        """Convert numbers with ``unit`` to the unit of the training file, or refuse them."""
        saved_unit = self._saved_unit
        if unit is None or unit == saved_unit:
            return column
        found, expected = (
            f"the unit {text!r}" if text else "no unit" for text in (unit, saved_unit)
        )
        mismatch = f"{self._where} has {found}, but had {expected} in training"
        if (unit and saved_unit) or is_multiplier(unit or saved_unit):
            raise DataError(f"{mismatch}: convert its values")
        if "%" not in (unit, saved_unit) or self._reading.percent == "number":
            return column
        if self._reading.percent is None:
            raise DataError(
                f"{mismatch}: pass --percent number if 12% is 12, or --percent fraction if it "
                "is 0.12"
            )
        return replace(column, values=column.values / 100 if unit else column.values * 100.0)

    def numbers(self, cells: pa.Array) -> RawColumn:
        if (fractions := self._fractions(cells)) is not None:
            return fractions
        filled = self._filled(cells)
        if (values := self._numbers_in(filled)) is None:
            raise DataError(self._not_a_number(filled))
        return filled.column("number", values)

    def starts_with_fractions(self, cells: pa.Array) -> bool:
        """If so, the whole column is either floats or in doubt."""
        try:
            parser = NumberParser(self._convention)
            return _has_fractions(parser.parse(self._filled(cells[:TRIAL_CELL_COUNT]).cells))
        except AmbiguousNumberError:
            return False

    def floats(self, cells: pa.Array) -> Array | None:
        """With NaN in the gaps. None if some cell is no number."""
        try:
            column = self.numbers(cells)
        except DataError:
            return None
        if column.values.dtype == bool:
            return None
        values = column.values.astype(np.float64, copy=False)
        return values if column.missing is None else np.where(column.missing, np.nan, values)

    def categories(self, cells: pa.Array, column: Column | None = None) -> RawColumn:
        positions, distinct = factorize(cells)
        levels = distinct.to_pylist()
        known = column.codes if column else {}
        if column is not None and column.matcher is not None:
            # `Levels` caches the codes, which both the unseen count and the prediction need.
            levels = Levels(
                text if text in known else self._resolve_level(text, column) for text in levels
            )
        elif strangers := [at for at, level in enumerate(levels) if level not in known]:
            spellings = {tidy(str(category)): category for category in known}
            for at in strangers:
                text = tidy(levels[at])
                levels[at] = None if text in self._blanks else spellings.get(text, text)
        return RawColumn("category", positions, levels=levels)

    def _resolve_level(self, text: str, column: Column) -> str | None:
        """Return ``text`` unchanged for `Column.matcher`, or None if it is in ``na_values``."""
        trimmed = tidy(text)
        if trimmed in self._blanks[1:]:
            return None
        # Training trims cells, so its own " a" must not be refused for resembling "a" and "A".
        return trimmed if trimmed != text and column.code_of(text) == AMBIGUOUS else text

    def _fractions(self, cells: pa.Array) -> RawColumn | None:
        """A short cut for the commonest column: plain numbers, not all whole, and empty cells."""
        if self._reading.na_values or not self.number_parser.accepts_plain_fractions:
            return None
        if not _has_fractions(try_cast(cells[:TRIAL_CELL_COUNT].drop_null(), pa.float64())):
            return None
        if (values := try_cast(cells, pa.float64())) is None:
            return None
        self.number_parser.record_plain_fractions()
        return RawColumn("number", values, to_numpy(cells.is_null()) if cells.null_count else None)

    def _times(self, cells: pa.Array) -> RawColumn:
        filled = self._filled(cells)
        if (times := self._times_in(filled.cells)) is None:
            raise DataError(self._not_a_date(filled))
        return filled.column("datetime", times)

    def _read_durations(self, cells: pa.Array) -> RawColumn:
        filled = self._filled(cells)
        if (durations := self._parse_durations(filled.cells)) is None:
            raise DataError(self._describe_invalid_duration(filled))
        return filled.column("duration", durations)

    def _parse_durations(self, cells: pa.Array) -> Array | None:
        if parse_durations(cells[:TRIAL_CELL_COUNT].to_pylist()) is None:
            return None
        positions, distinct = factorize(cells)
        durations = parse_durations(distinct.to_pylist())
        return None if durations is None else durations[positions]

    def _filled(self, cells: pa.Array) -> _Filled:
        cells = pc.utf8_trim_whitespace(cells)
        gaps = pc.or_(cells.is_null(), pc.is_in(cells, self._gap_texts))
        mask = to_numpy(gaps)
        return _Filled(cells.filter(pc.invert(gaps)) if mask.any() else cells, mask)

    def _numbers_in(self, filled: _Filled) -> Array | None:
        """Return the values of ``filled.cells``, with NaN for each that equals a marker."""
        try:
            values = self.number_parser.parse(filled.cells)
        except AmbiguousNumberError as error:
            _, found = self._culprit(filled, error.index)
            raise DataError(f"{found}, which is ambiguous. {_DECIMAL_ADVICE}") from None
        if values is None:
            return _booleans(filled.cells)
        if self._reading.na_values and (is_marker := self._match_numeric_markers(values)).any():
            return np.where(is_marker, np.nan, values)
        return values

    def _cast_iso_times(self, cells: pa.Array) -> Array | None:
        if len(cells) and re.search(r":\d\d[.\d]* (UTC|GMT|[-+]\d)", cells[0].as_py()):
            cells = pc.replace_substring_regex(cells, f"(:[.0-9]+){ZONE_SUFFIX}", r"\1\2")
        for unit in ("us", "ns"):
            for zone in (None, "UTC"):
                if (times := try_cast(cells, pa.timestamp(unit, zone))) is not None:
                    return times
        return None

    def _times_in(self, cells: pa.Array) -> Array | None:
        # The format %Y-%d-%m also matches text that is valid ISO 8601.
        is_custom = len(cells) and self.date_reader.fits_default_form(cells[0].as_py())
        if not is_custom and (times := self._cast_iso_times(cells)) is not None:
            return times
        positions, distinct = factorize(cells)
        try:
            times = self.date_reader.read(distinct.to_pylist())
        except AmbiguousDates as doubt:
            raise DataError(f"{self._where} has {doubt}") from None
        return None if times is None else times[positions]

    @property
    def _where(self) -> str:
        return f"column {self._name!r} of {self._place}"

    def _culprit(self, filled: _Filled, at: int) -> tuple[str, str]:
        """A filled cell's text, and where it is."""
        text = filled.cells[at].as_py()[:60]
        row = self._rows_done + np.flatnonzero(~filled.gaps)[at] + 1
        return text, f"{self._where} has {text!r} in row {row:,}"

    def _not_a_number(self, filled: _Filled) -> str:
        index, unit = self.number_parser.find_invalid_cell(filled.cells)
        text, found = self._culprit(filled, index)
        if unit is None:
            return f"{found}, which is not a number. If it means missing, pass --na-values {text!r}"
        if NumberTokens.from_cells(filled.cells[index : index + 1]).find_modal_unit() != unit:
            return f"{found}, but other rows have " + (f"the unit {unit!r}" if unit else "no unit")
        if len(marks := self.number_parser.marks) == 1:
            found += f", which is not a number with a decimal {marks[0]}"
        return found if self._reading.decimal else f"{found}. {_DECIMAL_ADVICE}"

    def _describe_invalid_duration(self, filled: _Filled) -> str:
        values = map(parse_nanoseconds, filled.cells.to_pylist())
        text, found = self._culprit(filled, [*values].index(None))
        return (
            f"{found}, which is not a duration such as '2 days 03:04:05'. If it means missing, "
            f"pass --na-values {text!r}"
        )

    def _not_a_date(self, filled: _Filled) -> str:
        at = self.date_reader.first_unreadable(filled.cells.to_pylist())
        text, found = self._culprit(filled, at)
        return (
            f"{found}, which is not a date in a known form. Pass --date-format with its form, "
            f"or --na-values {text!r} if it means missing"
        )
