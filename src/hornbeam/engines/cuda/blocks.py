"""Steps that all the threads of a block take together."""

from typing import Any

import numpy as np

from hornbeam.runtime.cuda import BLOCK, cuda
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, set_item

# Compiled, thread numbers and counters have 32 bits, and row numbers no sign.
widen: Any = np.int64


@helper
def running_sums(space: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """Each thread's two values plus those of the threads before it.

    ``space`` is shared, with ``2 * BLOCK`` places. It ends with the block's totals until the next
    barrier, which must come before it is used again.
    """
    thread, step = widen(cuda.threadIdx.x), 1
    while True:
        set_item(space, 2 * thread, first)
        set_item(space, 2 * thread + 1, second)
        cuda.syncthreads()
        if step >= BLOCK:
            return first, second
        if thread >= step:
            first += item(space, 2 * (thread - step))
            second += item(space, 2 * (thread - step) + 1)
        cuda.syncthreads()
        step *= 2


@helper
def largest(space: Any, value: int) -> int:
    """The largest of the threads' values. ``space`` is shared, with `BLOCK` places."""
    thread, step = widen(cuda.threadIdx.x), BLOCK // 2
    set_item(space, thread, value)
    cuda.syncthreads()
    while step:
        if thread < step:
            set_item(space, thread, max(item(space, thread), item(space, thread + step)))
        cuda.syncthreads()
        step //= 2
    value = item(space, 0)
    cuda.syncthreads()
    return value


@helper
def claim_place(tally: Any, cursors: Any, left: int, right: int, side: int) -> int:
    """A place of this thread's own: upwards from ``cursors.flat[left]`` for side 0, and downwards
    from ``cursors.flat[right]`` for side 1. A thread with a negative side takes none.

    ``tally`` is four shared int32, so that the cursors take one atomic add a block.
    """
    thread, rank = widen(cuda.threadIdx.x), 0
    if thread < 2:
        tally[thread] = 0
    cuda.syncthreads()
    if side >= 0:
        rank = cuda.atomic.add(tally, side, np.int32(1))
    cuda.syncthreads()
    if thread < 2:
        count = np.int32(-tally[1] if thread else tally[0])
        tally[2 + thread] = cuda.atomic.add(cursors, right if thread else left, count)
    cuda.syncthreads()
    return tally[3] - 1 - rank if side == 1 else tally[2] + rank
