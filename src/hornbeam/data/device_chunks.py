"""Rows of an encoded table, put where GPU kernels can read them, a chunk at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hornbeam.data.batches.table import AnyTable, batches_of
from hornbeam.data.columns import to_floats
from hornbeam.data.device_arrays import DeviceMatrix
from hornbeam.data.device_table import DeviceTable
from hornbeam.data.table import SparseTable, Table
from hornbeam.runtime.arrays import Array, Integers2D
from hornbeam.runtime.cuda import current_card, to_device, xp
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, read_address
from hornbeam.runtime.struct import Struct

CHUNK_CELLS = 2**24


class Chunk(Struct):
    """``layout`` has each feature's address, stride and item size, as `DenseTable.layout` does."""

    n_rows: int
    layout: Integers2D


@helper
def value_of(chunk: Chunk, row: int, feature: int) -> float:
    address = item(chunk.layout, 3 * feature) + row * item(chunk.layout, 3 * feature + 1)
    if item(chunk.layout, 3 * feature + 2) == 4:
        return np.float64(read_address(address, np.float32))
    return read_address(address, np.float64)


def _on_this_card(matrix: DeviceMatrix) -> Any:
    if matrix.array.device.id == current_card():
        return matrix.array
    with matrix.card():
        packed = DeviceMatrix(xp.ascontiguousarray(matrix.array))
    # The other card's copy must outlive the transfer.
    return DeviceMatrix(xp.asarray(packed.array)).array


def _parts(table: Table) -> tuple[Any, dict[int, Array]]:
    """A matrix of the first features, on the card, and host columns that replace or follow them."""
    if isinstance(table, DeviceTable):
        return to_floats(_on_this_card(table.matrix)), dict(table.encoded)
    if isinstance(table, SparseTable):
        table = table.block(0, table.n_rows, np.arange(table.n_features))
    columns = table.columns
    if isinstance(columns, np.ndarray):
        if columns.flags.c_contiguous:
            return to_device(columns).T, {}
        if abs(columns.strides[0]) < abs(columns.strides[1]):
            return to_device(columns.T), {}
    return xp.empty((table.n_rows, 0), np.float32), dict(enumerate(columns))


def upload_chunk(table: Table) -> Chunk:
    """All the rows of a table. Floats that are on the card already stay where they are."""
    matrix, columns = _parts(table)
    uploaded = {feature: to_device(column) for feature, column in columns.items()}
    layout, width = np.empty((table.n_features, 3), np.int64), matrix.shape[1]
    layout[:width, 0] = matrix.data.ptr + matrix.strides[1] * np.arange(width)
    layout[:width, 1:] = matrix.strides[0], matrix.itemsize
    for feature, column in uploaded.items():
        layout[feature] = column.data.ptr, column.itemsize, column.itemsize
    chunk = Chunk(n_rows=table.n_rows, layout=to_device(layout))
    vars(chunk)["kept_alive"] = matrix, uploaded
    return chunk


def chunks_of(table: AnyTable) -> Iterator[tuple[slice, Chunk]]:
    """Each range of rows in turn, so that the card never holds much of a host table."""
    step = max(1, CHUNK_CELLS // table.n_features)
    for span, batch in batches_of(table):
        for start in range(0, batch.n_rows, step):
            chunk, first = upload_chunk(batch.take(slice(start, start + step))), span.start + start
            yield slice(first, first + chunk.n_rows), chunk
        if isinstance(batch, DeviceTable):
            # The batch's owner may reuse its memory for the next, on a stream of its own.
            xp.cuda.Device().synchronize()
