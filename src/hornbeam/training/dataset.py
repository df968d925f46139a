"""`Dataset`: a table with its target, and the memory of work done on it."""

import copy
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from hornbeam.data.alignment import check_index_alignment
from hornbeam.data.batches.stream import VECTORS
from hornbeam.data.batches.table import BatchSource
from hornbeam.data.fingerprints import column_fingerprint, table_fingerprint
from hornbeam.data.ingest import MAX_COLUMNS, Source, is_sparse, open_table
from hornbeam.data.raw import Name, RawColumn
from hornbeam.data.vectors import (
    column_names,
    offset_columns,
    ranks_of,
    read_columns,
    read_weights,
    weight_numbers,
)
from hornbeam.errors import DataError, DataTypeError
from hornbeam.rules.fixed_point import MAX_ROWS
from hornbeam.runtime.arrays import Array, Floats, Integers
from hornbeam.runtime.peers import ALONE, Peers

_FINGERPRINTED_DEVICE_ROWS = 4096


def memoize[Result](
    cache: dict[str, Any], stage: str, key: Any, compute: Callable[[], Result]
) -> Result:
    """The result of a stage, computed again only when its key changes."""
    entry = cache.get(stage)
    if entry is None or entry[0] != key:
        entry = cache[stage] = key, compute()
    return entry[1]


def check_shape(n_rows: int, n_columns: int) -> None:
    if n_rows == 0:
        raise DataError(f"X has no rows: found 0 sample(s) (shape=(0, {n_columns}))")
    if n_columns == 0:
        raise DataError(
            f"X has no columns: 0 feature(s) (shape=({n_rows}, 0)) while a minimum of 1 is "
            "required."
        )
    if n_rows > MAX_ROWS or n_columns > MAX_COLUMNS:
        raise DataError(f"X is past the limit of {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns")


class Dataset:
    """Rows to train or evaluate on. They are binned at the first fit, and later fits reuse that.

    ``groups`` is one id a row: the query when ranking, and otherwise rows that a hold-out keeps
    together. With ``time``, a hold-out is the latest rows. The arguments are not copied. If they
    change in place, the next fit notices and reads them again.
    """

    # Whether weights whose mean is below 1 are scaled up to mean 1.
    scales_weights = True
    # Where ``peers`` hold other rows, ``positions`` numbers these in the whole table.
    peers: Peers = ALONE
    positions: Integers | None = None
    # False where only the library holds the dataset or its arrays, so they cannot change.
    may_change = True
    _weight_columns: Sequence[RawColumn] = ()

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> None:
        if isinstance(X, Dataset):
            raise DataTypeError("X must be a table: a Dataset goes to train, or in eval_set")
        if is_sparse(X) and X.ndim == 2:  # before a change of format allocates for every row
            check_shape(*X.shape)
        source = open_table(X)
        n_rows = source.n_rows
        check_shape(n_rows, len(source.names))
        if y is None:
            raise DataError("training requires y to be passed, but the target y is None")
        vectors = {"sample_weight": sample_weight, "offset": offset, "groups": groups, "time": time}
        check_index_alignment({"X": X, "y": y, **vectors})
        if sample_weight is not None:
            self._weight_columns = read_columns(sample_weight, "sample_weight", n_rows)
        self._hold(
            source,
            read_columns(y, "y", n_rows),
            column_names(y),
            None if sample_weight is None else read_weights(sample_weight, n_rows),
            None if offset is None else offset_columns(offset, n_rows),
            {
                name: read_columns(values, name, n_rows)
                for name, values in (("groups", groups), ("time", time))
                if values is not None
            },
        )

    def _hold(
        self,
        X: Source | BatchSource,
        y: list[RawColumn],
        y_names: Sequence[Name],
        weights: Floats | None,
        offset: list[RawColumn] | None,
        keys: dict[str, list[RawColumn]],
    ) -> None:
        """``keys`` holds the groups and times as they were given."""
        self.X, self.y, self.y_names = X, y, y_names
        self.weights, self.offset, self.keys = weights, offset, keys
        self.groups = ranks_of(keys["groups"], "groups") if "groups" in keys else None
        self.time = ranks_of(keys["time"], "time", ordered=True) if "time" in keys else None
        self._kept: dict[str, tuple[Any, Any]] = {}

    @staticmethod
    def from_batches(
        make_iterator: Callable[[], Iterable[Any]],
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> "Dataset":
        """Rows that need not fit in memory. Their binned form is kept on disk, in ``cache_dir``.

        Each call of ``make_iterator`` must return a fresh iterator over the same batches. A batch
        is ``(X, y)``, ``(X, y, sample_weight)``, a `Dataset` or a dict of its arguments.
        """
        from hornbeam.training.batched import BatchedDataset

        return BatchedDataset.streamed(make_iterator, cache_dir)

    @staticmethod
    def from_parquet(
        path: str | os.PathLike[str],
        y: str | Sequence[str],
        sample_weight: str | None = None,
        *,
        offset: str | Sequence[str] | None = None,
        groups: str | None = None,
        time: str | None = None,
        ignore: str | Sequence[str] = (),
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> "Dataset":
        """As `from_batches`, for a Parquet file or a folder of them.

        The arguments name columns, and all the other columns are features.
        """
        from hornbeam.data.batches.parquet import ParquetBatches

        roles = dict(zip(VECTORS, (y, sample_weight, offset, groups, time), strict=True))
        return Dataset.from_batches(ParquetBatches(path, roles, ignore), cache_dir)

    def __getstate__(self) -> dict[str, Any]:
        # Binned rows hold addresses in this process's memory, so a copy bins afresh.
        return vars(self) | {"_kept": {}}

    @property
    def n_rows(self) -> int:
        return self.X.n_rows

    @property
    def source(self) -> Source:
        """The table, for work that needs all of it at once."""
        if isinstance(self.X, BatchSource):
            raise DataError("this needs the rows in memory, so it cannot take a dataset of batches")
        return self.X

    def take(self, rows: Array) -> "Dataset":
        """The dataset of some rows, given by positions or by a mask."""
        rows = np.arange(self.n_rows)[rows]
        has_weight = rows.size if self.weights is None else self.weights[rows].any()
        if not has_weight and self.peers.size == 1:
            raise DataError("no rows were taken, or only rows of sample_weight zero")
        part = copy.copy(self)
        part.may_change, part._weight_columns = False, ()
        part.X = self.X.take(rows)
        part.y = [column.take(rows) for column in self.y]
        part.offset = self.offset and [column.take(rows) for column in self.offset]
        part.keys = {name: [column.take(rows)] for name, (column,) in self.keys.items()}
        for name in ("weights", "groups", "time", "positions"):
            values = getattr(self, name)
            setattr(part, name, None if values is None else values[rows])
        return part

    def _compute_fingerprint(self, source: Source) -> int:
        if source.device_matrix is not None:  # reading it all would copy it to the host
            source = source.take(slice(None, None, 1 + source.n_rows // _FINGERPRINTED_DEVICE_ROWS))
        vectors = [self.y, self._weight_columns, self.offset or (), *self.keys.values()]
        columns = (column for vector in vectors for column in vector)
        return hash((table_fingerprint(source), *map(column_fingerprint, columns)))

    def read_current(self) -> "Dataset":
        """A view of the data as it is now, whose cache is emptied if the data has changed."""
        if not (self.may_change and isinstance(self.X, Source)):
            return self
        frame = self.X.frame
        if frame is not None and frame.shape != (self.n_rows, len(self.X.names)):
            raise DataError("the shape of X has changed since the Dataset was made: make a new one")
        source, view = self.X.reading_once(), copy.copy(self)

        def read_again() -> Dataset:
            weights = (
                weight_numbers([*self._weight_columns]) if self._weight_columns else self.weights
            )
            current = copy.copy(self)
            current._hold(self.X, self.y, self.y_names, weights, self.offset, self.keys)
            return current

        current = self.remember("current", self._compute_fingerprint(source), read_again)
        vars(view).update(vars(current), X=source, may_change=False)
        return view

    def weighted_rows(self) -> "Dataset":
        """Without the rows of weight zero."""
        weights = self.weights
        if weights is None or weights.all():
            return self
        return self.remember("weighted rows", None, lambda: self.take(weights > 0))

    def remember[Result](self, stage: str, key: Any, compute: Callable[[], Result]) -> Result:
        return memoize(self._kept, stage, key, compute)
