"""Between Arrow and NumPy. PyArrow's own conversions import pandas, which outlasts a small job."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.runtime.arrays import Array

TRIAL_CELL_COUNT = 64


def to_numpy(array: pa.Array | pa.ChunkedArray) -> Array:
    """Numbers, booleans or times. What stands in the place of a null is arbitrary."""
    if isinstance(array, pa.ChunkedArray):
        return np.concatenate(list(map(to_numpy, array.chunks or [pa.nulls(0, array.type)])))
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8())).view(bool)
    if pa.types.is_timestamp(array.type):
        dtype = np.dtype(f"M8[{array.type.unit}]")
    elif pa.types.is_duration(array.type):
        dtype = np.dtype(f"m8[{array.type.unit}]")
    else:
        dtype = np.dtype(array.type.to_pandas_dtype())
    memory = array.buffers()[1] or b""
    return np.frombuffer(memory, dtype, len(array), array.offset * dtype.itemsize)


def from_numpy(values: Array) -> pa.Array:
    if values.dtype == bool:
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    memory = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, memory])


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    memory = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), memory)


def match_cells(cells: pa.Array, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(cells, pattern))


def try_cast(cells: pa.Array, data_type: pa.DataType) -> Array | None:
    try:
        # A cast that fails is slow, as Arrow formats an error for every cell.
        cells[:TRIAL_CELL_COUNT].cast(data_type)
        return to_numpy(cells.cast(data_type))
    except pa.ArrowInvalid:
        return None


def factorize(array: pa.Array | pa.ChunkedArray, nulls: str = "mask") -> tuple[Array, pa.Array]:
    """Each row's position among the distinct values, and those values.

    A null is at -1, unless ``nulls`` is "encode", which makes it a value like any other.
    """
    encoded = array.dictionary_encode(nulls)
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks() if len(encoded) else pa.nulls(0, encoded.type)
    positions = to_numpy(encoded.indices).astype(np.int32)
    if encoded.indices.null_count:
        positions[to_numpy(encoded.indices.is_null())] = -1
    return positions, encoded.dictionary
