"""Fits on one real cluster of three processes, which all these tests share."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from clusters import (
    assert_nothing_is_left,
    assert_same,
    list_live_types,
    local_client,
    spread,
    wait_until,
)

import hornbeam as hb
from hornbeam.dask import Dataset, predict, train
from hornbeam.dask.links import Links
from hornbeam.dask.member import Job, Member
from hornbeam.dask.peers import DaskPeers
from hornbeam.training.batched import BatchedDataset
from hornbeam.training.progress import Fit

random = np.random.default_rng(0)
X = random.normal(size=(3000, 5))
X[random.random(X.shape) < 0.05] = np.nan
y = np.nan_to_num(X[:, 0] * X[:, 1] + X[:, 2]) + random.normal(size=3000)
CUTS = [400, 400, 410, 1900]
ENDLESS = {"n_estimators": 10**6, "max_leaves": 2}


@pytest.fixture(scope="module")
def cluster():
    with local_client(3) as client:
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(3)
    yield cluster
    assert_nothing_is_left(cluster)


@pytest.fixture
def rows(client):
    return spread(client, X, CUTS), spread(client, y, CUTS)


def in_memory(**options):
    return hb.train(hb.Dataset(X, y), **options)


def loans():
    frame = pd.DataFrame({"age": X[:, 0], "debt": X[:, 1], "weight": random.integers(0, 3, 3000)})
    frame["region"] = np.repeat(["north", "Köln", "south"], 1000)  # each is new to some partition
    frame["grade"] = np.where(y + (frame["region"] == "Köln") > 0.5, "bad", "good")
    frame.loc[:599, "weight"] = 0
    return frame.assign(exposure=y / 10)


@pytest.mark.parametrize(
    ("cuts", "y_cuts", "n_workers"),
    [([], [], 1), ([1], [1], 2), (CUTS, CUTS, 3), ([0, 1000, 2000, 3000], [7, 2500], 3)],
)
def test_the_model_is_that_in_memory(client, cuts, y_cuts, n_workers):
    model = train(
        client,
        spread(client, X, cuts, n_workers),
        spread(client, y, y_cuts),
        n_estimators=8,
        subsample=0.7,
    )
    assert_same(model, in_memory(n_estimators=8, subsample=0.7))
    assert client.get_events("hornbeam")[-1][1]["workers"] == n_workers


def test_unknown_chunk_sizes_cut_columns_and_sparse_chunks(client, rows):
    table, target = rows
    keep = target > -1
    model = train(client, table.rechunk({1: 2})[keep], target[keep], n_estimators=3)
    assert_same(model, hb.train(hb.Dataset(X[y > -1], y[y > -1]), n_estimators=3))
    np.testing.assert_array_equal(predict(client, model, table[keep]), model.predict(X[y > -1]))
    sparse = table.map_blocks(scipy.sparse.csr_matrix)
    assert_same(train(client, sparse, target, n_estimators=3), in_memory(n_estimators=3))


def test_a_classifier_on_a_frame_with_weights_offsets_and_unknown_categories(client):
    frame, columns = loans(), ["age", "debt", "region"]
    lazy = dd.from_pandas(frame, 5).astype({"region": "category"})
    settings = {"n_estimators": 6, "monotone_constraints": {"age": 1}, "class_weight": "balanced"}
    ours, expected = (
        hb.Classifier(**settings).fit(each[columns], each.grade, each.weight, offset=each.exposure)
        for each in (lazy, frame)
    )
    assert_same(ours.model_, expected.model_)
    for method in ("predict", "predict_proba", "decision_function"):
        found = getattr(ours, method)(lazy, offset=lazy.exposure).compute()
        np.testing.assert_array_equal(found, getattr(ours, method)(frame, offset=frame.exposure))
        assert found.index.equals(frame.index)
    assert list(ours.predict_proba(lazy, offset=0.0).columns) == ["bad", "good"]
    assert ours.score(lazy, lazy.grade, lazy.weight, offset=lazy.exposure) == pytest.approx(
        ours.score(frame, frame.grade, frame.weight, offset=frame.exposure)
    )


def test_rows_keep_their_targets_through_a_shuffle(client):
    frame = pd.DataFrame({"x": np.arange(3000) % 50, "key": random.integers(0, 99, 3000)})
    lazy = dd.from_pandas(frame.assign(y=frame.x), 6).shuffle("key", ignore_index=True)
    model = train(
        client, lazy[["x"]], lazy.y, n_estimators=1, learning_rate=1, max_leaves=50, reg_lambda=0
    )
    np.testing.assert_allclose(model.predict(frame), frame.x, atol=1e-4)


def test_early_stopping_with_a_set_that_most_workers_lack(client, rows):
    settings = {"n_estimators": 60, "learning_rate": 0.8, "early_stopping_rounds": 3}
    held = spread(client, X[:300] + 0.5, []), spread(client, y[:300], [])
    ours = hb.Regressor(**settings).fit(*rows, eval_set={"held": held})
    expected = hb.Regressor(**settings).fit(X, y, eval_set={"held": (X[:300] + 0.5, y[:300])})
    assert_same(ours.model_, expected.model_)
    assert ours.best_iteration_ < 50
    assert ours.history_["held"]["rmse"] == pytest.approx(expected.history_["held"]["rmse"])
    assert ours.score(*rows) == pytest.approx(expected.score(X, y))


def test_a_query_that_runs_across_partitions_is_kept_whole(client, rows):
    queries = np.sort(random.integers(0, 100, 3000))
    relevance = np.digitize(y, [0, 1])
    lazy = {"X": rows[0], "y": spread(client, relevance, CUTS)}
    lazy["groups"] = spread(client, queries, CUTS)
    ours = hb.Ranker(n_estimators=4).fit(**lazy, eval_set=[Dataset(**lazy)])
    expected = hb.Ranker(n_estimators=4).fit(X, relevance, groups=queries)
    assert_same(ours.model_, expected.model_)
    score = expected.score(X, relevance, groups=queries)
    assert ours.score(**lazy) == pytest.approx(score)
    assert next(iter(ours.history_["valid_0"].values()))[-1] == pytest.approx(score, abs=0.2)
    with pytest.raises(hb.DataError, match="group 0 are scattered"):
        hb.Ranker().fit(**lazy | {"groups": spread(client, np.arange(3000) % 7, CUTS)})


def test_the_automatic_mode(client):
    table, target, times = (spread(client, each[:600], [300]) for each in (X, y, np.arange(3000)))
    model = train(client, table, target, time=times, learning_rate=0.3, max_leaves=6)
    assert np.mean((model.predict(X[600:]) - y[600:]) ** 2) < 0.7 * y.var()


def test_callbacks_run_in_the_client_and_a_model_is_continued(client, rows):
    seen, start = [], in_memory(n_estimators=2)

    def watch(progress):
        seen.append((progress, len(progress.history["valid_0"]["rmse"])))
        return progress.rounds == 3 and progress.model().n_rounds == 5

    model = train(
        client, *rows, n_estimators=9, callbacks=[watch], eval_set=[rows], init_model=start
    )
    assert_same(
        model, in_memory(n_estimators=9, init_model=start, callbacks=[lambda p: p.rounds == 3])
    )
    assert [(progress.rounds, length) for progress, length in seen] == [(1, 1), (2, 2), (3, 3)]
    with pytest.raises(hb.ClusterError, match="before the callback returns"):
        seen[0][0].model()


def test_the_progress_bar_is_drawn_in_the_client(client, rows, capsys):
    train(client, *rows, n_estimators=4, verbose=True)
    assert "4/4" in capsys.readouterr().err


def test_predictions_on_arrays(client, rows):
    model = hb.train(hb.Dataset(X, np.c_[y, -y], offset=np.c_[y, y] / 9), n_estimators=3)
    offset = np.c_[y, y] / 7
    found = predict(client, model, rows[0], offset=da.from_array(offset, (700, 1)), n_rounds=2)
    assert found.chunks == (rows[0].chunks[0], (2,))
    np.testing.assert_array_equal(found, model.predict(X, offset=offset, n_rounds=2))
    with pytest.raises(hb.DataError, match="needs offset"):
        predict(client, model, rows[0])


def test_two_fits_at_once_on_workers_of_one_thread(client, rows):
    with ThreadPoolExecutor(2) as pool:
        models = pool.map(lambda n: train(client, *rows, n_estimators=n), (5, 6))
    for rounds, model in zip((5, 6), models, strict=True):
        assert_same(model, in_memory(n_estimators=rounds))


def test_what_is_refused(client, rows):
    frame = dd.from_pandas(loans(), 3)
    backwards = dd.from_pandas(loans().weight[::-1], 3, sort=False)
    for arguments, options, message in [
        ((rows[0], y), {}, "y must be a Dask"),
        ((X, y), {}, "X must be a Dask"),
        ((rows[1], rows[1]), {}, "X cannot be 1-dimensional"),
        ((rows[0], rows[1][1:]), {}, "X has 3000 rows, but y has 2999"),
        ((rows[0][:0], rows[1][:0]), {}, "no rows"),
        ((*rows, rows[1] * 0), {}, "zero in every row"),
        ((frame[["age"]], backwards), {}, "X and y have different indexes"),
        (rows, {"eval_set": [(X, y)]}, "in eval_set, X must be a Dask"),
        (rows, {"eval_set": [hb.Dataset(X, y)]}, "hornbeam.dask.Dataset"),
        (rows, {"tree_method": "exact"}, "exact"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(client, *arguments, n_estimators=2, **options)
    with pytest.raises(hb.ParameterError, match="Client"):
        train(*rows, rows[1])


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
def test_an_index_permuted_within_partitions_raises(client, name):
    frame = dd.from_pandas(pd.DataFrame({"x": X[:, 0], "target": np.abs(y)}), 3)
    arguments = {"y": frame.target, name: frame.target.map_partitions(lambda part: part[::-1])}
    with pytest.raises(hb.DataError, match=f"X and {name} have different indexes"):
        hb.Regressor().fit(frame[["x"]], **arguments)


def test_collections_are_not_pulled_into_memory(rows):
    model = in_memory(n_estimators=1)
    for call in (
        lambda: hb.Dataset(*rows),
        lambda: hb.Dataset(X, dd.from_array(y)),
        lambda: model.predict(dd.from_array(X)),
        lambda: hb.Regressor().fit(X, rows[1]),
    ):
        with pytest.raises(hb.DataError, match="is a Dask collection"):
            call()


@pytest.mark.parametrize("row", [0, 405, 2999])
def test_an_error_on_one_worker_ends_the_fit(client, rows, row):
    target = spread(client, np.where(np.arange(3000) == row, np.nan, y), CUTS)
    with pytest.raises(hb.DataError, match="y contains NaN"):
        train(client, rows[0], target, **ENDLESS)


def test_an_error_in_a_callback_ends_the_fit(client, rows):
    with pytest.raises(ZeroDivisionError):
        train(client, *rows, callbacks=[lambda progress: 1 / 0], **ENDLESS)


def test_finished_fits_are_unreachable_on_workers(client, rows):
    types = Member, Links, DaskPeers, Job, BatchedDataset, Fit
    snapshots = []

    def record_live_types(progress):
        snapshots.append(client.run(list_live_types, types))

    train(client, *rows, n_estimators=1, callbacks=[record_live_types])
    assert all(
        {"Member", "Links", "BatchedDataset"} <= set(names) for names in snapshots[0].values()
    )
    with pytest.raises(ZeroDivisionError):
        train(client, *rows, callbacks=[lambda progress: 1 / 0], **ENDLESS)
    with pytest.raises(hb.DataError, match="y contains NaN"):
        train(client, rows[0], rows[1] * np.nan, **ENDLESS)
    assert_nothing_is_left(client)
    wait_until(lambda: not any(client.run(list_live_types, types).values()))


@pytest.mark.parametrize("n_workers", [1, 3])
def test_ctrl_c_keeps_the_rounds_so_far(client, n_workers, monkeypatch, ctrl_c):
    # The bar does not hold the workers up, so they are stopped in the middle of a round.
    monkeypatch.setattr("hornbeam.training.progress.ProgressBar.__call__", ctrl_c)
    regressor = hb.Regressor(verbose=True, **ENDLESS)
    with pytest.raises(hb.Interrupted):
        regressor.fit(*(spread(client, each, CUTS, n_workers) for each in (X, y)))
    expected = in_memory(n_estimators=regressor.best_iteration_, max_leaves=2)
    np.testing.assert_array_equal(regressor.predict(X), expected.predict(X))


def test_workers_stop_when_the_client_dies(client):
    program = """if True:
        import os, sys, dask.array as da, distributed, hornbeam.dask
        X = da.random.default_rng(0).random((900, 2), chunks=(100, 2))
        client = distributed.Client(sys.argv[1])
        hornbeam.dask.train(client, X, X[:, 0], n_estimators=9, callbacks=[lambda _: os._exit(7)])
    """
    assert subprocess.run([sys.executable, "-c", program, client.scheduler.address]).returncode == 7


@pytest.mark.parametrize("rank", [1, 0])
def test_a_fit_resumes_after_a_worker_is_killed(client, rank, tmp_path):
    rows = [spread(client, each, CUTS) for each in (X, y)]
    address, victim = sorted(client.run(os.getpid).items())[rank]
    settings = {"n_estimators": 12, "subsample": 0.8}
    saving = {"checkpoint": tmp_path / "fit.checkpoint", "checkpoint_interval": 0}

    def kill(progress):
        if progress.rounds == 6:
            os.kill(victim, signal.SIGKILL)

    with pytest.raises(hb.ClusterError, match=f"{address} was lost"):
        train(client, *rows, callbacks=[kill], **settings, **saving)
    assert_nothing_is_left(client)
    partial = saving["checkpoint"].stat().st_size
    assert_same(train(client, *rows, **settings, **saving), in_memory(**settings))
    assert partial < saving["checkpoint"].stat().st_size
