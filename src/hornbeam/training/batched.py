"""Datasets whose table is never whole: a user's batches, or a worker's partitions."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from hornbeam.data.batches.stream import Batch, Header, Stream
from hornbeam.data.batches.survey import Survey
from hornbeam.data.batches.table import BatchSource
from hornbeam.data.joining import join_columns, one_value
from hornbeam.data.raw import RawColumn
from hornbeam.data.spill import spilled
from hornbeam.data.vectors import weight_numbers
from hornbeam.errors import DataError, DataTypeError, blaming
from hornbeam.runtime.peers import ALONE, Peers
from hornbeam.training.dataset import Dataset, check_shape

Vectors = dict[str, list[RawColumn]]
_NO_ROWS = "the batches hold no rows, or only rows of sample_weight zero"


def _read_batch(given: Any) -> Batch:
    if isinstance(given, Batch):
        return given
    if isinstance(given, Dataset):
        vectors = {"y": given.y}
        if given.weights is not None:
            vectors["sample_weight"] = [RawColumn("number", given.weights)]
        if given.offset is not None:
            vectors["offset"] = given.offset
        return Batch(given.source, vectors | given.keys, given.y_names)
    if isinstance(given, tuple | list) and len(given) in (2, 3):
        given = dict(zip(("X", "y", "sample_weight"), given, strict=False))
    if not isinstance(given, Mapping):
        raise DataTypeError(
            "expected (X, y), (X, y, sample_weight), a Dataset or a dict of its arguments, "
            f"but got a {type(given).__name__}"
        )
    return Batch.of(given)


def _each_column(vectors: Vectors, change: Callable[[RawColumn], RawColumn]) -> Vectors:
    return {name: list(map(change, columns)) for name, columns in vectors.items()}


def _copied(column: RawColumn) -> RawColumn:
    return column.take(np.arange(len(column.values)))


def _joined(parts: Sequence[Vectors]) -> Vectors:
    return {
        name: [
            join_columns(pieces, name)
            for pieces in zip(*(part[name] for part in parts), strict=True)
        ]
        for name in parts[0]
    }


class BatchedDataset(Dataset):
    """Rows of weight zero are dropped as they are read."""

    def __init__(self, X: BatchSource, vectors: Vectors, header: Header) -> None:
        weights = vectors.get("sample_weight")
        self._hold(
            X,
            vectors["y"],
            header.y_names,
            None if weights is None else weight_numbers(weights),
            vectors.get("offset"),
            {name: vectors[name] for name in ("groups", "time") if name in vectors},
        )

    @classmethod
    def streamed(
        cls, make_iterator: Callable[[], Iterable[Any]], cache_dir: str | os.PathLike[str] | None
    ) -> Self:
        """The first pass keeps the vectors and surveys the columns."""
        stream = Stream(make_iterator, _read_batch)
        folder = Path(tempfile.gettempdir() if cache_dir is None else cache_dir).absolute()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        spilled(folder, np.zeros(1))  # a folder that takes no file should fail before a long pass
        parts: list[Vectors] = []
        n_rows = 0
        for batch in stream:
            if not parts:
                header, survey = batch.header, Survey(batch.X.names)
            n_rows += batch.X.n_rows
            check_shape(n_rows, len(header.names))
            survey.add(batch.X)
            parts.append(_each_column(batch.vectors, _copied))
        if not parts:
            raise DataError(_NO_ROWS)
        X = BatchSource(stream, header, n_rows, folder)
        X.survey = survey
        X.outline(ALONE)  # so that columns of clashing types are refused now
        # A fit makes copies of its own, beside which these would only take up memory.
        vectors = _each_column(
            _joined(parts), lambda column: replace(column, values=spilled(folder, column.values))
        )
        return cls(X, vectors, header)

    @classmethod
    def shared(cls, partitions: Mapping[int, Any], peers: Peers) -> Self:
        """Every worker calls this, with its batches keyed by their order in the whole table."""
        own: dict[int, Batch] = {}
        for number in sorted(partitions):
            with blaming("a partition"):
                if (batch := _read_batch(partitions[number]).weighted_rows()).X.n_rows:
                    own[number] = batch
        announced = {number: (batch.X.n_rows, batch.header) for number, batch in own.items()}
        everyone = dict(sorted(each for told in peers.gather(announced) for each in told.items()))
        if not everyone:
            raise DataError(_NO_ROWS)
        _, header = everyone[min(everyone)]
        with blaming("a partition"):
            batches = [batch.like(header) for batch in own.values()]
        n_rows = sum(batch.X.n_rows for batch in batches)
        check_shape(max(n_rows, 1), len(header.names))

        # Joined behind a value from each worker, a vector has the same type on all of them.
        parts = [_joined([batch.vectors for batch in batches])] if batches else []
        samples = peers.gather([_each_column(part, one_value) for part in parts])
        vectors = _each_column(
            _joined([each for told in samples for each in told] + parts),
            lambda column: column.take(slice(len(column.values) - n_rows, None)),
        )
        dataset = cls(BatchSource(batches, header, n_rows, None), vectors, header)
        counts = [count for count, _ in everyone.values()]
        is_own = np.isin(list(everyone), list(own))
        shifts = np.cumsum(np.where(is_own, 0, counts))[is_own]
        dataset.peers = peers
        dataset.positions = np.arange(n_rows) + np.repeat(shifts, np.array(counts)[is_own])
        if "time" in vectors:  # ranks would differ from worker to worker
            times = vectors["time"][0].values
            dataset.time = times.view(np.int64) if times.dtype.kind in "Mm" else times
        return dataset
