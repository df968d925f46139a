"""Cumulative sums of floats in a fixed order. CuPy's own may round differently on each run."""

import numpy as np

from hornbeam.engines.cuda import blocks
from hornbeam.runtime.arrays import Array, Floats, Floats2D
from hornbeam.runtime.cuda import BLOCK, DeviceKernel, blocks_for, cuda, xp
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.struct import Struct

_SPACE = 2 * BLOCK


class _Lines(Struct):
    values: Floats2D


@DeviceKernel
def _sum_along_lines(lines: _Lines) -> None:
    """A block takes a line at a time."""
    space = cuda.shared.array(_SPACE, np.float64)
    for line in range(cuda.blockIdx.x, lines.values.shape[0], cuda.gridDim.x):
        at = line * BLOCK + cuda.threadIdx.x
        set_item(lines.values, at, blocks.running_sums(space, item(lines.values, at), 0.0)[0])
        cuda.syncthreads()


def running_sums(values: Array) -> Floats:
    lines = xp.zeros((-(-len(values) // BLOCK), BLOCK))
    sums = lines.reshape(-1)[: len(values)]
    sums[:] = values
    _sum_along_lines.launch(_Lines(values=lines), blocks_for(len(values)), BLOCK)
    if len(lines) > 1:
        lines[1:] += running_sums(lines[:-1, -1])[:, None]
    return sums
