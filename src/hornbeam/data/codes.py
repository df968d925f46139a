"""The bin of every cell, stored feature by feature."""

import numpy as np

from hornbeam.data.batches.table import AnyTable, BatchTable, batches_of
from hornbeam.data.bins import Bins
from hornbeam.data.spill import Spill
from hornbeam.data.table import DenseTable, SparseTable, read_feature
from hornbeam.runtime.arrays import Array, Bytes, Floats, Indices, Integers, Integers2D, starts_of
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.lanes import GROUP, gather
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.threads import parallel_for
from hornbeam.runtime.vectors import load, spread, store, where

_BLOCK = 256
_CELLS_A_TASK = 1 << 18
_CODES_A_TASK = 1 << 16
_CELLS_A_WRITE = 1 << 23
SPARSE_SHARE = 0.25


class Codes(Struct):
    """Feature ``f`` is ``length[f]`` little-endian codes of ``width[f]`` bytes from ``start[f]``.

    A sparse feature has codes for the rows in ``rows`` from ``row_start[f]`` on, and is in bin
    ``absent[f]`` elsewhere. For a dense one, ``absent[f]`` is -1.
    """

    n_rows: int
    data: Bytes
    start: Integers
    width: Integers
    length: Integers
    absent: Integers
    row_start: Integers
    rows: Indices

    def of(self, feature: int) -> Array:
        start, width = self.start[feature], self.width[feature]
        return self.data[start : start + width * self.length[feature]].view(f"<u{width}")

    def rows_of(self, feature: int) -> Indices:
        return self.rows[self.row_start[feature] : self.row_start[feature + 1]]


@helper
def _search(bins: Floats, missing: int, values: Floats, found: Integers, count: int) -> None:
    """Binary search a level at a time, so that the rows' loads overlap and nothing branches.

    Without explicit vectors, LLVM makes a branch of each step unless it has AVX-512.
    """
    for row in range(0, count, GROUP):
        store(found, row, spread(0, GROUP))
    size = missing
    while size > 1:
        half = size >> 1
        probes = part(bins, half - 1, len(bins) - half + 1)
        for row in range(0, count, GROUP):
            is_above = gather(probes, found, row) < load(values, row, GROUP)
            store(found, row, load(found, row, GROUP) + where(is_above, half, 0))
        size -= half
    for row in range(0, count, GROUP):
        group = load(values, row, GROUP)
        chosen = where(group == group, load(found, row, GROUP), missing)
        for special in range(missing + 1, len(bins)):
            chosen = where(group == item(bins, special), special, chosen)
        store(found, row, chosen)


@kernel
def _assign(
    codes: Codes,
    layout: Integers2D,
    features: Integers,
    bin_start: Integers,
    bin_values: Floats,
    missing: Integers,
    first: int,
    stop: int,
    values: Floats,
    found: Integers,
) -> None:
    for start in range(first, stop, _BLOCK):
        for feature in features:
            count = min(_BLOCK, min(stop, codes.length[feature]) - start)
            if count <= 0:
                continue
            bins = part(bin_values, bin_start[feature], bin_start[feature + 1] - bin_start[feature])
            read_feature(layout, feature, start, count, values)
            _search(bins, missing[feature], values, found, count)
            width = codes.width[feature]
            out = part(codes.data, codes.start[feature] + start * width, count * width)
            for byte in range(width):
                for row in range(count):
                    set_item(out, row * width + byte, item(found, row) >> (8 * byte))


def _laid_out(bins: Bins, length: Integers) -> tuple[Codes, int]:
    """Codes that still lack their data, and its size."""
    width = np.select([bins.counts <= 2**8, bins.counts <= 2**16], [1, 2], 4)
    start = starts_of((length * width + 63) // 64 * 64)
    # Kernels read four bytes whatever the width.
    return Codes(start=start, width=width, length=length), start[-1] + 4


def _assign_all(bins: Bins, columns: DenseTable, length: Integers, threads: int) -> Codes:
    codes, size = _laid_out(bins, length)
    codes.data = np.zeros(size, np.uint8)
    numeric = np.flatnonzero(bins.levels < 0)
    categories = np.flatnonzero(bins.levels >= 0)
    step = max(1, _CELLS_A_TASK // (_BLOCK * len(length))) * _BLOCK
    arguments = codes, columns.layout, numeric, bins.start, bins.values, bins.missing

    lookups = [(feature, bins.category_lookup(feature)) for feature in categories.tolist()]
    stretches = [
        (feature, lookup, slice(first, first + _CODES_A_TASK))
        for feature, lookup in lookups
        for first in range(0, length[feature], _CODES_A_TASK)
    ]

    def assign(task: int) -> None:
        if task < len(stretches):
            feature, lookup, rows = stretches[task]
            positions = np.fmax(columns.column(feature)[rows], -2).astype(np.intp)
            codes.of(feature)[rows] = lookup.take(positions)
        else:
            first = (task - len(stretches)) * step
            _assign(*arguments, first, first + step, np.empty(_BLOCK), np.empty(_BLOCK, np.int64))

    tasks = len(stretches) - (-int(length.max()) // step)
    parallel_for(assign, tasks, threads if length.sum() > _CELLS_A_TASK else 1)
    return codes


def _assign_batches(bins: Bins, table: BatchTable, length: Integers, threads: int) -> Codes:
    codes, size = _laid_out(bins, length)
    features, step = np.arange(len(length)), max(_BLOCK, _CELLS_A_WRITE // len(length))
    with Spill(table.source.folder, size) as spill:
        for span, batch in batches_of(table):
            for first in range(0, batch.n_rows, step):
                block = batch.block(first, first + step, features)
                page = _assign_all(bins, block, np.full_like(length, block.n_rows), threads)
                offsets = codes.start[:-1] + (span.start + first) * codes.width
                for feature, offset in enumerate(offsets.tolist()):
                    spill.write(offset, page.of(feature))
        codes.data = spill.finish()
    return codes


def assign_bins(bins: Bins, table: AnyTable, threads: int) -> Codes:
    """The codes of a `BatchTable` are dense, and on disk if its source has a folder."""
    n_features = table.n_features
    absent, length = np.full(n_features, -1), np.full(n_features, table.n_rows)
    rows = [np.empty(0, np.uint32)] * n_features
    if isinstance(table, SparseTable):
        stored = np.diff(table.by_column.indptr)
        sparse = stored < SPARSE_SHARE * table.n_rows
        lone = _assign_all(bins, DenseTable(table.absent[:, None], 1), np.ones_like(length), 1)
        columns = []
        for feature in range(n_features):
            if sparse[feature]:
                rows[feature], values = table.stored(feature)
                absent[feature], length[feature] = lone.of(feature)[0], len(values)
            columns.append(values if sparse[feature] else table.column(feature))
        table = DenseTable(columns, table.n_rows)
    if isinstance(table, BatchTable):
        codes = _assign_batches(bins, table, length, threads)
    else:
        codes = _assign_all(bins, table, length, threads)
    codes.n_rows, codes.absent = table.n_rows, absent
    codes.row_start = starts_of([len(each) for each in rows])
    codes.rows = np.concatenate(rows, dtype=np.uint32, casting="unsafe")
    return codes
