"""Takes rows of a matrix at a cost that does not depend on the rows left out."""

from typing import Any

import numpy as np

from hornbeam.runtime.arrays import Array

# With fewer entries than this in a column, reading them all is quicker than searching.
_ENTRIES_WORTH_SEARCHING = 256


def take_rows(matrix: Any, rows: Array | slice) -> Any:
    """``matrix[rows]``. SciPy would read every entry of a CSC matrix for each slice."""
    if getattr(matrix, "format", None) != "csc" or not isinstance(rows, slice):
        return matrix[rows]
    start, stop, step = rows.indices(matrix.shape[0])
    is_long = matrix.nnz > _ENTRIES_WORTH_SEARCHING * matrix.shape[1]
    if step != 1 or start >= stop or not (is_long and matrix.has_sorted_indices):
        return matrix[rows]
    first, last = _entries_from(matrix, start), _entries_from(matrix, stop)
    ends = np.cumsum(last - first)
    entries = np.arange(ends[-1]) + np.repeat(last - ends, last - first)
    parts = matrix.data[entries], matrix.indices[entries] - start, np.append(0, ends)
    return type(matrix)(parts, shape=(stop - start, matrix.shape[1]))


def _entries_from(matrix: Any, row: int) -> Array:
    """Each column's first entry in or after a row, by a binary search of all columns at once."""
    low, high = matrix.indptr[:-1].astype(np.int64), matrix.indptr[1:]
    while (is_open := low < high).any():
        middle = (low + high) >> 1
        is_before = is_open & (matrix.indices.take(middle, mode="clip") < row)
        low, high = np.where(is_before, middle + 1, low), np.where(is_before, high, middle)
    return low
