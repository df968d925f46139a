"""Trees grown on the device against those of the CPU."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sizes import size
from workers import on_workers

import hornbeam as hb
from hornbeam.engines.cuda.stepping import Stepper
from hornbeam.objectives.base import Target
from hornbeam.params import parse_params
from hornbeam.runtime.cuda import count_cards, on_card, to_device, to_host
from hornbeam.training.defaults import with_plain_defaults
from hornbeam.training.loop import Run
from hornbeam.training.problem import Examples, pose

N_ROWS = size(90, 300_000)
SMALL = {"n_estimators": size(2, 10), "max_bins": size(6, 255), "min_samples_leaf": 3}


def table(n_rows=N_ROWS, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    levels = rng.integers(0, 7, n_rows)
    y = X.a + X.b * X.c + levels % 3 + 0.3 * rng.normal(size=n_rows)
    X["level"] = pd.Categorical(levels)
    X["flag"] = pd.Categorical(rng.integers(0, 2, n_rows))
    X["constant"] = 1.0
    for code, shift in ((np.nan, 2), (-9.0, -2)):
        marked = rng.random(n_rows) < 0.15
        X.loc[marked, "b"], y = code, y + shift * marked
    return X, y.to_numpy()


def assert_same(forest, expected, tolerance=1e-11):
    """Gains may differ in their last digits, since the CPU has a shorter formula for some."""
    assert (forest.feature >= 0).any()
    for field in dataclasses.fields(forest):
        found, wanted = (
            np.asarray(getattr(each, field.name), float) for each in (forest, expected)
        )
        relative = max(tolerance, 1e-8 * (field.name == "gain"))
        np.testing.assert_allclose(found, wanted, relative, tolerance / 100)


def assert_like_the_cpu(dataset, **settings):
    found, expected = (
        hb.train(dataset, device=device, **(SMALL | settings)) for device in ("cuda", "cpu")
    )
    # Without Newton splits the CPU refits leaves to float sums, and the device to integer ones.
    assert_same(found.forest, expected.forest, 1e-11 if settings.get("newton", True) else 1e-6)
    return found


@pytest.mark.parametrize(
    "settings",
    [
        {"max_leaves": size(9, 63), "special_values": {"b": [-9]}},
        {"grow_policy": "depthwise", "max_depth": size(3, 8), "colsample_bynode": 0.6},
        {"grow_policy": "symmetric", "max_depth": size(3, 6), "special_values": {"b": [-9]}},
        {"max_leaves": 5, "monotone_constraints": {"a": -1, "b": 1}, "reg_alpha": 0.5},
        {"max_leaves": 5, "interaction_constraints": [["a", "level"], ["b", "c"]]},
        {"max_leaves": 4, "subsample": 0.6, "max_thresholds": 2},
        {"grow_policy": "symmetric", "max_depth": 2, "max_thresholds": 1},
        {"max_leaves": 4, "sampling": "goss", "other_rate": 0.4},
        {"max_leaves": 4, "sampling": "mvs", "categorical_method": "target"},
        {"max_leaves": 3, "boosting": "dart", "drop_rate": 1, "skip_drop": 0},
        {"max_leaves": 3, "boosting": "forest"},
    ],
    ids=str,
)
def test_techniques(settings):
    assert_like_the_cpu(hb.Dataset(*table()), **settings)


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        (lambda y: y > 1, {"objective": "logistic", "newton": False}),
        (lambda y: np.digitize(y, [0, 2]), {"objective": "softmax"}),
        (np.round, {"objective": "absolute_error", "subsample": 0.7}),
        (lambda y: np.column_stack([y, y * y]), {}),
        (lambda y: y * 1e20 ** (np.arange(len(y)) == 0), {"objective": "huber"}),
    ],
)
def test_weighted_losses(target, settings):
    X, y = table()
    weights = np.random.default_rng(1).integers(1, 4, len(y))
    rounds = size(1, 10)
    dataset = hb.Dataset(X, target(y), weights)
    assert_like_the_cpu(dataset, max_leaves=3, n_estimators=rounds, **settings)


def test_ranking():
    X, y = table()
    dataset = hb.Dataset(X, np.digitize(y, [0, 2]), groups=np.arange(len(y)) // 10)
    assert_like_the_cpu(dataset, objective="lambdarank", max_leaves=3)


def test_early_stopping_and_a_second_run():
    settings = SMALL | {"n_estimators": 30, "max_leaves": 3, "learning_rate": 1.9}
    first, second, expected = (
        hb.Regressor(device=device, early_stopping_rounds=1, **settings).fit(
            *table(size(40, 5000)), eval_set=[table(size(20, 5000), seed=1)]
        )
        for device in ("cuda", "cuda:0", "cpu")
    )
    assert first.best_iteration_ == expected.best_iteration_ < 30
    assert first.history_ == second.history_
    np.testing.assert_array_equal(first.model_.forest.value, second.model_.forest.value)
    found, wanted = (each.history_["valid_0"]["rmse"] for each in (first, expected))
    assert found == pytest.approx(wanted, rel=1e-12)


def test_one_dataset_on_two_cards():
    if count_cards() < 2:
        pytest.skip("needs two GPUs")
    dataset = hb.Dataset(*table(30))
    for card in ("cuda:0", "cuda:1"):
        with on_card(card):
            assert_like_the_cpu(dataset, max_leaves=2)


def problem_of(X, y, **settings):
    return with_plain_defaults(pose(hb.Dataset(X, y), parse_params(settings), None, None))


@pytest.mark.parametrize("spread", [1, 1e9], ids=["even", "a few dwarf the rest"])
def test_histograms_equal_the_cpu_s(spread, monkeypatch):
    """With two tiles of columns, one column of more than 256 bins, and sums past 32 bits."""
    rng, n_rows = np.random.default_rng(0), size(270, 3_000_000)
    X = np.column_stack([rng.integers(0, 5, (n_rows, 18)), rng.normal(size=n_rows)])
    gradients = rng.normal(size=(1, n_rows, 2)) * spread ** (rng.random((1, n_rows, 1)) < 0.02)
    gradients[..., 1] = abs(gradients[..., 1])
    device, host = (
        Run(problem_of(X, X[:, 0], device=each, max_leaves=2, max_bins=300), {}).booster.engine
        for each in ("cuda", "cpu")
    )
    host.gradients[:], device.gradients[:] = gradients, to_device(gradients)
    monkeypatch.setattr(Stepper, "search", lambda _: None)
    for engine in (device, host):
        engine.begin_round(0)
        engine.grow(0, 0)
    found, expected = to_host(device._stepper.state.histograms[0]), host._shared.histograms[0]
    bins, integers = host.bins, host.gradients.view(np.int64)[0]
    for feature, place in enumerate(host._shared.layout.places):
        cells = found[2 * bins.start[feature] : 2 * bins.start[feature + 1]].reshape(-1, 2)
        words = place["start"] + place["stride"] * np.arange(place["bins"])
        np.testing.assert_array_equal(cells, expected[words[:, None] + [0, 1]])
        np.testing.assert_array_equal(cells.sum(axis=0), integers.sum(axis=0))


def test_workers_with_a_card_each():
    X, y = table()
    settings = SMALL | {"max_leaves": 4, "sampling": "mvs", "objective": "absolute_error"}
    problem = problem_of(X, y, device="cuda", **settings)

    def fit(peers):
        rows = np.array_split(np.arange(len(y)), [len(y) // 4])[peers.rank]
        own = problem.examples.take(rows)
        examples = Examples(own.table, Target(own.target.values, None, None, peers, rows), None)
        run = Run(dataclasses.replace(problem, examples=examples), {})
        for _ in range(settings["n_estimators"]):
            run.step()
        return run.model().forest

    for forest in on_workers(2, fit):
        assert_same(forest, hb.train(hb.Dataset(X, y), **settings).forest)
