"""Encodes single rows without building a table.

Common cells take a short cut. Any other goes through `Column.encode`, as a column of one.
"""

import datetime
import functools
import operator
from collections.abc import Callable, Collection, Mapping, Set
from decimal import Decimal
from typing import Any

import numpy as np

from hornbeam.data.columns import UNSEEN, Column
from hornbeam.data.raw import convert_time, is_missing, plain_level
from hornbeam.data.schema import Schema
from hornbeam.data.series import read_array
from hornbeam.data.times import parse_seconds
from hornbeam.errors import DataError, DataTypeError
from hornbeam.runtime.arrays import Array, Floats, Floats2D, Integers
from hornbeam.runtime.objects import NUMBER_TYPES, DictReader, read_list

# Where each row starts, and the feature and value of each entry.
Entries = tuple[Integers, Integers, Floats]

_WIDE_NUMBERS = frozenset(NUMBER_TYPES) - {np.float32}
_NUMBERS = _WIDE_NUMBERS | {np.float32, np.bool_, Decimal}
_PLAIN_LEVELS = frozenset({str, int, float, bool})
_LEVELS = _NUMBERS | {str, np.str_}
_PLAIN_DTYPES = frozenset(map(np.dtype, (np.float64, np.float32, np.int64, np.int32)))
_TIMES = {
    "datetime": (datetime.date, np.datetime64),
    "duration": (datetime.timedelta, np.timedelta64, datetime.time),
}
# Seconds in a tick, as a fraction.
_TICKS = {"D": (86_400, 1), "s": (1, 1), "ms": (1, 10**3), "us": (1, 10**6), "ns": (1, 10**9)}


def _encode_any(column: Column, cell: Any) -> float:
    if cell is None or cell is np.ma.masked:
        return np.nan
    is_float = isinstance(cell, np.floating)
    values = np.array([cell]) if is_float else np.fromiter([cell], object, 1)
    return column.encode(read_array(values, column.name)).item()


def _encode_category(column: Column, cell: Any) -> float:
    if type(cell) in _LEVELS:
        code = column.code_of(cell if type(cell) in _PLAIN_LEVELS else plain_level(cell))
        if not code < UNSEEN:
            return code
    return _encode_any(column, cell)


def _encode_time(column: Column, cell: Any) -> float:
    if type(cell) is str and (parsed := parse_seconds(cell, column.kind)) is not None:
        return parsed
    if isinstance(cell, _TIMES[column.kind]):
        if is_missing(cell):
            return np.nan
        if (time := convert_time(cell)) is None:
            return _encode_any(column, cell)
        unit, count = np.datetime_data(time.dtype)
        if count == 1 and unit in _TICKS:
            numerator, denominator = _TICKS[unit]
            seconds, rest = divmod(np.asarray(time).view(np.int64).item() * numerator, denominator)
            return seconds + rest / denominator
    return _encode_any(column, cell)


def _encode_special(column: Column, rounded: Mapping[float, float], cell: Any) -> float:
    if type(cell) in _WIDE_NUMBERS:
        return rounded.get(cell, cell) if column.single_precision else cell
    if type(cell) is np.float32 and len(rounded) == len(column.special_values):
        return rounded.get(cell, cell)  # type: ignore[call-overload]
    return _encode_any(column, cell)


def _cell_encoder(column: Column) -> Callable[[Any], float]:
    if column.kind == "category":
        return functools.partial(_encode_category, column)
    if column.knots:
        return functools.partial(_encode_any, column)
    if column.kind in _TIMES:
        return functools.partial(_encode_time, column)
    special = column.encoded_special_values
    with np.errstate(over="ignore"):
        rounded = dict(zip(special.astype(np.float32).tolist(), special.tolist(), strict=True))
    return functools.partial(_encode_special, column, rounded)


class RowEncoder:
    """Gives the same features, and raises the same errors, as `Schema.encode`."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._width = schema, len(schema.columns)
        self._encoders = [
            (index, _cell_encoder(schema.columns[index])) for index in schema.transformed_indexes
        ]
        self._is_plain = not self._encoders and not schema.derived
        self._shape = 1, schema.n_features

    # Only dicts need these two, whose cost grows with the column count.
    @functools.cached_property
    def _reader(self) -> DictReader:
        return DictReader(self._schema.names)

    @functools.cached_property
    def _by_name(self) -> Callable[[Any], Any]:
        return operator.itemgetter(*self._schema.names) if self._width > 1 else self._schema.pick

    def encode_matrix(self, X: Array) -> Floats2D | None:
        """A few rows of numbers, if ``X`` is that and of the right width."""
        if X.dtype not in _PLAIN_DTYPES or X.shape[1] != self._width:
            return None
        if self._schema.integers_as_float32:
            X = self._schema.round_integers(X)
        if self._is_plain:
            return X.astype(np.float64, "C")
        rows = np.empty((len(X), self._shape[1]))
        rows[:, : self._width] = X
        for at, encode in self._encoders:
            is_category = self._schema.columns[at].kind == "category"
            rows[:, at] = [*map(encode, X[:, at].tolist() if is_category else X[:, at])]
        for at, lookup in enumerate(self._schema.derived, self._width):
            rows[:, at] = lookup.compute([rows[:, source] for source in lookup.columns])
        return rows

    def encode_sparse(self, X: Any) -> Entries | None:
        """The arrays of a CSR matrix of the right width, if its entries are their own encoding."""
        is_plain = self._is_plain and X.format == "csr" and X.dtype in _PLAIN_DTYPES
        if not is_plain or X.shape[1:] != (self._width,):
            return None
        return X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data.astype(np.float64)

    def encode(self, row: Any) -> Floats2D:
        """The features of a row, as a matrix of one row."""
        if self._is_plain and type(row) is np.ndarray and row.ndim == 1:
            features = self.encode_matrix(row[None])
            if features is not None:
                return features
        if self._schema.integers_as_float32 and type(row) is np.ndarray and row.ndim == 1:
            row = self._schema.round_integers(row)
        features = np.empty(self._shape)
        if self._is_plain and type(row) is dict and self._reader.read(row, features):
            return features
        cells = self._cells(row)
        for at, encode in self._encoders:
            cells[at] = encode(cells[at])
        if not read_list(cells, features):
            features[0, : self._width] = [
                cell if type(cell) in _NUMBERS else _encode_any(column, cell)
                for column, cell in zip(self._schema.columns, cells, strict=True)
            ]
        if self._schema.derived:
            known: Any = features[0].data
            for at, lookup in enumerate(self._schema.derived, self._width):
                known[at] = lookup.compute_one(known)
        return features

    def _cells(self, row: Any) -> list[Any]:
        if type(row) is dict:
            try:
                return list(self._by_name(row))
            except KeyError:
                return self._named_cells(row)
        if type(row) not in (list, tuple):
            if isinstance(row, Mapping):
                return self._named_cells(row)
            names, row = _unpack(row)
            if names is not None and self._schema.named:
                return self._schema.pick(dict(zip(names, row, strict=True)))
        self._schema.check_width(len(row))
        return list(row)

    def _named_cells(self, row: Mapping[Any, Any]) -> list[Any]:
        if not self._schema.named and not all(at in row for at in range(self._width)):
            raise DataError(
                "the model was fitted without column names, so a row is a sequence, or a dict "
                f"with the keys 0 to {self._width - 1}"
            )
        return self._schema.pick(row)


def _unpack(row: Any) -> tuple[Any, list[Any]]:
    """The names, if any, and cells of an array, record, series, named tuple or database row."""
    if isinstance(row, np.void):
        return row.dtype.names, [row[name] for name in row.dtype.names or ()]
    if (
        len(getattr(row, "shape", [0])) != 1
        or isinstance(row, str | bytes | Set)
        or not isinstance(row, Collection)
    ):
        raise DataTypeError(
            f"predict_one takes one row, as a dict or a sequence, not {type(row).__name__} of "
            f"shape {np.shape(row)}: use predict for a table"
        )
    names = row.keys() if hasattr(row, "keys") else getattr(row, "_fields", None)
    if not hasattr(row, "__array__"):
        return names, list(row)
    # NumPy's own scalars are slower, but they tell float32 and the units of times.
    array = np.asanyarray(row)
    return names, array.tolist() if array.dtype == np.float64 else list(array)
