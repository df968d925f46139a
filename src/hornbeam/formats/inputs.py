"""How ONNX and SQL, which both carry the whole schema, take each raw column."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hornbeam.data.arithmetic import RANGE
from hornbeam.data.columns import Column
from hornbeam.data.levels import AMBIGUOUS
from hornbeam.data.schema import Schema
from hornbeam.data.times import NANOSECONDS_PER_SECOND, TIME_KINDS, parse_times, split_seconds
from hornbeam.errors import ExportError
from hornbeam.runtime.arrays import Array

InputType = Literal["text", "integer", "float"]
INT64 = np.iinfo(np.int64)
# Stands for NaN among integer category codes.
MISSING_CODE = -2


def columns_in_use(schema: Schema, features: Iterable[int]) -> list[int]:
    """The columns that these features are, or are derived from."""
    width, used = len(schema.columns), set[int]()
    for at in features:
        used.update(schema.derived[at - width].columns if at >= width else [at])
    return sorted(used)


def input_type(column: Column) -> InputType:
    """An integer only where a float would lose digits. Times are then nanoseconds, not seconds."""
    if column.level_kind in TIME_KINDS:
        # Runtimes differ in the last bit of a fraction of a second, which equality cannot allow.
        return "integer" if _split_time_categories(column)[1].any() else "float"
    if True in column.has_text:
        return "text"
    integers = [each for each in (*column.knots, *column.categories) if isinstance(each, int)]
    if not column.knots and all(float(each) == each and abs(each) < 2**53 for each in integers):
        return "float"
    if not all(
        type(each) is int and INT64.min < each <= INT64.max
        for each in (*column.knots, *column.categories)
    ):
        raise ExportError(f"column {column.name!r} fits neither floats nor signed 64-bit integers")
    return "integer"


def _split_time_categories(column: Column) -> tuple[Array, Array]:
    times, is_invalid = parse_times(column.categories, str(column.level_kind))
    if is_invalid.any():
        category = column.categories[is_invalid.argmax()]
        raise ExportError(
            f"column {column.name!r} has the time {category!r}, which is out of range"
        )
    return split_seconds(times)


def _list_time_labels(column: Column) -> list[Any]:
    seconds, nanoseconds = _split_time_categories(column)
    if not nanoseconds.any():
        return seconds.astype(np.float64).tolist()
    if np.abs(seconds).max() >= INT64.max // NANOSECONDS_PER_SECOND:
        raise ExportError(f"the times of column {column.name!r} do not fit 64-bit nanoseconds")
    return (seconds * NANOSECONDS_PER_SECOND + nanoseconds).tolist()


@dataclass(frozen=True)
class LevelTables:
    """`Column.code_of` as two tables of integer codes.

    A level, of the column's `input_type`, is looked up in ``exact``, after `round_to_float32` if
    ``rounds_to_float32``. Failing that, its `normalize_text` is looked up in ``forms``.
    """

    exact: dict[Any, int]
    forms: dict[str, int]
    rounds_to_float32: bool

    @property
    def has_ambiguity(self) -> bool:
        return AMBIGUOUS in self.exact.values() or AMBIGUOUS in self.forms.values()


def build_level_tables(column: Column) -> LevelTables:
    convert = {"text": str, "integer": int, "float": float}[input_type(column)]
    is_time = column.level_kind in TIME_KINDS
    labels = _list_time_labels(column) if is_time else list(map(convert, column.categories))
    exact = {label: code for code, label in enumerate(labels)}
    if len(exact) < len(labels):
        raise ExportError(f"column {column.name!r} has a number and a text that are spelt alike")
    if (matcher := column.matcher) is None:
        return LevelTables(exact, {}, False)
    for level, code in matcher.aliases.items():
        exact.setdefault(convert(level), int(code))
    forms = {
        form: int(code) if code == code else MISSING_CODE for form, code in matcher.forms.items()
    }
    return LevelTables(exact, forms, matcher.rounds_to_float32)


def describe_ambiguity(column: Column) -> str:
    return f"column {column.name!r} holds a level that is not a category but resembles several"


@dataclass(frozen=True)
class Ranking:
    """A value above ``k`` of the ``knots`` goes the same way as the encoded value ``ranks[k]``."""

    knots: list[int]
    ranks: list[float]


def ranking(column: Column, thresholds: Array) -> Ranking:
    """A column's `Column.knots`, cut down to those that its thresholds use."""
    used = np.unique(np.floor(thresholds[(thresholds >= 0) & (thresholds < len(column.knots))]))
    return Ranking([column.knots[int(at)] for at in used], [*used.tolist(), len(column.knots)])


def replacements(column: Column) -> list[tuple[Any, float]]:
    """Raw special values that are not their own encoding, each with that encoding."""
    raw: list[Any] = list(column.special_values)
    if column.single_precision:
        with np.errstate(over="ignore"):
            raw = np.array(raw, np.float32).tolist()
    pairs = zip(raw, column.encoded_special_values.tolist(), strict=True)
    if column.knots:
        return [(int(value), code) for value, code in pairs if float(value).is_integer()]
    return [(value, code) for value, code in pairs if value != code]


def operand_limits(unit: float) -> tuple[float, float]:
    """An `Arithmetic` operand under the first is zero, and one over the second is missing."""
    return unit / RANGE, min(unit * RANGE, sys.float_info.max)
