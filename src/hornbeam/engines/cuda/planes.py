"""Bins rows on the card into the planes of `model.planes`, where every split tests one byte."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from hornbeam.data.device_chunks import Chunk, upload_chunk, value_of
from hornbeam.data.table import DenseTable, SparseTable, Table
from hornbeam.model.filling import write_found
from hornbeam.model.planes import FAN_OUT, Planes
from hornbeam.runtime.arrays import Bytes2D, Floats, Integers
from hornbeam.runtime.cuda import DeviceKernel, blocks_for, cuda, on_card, to_device, xp
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.vectors import minimum

# About the most that the rows of one chunk take on the card.
CHUNK_BYTES = 1 << 28
# A thread takes neighbouring features, so it uses all that it fetches of a row-major matrix.
_CHANNELS_PER_THREAD = 8


class _DenseRows(Struct):
    planes: Planes
    rows: Chunk
    out: Bytes2D


class _SparseRows(Struct):
    planes: Planes
    row_start: Integers
    features: Integers
    values: Floats
    out: Bytes2D


@helper
def _write_value(planes: Planes, channel: Any, value: float, out: Bytes2D, row: int) -> None:
    """Where the CPU tries all the cuts of a node at once, a thread halves them."""
    cuts, node = planes.cuts, 0
    for _ in range(channel.depth):
        below, step = node * FAN_OUT, FAN_OUT // 2
        while step:
            below += step * (item(cuts, channel.root + below + step - 1) < value)
            step >>= 1
        node = below + 1
    write_found(planes, channel, value, node, out, row, out.shape[1])


@DeviceKernel
def _write_dense(state: _DenseRows) -> None:
    planes, out = state.planes, state.out
    channels, n_rows = planes.channels, out.shape[1]
    n_shares = (len(channels) + _CHANNELS_PER_THREAD - 1) // _CHANNELS_PER_THREAD
    for task in range(cuda.grid(1), n_shares * n_rows, cuda.gridsize(1)):
        first, row = task // n_rows * _CHANNELS_PER_THREAD, task % n_rows
        for index in range(first, minimum(first + _CHANNELS_PER_THREAD, len(channels))):
            channel = channels[index]
            _write_value(planes, channel, value_of(state.rows, row, channel.feature), out, row)


@DeviceKernel
def _write_stored(state: _SparseRows) -> None:
    planes, out = state.planes, state.out
    channels, channel_start = planes.channels, planes.channel_start
    for row in range(cuda.grid(1), out.shape[1], cuda.gridsize(1)):
        for entry in range(item(state.row_start, row), item(state.row_start, row + 1)):
            feature, value = item(state.features, entry), item(state.values, entry)
            for index in range(item(channel_start, feature), item(channel_start, feature + 1)):
                _write_value(planes, channels[index], value, out, row)


class PlaneWriter:
    """A model's planes on one card. Use that card only within `turn`."""

    def __init__(self, planes: Planes, device: str) -> None:
        self._device, self._lock = device, threading.Lock()
        with self.turn():
            arrays = {name: to_device(getattr(planes, name)) for name in Planes.dtypes}
        self._planes = planes.replace(**arrays)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """One thread at a time, so that the card holds one chunk however many are waiting."""
        with self._lock, on_card(self._device):
            yield

    def chunks(self, table: Table, other_bytes: int) -> Iterator[tuple[slice, Bytes2D]]:
        """Ranges of rows, with bytes of shape (planes, rows). A row needs ``other_bytes`` too."""
        raw_bytes = 8 * table.n_features
        if isinstance(table, SparseTable):
            raw_bytes = 16 * table.matrix.nnz // max(1, table.n_rows)
        step = max(1, CHUNK_BYTES // (raw_bytes + self._planes.n_planes + other_bytes))
        for start in range(0, table.n_rows, step):
            rows = slice(start, min(start + step, table.n_rows))
            part = table if step >= table.n_rows else table.take(rows)
            yield rows, self._sparse(part) if isinstance(part, SparseTable) else self._dense(part)

    def _dense(self, table: DenseTable) -> Bytes2D:
        planes = self._planes
        out = xp.empty((planes.n_planes, table.n_rows), np.uint8)
        n_tasks = table.n_rows * -(-len(planes.channels) // _CHANNELS_PER_THREAD)
        state = _DenseRows(planes=planes, rows=upload_chunk(table), out=out)
        _write_dense.launch(state, blocks_for(n_tasks))
        return out

    def _sparse(self, table: SparseTable) -> Bytes2D:
        out, matrix = xp.empty((self._planes.n_planes, table.n_rows), np.uint8), table.by_row
        out[:] = self._dense(DenseTable(table.absent[:, None], 1))
        state = _SparseRows(
            planes=self._planes,
            row_start=to_device(matrix.indptr).astype(np.int64),
            features=to_device(matrix.indices).astype(np.int64),
            values=to_device(matrix.data),
            out=out,
        )
        _write_stored.launch(state, blocks_for(table.n_rows))
        return out
