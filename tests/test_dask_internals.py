"""The contract of `hornbeam.dask.internals`. A failure here means that Dask's API has changed."""

import asyncio
import threading
from unittest import mock

import pytest
from clusters import local_client, wait_until
from distributed import Event

from hornbeam.dask import internals


@pytest.fixture
def client():
    with local_client(2, processes=False, protocol="tcp://", host="127.0.0.1") as client:
        yield client


@pytest.fixture
def workers(client):
    return list(client.cluster.workers.values())


def run_coroutine(client, coroutine):
    return internals.submit_coroutine(client, coroutine).result(timeout=60)


def test_call_workers_returns_results_and_omits_failures(client, workers):
    internals.add_handler(workers[0], "divide", lambda value: 6 // value)
    internals.add_handler(workers[1], "divide", lambda value: value // 0)
    addresses = [worker.address for worker in workers]
    results = run_coroutine(client, internals.call_workers(client, addresses, "divide", value=2))
    assert results == {addresses[0]: 3}


def test_a_handler_owns_its_stream_until_it_returns(client, workers):
    async def add_offset(comm, offset):
        for _ in range(2):
            await comm.write(await comm.read() + offset)
        comm.abort()

    async def exchange_values():
        comm = await internals.open_stream(workers[0], workers[1].address, "add", offset=10)
        for value in (1, 2):
            await comm.write(value)
            assert await comm.read() == value + 10
        with pytest.raises(OSError, match="closed"):
            await comm.read()

    internals.add_handler(workers[1], "add", add_offset)
    run_coroutine(client, exchange_values())


def test_an_extension_is_created_once_and_closed_with_its_worker(client, workers):
    extension = mock.Mock(spec=["close"])
    create = mock.Mock(return_value=extension)
    for _ in range(2):
        assert internals.ensure_extension(workers[0], "example", create) is extension
    create.assert_called_once_with(workers[0])
    run_coroutine(client, workers[0].close())
    extension.close.assert_called_once_with()


def test_a_running_task_is_inactive_once_cancelled(client, workers):
    def block_task():
        Event("started").set()
        Event("unblocked").wait(60)

    worker = workers[0]
    assert not internals.is_task_active(worker, "task")
    task = client.submit(block_task, key="task", workers=[worker.address])
    assert Event("started").wait(60)
    assert internals.is_task_active(worker, "task")
    task.cancel()
    wait_until(lambda: not internals.is_task_active(worker, "task"), timeout=30)
    Event("unblocked").set()


def test_the_thread_count_is_the_configured_one(workers):
    assert internals.get_thread_count(workers[0]) == 1


def test_coroutines_run_on_the_event_loop_of_the_client(client):
    async def get_thread_id():
        await asyncio.wait_for(client.nthreads(asynchronous=True), 60)
        return threading.get_ident()

    assert run_coroutine(client, get_thread_id()) == client.sync(get_thread_id)
