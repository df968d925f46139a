"""Array annotations that also tell `Struct` the compiled type of a field."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

Bytes = Annotated[Array, np.uint8, 1]
Bytes2D = Annotated[Array, np.uint8, 2]
Indices = Annotated[Array, np.uint32, 1]
Indices2D = Annotated[Array, np.uint32, 2]
Integers = Annotated[Array, np.int64, 1]
Integers2D = Annotated[Array, np.int64, 2]
Integers3D = Annotated[Array, np.int64, 3]
Floats = Annotated[Array, np.float64, 1]
Floats2D = Annotated[Array, np.float64, 2]
Floats3D = Annotated[Array, np.float64, 3]


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 128, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def starts_of(counts: Sequence[int] | Array) -> Array:
    """Where each range begins, and the last one ends, when they are laid end to end."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def records(**fields: Any) -> np.dtype[Any]:
    """A structured dtype whose fields compiled code reads as attributes."""
    return np.dtype(list(fields.items()), align=True)
