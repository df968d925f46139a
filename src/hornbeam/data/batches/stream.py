"""Reads a user's batches, as often as needed, and sees that they agree with each other."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hornbeam.data.fingerprints import column_fingerprint, table_fingerprint
from hornbeam.data.ingest import Source, is_sparse, matched, open_table
from hornbeam.data.raw import Name, RawColumn
from hornbeam.data.vectors import column_names, offset_columns, read_columns, weight_numbers
from hornbeam.errors import DataError, DataTypeError, blaming

VECTORS = ("y", "sample_weight", "offset", "groups", "time")
_FIRST = "the first batch"


@dataclass(frozen=True)
class Header:
    """What all batches have in common. ``widths`` counts the columns of each vector in use."""

    names: Sequence[Name]
    named: bool
    y_names: Sequence[Name]
    widths: dict[str, int]


@dataclass(frozen=True)
class Batch:
    """Some rows, with those of the `VECTORS` that are in use."""

    X: Source
    vectors: dict[str, list[RawColumn]]
    y_names: Sequence[Name]

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Batch":
        """From the arguments of a `Dataset`."""
        if "X" not in arguments or not set(arguments) <= {"X", *VECTORS}:
            raise DataError(f"the keys must be X and some of {VECTORS}, not {tuple(arguments)}")
        X, y = open_table(arguments["X"]), arguments.get("y")
        if y is None:
            raise DataError("y is None, but training needs a target")
        vectors = {
            name: offset_columns(values, X.n_rows)
            if name == "offset"
            else read_columns(values, name, X.n_rows)
            for name in VECTORS
            if (values := arguments.get(name)) is not None
        }
        return cls(X, vectors, column_names(y))

    @property
    def header(self) -> Header:
        widths = {name: len(columns) for name, columns in self.vectors.items()}
        return Header(self.X.names, self.X.named, self.y_names, widths)

    def weighted_rows(self) -> "Batch":
        """Without the rows of weight zero."""
        columns = self.vectors.get("sample_weight")
        if columns is None or (weights := weight_numbers(columns)).all():
            return self
        rows = np.flatnonzero(weights)
        vectors = {name: [each.take(rows) for each in own] for name, own in self.vectors.items()}
        return replace(self, X=self.X.take(rows), vectors=vectors)

    def like(self, header: Header) -> "Batch":
        """With its columns in the order of the first batch, and each of them read just once."""
        X, widths = self.X, self.header.widths
        for name in VECTORS:
            if (own := widths.get(name, 0)) != (first := header.widths.get(name, 0)):
                raise DataError(f"{name} has {own} column(s), but {first} in {_FIRST}")
        order: Sequence[int] = range(len(X.names))
        if X.named and header.named:
            order = matched("X", X.names, _FIRST, header.names)
        elif len(order) != len(header.names):
            raise DataError(f"X has {len(order)} columns, but {len(header.names)} in {_FIRST}")
        if X.matrix is None or header.named:
            X = Source(header.names, header.named, X.n_rows, [*map(X.read, order)].__getitem__)
        elif is_sparse(X.matrix):
            X = open_table(X.matrix.tocsc())
        y = self.vectors["y"]
        if len(y) > 1 and self.y_names and header.y_names:
            y = [y[at] for at in matched("y", self.y_names, _FIRST, header.y_names)]
        return Batch(X, self.vectors | {"y": y}, header.y_names)

    def fingerprint(self) -> int:
        columns = [column for own in self.vectors.values() for column in own]
        return hash((table_fingerprint(self.X), *map(column_fingerprint, columns)))


class Stream:
    """Each iteration is one pass over the batches that have rows of some weight.

    A batch is valid only until the next is asked for, since the user may then overwrite it.
    """

    def __init__(
        self, make_iterator: Callable[[], Iterable[Any]], read: Callable[[Any], Batch]
    ) -> None:
        if not callable(make_iterator):
            raise DataTypeError(
                "the batches are read several times, so pass a function that returns a fresh "
                f"iterator over them, not a {type(make_iterator).__name__}"
            )
        self._make_iterator, self._read = make_iterator, read
        self._header: Header | None = None
        self._fingerprints: list[int] | None = None

    def __iter__(self) -> Iterator[Batch]:
        expected, found = self._fingerprints, list[int]()
        for number, given in enumerate(self._make_iterator(), 1):
            with blaming(f"batch {number:,}"):
                batch = self._read(given).weighted_rows()
                if not batch.X.n_rows:
                    continue
                self._header = self._header or batch.header
                batch = batch.like(self._header)
            found.append(batch.fingerprint())
            if expected is not None and expected[len(found) - 1 : len(found)] != found[-1:]:
                raise _changed(f"batch {number:,} is not what it was")
            yield batch
        if expected is not None and len(found) < len(expected):
            raise _changed(f"it ended after {len(found):,} of {len(expected):,} batches")
        self._fingerprints = found


def _changed(how: str) -> DataError:
    return DataError(
        f"the iterator differs between passes: {how}. Each call must return a fresh iterator over "
        "the same batches, in the same order, for as long as the dataset is in use"
    )
