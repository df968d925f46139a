"""One worker's connections to the others in a fit. All of this runs on the worker's event loop.

They are Dask's own comms, made to the port on which each worker already listens and with the
cluster's security settings.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np
from distributed import Worker
from distributed.comm import Comm
from distributed.protocol import to_serialize

from hornbeam.dask.internals import open_stream
from hornbeam.dask.registry import LINK_OPERATION, get_registry
from hornbeam.errors import ClusterError
from hornbeam.runtime.arrays import Array


class Links:
    """``addresses`` are by rank. Two workers connect when they first have something to exchange."""

    def __init__(self, worker: Worker, name: str, addresses: Sequence[str], rank: int) -> None:
        self._worker, self._name, self._addresses, self._rank = worker, name, addresses, rank
        self._comms: dict[int, Comm] = {}
        self._accepted = [asyncio.Event() for _ in addresses]
        self._closed = asyncio.Event()
        self.bytes_sent = self.messages_sent = 0
        get_registry(worker).links[name] = self

    async def accept_comm(self, comm: Comm, rank: int) -> None:
        # The worker leaves a comm alone, and open, for as long as its handler runs.
        self._comms[rank] = comm
        self._accepted[rank].set()
        await self._closed.wait()

    async def _comm_with(self, rank: int) -> Comm:
        if rank not in self._comms:
            if rank > self._rank:
                await self._accepted[rank].wait()
            else:
                self._comms[rank] = await open_stream(
                    self._worker,
                    self._addresses[rank],
                    LINK_OPERATION,
                    fit_name=self._name,
                    rank=self._rank,
                )
        return self._comms[rank]

    async def send(self, rank: int, value: Array | dict[int, bytes]) -> None:
        """This returns before the value has left, so it must not be changed afterwards."""
        message = [to_serialize(value) if isinstance(value, np.ndarray) else value]
        try:
            self.bytes_sent += await (await self._comm_with(rank)).write(message)
        except OSError as error:
            raise lost(self._addresses[rank]) from error
        self.messages_sent += 1

    async def receive(self, rank: int) -> Any:
        try:
            return (await (await self._comm_with(rank)).read())[0]
        except OSError as error:
            raise lost(self._addresses[rank]) from error

    async def swap(self, rank: int, value: Array | dict[int, bytes]) -> Any:
        await self.send(rank, value)
        return await self.receive(rank)

    def close(self) -> None:
        del get_registry(self._worker).links[self._name]
        for comm in self._comms.values():
            comm.abort()
        self._closed.set()


def lost(address: str) -> ClusterError:
    return ClusterError(
        f"the worker at {address} was lost, so the fit has stopped. Its log may say why. With "
        "checkpoint=, the same call resumes the fit on the workers that there are"
    )
