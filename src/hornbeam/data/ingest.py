"""Opens a user's table, of any library, so that its columns can be read one by one."""

import functools
import numbers
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import narwhals.stable.v2 as nw
import numpy as np

from hornbeam.data.device_arrays import DeviceMatrix, is_on_device
from hornbeam.data.raw import Name, RawColumn
from hornbeam.data.series import as_array, read_array, read_series
from hornbeam.data.slicing import take_rows
from hornbeam.errors import DataError, DataTypeError
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.threads import parallel_map

Result = TypeVar("Result")
_ROWS_WORTH_THREADS = 50_000
MAX_COLUMNS = 2**24


@dataclass(frozen=True)
class Source:
    """A user's table. ``matrix`` is set when all of it is one NumPy or SciPy matrix of numbers.

    ``is_synthetic`` turns off the warning about unseen levels: the library varied these rows, or
    counts their unseen levels itself.
    """

    names: Sequence[Name]
    named: bool
    n_rows: int
    read: Callable[[int], RawColumn]
    matrix: Any = None
    is_synthetic: bool = False

    @property
    def frame(self) -> Any:
        """The pandas, Polars or Arrow table, if ``read`` gives its columns as they are."""
        return self.read.table if isinstance(self.read, _FrameReader) else None

    @property
    def device_matrix(self) -> DeviceMatrix | None:
        """The matrix on a GPU, if ``read`` gives its columns as they are."""
        return self.read.matrix if isinstance(self.read, _DeviceReader) else None

    def reading_once(self) -> "Source":
        """For several passes, since each read of a column of text hashes all of it."""
        if self.matrix is not None or self.device_matrix is not None:
            return self
        return replace(self, read=functools.cache(self.read))

    def map_columns(
        self, function: Callable[[int], Result], count: int, threads: int
    ) -> list[Result]:
        """``function(0) ... function(count - 1)``, each of which reads a column."""
        if threads == 1 or self.n_rows < _ROWS_WORTH_THREADS or self.device_matrix is not None:
            return list(map(function, range(count)))
        # On a frame's first read pandas builds its indexes, which is not safe on threads.
        return [*map(function, range(count)[:1]), *parallel_map(function, range(1, count), threads)]

    def take(self, rows: Array | slice) -> "Source":
        if self.device_matrix is not None:
            return _device_source(self.device_matrix.take(rows))
        count = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        if self.matrix is not None:
            return _matrix_source(take_rows(self.matrix, rows))
        if isinstance(rows, slice) and isinstance(self.read, _Reader):
            return replace(self, n_rows=count, read=self.read.cut(rows))
        return replace(self, n_rows=count, read=lambda position: self.read(position).take(rows))


@dataclass(frozen=True)
class _Reader:
    """Reads the columns of a matrix, and can drop rows before it has read them."""

    table: Any
    names: Sequence[Name]

    def __call__(self, position: int) -> RawColumn:
        if is_sparse(self.table):
            return read_array(self.table[:, [position]].toarray()[:, 0], position)
        return read_array(self.table[:, position], position)

    def cut(self, rows: slice) -> "_Reader":
        return replace(self, table=self.table[rows])


class _FrameReader(_Reader):
    def __call__(self, position: int) -> RawColumn:
        return read_series(self.table[self.names[position]], self.names[position])


class _PandasReader(_FrameReader):
    def __call__(self, position: int) -> RawColumn:
        return read_series(self.table[self.table.columns[position]], self.names[position])

    def cut(self, rows: slice) -> "_Reader":
        return replace(self, table=self.table.iloc[rows])


@dataclass(frozen=True)
class _DeviceReader:
    matrix: DeviceMatrix

    def __call__(self, position: int) -> RawColumn:
        return read_array(self.matrix.fetch(np.s_[:, position]), position)


def is_sparse(X: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(X))


def source_of(names: Sequence[Name], columns: Sequence[RawColumn]) -> Source:
    return Source(names, True, len(columns[0].values), columns.__getitem__)


def open_table(X: Any) -> Source:
    if isinstance(X, Source):
        return X
    if is_sparse(X):
        _check_matrix(X)
        return _matrix_source(X if X.format in ("csr", "csc") else X.tocsr())
    if nw.dependencies.is_pandas_dataframe(X):
        labels = X.columns.tolist()
        return _frame_source(_PandasReader(X, [to_column_name(label) for label in labels]))
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(X, arrow.RecordBatch):
        X = arrow.table(X)
    if nw.dependencies.is_pyarrow_table(X):
        return _frame_source(_FrameReader(X, X.column_names))
    if nw.dependencies.is_polars_dataframe(X):
        return _frame_source(_FrameReader(X, X.columns))
    if is_on_device(X):
        return _device_source(DeviceMatrix(X))
    if hasattr(X, "collect"):
        raise DataTypeError("X is a lazy table: call its collect() first")
    array = as_array(X, "X")
    if array.shape == () and array.dtype == object:
        raise DataTypeError(f"X must be an array or a data frame, not a {type(X).__name__}")
    _check_matrix(array)
    return _matrix_source(array)


def _check_matrix(matrix: Any) -> None:
    if matrix.dtype.kind == "c":
        raise DataError("Complex data not supported: X holds complex numbers")
    if matrix.ndim != 2:
        raise DataError(
            f"X must be a table of rows and columns, not {matrix.ndim}-dimensional. Reshape your "
            "data: reshape(-1, 1) for one column, reshape(1, -1) for one row"
        )


def _matrix_source(matrix: Any) -> Source:
    plain = matrix.dtype.kind in "biuf" and not isinstance(matrix, np.ma.MaskedArray)
    names = range(matrix.shape[1])
    return Source(names, False, matrix.shape[0], _Reader(matrix, names), matrix if plain else None)


def _device_source(matrix: DeviceMatrix) -> Source:
    _check_matrix(matrix.array)
    n_rows, width = matrix.array.shape
    return Source(range(width), False, n_rows, _DeviceReader(matrix))


def to_column_name(label: Any) -> Name:
    if type(label) in (str, int):
        return label
    return int(label) if isinstance(label, numbers.Integral) else str(label)


def _frame_source(reader: _Reader) -> Source:
    names = reader.names
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(f"duplicate column names: {repeated}")
    return Source(names, True, len(reader.table), reader)


def matched(table: str, names: Sequence[Name], other: str, wanted: Sequence[Name]) -> list[int]:
    """Where the columns of an ``other`` table are in one that must have just the same."""
    positions = {name: at for at, name in enumerate(names)}
    if differing := positions.keys() ^ set(wanted):
        lacking = [name for name in wanted if name in differing]
        extra = [name for name in names if name in differing]
        raise DataError(
            f"{table} has other columns than {other}: it lacks {lacking[:20]} and adds {extra[:20]}"
        )
    return [positions[name] for name in wanted]
