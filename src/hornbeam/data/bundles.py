"""Feature bundling: several features share one byte, and so one histogram update a row.

The byte numbers the combinations of bins that occur. Exclusive columns, such as one-hot ones, have
as many combinations as bins; small independent ones have the product. Nothing is approximated.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from hornbeam.data.bins import BYTE_BINS
from hornbeam.data.codes import Codes
from hornbeam.runtime.arrays import Array, Bytes, Indices, Integers
from hornbeam.runtime.jit import kernel
from hornbeam.runtime.threads import parallel_map

_OPEN_BUNDLES = 4
_PROBE_ROWS = 2048
_CODES_A_THREAD = 1 << 16
_ALL = slice(0, None)

Entries = tuple[Indices, Array]


def commonest_bin(codes: Codes, feature: int) -> tuple[int, float]:
    """A feature's commonest bin and the share of rows outside it, estimated if it is dense."""
    if codes.absent[feature] >= 0:
        return int(codes.absent[feature]), codes.length[feature] / codes.n_rows
    probe = codes.of(feature)[:: 1 + codes.n_rows // _PROBE_ROWS]
    counts = np.bincount(probe)
    common = int(counts.argmax())
    return common, 1 - counts[common] / len(probe)


def entries_outside(codes: Codes, feature: int, common: int, span: slice = _ALL) -> Entries:
    """The rows that are not in bin ``common``, and their bins, among a ``span`` of the codes."""
    bins = codes.of(feature)[span]
    outside = bins != common
    if codes.absent[feature] < 0:
        kept = outside.nonzero()[0]
        return np.add(kept, span.start, dtype=np.uint32, casting="unsafe"), bins[kept]
    rows = codes.rows_of(feature)[span]
    return (
        (rows, bins) if np.count_nonzero(outside) == len(bins) else (rows[outside], bins[outside])
    )


@kernel
def _join(
    codes: Bytes,
    count: int,
    limit: int,
    rows: Indices,
    bins: Bytes,
    numbers: Bytes,
    pairs: Integers,
    rewrites: bool,
) -> int:
    """Number the new (code, bin) pairs from ``count``. Returns the new count, or -1 if too many."""
    total = count
    for entry in range(len(rows)):
        pair = codes[rows[entry]] * BYTE_BINS + bins[entry]
        if numbers[pair] == 0:
            if total == limit:
                total = -1
                break
            numbers[pair], pairs[total] = total, pair
            total += 1
    if rewrites and total >= 0:
        for entry in range(len(rows)):
            codes[rows[entry]] = numbers[codes[rows[entry]] * BYTE_BINS + bins[entry]]
    for code in range(count, limit if total < 0 else total):
        numbers[pairs[code]] = 0
    return total


@dataclass
class Bundle:
    """``meanings[code]`` lists the (feature, bin) of members outside their commonest bin."""

    codes: Bytes
    members: list[int] = field(default_factory=list)
    meanings: list[list[tuple[int, int]]] = field(default_factory=lambda: [[]])


class _Joiner:
    """Adds a feature to bundles. Each thread takes a stripe of a long feature's rows."""

    def __init__(self, codes: Codes, limit: int, threads: int) -> None:
        self._codes, self._limit, self._threads = codes, limit, threads
        self._scratch = [
            (np.zeros(BYTE_BINS**2, np.uint8), np.empty(BYTE_BINS, np.int64))
            for _ in range(threads)
        ]

    def stripes_of(self, feature: int, common: int) -> list[Entries]:
        entries = functools.partial(entries_outside, self._codes, feature, common)
        length = int(self._codes.length[feature])
        count = min(self._threads, length // _CODES_A_THREAD)
        if count < 2:
            return [entries()]
        spans = [slice(length * at // count, length * (at + 1) // count) for at in range(count)]
        return parallel_map(entries, spans, count)

    def _new_pairs(self, bundle: Bundle, stripes: list[Entries], at: int) -> list[int] | None:
        """A lone stripe is renumbered at once."""
        count, (numbers, pairs) = len(bundle.meanings), self._scratch[at]
        is_lone = len(stripes) == 1
        total = _join(bundle.codes, count, self._limit, *stripes[at], numbers, pairs, is_lone)
        return None if total < 0 else list(pairs[count:total].tolist())

    def _join_stripes(self, bundle: Bundle, stripes: list[Entries]) -> list[int] | None:
        threads, count = len(stripes), len(bundle.meanings)
        search = functools.partial(self._new_pairs, bundle, stripes)
        found = parallel_map(search, range(threads), threads)
        new = list(dict.fromkeys(pair for own in found for pair in own or ()))
        total = count + len(new)
        if None in found or total > self._limit:
            return None
        numbers, pairs = self._scratch[0]
        numbers[new] = range(count, total)
        parallel_map(
            lambda stripe: _join(bundle.codes, total, total, *stripe, numbers, pairs, True),
            stripes,
            threads,
        )
        numbers[new] = 0
        return new

    def joins(self, bundle: Bundle, feature: int, stripes: list[Entries]) -> bool:
        is_lone = len(stripes) == 1
        new = (
            self._new_pairs(bundle, stripes, 0) if is_lone else self._join_stripes(bundle, stripes)
        )
        if new is None:
            return False
        bundle.members.append(feature)
        for pair in new:
            code, bin_ = divmod(pair, BYTE_BINS)
            bundle.meanings.append([*bundle.meanings[code], (feature, bin_)])
        return True


def find_bundles(
    codes: Codes, candidates: Iterable[tuple[int, int]], limit: int, threads: int
) -> Iterator[Bundle]:
    """Greedily bundle (feature, commonest bin) candidates, up to ``limit`` codes a bundle."""
    joiner = _Joiner(codes, limit, threads)
    bundles: list[Bundle] = []
    for feature, common in candidates:
        stripes = joiner.stripes_of(feature, common)
        if not any(joiner.joins(bundle, feature, stripes) for bundle in reversed(bundles)):
            bundles.append(Bundle(np.zeros(codes.n_rows, np.uint8)))
            joiner.joins(bundles[-1], feature, stripes)
        if len(bundles) > _OPEN_BUNDLES:
            yield bundles.pop(0)
    yield from bundles
