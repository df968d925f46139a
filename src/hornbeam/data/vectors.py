"""The arrays that accompany a table: targets, weights, offsets, groups and times."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from hornbeam.data.columns import Column
from hornbeam.data.ingest import is_sparse, open_table
from hornbeam.data.raw import Name, RawColumn, as_numbers
from hornbeam.data.series import as_array, read_vector
from hornbeam.errors import DataError, DataTypeError
from hornbeam.runtime.arrays import Array

MAX_WEIGHT = 1e100


def read_columns(values: Any, name: str, n_rows: int) -> list[RawColumn]:
    """One value a row, or a table of several."""
    if not (nw.dependencies.is_into_series(values) or nw.dependencies.is_into_dataframe(values)):
        values = as_array(values.toarray() if is_sparse(values) else values, name)
        if values.dtype.kind == "c":
            raise DataError(f"Complex data not supported: {name} holds complex numbers")
    shape = values.shape if hasattr(values, "shape") else (len(values),)
    if len(shape) not in (1, 2) or 0 in shape[1:]:
        raise DataError(f"{name} must hold a value for each row, but has shape {shape}")
    if shape[0] != n_rows:
        raise DataError(f"X has {n_rows} rows, but {name} has {shape[0]}: lengths must not differ")
    if len(shape) == 1:
        return [read_vector(values, name)]
    source = open_table(values)
    return [source.read(position) for position in range(len(source.names))]


def column_names(values: Any) -> Sequence[Name]:
    return open_table(values).names if nw.dependencies.is_into_dataframe(values) else ()


def finite_numbers(columns: list[RawColumn], name: str, allow_infinity: bool = False) -> Array:
    """float64 of shape (columns, rows), in memory of its own."""
    numbers = np.empty((len(columns), len(columns[0].values)))
    for row, column in zip(numbers, columns, strict=True):
        column = as_numbers(column, name) if column.kind == "category" else column
        if column.kind != "number":
            raise DataTypeError(f"{name} must hold numbers, not {column.kind}s")
        row[:] = column.values
        if column.missing is not None:
            row[column.missing] = np.nan
        bad = np.isnan(row) if allow_infinity else ~np.isfinite(row)
        if bad.any():
            first = int(bad.argmax())
            found = "NaN (a missing value)" if np.isnan(row[first]) else "infinity"
            raise DataError(f"{name} contains {found}, first in row {first}")
    return numbers


def weight_numbers(columns: list[RawColumn]) -> Array:
    weights = finite_numbers(columns, "sample_weight")
    if len(weights) > 1:
        raise DataError("sample_weight must hold one number a row")
    if (weights < 0).any():
        raise DataError(f"sample_weight is negative in row {int((weights < 0).argmax())}")
    if (weights > MAX_WEIGHT).any():
        raise DataError(f"sample_weight is too large: the limit is {MAX_WEIGHT}")
    return weights[0]


def read_weights(values: Any, n_rows: int) -> Array:
    weights = weight_numbers(read_columns(values, "sample_weight", n_rows))
    if n_rows and not weights.any():
        raise DataError("sample_weight is zero in every row: at least one weight must be non-zero")
    return weights


def offset_columns(values: Any, n_rows: int) -> list[RawColumn]:
    """A single number applies to every row."""
    values = np.full(n_rows, values) if np.isscalar(values) else values
    return read_columns(values, "offset", n_rows)


def offset_numbers(columns: list[RawColumn], n_outputs: int) -> Array:
    """Shape (outputs, rows)."""
    if len(columns) != n_outputs:
        raise DataError(
            f"offset must have one column for each of the {n_outputs} outputs, not {len(columns)}"
        )
    return finite_numbers(columns, "offset")


def read_offset(values: Any, n_rows: int, n_outputs: int) -> Array:
    return offset_numbers(offset_columns(values, n_rows), n_outputs)


def read_ranks(values: Any, name: str, n_rows: int) -> Array:
    return ranks_of(read_columns(values, name, n_rows), name)


def ranks_of(columns: list[RawColumn], name: str, ordered: bool = False) -> Array:
    """Numbers from 0 in the order of the values, which may be text unless ``ordered``."""
    column, *others = columns
    if others:
        raise DataError(f"{name} must hold one value a row")
    keys = column.values
    if column.kind == "category":
        if ordered:
            raise DataError(f"{name} must hold numbers, dates or times, not text or categories")
        # By value, since each library lists a column's levels in an order of its own.
        keys = Column(name, "category").with_categories_of(column).encode(column)
    missing = (keys != keys) | (column.missing is not None and column.missing)
    if missing.any():
        raise DataError(f"{name} is missing in row {missing.argmax()}")
    return np.unique(keys, return_inverse=True)[1]
