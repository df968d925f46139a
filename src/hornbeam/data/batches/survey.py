"""What a schema needs to know about columns that are never seen whole."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from hornbeam.data.columns import may_merge, thinned
from hornbeam.data.ingest import Source, is_sparse
from hornbeam.data.joining import Pile, distinct_values, join_columns, one_value
from hornbeam.data.raw import Name, RawColumn, as_category
from hornbeam.runtime.peers import Peers


def _union(name: Name, parts: list[RawColumn]) -> RawColumn:
    return thinned(distinct_values(join_columns(parts, name)))


def _pile(name: Name) -> Pile[RawColumn]:
    return Pile(functools.partial(_union, name), _length)


def _length(column: RawColumn) -> int:
    return len(column.values)


def _united(names: Sequence[Name], piles: list[Pile[RawColumn]], peers: Peers) -> list[RawColumn]:
    gathered = peers.gather([pile.merged() for pile in piles if pile.parts])
    by_column = zip(*filter(None, gathered), strict=True)
    return [_union(name, list(parts)) for name, parts in zip(names, by_column, strict=True)]


class Survey:
    """For each column: all of its categories, and a value of each other type that it has had."""

    def __init__(self, names: Sequence[Name]) -> None:
        self._names = names
        self._piles = [_pile(name) for name in names]
        self._types: list[set[Any]] = [set() for _ in names]
        self._may_merge: set[int] = set()

    def add(self, batch: Source) -> None:
        matrix = batch.matrix
        plain = matrix is not None and not may_merge(matrix.data if is_sparse(matrix) else matrix)
        for at, (pile, types) in enumerate(zip(self._piles, self._types, strict=True)):
            if plain and matrix.dtype in types:
                continue
            column = batch.read(at)
            if column.kind == "category":
                pile.add(distinct_values(column))
                continue
            if at not in self._may_merge and may_merge(column.present()):
                self._may_merge.add(at)
            if column.values.dtype not in types:
                pile.add(value := one_value(column))
                types.update([column.values.dtype] * len(value.values))

    def columns(self, peers: Peers) -> list[RawColumn]:
        return _united(self._names, self._piles, peers)

    def unsettled(self, categorical: Iterable[int], peers: Peers) -> list[int]:
        """The columns whose every value matters, and is not known yet."""
        own = self._may_merge.union(at for at in categorical if self._types[at])
        return sorted(set().union(*peers.gather(own)))


def find_distinct(
    batches: Iterable[Source], names: Sequence[Name], wanted: dict[int, bool], peers: Peers
) -> list[RawColumn]:
    """The distinct values of some columns: as categories, where ``wanted`` says so."""
    piles = [_pile(names[at]) for at in wanted]
    for batch in batches:
        for pile, (at, is_category) in zip(piles, wanted.items(), strict=True):
            values = distinct_values(batch.read(at))
            pile.add(as_category(values) if is_category else values)
    return _united([names[at] for at in wanted], piles, peers)
