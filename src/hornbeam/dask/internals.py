"""Every use of Dask's undocumented API. `tests/test_dask_internals.py` is its contract test."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Hashable
from concurrent.futures import Future
from typing import Any

from distributed import Client, Worker
from distributed.comm import Comm, connect


def add_handler(worker: Worker, operation: str, handler: Callable[..., Any]) -> None:
    """Serve ``operation`` on the worker's port. Dask caches ``handler`` until the worker closes.

    A first parameter named ``comm`` receives the connection. The worker neither reads from it nor
    closes it while the handler runs.
    """
    worker.handlers[operation] = handler


def ensure_extension[Result](
    worker: Worker, name: str, create: Callable[[Worker], Result]
) -> Result:
    """Get the extension ``name``, creating it on first use. A closing worker calls its `close`."""
    if name not in worker.extensions:
        worker.extensions[name] = create(worker)
    extension: Result = worker.extensions[name]
    return extension


def is_task_active(worker: Worker, key: Hashable) -> bool:
    """Whether the worker has received the task ``key`` and the scheduler has not released it."""
    task = worker.state.tasks.get(key)
    return task is not None and task.state not in ("cancelled", "released")


def get_thread_count(worker: Worker) -> int:
    return int(worker.state.nthreads)


async def open_stream(worker: Worker, address: str, operation: str, **arguments: Any) -> Comm:
    """Connect to the handler of ``operation`` at ``address``, with the worker's TLS settings."""
    comm = await connect(address, **worker.connection_args)
    await comm.write({"op": operation, "reply": False, **arguments})
    return comm


async def call_workers(
    client: Client, addresses: Collection[str], operation: str, **arguments: Any
) -> dict[str, Any]:
    """Call a handler through the scheduler. Results are by address; failed calls are omitted."""
    results: dict[str, Any] = await client.scheduler.broadcast(
        msg={"op": operation, **arguments}, workers=list(addresses), on_error="ignore"
    )
    return results


def submit_coroutine[Result](
    client: Client, coroutine: Coroutine[Any, Any, Result]
) -> Future[Result]:
    """Run ``coroutine`` on the client's event loop without blocking the calling thread."""
    return asyncio.run_coroutine_threadsafe(coroutine, client.loop.asyncio_loop)
