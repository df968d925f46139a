"""Copies a table's codes from feature order into row order, as a layout reads them."""

import threading
from pathlib import Path

import numpy as np

from hornbeam.data.bundles import entries_outside
from hornbeam.data.codes import Codes
from hornbeam.data.spill import Spill
from hornbeam.engines.cpu.layout import LANES, Arrangement, Layout
from hornbeam.runtime.arrays import Bytes, Indices, Integers, Integers2D, starts_of
from hornbeam.runtime.jit import kernel
from hornbeam.runtime.memory import item, read_address, set_item
from hornbeam.runtime.threads import parallel_for

_BYTES_A_TASK = 1 << 21


@kernel
def _transpose(sources: Integers2D, first: int, stop: int, rows: Bytes) -> None:
    size = sources.shape[1]
    for start in range(first, stop, 256):
        for byte in range(size):
            address, stride = item(sources, byte), item(sources, size + byte)
            for row in range(start, min(start + 256, stop)):
                code = read_address(address + row * stride, np.uint8)
                set_item(rows, (row - first) * size + byte, code)


def dense_rows(arrangement: Arrangement, codes: Codes, threads: int, folder: Path | None) -> Bytes:
    """The codes of every lane, row by row: in memory, or in a file in ``folder``."""
    sources = [
        codes.of(lane) if isinstance(lane, int) else lane.codes for lane in arrangement.lanes
    ]
    addresses = [each.ctypes.data + byte for each in sources for byte in range(each.itemsize)]
    strides = [each.itemsize for each in sources for _ in range(each.itemsize)]
    described = np.array([addresses, strides], np.int64)
    size, writing = len(addresses), threading.Lock()
    step = max(256, _BYTES_A_TASK // max(1, size))

    def transpose(task: int) -> None:
        first, stop = task * step, min((task + 1) * step, codes.n_rows)
        rows = np.empty((stop - first) * size, np.uint8)
        _transpose(described, first, stop, rows)
        with writing:
            spill.write(first * size, rows)

    with Spill(folder, codes.n_rows * size + 8) as spill:
        parallel_for(transpose, -(-codes.n_rows // step), threads)
        return spill.finish()


@kernel
def _scatter(rows: Indices, cells: Indices, cursors: Integers, out: Indices) -> None:
    for entry in range(len(rows)):
        out[cursors[rows[entry]]] = cells[entry]
        cursors[rows[entry]] += 1


def with_sparse_rows(arrangement: Arrangement, codes: Codes, threads: int) -> Layout:
    """The layout with each sparse group's cells, row by row, commonest bins left out."""
    groups, places = arrangement.sparse_groups, arrangement.layout.places.copy()
    places["common"] = np.where(codes.absent >= 0, codes.absent, places["common"])
    starts = np.zeros((len(groups), codes.n_rows + 1), np.int64)
    by_row = [np.empty(0, np.uint32)] * (len(groups) + 1)

    def transpose(index: int) -> None:
        features = groups[index]
        entries = [entries_outside(codes, each, places["common"][each]) for each in features]
        rows = np.concatenate([rows for rows, _ in entries])
        cells = np.concatenate([bins for _, bins in entries], dtype=np.uint32) * np.uint32(
            2 * LANES
        )
        cells += np.repeat(
            places["start"][features].astype(np.uint32), [len(rows) for rows, _ in entries]
        )
        np.cumsum(np.bincount(rows, minlength=codes.n_rows), out=starts[index, 1:])
        by_row[index] = np.empty_like(cells)
        _scatter(rows, cells, starts[index].copy(), by_row[index])

    parallel_for(transpose, len(groups), threads)
    starts += starts_of([len(each) for each in by_row])[: len(groups), None]
    return arrangement.layout.replace(
        places=places, sparse_starts=starts, sparse_cells=np.concatenate(by_row)
    )
