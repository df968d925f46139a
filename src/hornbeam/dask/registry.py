"""Dispatches a worker's incoming messages to its running fits, by fit name."""

import pickle
from typing import Protocol

from distributed import Worker
from distributed.comm import Comm

from hornbeam.dask import internals
from hornbeam.dask.reports import End, Order

LINK_OPERATION = "hornbeam_link"
ORDER_OPERATION = "hornbeam_order"


class LinkAcceptor(Protocol):
    async def accept_comm(self, comm: Comm, rank: int) -> None: ...


class WorkerSession(Protocol):
    async def handle_order(self, order: Order | None) -> bytes | None: ...

    def close(self) -> None: ...


class FitRegistry:
    """One per worker. Dask never releases a handler, so no handler may be bound to a fit."""

    def __init__(self, worker: Worker) -> None:
        self.links: dict[str, LinkAcceptor] = {}
        self.sessions: dict[str, WorkerSession] = {}
        internals.add_handler(worker, LINK_OPERATION, self._dispatch_link)
        internals.add_handler(worker, ORDER_OPERATION, self._dispatch_order)

    async def _dispatch_link(self, comm: Comm, fit_name: str, rank: int) -> None:
        if fit_name in self.links:
            await self.links[fit_name].accept_comm(comm, rank)
        else:
            comm.abort()  # otherwise the peer would block on its first read

    async def _dispatch_order(self, fit_name: str, order: Order | None) -> bytes | None:
        if fit_name in self.sessions:
            return await self.sessions[fit_name].handle_order(order)
        return pickle.dumps([End(None, False, {})])

    def close(self) -> None:
        for session in list(self.sessions.values()):
            session.close()


def get_registry(worker: Worker) -> FitRegistry:
    return internals.ensure_extension(worker, "hornbeam", FitRegistry)
