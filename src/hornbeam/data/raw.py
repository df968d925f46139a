"""A column as the user gave it, in a form that no longer depends on the library it came from."""

import datetime
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np

from hornbeam.errors import DataTypeError
from hornbeam.runtime.arrays import Array

Name = str | int


Kind = Literal["number", "category", "datetime", "duration"]


# Up to this many cells, a loop in Python is done before a library's own routine has started.
FEW_CELLS = 128
TIME_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
HEX_PREFIX = "\\x"


class Levels(list[Any]):
    """Levels that outlive a call, and the `Column` that last encoded them, with its result."""

    encoded: tuple[Any, Array] | None = None
    times: Array | None = None


@dataclass(frozen=True)
class RawColumn:
    """``values`` are numbers, NumPy times, or for a category positions in ``levels`` (-1: missing).

    ``missing`` marks the gaps of a type that has no NaN of its own.

    Only a category has the other fields. ``times`` holds each level as a NumPy time if the levels
    were time objects, whose text depends on their type and zone. ``is_declared`` is set by a
    categorical type, as opposed to text. If that type is ordered, ``read_order`` returns a
    category with each declared level once, in order. It is a function as only training calls it.
    ``version1_levels`` are the levels for a model of format version 1, where those differ.
    """

    kind: Kind
    values: Array
    missing: Array | None = None
    levels: Sequence[Any] = ()
    times: Array | None = None
    is_declared: bool = False
    read_order: Callable[[], "RawColumn"] | None = None
    version1_levels: Sequence[Any] | None = None

    def take(self, rows: Array | slice) -> "RawColumn":
        missing = None if self.missing is None else self.missing[rows]
        return replace(self, values=self.values[rows], missing=missing)

    def present(self) -> Array:
        return self.values if self.missing is None else self.values[~self.missing]

    def distinct(self) -> Array:
        # Asking for counts makes NumPy sort. Its hashing of many integers is 100 times slower.
        return np.unique(self.present(), return_counts=True)[0]


def is_missing(value: Any) -> bool:
    """True for None and each library's NaN; never for text, whatever it spells."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def plain_level(value: Any) -> str | int | float | None:
    """A category as a value that JSON holds exactly."""
    if type(value) in (str, int, bool):
        return value
    if is_missing(value):
        return None
    if type(value) is float:
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real | Decimal):
        number: Any = value
        exact = isinstance(value, numbers.Integral | Decimal) and abs(number) < 2**64
        return int(number) if exact and number == int(number) else float(number)
    return _decode_bytes(value) if isinstance(value, bytes) else str(value)


def _decode_bytes(value: bytes) -> str:
    """Bytes that are not UTF-8 are spelt in hexadecimal, as PostgreSQL prints them."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return HEX_PREFIX + value.hex()


def plain_time(value: Any) -> Any:
    """A date, time or duration as a NumPy scalar in UTC."""
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    is_span = isinstance(value, datetime.timedelta | np.timedelta64)
    return np.timedelta64(value) if is_span else np.datetime64(value)


def convert_time(value: Any) -> Any:
    """`plain_time`, or None if ``value`` is no time.

    A time of day without a zone is the duration since midnight, and a pandas period is its start.
    """
    if isinstance(value, TIME_TYPES):
        return plain_time(value)
    if isinstance(value, datetime.time) and value.tzinfo is None:
        seconds = value.hour * 3600 + value.minute * 60 + value.second
        return np.timedelta64(seconds * 10**6 + value.microsecond, "us")
    return value.start_time.to_numpy() if type(value).__name__ == "Period" else None


def convert_times(values: Sequence[Any]) -> Array | None:
    """``values`` as NumPy times, with NaT where missing. None unless all are times of one kind."""
    indexes, times = [], []
    for index, value in enumerate(values):
        if type(value) is str:
            return None
        if not is_missing(value):
            if (time := convert_time(value)) is None:
                return None
            indexes.append(index)
            times.append(time)
    if len(set(map(type, times))) != 1:
        return None
    present = np.array(times)
    result = np.full(len(values), "NaT", present.dtype)
    result[indexes] = present
    return result


def category_of(codes: Array, levels: list[Any], is_declared: bool = False) -> RawColumn:
    if set(map(type, levels)) == {str}:
        return RawColumn("category", codes, None, levels, None, is_declared)
    plain = list(map(plain_level, levels))
    return RawColumn("category", codes, None, plain, convert_times(levels), is_declared)


def find_used_indexes(column: RawColumn) -> list[int]:
    """The indexes of the levels that occur in a category and are not missing."""
    used = np.zeros(len(column.levels) + 1, bool)
    used[column.values] = True
    levels = column.levels
    return [index for index in np.flatnonzero(used[:-1]).tolist() if levels[index] is not None]


def used_levels(column: RawColumn) -> list[Any]:
    return list(map(column.levels.__getitem__, find_used_indexes(column)))


def as_numbers(column: RawColumn, name: Name) -> RawColumn:
    """The values of a category whose levels are numbers."""
    for level in used_levels(column):
        if isinstance(level, str):
            raise DataTypeError(f"column {name!r} must hold numbers, but holds the text {level!r}")
    gaps = np.array([level is None or isinstance(level, str) for level in (*column.levels, None)])
    # False fills the gaps because it leaves the type of the rest as it is, booleans included.
    cells = [False if gap else level for gap, level in zip(gaps, (*column.levels, 0), strict=True)]
    values = np.array(cells)
    # NumPy makes floats of small integers beside those past 2**63, which would merge the latter.
    if values.dtype.kind == "f" and all(isinstance(cell, int) and cell >= 0 for cell in cells):
        values = np.array(cells, np.uint64)
    values = values.astype(np.float64) if values.dtype == object else values
    return RawColumn("number", values[column.values], gaps[column.values])


def as_category(column: RawColumn) -> RawColumn:
    if column.kind == "category":
        return column
    distinct, codes = np.unique(column.values, return_inverse=True)
    if column.missing is not None:
        codes[column.missing] = -1
    if column.kind == "number":
        return RawColumn("category", codes, None, list(map(plain_level, distinct.tolist())))
    microseconds = distinct.astype(f"{distinct.dtype.kind}8[us]")
    return RawColumn(
        "category", codes, None, list(map(plain_level, microseconds.tolist())), distinct
    )


def is_fractional(labels: RawColumn) -> bool:
    if labels.kind == "category":
        return any(isinstance(level, float) and level % 1 > 0 for level in used_levels(labels))
    values = labels.present()
    return values.dtype.kind == "f" and bool((np.floor(values) < values).any())
