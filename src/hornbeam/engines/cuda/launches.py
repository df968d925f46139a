"""Kernels whose threads stride over some number of items, launched one after another."""

from collections.abc import Callable

from hornbeam.runtime.cuda import BLOCK, DeviceKernel, blocks_for
from hornbeam.runtime.struct import Struct

# A kernel, its state and the number of items.
Launch = tuple[DeviceKernel, Struct, int]


def in_turn(launches: list[Launch]) -> Callable[[], None]:
    def run() -> None:
        for kernel, state, count in launches:
            kernel.launch(state, blocks_for(count), BLOCK)

    return run
