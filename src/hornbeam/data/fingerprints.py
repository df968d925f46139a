"""Numbers that change when values do. They catch accidents, at the speed of memory."""

import zlib

import numpy as np

from hornbeam.data.ingest import Source, is_sparse
from hornbeam.data.raw import RawColumn
from hornbeam.rules.elementary import mix
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.jit import kernel
from hornbeam.runtime.memory import read_address


@kernel
def _mixed_sum(address: int, count: int) -> int:
    total = 0
    for index in range(count):
        total += mix(read_address(address + 8 * index, np.int64), index)
    return total


def _of_array(values: Array) -> int:
    data = values.ravel("K").view(np.uint8)
    words, rest = divmod(len(data), 8)
    tail = zlib.crc32(data[len(data) - rest :].data)
    return hash((_mixed_sum(data.ctypes.data, words), tail, len(data)))


def column_fingerprint(column: RawColumn) -> int:
    if column.kind == "category":
        # By value, since Polars lists the same levels in another order each time.
        hashes = np.zeros(len(column.levels) + 1, np.uint32)
        hashes[column.values] = 1
        used = np.flatnonzero(hashes[:-1]).tolist()
        hashes[used] = [zlib.crc32(ascii(column.levels[at]).encode()) for at in used]
        return _of_array(hashes[column.values])
    gaps = column.missing is not None and column.missing.any() and _of_array(column.missing)
    return hash((_of_array(column.present()), gaps))


def table_fingerprint(source: Source) -> int:
    matrix = source.matrix
    if is_sparse(matrix):
        return hash(tuple(map(_of_array, (matrix.data, matrix.indices, matrix.indptr))))
    if matrix is not None:
        return _of_array(matrix)
    return hash(tuple(column_fingerprint(source.read(at)) for at in range(len(source.names))))
