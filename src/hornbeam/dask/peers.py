"""Sums and gathers over Dask workers, in a number of steps that grows with log(workers).

Both are butterflies: at each step a worker exchanges with the one whose rank differs in one bit.
That needs a power of two of workers, so each one beyond it lets a proxy take its part.
"""

import asyncio
import pickle
from collections.abc import Awaitable, Callable
from typing import Any

from hornbeam.dask.links import Links
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.peers import Peers, Value

# Below this many bytes, one more exchange costs more than sending the whole array.
_WORTH_HALVING = 128 * 1024


class DaskPeers(Peers):
    """Made on the worker's event loop, and used by the thread that fits."""

    def __init__(self, links: Links, rank: int, size: int) -> None:
        self.links, self.rank, self.size = links, rank, size
        self.calls = 0
        self._loop = asyncio.get_running_loop()
        self._paired = 1 << (size.bit_length() - 1)
        self._is_interrupted = False
        self._awaited: asyncio.Task[Any] | None = None

    def gather(self, value: Value) -> list[Value]:
        if self.size == 1:
            self.check()
            return [value]
        self.calls += 1
        known = self.wait_for(self._gather, {self.rank: pickle.dumps(value)})
        return [pickle.loads(known[rank]) for rank in range(self.size)]

    def add(self, array: Array) -> None:
        self.check()
        if self.size > 1 and array.size:
            self.calls += 1
            self.wait_for(self._add, values := array.reshape(-1))
            if not array.flags.c_contiguous:  # so reshaping made a copy
                array[...] = values.reshape(array.shape)

    def interrupt(self) -> None:
        """Called on the event loop. The fit sees Ctrl-C in its present call, or its next."""
        self._is_interrupted = True
        if self._awaited is not None:
            self._awaited.cancel()

    def check(self) -> None:
        if self._is_interrupted:
            raise KeyboardInterrupt

    def wait_for(self, function: Callable[..., Awaitable[Value]], *arguments: Any) -> Value:
        """Run a coroutine on the event loop, unless the fit is interrupted."""

        async def run() -> Value | None:
            self._awaited = asyncio.current_task()
            return None if self._is_interrupted else await function(*arguments)

        self.check()
        try:
            result: Any = asyncio.run_coroutine_threadsafe(run(), self._loop).result()
        finally:
            self.check()
        return result

    async def _gather(self, known: dict[int, bytes]) -> dict[int, bytes]:
        twin = self.rank ^ self._paired
        if twin < self.rank:
            return await self.links.swap(twin, known)
        if twin < self.size:
            known = known | await self.links.receive(twin)
        for step in range(self._paired.bit_length() - 1):
            known = known | await self.links.swap(self.rank ^ (1 << step), known)
        if twin < self.size:
            await self.links.send(twin, known)
        return known

    async def _add(self, values: Array) -> None:
        twin = self.rank ^ self._paired
        if twin < self.rank:
            values[:] = await self.links.swap(twin, values)
            return
        if twin < self.size:
            values += await self.links.receive(twin)
        await self._add_in_pairs(values, 1)
        if twin < self.size:
            await self.links.send(twin, values.copy())

    async def _add_in_pairs(self, values: Array, bit: int) -> None:
        """Partners split a large array, so each worker sends under twice its size in all.

        What is sent is a copy, unless the partner has answered it before it next changes.
        """
        if bit == self._paired:
            return
        partner = self.rank ^ bit
        if values.nbytes < _WORTH_HALVING:
            values += await self.links.swap(partner, values.copy())
            await self._add_in_pairs(values, 2 * bit)
            return
        halves = values[: len(values) // 2], values[len(values) // 2 :]
        own, other = halves[::-1] if self.rank & bit else halves
        total = await self.links.swap(partner, other)
        total += own
        await self._add_in_pairs(total, 2 * bit)
        own[:] = total
        await self.links.send(partner, total)
        other[:] = await self.links.receive(partner)
