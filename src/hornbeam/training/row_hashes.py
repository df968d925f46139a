"""A 64-bit hash of each row, which is the same wherever the row is kept."""

from typing import Any

import numpy as np

from hornbeam.data.table import SparseTable, Table
from hornbeam.runtime.arrays import Array

_BLOCK_CELLS = 1 << 16
_LEAST_BLOCK_ROWS = 1 << 11


def _bits(values: Array, precision: Any = np.float64) -> Array:
    """Equal for numbers that are equal at that ``precision``, and for every NaN."""
    with np.errstate(over="ignore"):
        values = values.astype(precision, copy=False)
    numbers = np.add(values, 0.0, dtype=np.float64)
    numbers[numbers != numbers] = np.nan
    bits = numbers.view(np.uint64)
    bits ^= bits >> np.uint64(32)
    return bits


def stirred(hashes: Array, values: Array) -> Array:
    """The hashes with one more number of each row."""
    mixed = _bits(values)
    mixed ^= hashes
    for _ in range(2):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return mixed


def row_hashes(
    table: Table, most_features: int | None = None, precision: Any = np.float64
) -> Array:
    """A sum over the features, or over some spread evenly, so that a zero costs nothing."""
    n_features = table.n_features
    keys = stirred(np.zeros(n_features, np.uint64), np.arange(1, n_features + 1)) | np.uint64(1)
    hashes = np.zeros(table.n_rows, np.uint64)
    if isinstance(table, SparseTable):
        entries, absent = table.by_row.tocoo(), _bits(table.absent, precision)
        changes = (_bits(entries.data, precision) - absent[entries.col]) * keys[entries.col]
        np.add.at(hashes, entries.row, changes)
        return hashes + absent @ keys
    features = np.arange(0, n_features, 1 + n_features // most_features if most_features else 1)
    # A block stays in cache while its columns are read, and a GPU sends no more than that.
    step = max(_LEAST_BLOCK_ROWS, _BLOCK_CELLS // len(features))
    for start in range(0, table.n_rows, step):
        block = table.take(slice(start, start + step)).block(0, step, features)
        hashes[start : start + step] = keys[features] @ _bits(np.array(block.columns), precision)
    return hashes
