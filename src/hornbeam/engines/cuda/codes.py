"""The bin of every cell, found on the GPU and stored there row by row."""

import numpy as np

from hornbeam.data.batches.table import AnyTable
from hornbeam.data.bins import BYTE_BINS, Bins
from hornbeam.data.device_chunks import Chunk, chunks_of, value_of
from hornbeam.runtime.arrays import Bytes2D, Floats, Indices2D, Integers
from hornbeam.runtime.cuda import BLOCK, DeviceKernel, blocks_for, cuda, to_device, xp
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.struct import Struct


class DeviceCodes(Struct):
    """A feature whose bins fit a byte is ``narrow[:, column[f]]``, and any other one is
    ``wide[:, ~column[f]]``. The rows of ``narrow`` are padded with zeros to whole ``words``, which
    is the same memory.
    """

    narrow: Bytes2D
    words: Indices2D
    wide: Indices2D
    column: Integers


class _Binning(Struct):
    """The arrays of `Bins`, and a chunk whose rows go to ``codes`` from ``first_row`` on."""

    chunk: Chunk
    first_row: int
    codes: DeviceCodes
    start: Integers
    values: Floats
    missing: Integers
    levels: Integers


@helper
def code_of(codes: DeviceCodes, row: int, feature: int) -> int:
    column = item(codes.column, feature)
    if column >= 0:
        code = item(codes.narrow, row * codes.narrow.shape[1] + column)
    else:
        code = item(codes.wide, row * codes.wide.shape[1] + ~column)
    return np.int64(code)  # type: ignore[return-value]


@helper
def _bin_of(value: float, bins: Floats, missing: int, is_category: bool) -> int:
    if value != value:
        return missing
    low, high = 0, missing
    while low < high:
        middle = (low + high) >> 1
        if item(bins, middle) < value:
            low = middle + 1
        else:
            high = middle
    if is_category and item(bins, low) != value:
        return missing + 1 if value >= 0 else missing + 2
    for special in range(missing + 1, 0 if is_category else len(bins)):
        if item(bins, special) == value:
            low = special
    return low


@DeviceKernel
def _assign(binning: _Binning) -> None:
    codes, n_features = binning.codes, len(binning.missing)
    for cell in range(cuda.grid(1), binning.chunk.n_rows * n_features, cuda.gridsize(1)):
        row = cell // n_features
        feature = cell - row * n_features
        start = item(binning.start, feature)
        bins = part(binning.values, start, item(binning.start, feature + 1) - start)
        value, is_category = value_of(binning.chunk, row, feature), binning.levels[feature] >= 0
        code = _bin_of(value, bins, item(binning.missing, feature), is_category)
        row, column = row + binning.first_row, item(codes.column, feature)
        if column >= 0:
            set_item(codes.narrow, row * codes.narrow.shape[1] + column, code)
        else:
            set_item(codes.wide, row * codes.wide.shape[1] + ~column, code)


def code_columns(bins: Bins) -> Integers:
    """`DeviceCodes.column`, in host memory."""
    is_narrow = bins.counts <= BYTE_BINS
    return np.where(is_narrow, np.cumsum(is_narrow) - 1, -np.cumsum(~is_narrow, dtype=np.int64))


def _blank_codes(bins: Bins, n_rows: int) -> DeviceCodes:
    column = code_columns(bins)
    n_words, n_wide = -(-int((column >= 0).sum()) // 4), int((column < 0).sum())
    words = xp.zeros(n_rows * n_words, np.uint32)
    return DeviceCodes(
        narrow=words.view(np.uint8).reshape(n_rows, 4 * n_words),
        words=words.reshape(n_rows, n_words),
        wide=xp.zeros((n_rows, n_wide), np.uint32),
        column=to_device(column),
    )


def upload_codes(bins: Bins, table: AnyTable) -> DeviceCodes:
    """The codes that `assign_bins` would give, on the current card."""
    arrays = {name: to_device(array) for name, array in vars(bins).items()}
    binning = _Binning(codes=_blank_codes(bins, table.n_rows), **arrays)
    for rows, chunk in chunks_of(table):
        binning.update(chunk=chunk, first_row=rows.start)
        _assign.launch(binning, blocks_for(chunk.n_rows * table.n_features), BLOCK)
    return binning.codes
