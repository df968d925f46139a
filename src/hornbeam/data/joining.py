"""Joins what was read in pieces."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from hornbeam.data.columns import all_missing, may_merge
from hornbeam.data.raw import Name, RawColumn, as_category, find_used_indexes, used_levels
from hornbeam.data.times import format_times
from hornbeam.errors import DataTypeError
from hornbeam.runtime.arrays import Integers, starts_of
from hornbeam.runtime.peers import Peers

Part = TypeVar("Part")


class Pile[Part]:
    """Summaries that are merged whenever they have doubled, so that each is merged few times."""

    def __init__(self, merge: Callable[[list[Part]], Part], size: Callable[[Part], int]) -> None:
        self._merge, self._size = merge, size
        self.parts: list[Part] = []
        self._room = 0

    def add(self, part: Part) -> None:
        self.parts.append(part)
        self._room -= 16 + self._size(part)
        if self._room < 0:
            self._room = 4096 + self._size(self.merged())

    def merged(self) -> Part:
        if len(self.parts) > 1:
            self.parts = [self._merge(self.parts)]
        return self.parts[0]


def join_columns(parts: Sequence[RawColumn], name: Name) -> RawColumn:
    """The parts end to end, in a type that holds them all. One with no value has no say in that."""
    blank = [all_missing(part) for part in parts]
    typed = [part for part, skip in zip(parts, blank, strict=True) if not skip] or parts[:1]
    kinds = {part.kind for part in typed}
    if len(kinds) > 1 and kinds != {"number", "category"}:
        found = " and ".join(sorted(kinds)).replace("category", "text")
        raise DataTypeError(f"column {name!r} has different types in different batches: {found}")
    if "category" in kinds:
        return _join_categories([as_category(part) for part in parts], blank)
    starts = starts_of([len(part.values) for part in parts])
    values, missing = np.zeros(starts[-1], _common_type(typed, name)), np.zeros(starts[-1], bool)
    for part, is_blank, start, stop in zip(parts, blank, starts, starts[1:], strict=False):
        if not is_blank:
            values[start:stop] = part.values
        if is_blank or part.missing is not None:
            missing[start:stop] = is_blank or part.missing
    return RawColumn(typed[0].kind, values, missing if missing.any() else None)


def _common_type(parts: Sequence[RawColumn], name: Name) -> np.dtype[Any]:
    dtypes = {part.values.dtype for part in parts}
    common = np.result_type(*dtypes)
    if common.kind != "f" or not any(may_merge(part.present()) for part in parts):
        return common
    if all(each.kind != "f" for each in dtypes) and all(
        part.present().min(initial=0) == 0 for part in parts
    ):
        return np.dtype(np.uint64)
    raise DataTypeError(
        f"column {name!r} holds integers too large for floats in some batches, and floats in "
        "others: pass it as (nullable) integers of one type"
    )


def _join_categories(parts: Sequence[RawColumn], blank: Sequence[bool]) -> RawColumn:
    typed = [part for part, is_blank in zip(parts, blank, strict=True) if not is_blank]
    time_types = {None if part.times is None else part.times.dtype.kind for part in typed}
    has_times = len(time_types) == 1 and None not in time_types
    positions: dict[Any, int] = {None: -1}
    codes, times = [], []
    for part, is_blank in zip(parts, blank, strict=True):
        keys = [None] * len(part.levels) if is_blank and has_times else part.levels
        if has_times and not is_blank and part.times is not None:
            # The text of a level has no nanoseconds, so it does not identify a time.
            pairs = zip(part.levels, format_times(part.times), strict=True)
            keys = [None if pair[0] is None else pair for pair in pairs]
            new = {key: index for index, key in enumerate(keys) if key not in positions}
            times.append(part.times[list(new.values())])
        moved = [positions.setdefault(key, len(positions) - 1) for key in keys]
        codes.append(np.array([*moved, -1], np.int32)[part.values])
    levels = list(positions)[1:]
    return RawColumn(
        "category",
        np.concatenate(codes),
        levels=[level for level, _ in levels] if has_times else levels,
        times=np.concatenate(times) if has_times else None,
        is_declared=any(part.is_declared for part in typed),
        read_order=_join_orders(typed or parts),
    )


def _join_orders(parts: Sequence[RawColumn]) -> Callable[[], RawColumn] | None:
    """The longest declared order, if every part declares that order or a subsequence of it."""
    readers = [part.read_order for part in parts if part.read_order is not None]
    if len(readers) < len(parts):
        return None
    orders = [read_order().levels for read_order in readers]
    longest = max(range(len(orders)), key=lambda index: len(orders[index]))
    for order in orders:
        remaining = iter(orders[longest])
        if not all(level in remaining for level in order):
            return None
    return readers[longest]


def distinct_values(column: RawColumn) -> RawColumn:
    """Each value once, and no gaps."""
    if column.kind == "category":
        indexes = find_used_indexes(column)
        return replace(
            column,
            values=np.arange(len(indexes)),
            missing=None,
            levels=[column.levels[index] for index in indexes],
            times=None if column.times is None else column.times[indexes],
            version1_levels=None,
        )
    values = column.distinct()
    return RawColumn(column.kind, values[values == values])


def one_value(column: RawColumn) -> RawColumn:
    """A value that shows the column's type, if it has any."""
    if column.kind == "category":
        return RawColumn("category", np.arange(len(one := used_levels(column)[:1])), levels=one)
    values = column.present()
    return RawColumn(column.kind, values[values == values][:1].copy())


def renumbered(positions: Integers, peers: Peers) -> Integers:
    """The ranks of increasing positions among those of all workers. Only their runs travel."""
    firsts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
    lengths = np.diff(firsts, append=len(positions))
    all_starts, all_lengths = np.hstack(peers.gather(np.array([positions[firsts], lengths])))
    order = all_starts.argsort()
    before = starts_of(all_lengths[order])[np.searchsorted(all_starts[order], positions[firsts])]
    return np.repeat(before - firsts, lengths) + np.arange(len(positions))
