"""The automatic mode and checkpoints on samples, on batches and on several workers."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import log_loss, root_mean_squared_error
from test_automatic import slanted
from test_checkpoints import stop_at
from workers import on_workers

import hornbeam as hb
from hornbeam.formats.native import to_bytes
from hornbeam.params import parse_params
from hornbeam.training.automatic import evaluation, pair_search
from hornbeam.training.batched import BatchedDataset
from hornbeam.training.checkpoint_file import open_checkpoint
from hornbeam.training.fitting import fit
from hornbeam.training.problem import pose

X, Y = slanted(1500)
X, Y = X.iloc[np.argsort(Y)], np.sort(Y)
ROW = np.arange(1500)
CUTS = [0, 3, 500, 1000, 1500]
# So that the rows in memory are not given target statistics.
SETTINGS = {"categorical_method": "auto", "n_jobs": 1}


def partitions(vectors, numbers=range(4)):
    return {
        number: {name: each[CUTS[number] : CUTS[number + 1]] for name, each in vectors.items()}
        for number in numbers
    }


def shared(peers, vectors):
    own = np.array_split([2, 1, 3, 0], peers.size)[peers.rank].tolist()
    return BatchedDataset.shared(partitions(vectors, own), peers)


def assert_alike(model, expected):
    assert model.parameters == expected.parameters
    assert model.schema.derived == expected.schema.derived
    assert model.predict(X) == pytest.approx(expected.predict(X), abs=1e-9)


@pytest.mark.parametrize(
    ("vectors", "most_rows"),
    [
        ({"y": Y}, 2000),
        ({"y": np.digitize(ROW, [20, 1000]).astype(str)}, 700),
        ({"y": Y, "groups": np.where(ROW < 3, -1, ROW // 10)}, 2000),
        ({"y": Y, "time": ROW % 97 * 0.5}, 700),
    ],
    ids=["sorted", "a class a worker", "groups", "time"],
)
def test_batches_and_workers_choose_as_one_process_does(vectors, most_rows, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_CANDIDATE_ROWS", most_rows)
    monkeypatch.setattr(evaluation, "_TARGET_HELD_ROWS", 100)
    monkeypatch.setattr(pair_search, "_ROWS", 1100)
    vectors, settings = {"X": X, **vectors}, SETTINGS | {"max_leaves": 4}
    expected = hb.train(hb.Dataset(**vectors), **settings)
    batches = hb.Dataset.from_batches(lambda: partitions(vectors).values())
    assert to_bytes(hb.train(batches, **settings)) == to_bytes(expected)
    for model in on_workers(2, lambda peers: hb.train(shared(peers, vectors), **settings)):
        assert_alike(model, expected)


def test_a_worker_whose_rows_are_all_the_latest_still_takes_part():
    def work(peers):
        dataset = shared(peers, {"X": X, "y": X.a.to_numpy(), "time": -ROW})
        return hb.train(dataset, max_leaves=4, learning_rate=0.5, n_jobs=1)

    models = on_workers(4, work)
    assert len(set(map(to_bytes, models))) == 1
    assert root_mean_squared_error(X.a, models[0].predict(X)) < 0.1


@pytest.mark.parametrize("rounds", [30, "auto"])
def test_a_checkpoint_resumes_on_other_workers_from_batches_or_in_memory(rounds, tmp_path):
    vectors, path = {"X": X, "y": Y}, tmp_path / "fit"
    settings = {"n_estimators": rounds, "subsample": 0.7, "early_stopping_rounds": 5}
    params = parse_params(SETTINGS | settings | {"max_leaves": 4})

    def run(dataset, held, checkpoint, *callbacks):
        try:
            return fit(dataset, params, None, [held], callbacks, None, checkpoint).model
        except hb.Interrupted:
            return None

    def run_shared(count, *callbacks):
        opened = open_checkpoint(path, None)

        def work(peers):
            held = shared(peers, {"X": X, "y": Y + X.a.to_numpy() % 0.1})
            own = replace(opened, write=None) if peers.rank else opened
            return run(shared(peers, vectors), held, own, *callbacks)

        return on_workers(count, work)

    held = hb.Dataset(X, Y + X.a.to_numpy() % 0.1)
    run_shared(3, stop_at(6))
    batches = hb.Dataset.from_batches(lambda: partitions(vectors).values())
    run(batches, held, open_checkpoint(path, None), stop_at(12))
    run(hb.Dataset(X, Y), held, open_checkpoint(path, None), stop_at(18))
    for model in run_shared(2):
        assert_alike(model, run(hb.Dataset(X, Y), held, None))


def test_a_sample_keeps_a_rare_class_at_its_true_weight(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_CANDIDATE_ROWS", 1500)
    random = np.random.default_rng(0)
    rows = random.normal(size=(120_000, 4))
    y = rows[:, 0] + np.abs(rows[:, 1]) + 0.3 * random.logistic(size=120_000) > 5.2
    dataset = hb.Dataset(rows[:60_000], y[:60_000])
    problem = pose(dataset, parse_params({}), "classification", None)
    sample, _ = evaluation.draw_sample(problem, problem.examples)
    (fold, *_) = evaluation.make_folds(replace(problem, examples=sample), sample.structure)
    targets = fold.problem.examples.target, fold.held.target
    assert sum(each.values.sum() for each in targets) == y[:60_000].sum() < 100
    for each in targets:
        share = np.average(each.values[0], weights=each.weights)
        assert share == pytest.approx(y[:60_000].mean(), rel=0.2)
    predicted = hb.Classifier().fit(rows[:60_000], y[:60_000]).predict_proba(rows[60_000:])[:, 1]
    assert log_loss(y[60_000:], predicted) < 0.5 * log_loss(y, np.full(len(y), y.mean()))
