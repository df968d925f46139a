"""Encoded features: floats only, in the order of the schema."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hornbeam.runtime.arrays import Array, Floats, Integers2D
from hornbeam.runtime.jit import helper
from hornbeam.runtime.lanes import GROUP, read_spaced
from hornbeam.runtime.memory import item, read_address, set_item
from hornbeam.runtime.vectors import store


class DenseTable:
    """One float32 or float64 array a feature, with any stride, often the user's own memory.

    ``columns`` may be a transposed matrix.
    """

    def __init__(self, columns: Sequence[Array] | Array, n_rows: int) -> None:
        self.columns, self.n_rows, self.n_features = columns, n_rows, len(columns)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy must not keep the addresses in ``layout``.
        return DenseTable, (self.columns, self.n_rows)

    @functools.cached_property
    def layout(self) -> Integers2D:
        """Address, stride and item size of each feature, so one kernel reads any mix in place."""
        columns = self.columns
        if isinstance(columns, np.ndarray):
            layout = np.empty((self.n_features, 3), np.int64)
            layout[:, 0] = columns.ctypes.data + columns.strides[0] * np.arange(self.n_features)
            layout[:, 1:] = columns.strides[1], columns.itemsize
            return layout
        described = [(each.ctypes.data, each.strides[0], each.itemsize) for each in columns]
        return np.array(described, np.int64).reshape(-1, 3)

    def column(self, feature: int) -> Array:
        return self.columns[feature]

    def take(self, rows: Array | slice) -> "DenseTable":
        count = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        if isinstance(self.columns, np.ndarray):
            return DenseTable(self.columns.T[rows].T, count)
        return DenseTable([column[rows] for column in self.columns], count)

    def block(self, start: int, stop: int, features: Array) -> "DenseTable":
        """Some rows of some features."""
        columns = [self.columns[feature][start:stop] for feature in features]
        return DenseTable(columns, min(stop, self.n_rows) - start)

    def with_columns(self, extra: Sequence[Array]) -> "DenseTable":
        return DenseTable([*self.columns, *extra], self.n_rows)


class SparseTable:
    """A SciPy matrix of float64 in CSR or CSC form, with no duplicates.

    An absent entry of a feature has the value ``absent[feature]``.
    """

    def __init__(self, matrix: Any, absent: Floats) -> None:
        self.matrix, self.absent = matrix, absent
        self.n_rows, self.n_features = matrix.shape

    @functools.cached_property
    def by_column(self) -> Any:
        return self.matrix.tocsc()

    @functools.cached_property
    def by_row(self) -> Any:
        return self.matrix.tocsr()

    def stored(self, feature: int) -> tuple[Array, Array]:
        """The rows and values of a feature's stored entries."""
        matrix = self.by_column
        span = slice(matrix.indptr[feature], matrix.indptr[feature + 1])
        return matrix.indices[span], matrix.data[span]

    def column(self, feature: int) -> Array:
        values = np.full(self.n_rows, self.absent[feature])
        rows, stored = self.stored(feature)
        values[rows] = stored
        return values

    def take(self, rows: Array | slice) -> "SparseTable":
        return SparseTable(self.by_row[rows], self.absent)

    def block(self, start: int, stop: int, features: Array) -> DenseTable:
        """Some rows of some features. The caller keeps the block small."""
        entries = self.by_row[start:stop][:, features].tocoo()
        values = np.repeat(self.absent[features, None], entries.shape[0], axis=1)
        values[entries.col, entries.row] = entries.data
        return DenseTable(values, entries.shape[0])

    def with_columns(self, extra: Sequence[Array]) -> "SparseTable":
        import scipy.sparse

        matrix = scipy.sparse.hstack([self.by_column, np.column_stack(extra)], "csc", np.float64)
        return SparseTable(matrix, np.append(self.absent, np.zeros(len(extra))))


Table = DenseTable | SparseTable


@helper
def read_feature(layout: Integers2D, feature: int, start: int, count: int, out: Floats) -> None:
    """Copy ``count`` rows of a `DenseTable` feature to the front of ``out``."""
    stride, size = item(layout, 3 * feature + 1), item(layout, 3 * feature + 2)
    address = item(layout, 3 * feature) + start * stride
    grouped = count - (count & GROUP - 1)
    for row in range(0, grouped, GROUP):
        at = address + row * stride
        # A constant stride becomes one vector load.
        if size == 4:
            group = (
                read_spaced(at, 4, np.float32)
                if stride == 4
                else read_spaced(at, stride, np.float32)
            )
        else:
            group = (
                read_spaced(at, 8, np.float64)
                if stride == 8
                else read_spaced(at, stride, np.float64)
            )
        store(out, row, group)
    for rest in range(count & GROUP - 1):
        at = address + (grouped + rest) * stride
        value = read_address(at, np.float32) if size == 4 else read_address(at, np.float64)
        set_item(out, grouped + rest, value)
