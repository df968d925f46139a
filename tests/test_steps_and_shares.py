"""The trees do not depend on leaves a step, pages, workers, or on being replayed."""

import dataclasses

import numpy as np
import pytest
from workers import on_workers

import hornbeam as hb
from hornbeam.engines import base
from hornbeam.engines.cpu import engine, store, wiring
from hornbeam.objectives.base import Target
from hornbeam.params import parse_params
from hornbeam.runtime.team import Team
from hornbeam.training import features
from hornbeam.training.defaults import with_plain_defaults
from hornbeam.training.loop import Run
from hornbeam.training.problem import Examples, pose

SETTINGS = [
    {},
    {"max_leaves": 2},
    {"max_leaves": 90, "min_samples_leaf": 3, "colsample_bynode": 0.5},
    {"max_leaves": 20, "max_depth": 5, "monotone_constraints": {0: 1}},
    {"grow_policy": "depthwise"},
    {"grow_policy": "depthwise", "max_leaves": 11, "interaction_constraints": [[0, 1], [2, 4]]},
    {"grow_policy": "symmetric", "max_depth": 4},
    {"sampling": "goss", "max_thresholds": 3},
    {"sampling": "mvs", "objective": "absolute_error"},
    {"subsample": 0.5, "objective": "quantile", "quantiles": [0.5, 0.9]},
    {"boosting": "dart", "drop_rate": 0.5},
    {"min_split_gain": 1e9},
]


def problem_of(settings, n_rows=5000, weighted=False):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(n_rows, 10))
    X[:, 4] = rng.integers(0, 15, n_rows)
    y = X[:, 0] + np.sin(3 * X[:, 1]) * X[:, 2] + X[:, 4] % 3 + rng.normal(size=n_rows)
    X[: n_rows // 10, 1] = np.nan  # on the first worker only
    weights = rng.integers(1, 4, n_rows) if weighted else None
    params = parse_params({"n_estimators": 4, "categorical_features": [4], **settings})
    return with_plain_defaults(pose(hb.Dataset(X, y, weights), params, None, None))


def grown(problem, threads=1):
    run = Run(problem, {}, Team(threads))
    for _ in range(4):
        run.step()
    return run


def assert_same(forest, expected):
    for field in dataclasses.fields(forest):
        np.testing.assert_array_equal(getattr(forest, field.name), getattr(expected, field.name))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize(("leaves_a_step", "page_rows"), [(2, 5000), (5, 333), (64, 2100)])
def test_leaves_a_step_and_pages_change_nothing(settings, leaves_a_step, page_rows, monkeypatch):
    expected = grown(problem_of(settings))
    monkeypatch.setattr(store.Store, "is_paged", property(lambda _: True, lambda *_: None), False)
    monkeypatch.setattr(store.Store, "page_rows", page_rows)
    monkeypatch.setattr(engine, "spare_builds", lambda *_: leaves_a_step)
    run = grown(problem_of(settings), threads=3)
    assert run.booster.engine.plan.looks_ahead == (settings.get("grow_policy") != "symmetric")
    assert_same(run.model().forest, expected.model().forest)
    np.testing.assert_array_equal(run.booster.scores, expected.booster.scores)


def on_shares(problem, monkeypatch):
    whole = grown(problem)
    monkeypatch.setattr(features, "find_bins", lambda *_: (whole.booster.engine.bins, False))
    owners = np.searchsorted([500, 501, 3000, 4000], np.arange(5000), "right") % 3

    def fit(peers):
        rows = np.flatnonzero(owners == peers.rank)
        own = problem.examples.take(rows)
        target = Target(own.target.values, own.target.weights, None, peers, rows)
        share = dataclasses.replace(
            problem,
            examples=Examples(own.table, target, None),
            base_margin=whole.booster.base_margin,
        )
        return grown(share, threads=1 + peers.rank).model().forest

    return on_workers(3, fit), whole.model().forest


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_workers_grow_the_trees_of_one_process(settings, weighted, monkeypatch):
    forests, expected = on_shares(problem_of(settings, weighted=weighted), monkeypatch)
    for forest in forests:
        assert_same(forest, expected)


def test_workers_with_unlike_threads_give_the_same_orders(monkeypatch):
    """Alone, one thread would here keep no histogram for a small node, and three would."""
    monkeypatch.setattr(engine, "spare_builds", lambda *_: 1)
    monkeypatch.setattr(wiring, "_CACHE_BYTES", 1 << 20)
    forests, expected = on_shares(problem_of({}), monkeypatch)
    for forest in forests:
        assert_same(forest, expected)


@pytest.mark.parametrize("policy", ["leafwise", "symmetric"])
def test_shortcuts_for_wide_tables_change_nothing(policy, monkeypatch):
    """Threads take others' columns, small nodes keep no histogram, and undrawn lanes stay empty."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 300))
    X[:, :20], X[:, 20] = X[:, :20] > 0, rng.integers(0, 400, 1500)
    y = X[:, 10:].sum(axis=1) % 7
    settings = {"grow_policy": policy, "colsample_bytree": 0.5, "categorical_features": [20]}
    problem = with_plain_defaults(pose(hb.Dataset(X, y), parse_params(settings), None, None))
    quick = Run(problem, {}, Team(2))
    with quick.team:
        for _ in range(4):
            quick.step()
    shared = quick.booster.engine._shared
    assert len(shared.claims) == 2
    assert shared.choose_lanes
    assert shared.plan.keeps_from
    monkeypatch.setattr(wiring, "_CACHE_BYTES", 1 << 60)
    monkeypatch.setattr(wiring, "_MOST_SHARE_BY_LANE", 0)
    assert_same(quick.model().forest, grown(problem).model().forest)


def test_workers_refit_leaves_to_all_their_gradients(monkeypatch):
    forests, expected = on_shares(problem_of({"newton": False}, weighted=True), monkeypatch)
    np.testing.assert_allclose(forests[0].value, expected.value, atol=1e-12)


def test_hessians_of_a_few_units_a_row_keep_their_mean(monkeypatch):
    """As on a cluster of a billion rows, where most of these would otherwise round to zero."""
    monkeypatch.setattr(base, "DITHERED_BITS", 0)
    problem = problem_of({})
    target = dataclasses.replace(problem.examples.target, positions=np.arange(5000))
    examples = dataclasses.replace(problem.examples, target=target)
    cpu = Run(dataclasses.replace(problem, examples=examples), {}).booster.engine
    cpu.gradients[0, :, 1] = 0.3
    cpu.gradients[0, 0, 1] = 2.0**48
    cpu.begin_round(0)
    assert cpu.plan.units.scales[0, 1] == 1
    assert (cpu.gradients.view(np.int64)[0, 1:, 1] >> 13).mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    "settings",
    [*SETTINGS, {"boosting": "ordered"}, {"tree_method": "approx"}, {"tree_method": "exact"}],
    ids=str,
)
def test_a_replayed_fit_goes_on_as_the_first(settings):
    first, second = grown(problem_of(settings)), Run(problem_of(settings), {})
    size = len(first.booster.outputs)
    for done in range(3):
        second.booster.advance(first.booster.trees[done * size : (done + 1) * size])
    second.step()
    assert_same(second.model().forest, first.model().forest)
