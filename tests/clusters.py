"""What the tests on a Dask cluster share."""

import contextlib
import gc
import time
from unittest import mock

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from hornbeam.dask.registry import get_registry
from hornbeam.formats import native


@contextlib.contextmanager
def local_client(n_workers, processes=True, **options):
    """Of one thread each, on loopback."""
    options.setdefault("host", "127.0.0.1" if processes else None)
    with (
        mock.patch("distributed.comm.inproc.get_ip", return_value="127.0.0.1"),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            processes=processes,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=100,
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def spread(client, array, cuts, n_workers=None):
    """A Dask array cut at the given rows, with its chunks dealt to the workers in turn."""
    workers = sorted(client.nthreads())[:n_workers]
    chunks = [
        da.from_delayed(
            client.submit(
                np.copy,
                part,
                workers=workers[at % len(workers)],
                allow_other_workers=True,
                pure=False,
            ),
            part.shape,
            part.dtype,
        )
        for at, part in enumerate(np.split(array, cuts))
    ]
    return da.concatenate(chunks)


def assert_same(model, expected):
    assert native.to_bytes(model) == native.to_bytes(expected)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.05)


def _list_fit_names(dask_worker):
    registry = get_registry(dask_worker)
    keys = [*dask_worker.state.tasks, *(task.key for task in dask_worker.state.long_running)]
    return [*registry.links, *registry.sessions, *(k for k in keys if "hornbeam-fit" in str(k))]


def assert_nothing_is_left(client):
    wait_until(lambda: not any(client.run(_list_fit_names).values()))


def list_live_types(types):
    """The names of those ``types`` that have a reachable instance in this process."""
    gc.collect()
    return sorted({type(item).__name__ for item in gc.get_objects() if type(item) in types})
