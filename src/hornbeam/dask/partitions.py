"""Lines up the partitions of a table with those of its target, weights and so on."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, futures_of

from hornbeam.dask.groups import Outline, cuts_between_groups
from hornbeam.data.batches.stream import VECTORS
from hornbeam.data.series import is_dask
from hornbeam.data.vectors import read_columns, weight_numbers
from hornbeam.errors import DataError, DataTypeError

# Some consecutive rows: for each argument of `Dataset`, a partition and the rows' place in it.
# An offset that is one number has no place.
Piece = dict[str, tuple[Any, slice | None]]


@dataclass(frozen=True, eq=False)
class Dataset:
    """`hornbeam.Dataset`'s arguments as Dask collections, for an evaluation set that needs more
    than ``(X, y)``."""

    X: Any
    y: Any
    sample_weight: Any = None
    _: KW_ONLY
    offset: Any = None
    groups: Any = None
    time: Any = None

    def __post_init__(self) -> None:
        check_collection(self.X, "X")
        if self.y is None:
            raise DataError("training requires y to be passed, but the target y is None")
        for name, values in self.arguments.items():
            if not (name == "offset" and np.isscalar(values)):
                check_collection(values, name)

    @property
    def arguments(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in ("X", *VECTORS)}
        return {name: values for name, values in given.items() if values is not None}


@dataclass(frozen=True, eq=False)
class Span:
    """Rows that one worker must hold. Each piece is keyed by the number of its first row."""

    pieces: dict[int, Piece]
    n_rows: int

    @property
    def table(self) -> Any:
        """The partition of X that has most of the rows."""
        return max(self.pieces.values(), key=lambda piece: _size(piece["X"][1]))["X"][0]


def _size(rows: Any) -> int:
    return rows.stop - rows.start


def check_collection(values: Any, name: str) -> None:
    if not (is_dask(values) and hasattr(values, "npartitions") and hasattr(values, "ndim")):
        raise DataTypeError(
            f"{name} must be a Dask frame, series or array here, not a {type(values).__name__}. "
            "Put all the columns in one Dask frame, so that their rows stay together"
        )
    if values.ndim != 2 and (name == "X" or values.ndim != 1):
        raise DataError(f"{name} cannot be {values.ndim}-dimensional")


def in_whole_rows(values: Any) -> Any:
    """An array may be cut between columns too."""
    is_cut = isinstance(values, da.Array) and values.numblocks[1:] > (1,)
    return values.rechunk({1: -1}) if is_cut else values


def count_rows(partition: Any) -> int:
    return int(partition.shape[0])


def _cut(partition: Any, rows: slice | None) -> Any:
    if rows is None or _size(rows) == count_rows(partition):
        return partition
    if hasattr(partition, "iloc"):
        return partition.iloc[rows]
    return (partition.tocsr() if hasattr(partition, "tocsr") else partition)[rows]


def check_index(X: Any, values: Any, name: str) -> None:
    """Dask sorts and shuffles frames, so rows in the same place need not belong together."""
    if hasattr(X, "iloc") and hasattr(values, "iloc") and not X.index.equals(values.index):
        raise DataError(
            f"X and {name} have different indexes, so their rows may not belong together. Take "
            f"both from one Dask frame, or pass {name}.to_dask_array() to pair rows by position"
        )


def read_piece(piece: Piece) -> dict[str, Any]:
    """On a worker, where Dask has put partitions in the place of futures."""
    arguments = {name: _cut(*place) for name, place in piece.items()}
    for name, values in arguments.items():
        check_index(arguments["X"], values, name)
    return arguments


def _has_weight(partition: Any, rows: slice) -> bool:
    weights = read_columns(_cut(partition, rows), "sample_weight", _size(rows))
    return bool(weight_numbers(weights).any())


class _Column:
    """One collection, computed on the cluster."""

    def __init__(self, client: Client, partitions: list[Any], lengths: Sequence[int]) -> None:
        self._client, self.partitions = client, partitions
        self.starts = [0, *itertools.accumulate(lengths)]

    def place_of(self, start: int, stop: int) -> tuple[Any, slice]:
        """Rows within one partition. A small part is cut out, to spare the rest a journey."""
        at = bisect.bisect_right(self.starts, start) - 1
        first, last = self.starts[at : at + 2]
        partition, rows = self.partitions[at], slice(start - first, stop - first)
        if 2 * (stop - start) <= last - first:
            return self._client.submit(_cut, partition, rows), slice(0, stop - start)
        return partition, rows


def _compute(client: Client, collections: dict[str, Any]) -> dict[str, _Column]:
    # Optimised, X and y could each get a shuffle of their own, and so an order of their own.
    lazy = {
        name: _flat(in_whole_rows(values).to_delayed(optimize_graph=False))
        for name, values in collections.items()
    }
    started = iter(client.persist([*itertools.chain(*lazy.values())], optimize_graph=False))
    partitions = {name: [futures_of(next(started))[0] for _ in own] for name, own in lazy.items()}
    lengths = client.gather({name: client.map(count_rows, own) for name, own in partitions.items()})
    return {name: _Column(client, own, lengths[name]) for name, own in partitions.items()}


def _flat(partitions: Any) -> list[Any]:
    return list(partitions.flat if isinstance(partitions, np.ndarray) else partitions)


def _without_weightless(client: Client, pieces: dict[int, Piece]) -> dict[int, Piece]:
    places = [piece["sample_weight"] for piece in pieces.values()]
    has_weight = client.gather(client.map(_has_weight, *zip(*places, strict=True)))
    return dict(itertools.compress(pieces.items(), has_weight))


def _spans(pieces: dict[int, Piece], cuts: Iterable[int]) -> list[Span]:
    ordered = sorted(cuts)
    runs = itertools.groupby(pieces, lambda first: bisect.bisect_right(ordered, first))
    parts = [{first: pieces[first] for first in firsts} for _, firsts in runs]
    return [Span(own, sum(_size(piece["X"][1]) for piece in own.values())) for own in parts]


def line_up(client: Client, dataset: Dataset) -> list[Span]:
    """Compute the collections. Rows are paired by position, and no group is left in two spans."""
    arguments = dataset.arguments
    columns = _compute(client, {name: each for name, each in arguments.items() if is_dask(each)})
    n_rows = columns["X"].starts[-1]
    for name, column in columns.items():
        if (length := column.starts[-1]) != n_rows:
            raise DataError(
                f"X has {n_rows} rows, but {name} has {length}: lengths must not differ"
            )
    if n_rows == 0:
        raise DataError("X has no rows")
    cuts = columns["X"].starts
    if groups := columns.get("groups"):
        outlines = client.gather(client.map(Outline.of, groups.partitions))
        cuts = cuts_between_groups(outlines, groups.starts)

    edges = sorted(set(cuts).union(*(column.starts for column in columns.values())))
    pieces: dict[int, Piece] = {
        start: {
            name: columns[name].place_of(start, stop) if name in columns else (values, None)
            for name, values in arguments.items()
        }
        for start, stop in itertools.pairwise(edges)
    }
    if "sample_weight" in columns and not (pieces := _without_weightless(client, pieces)):
        raise DataError("sample_weight is zero in every row: at least one weight must be non-zero")
    return _spans(pieces, cuts)
