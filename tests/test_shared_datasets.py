"""Workers that each hold some partitions must pose the problem that one process would."""

from dataclasses import replace

import numpy as np
import pytest
from test_batches import mixed
from workers import on_workers

import hornbeam as hb
from hornbeam.data import bins
from hornbeam.data.batches.table import in_memory
from hornbeam.data.codes import assign_bins
from hornbeam.data.joining import renumbered
from hornbeam.params import parse_params
from hornbeam.training.batched import BatchedDataset
from hornbeam.training.defaults import with_plain_defaults
from hornbeam.training.features import bin_features
from hornbeam.training.fitting import fit
from hornbeam.training.problem import pose

CUTS = [0, 90, 90, 400, 1400, 1500, 2990, 3000]


def share(peers, **vectors):
    """Partitions are dealt out of order, and each worker has its own order of columns."""
    vectors["X"] = vectors["X"][np.roll(vectors["X"].columns, peers.rank)]
    partitions = {
        number: {name: each[CUTS[number] : CUTS[number + 1]] for name, each in vectors.items()}
        for number in np.array_split([6, 0, 4, 1, 3, 2, 5], peers.size)[peers.rank].tolist()
    }
    return BatchedDataset.shared(partitions, peers)


def binned(problem):
    return bin_features(problem, None, 1).store.page.bins


def assert_same_bins(ours, expected):
    for field in ("start", "values", "missing", "levels"):
        np.testing.assert_array_equal(getattr(ours, field), getattr(expected, field))


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"b": 0}])
def test_every_worker_poses_the_whole_problem(count, class_weight, monkeypatch):
    monkeypatch.setattr(bins, "_SAMPLE_ROWS", 500)
    X, amount = mixed(3000)
    row = np.arange(3000)
    y = np.where(row >= 2990, "a", np.where(amount > 2, "b", "c"))
    weights = np.random.default_rng(0).random(3000) * (row % 7 > 0) * (row // 100 != 14)
    params = parse_params(
        {"class_weight": class_weight, "max_bins": 16}
        | {"special_values": {"late": [999]}, "categorical_features": ["branch"]}
    )
    whole = with_plain_defaults(pose(hb.Dataset(X, y, weights), params, None, None))
    expected = binned(whole)
    codes = assign_bins(expected, whole.examples.table, 1)

    def work(peers):
        dataset = share(peers, X=X, y=y, sample_weight=weights)
        problem = with_plain_defaults(pose(dataset, params, None, None))
        target, rows = problem.examples.target, problem.examples.target.positions
        assert (problem.schema.columns, problem.classes) == (whole.schema.columns, whole.classes)
        assert problem.params == whole.params
        np.testing.assert_array_equal(target.values, whole.examples.target.values[:, rows])
        np.testing.assert_array_equal(target.weights, whole.examples.target.weights[rows])
        assert_same_bins(binned(problem), expected)
        own = assign_bins(expected, problem.examples.table, 1)
        for feature in range(X.shape[1]):
            np.testing.assert_array_equal(own.of(feature), codes.of(feature)[rows])
        return rows, binned(problem_of_even_rows(problem, rows))

    def problem_of_even_rows(problem, rows):
        examples = problem.examples.take(np.flatnonzero(rows % 2 == 0))
        return replace(problem, examples=examples)

    positions, halves = zip(*on_workers(count, work), strict=True)
    every_row = np.arange(whole.dataset.n_rows)
    np.testing.assert_array_equal(np.sort(np.concatenate(positions)), every_row)
    for each in halves:
        assert_same_bins(each, binned(problem_of_even_rows(whole, every_row)))


def test_workers_continue_a_model_as_one_process_would():
    X, y = mixed(3000)
    params = parse_params({"n_estimators": 3, "categorical_features": ["branch"]})
    start = fit(hb.Dataset(X[:200], y[:200]), params).model
    expected = fit(hb.Dataset(X, y), params, init_model=start).model
    for each in on_workers(3, lambda peers: fit(share(peers, X=X, y=y), params, init_model=start)):
        assert each.model.schema.columns == expected.schema.columns
        np.testing.assert_array_equal(each.model.predict(X), expected.predict(X))


def test_an_evaluation_set_may_be_empty_on_a_worker():
    X, y = mixed(3000)
    vectors = {"X": X, "y": y, "sample_weight": np.full(3000, 2), "groups": np.arange(3000) // 10}

    def work(peers):
        problem = pose(share(peers, **vectors), parse_params({}), None, None)
        own = {0: {name: each[:50] for name, each in vectors.items()}} if peers.rank else {}
        examples = problem.evaluation_examples(BatchedDataset.shared(own, peers))
        target, codes = examples.target, assign_bins(binned(problem), examples.table, 1)
        arrays = target.values[0], target.weights, target.groups, target.positions, codes.of(0)
        return {*map(len, arrays), in_memory(examples.table).n_rows}, target.total_weight

    assert on_workers(2, work) == [({0}, 100), ({50}, 100)]


def test_workers_agree_on_the_kind_of_target_and_the_order_of_times():
    X = np.arange(8.0).reshape(4, 2)

    def work(peers):
        y = [0, 1, 0, 1] if peers.rank else [0.5, 1, 0, 0]
        time = np.array(["2021", "2022", "2023", "2024"], "M8[D]" if peers.rank else "M8[ms]")
        dataset = BatchedDataset.shared({peers.rank: {"X": X, "y": y, "time": time}}, peers)
        problem = pose(dataset, parse_params({"objective": "logistic"}), None, None)
        return problem.classes, dataset.time.tolist()

    first, second = on_workers(2, work)
    assert first == second
    assert first[0] is None


def test_positions_are_renumbered_across_workers():
    positions = [np.array([3, 4, 9, 20]), np.arange(0), np.array([0, 5, 6, 7, 21])]
    ranks = on_workers(3, lambda peers: renumbered(positions[peers.rank], peers).tolist())
    assert ranks == [[1, 2, 6, 7], [], [0, 3, 4, 5, 8]]
