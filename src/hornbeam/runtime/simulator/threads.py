"""Numba's CUDA simulator, with the threads of a block taking turns from barrier to barrier.

Numba's own scheduler polls, which costs milliseconds a barrier. Taking turns is also repeatable,
shows a barrier that only some threads reach, and in a shuffled order exposes one that is missing.
"""

import random
import sys
import threading
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.cuda.simulator.kernel import BlockManager, BlockThread
from numba.cuda.simulator.kernelapi import FakeCUDALocal, FakeCUDAModule

from hornbeam.runtime.simulator.cupy_stand_in import scribbled
from hornbeam.runtime.simulator.values import KernelArray, KernelStruct, simulated
from hornbeam.runtime.struct import Struct


def _unset_array(shape: Any, dtype: Any) -> KernelArray:
    return KernelArray(scribbled(FakeCUDALocal().array(shape, dtype)))


class _BlockApi(FakeCUDAModule):
    """What ``cuda`` means inside one block."""

    local = SimpleNamespace(array=_unset_array)

    def __init__(self, grid: tuple[int, ...], block: tuple[int, ...]) -> None:
        super().__init__(grid, block, 0)
        self._arrays: dict[Any, KernelArray] = {}
        self._shared = SimpleNamespace(array=self._shared_array)

    def _shared_array(self, shape: Any, dtype: Any) -> KernelArray:
        caller = sys._getframe(1)
        place = caller.f_code, caller.f_lasti
        if place not in self._arrays:
            self._arrays[place] = _unset_array(shape, dtype)
        return self._arrays[place]


class _Cuda:
    def __getattr__(self, name: str) -> Any:
        thread = threading.current_thread()
        if not isinstance(thread, _Thread):
            raise AttributeError(f"cuda.{name} exists only inside a kernel")
        return getattr(thread.api, name)


cuda = _Cuda()


class _Thread(BlockThread):
    """``barrier`` is the chain of calls that it waits in, or None once it has returned."""

    def __init__(self, api: _BlockApi, *arguments: Any) -> None:
        super().__init__(*arguments, debug=False)
        self.api = api
        self.barrier: tuple[Any, ...] | None = ()
        self._turn, self._paused = threading.Lock(), threading.Lock()
        self._turn.acquire()
        self._paused.acquire()

    def run(self) -> None:
        with np.errstate(all="ignore"):
            super().run()
        self.barrier = None
        self._paused.release()

    def syncthreads(self) -> None:
        calls, frame = [], sys._getframe(1)
        while frame.f_back is not None:
            calls.append((frame.f_code, frame.f_lineno))
            frame = frame.f_back
        self.barrier = tuple(calls)
        self._paused.release()
        self._turn.acquire()
        if self.abort:
            raise RuntimeError("another thread has failed")

    def take_turn(self) -> None:
        if self.ident is None:
            self.start()
        else:
            self._turn.release()
        self._paused.acquire()


def _run_block(threads: list[_Thread], order: random.Random) -> None:
    try:
        while threads[0].barrier is not None:
            order.shuffle(threads)
            for thread in threads:
                thread.take_turn()
                if thread.exception:
                    raise thread.exception[0].with_traceback(thread.exception[1])
            if any(thread.barrier != threads[0].barrier for thread in threads):
                raise RuntimeError("the threads of a block did not all reach the same barrier")
    finally:
        for thread in threads:
            if thread.barrier and thread._turn.locked():
                thread.abort = True
                thread._turn.release()


def run_grid(
    function: Any,
    kind: type[Struct],
    grid: tuple[int, ...],
    block: tuple[int, ...],
    arguments: tuple[int],
) -> None:
    """The last three arguments are those of a CuPy function."""
    grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
    kernel, state = simulated(function), KernelStruct(kind, int(arguments[0]))
    order = random.Random(f"{function.__name__} {grid}")
    places = list(np.ndindex(grid))
    order.shuffle(places)
    for place in places:
        api, manager = _BlockApi(grid, block), BlockManager(kernel, grid, block, False)
        threads = [
            _Thread(api, lambda: kernel(state), manager, place, index)
            for index in np.ndindex(block)
        ]
        _run_block(threads, order)
