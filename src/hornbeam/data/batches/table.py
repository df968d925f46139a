"""Tables that are read a batch at a time, again and again."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hornbeam.data.batches.stream import Batch, Header
from hornbeam.data.batches.survey import Survey, find_distinct
from hornbeam.data.ingest import Source
from hornbeam.data.raw import RawColumn
from hornbeam.data.table import DenseTable, Table
from hornbeam.errors import DataError
from hornbeam.runtime.arrays import Array, Integers
from hornbeam.runtime.peers import Peers


def rows_within(rows: Integers, span: slice) -> Integers:
    """Those of some sorted rows that lie in a span, counted from its start."""
    first, stop = np.searchsorted(rows, [span.start, span.stop])
    return rows[first:stop] - span.start


class BatchSource:
    """A user's table, or just its sorted ``rows``. Its codes go to ``folder``, or else memory."""

    def __init__(
        self,
        batches: Iterable[Batch],
        header: Header,
        n_rows: int,
        folder: Path | None,
        rows: Integers | None = None,
    ) -> None:
        self._batches, self._header, self._rows = batches, header, rows
        self.names, self.n_rows, self.folder = header.names, n_rows, folder
        self._distinct: dict[tuple[int, bool], RawColumn] = {}

    def __iter__(self) -> Iterator[Source]:
        stop = 0
        for batch in self._batches:
            start, stop = stop, stop + batch.X.n_rows
            if self._rows is None:
                yield batch.X
            elif len(rows := rows_within(self._rows, slice(start, stop))):
                yield batch.X.take(rows)

    def take(self, rows: Integers) -> "BatchSource":
        if (rows[1:] < rows[:-1]).any():
            raise DataError("the rows of a dataset of batches can only be taken in their order")
        rows = rows if self._rows is None else self._rows[rows]
        return BatchSource(self._batches, self._header, len(rows), self.folder, rows)

    @functools.cached_property
    def survey(self) -> Survey:
        survey = Survey(self.names)
        for batch in self:
            survey.add(batch)
        return survey

    def outline(self, peers: Peers, categorical: Collection[int] | None = None) -> Source:
        """Columns, of any lengths, with the types of the whole table's.

        Once it is known which are ``categorical``, they also give the same schema. That takes a
        pass if numbers are categories, or if floats may merge some values.
        """
        columns = self.survey.columns(peers)
        if categorical is not None:
            wanted = {at: at in categorical for at in self.survey.unsettled(categorical, peers)}
            if new := dict(each for each in wanted.items() if each not in self._distinct):
                found = find_distinct(self, self.names, new, peers)
                self._distinct.update(zip(new.items(), found, strict=True))
            for at, is_category in wanted.items():
                columns[at] = self._distinct[at, is_category]
        return Source(self.names, self._header.named, 0, columns.__getitem__)


@dataclass(frozen=True, eq=False)
class BatchTable:
    """The encoded form of a `BatchSource`."""

    source: BatchSource
    encode: Callable[[Source], Table]
    n_features: int

    @property
    def n_rows(self) -> int:
        return self.source.n_rows

    def take(self, rows: Array | slice) -> DenseTable:
        """Gathers the rows into memory, in one pass."""
        rows = np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows
        order, done = np.argsort(rows, kind="stable"), 0
        columns = [np.zeros(len(rows), np.float32) for _ in range(self.n_features)]
        for batch in map(self.encode, self.source.take(rows[order])):
            places, done = order[done : done + batch.n_rows], done + batch.n_rows
            for feature, column in enumerate(columns):
                values = batch.column(feature)
                if values.itemsize > column.itemsize:
                    column = columns[feature] = column.astype(values.dtype)
                column[places] = values
        return DenseTable(columns, len(rows))


AnyTable = Table | BatchTable


def batches_of(table: AnyTable) -> Iterator[tuple[slice, Table]]:
    """One pass: the span of each batch's rows, and the batch. A table in memory is one batch."""
    stop = 0
    for batch in map(table.encode, table.source) if isinstance(table, BatchTable) else [table]:
        start, stop = stop, stop + batch.n_rows
        yield slice(start, stop), batch


def in_memory(table: AnyTable) -> Table:
    return table.take(slice(None)) if isinstance(table, BatchTable) else table
