"""The parts of a fit on Dask, with workers that are threads of this process or with none."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
from clusters import assert_nothing_is_left, assert_same, local_client, spread
from distributed import Client, Security
from hypothesis import given
from hypothesis import strategies as st

import hornbeam as hb
from hornbeam.dask import member, supervision, train
from hornbeam.dask.groups import Outline, cuts_between_groups
from hornbeam.dask.links import Links
from hornbeam.dask.partitions import Span
from hornbeam.dask.peers import DaskPeers
from hornbeam.dask.placement import level
from hornbeam.dask.registry import get_registry

X = np.random.default_rng(0).normal(size=(900, 3))
y = X[:, 0] * X[:, 1]
TCP = {"protocol": "tcp://", "host": "127.0.0.1"}


def on_peers(client, size, function):
    workers = list(client.cluster.workers.values())[:size]
    addresses = [worker.address for worker in workers]

    async def join():
        links = [Links(each, "test", addresses, rank) for rank, each in enumerate(workers)]
        return [DaskPeers(each, rank, size) for rank, each in enumerate(links)]

    async def leave():
        for each in everyone:
            each.links.close()

    everyone = client.cluster.sync(join)
    with ThreadPoolExecutor(size) as pool:
        results = list(pool.map(function, everyone))
    client.cluster.sync(leave)
    return results


@pytest.mark.parametrize("options", [{}, TCP], ids=["in process", "tcp"])
def test_sums_and_gathers_among_any_number_of_workers(options):
    shapes = [(0,), (1,), (3, 7), (300_001,)]

    def values(rank, shape):
        return np.random.default_rng(rank).integers(-(2**58), 2**58, shape)

    def work(peers):
        for shape in shapes:
            array = np.asfortranarray(values(peers.rank, shape))
            peers.add(array)
            found = array.copy()
            array[...] = 0  # which must not reach a worker that is still receiving
            np.testing.assert_array_equal(found, sum(values(at, shape) for at in range(peers.size)))
        floats = np.random.default_rng(peers.rank).normal(size=50)
        peers.add(floats)
        assert peers.gather({"rank": peers.rank}) == [{"rank": at} for at in range(peers.size)]
        return floats.tobytes(), peers.links.bytes_sent

    with local_client(8, processes=False, **options) as client:
        for size in range(1, 9):
            sums, sent = zip(*on_peers(client, size, work), strict=True)
            assert len(set(sums)) == 1
            assert max(sent) < 3 * 8 * 300_001


def test_a_client_of_threads():
    with local_client(2, processes=False) as client:
        model = train(client, spread(client, X, [500]), spread(client, y, [500]), n_estimators=3)
        assert_nothing_is_left(client)
    assert_same(model, hb.train(hb.Dataset(X, y), n_estimators=3))


def test_sums_travel_under_the_security_of_the_cluster(monkeypatch):
    ciphers, accept = [], Links.accept_comm

    async def spy(self, comm, rank):
        ciphers.append(comm.extra_info["cipher"])
        await accept(self, comm, rank)

    monkeypatch.setattr(Links, "accept_comm", spy)
    options = {"security": Security.temporary(), "protocol": "tls://", "host": "127.0.0.1"}
    with local_client(2, processes=False, **options) as client:
        model = train(client, spread(client, X, [500]), spread(client, y, [500]), n_estimators=3)
    assert_same(model, hb.train(hb.Dataset(X, y), n_estimators=3))
    assert len(ciphers) == 1


@pytest.fixture
def client():
    with local_client(2, processes=False, **TCP) as client:
        yield client


def train_until_stopped(client, callback):
    rows = spread(client, X, [500]), spread(client, y, [500])
    train(client, *rows, n_estimators=10**6, max_leaves=2, callbacks=[callback])


def test_a_client_that_is_not_the_default(client):
    with Client(client.scheduler.address, set_as_default=False) as other:
        client.close()
        rows = da.from_array(X, (500, 3)), da.from_array(y, 500)
        model = train(other, *rows, n_estimators=3)
    assert_same(model, hb.train(hb.Dataset(X, y), n_estimators=3))


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ZeroDivisionError, SystemExit])
def test_shutdown_times_out_if_the_cluster_is_unresponsive(client, monkeypatch, error_type):
    monkeypatch.setattr(supervision, "_SECONDS_TO_STOP", (1.0, 1.0))
    unblocked = threading.Event()

    def block_event_loop(progress):
        client.loop.add_callback(unblocked.wait)
        raise error_type

    try:
        with pytest.raises(error_type):
            train_until_stopped(client, block_event_loop)
    finally:
        unblocked.set()
    assert_nothing_is_left(client)


def test_closing_the_client_raises(client):
    with pytest.raises(hb.ClusterError, match="client was closed"):
        train_until_stopped(client, lambda progress: client.close())


def test_losing_the_scheduler_raises():
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "5s"}),  # teardown waits this long
        local_client(2, processes=False, **TCP) as client,
        pytest.raises(hb.ClusterError, match="lost"),
    ):
        train_until_stopped(client, lambda _: client.sync(client.cluster.scheduler.close))


@pytest.mark.parametrize("rank", [0, 1])
def test_a_session_closed_before_it_connects_raises(client, monkeypatch, rank):
    work = member.Member.work

    def close_then_work(self, shares):
        async def close_session():
            self.close()

        if self.peers.rank == rank:
            client.cluster.sync(close_session)
        work(self, shares)

    monkeypatch.setattr(member.Member, "work", close_then_work)
    with pytest.raises(hb.ClusterError, match="was lost"):
        train_until_stopped(client, lambda progress: False)
    assert_nothing_is_left(client)


def test_sessions_are_discarded_if_no_task_was_submitted(client, monkeypatch):
    session_counts = []

    def fail_request(self, order):
        workers = client.cluster.workers.values()
        session_counts.extend(len(get_registry(worker).sessions) for worker in workers)
        raise ZeroDivisionError

    monkeypatch.setattr(supervision.Supervisor, "_request", fail_request)
    with pytest.raises(ZeroDivisionError):
        train_until_stopped(client, lambda progress: False)
    assert session_counts == [1, 1]
    assert_nothing_is_left(client)


def test_an_estimator_needs_a_client():
    with pytest.raises(hb.ClusterError, match="needs a cluster"):
        hb.Regressor().fit(da.from_array(X), da.from_array(y))


def test_the_estimators_do_not_import_dask():
    program = "import sys, hornbeam; hornbeam.Regressor; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@given(st.lists(st.lists(st.integers(0, 5), max_size=4), min_size=1, max_size=5), st.booleans())
def test_cuts_divide_no_group(partitions, in_order):
    ids = np.array([each for own in partitions for each in own] + [5])
    ids = np.sort(ids) if in_order else ids
    starts = np.cumsum([0, *map(len, partitions)])
    outlines = [Outline.of(part) for part in np.split(ids, starts[1:])]
    try:
        cuts = cuts_between_groups(outlines, starts.tolist())
    except hb.DataError:
        assert not in_order
    else:
        assert sum(len(set(part)) for part in np.split(ids, cuts)) == len(set(ids))


@given(st.lists(st.lists(st.integers(1, 99), min_size=1, max_size=9), min_size=1, max_size=5))
def test_levelling_keeps_every_span_and_every_worker(sizes):
    loads = {str(at): [Span({}, size) for size in own] for at, own in enumerate(sizes)}
    spans = {span for own in loads.values() for span in own}
    level(loads)
    assert sorted(map(id, spans)) == sorted(id(span) for own in loads.values() for span in own)
    totals = [sum(span.n_rows for span in own) for own in loads.values()]
    assert min(totals) > 0
    assert max(totals) <= min(max(map(sum, sizes)), 1.05 * np.mean(totals) + max(map(max, sizes)))
