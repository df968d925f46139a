"""Objectives and metrics on uneven shares of the rows, against the same rows in one place."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from loss_cases import CASES, COX, derivatives, objective_of, quartic, target_of
from numpy.testing import assert_array_equal
from test_metrics import AMOUNTS, COUNTS, FLAGS, REFERENCES, ROWS, WEIGHTS
from workers import on_workers

from hornbeam.errors import DataError, ParameterError
from hornbeam.objectives.base import Target
from hornbeam.objectives.masses import LANDMARKS
from hornbeam.objectives.metrics import bind_metrics
from hornbeam.objectives.registry import make_objective
from hornbeam.params import parse_params
from hornbeam.runtime.team import Team


def on_shares(target, shares, function):
    """``function(share of the target, its rows)`` on a worker for each array of rows."""

    def work(peers):
        rows = shares[peers.rank]
        return function(replace(target.take(rows), peers=peers, positions=rows), rows)

    return on_workers(len(shares), work)


def shuffled_shares(n_rows):
    return np.split(np.random.default_rng(2).permutation(n_rows), [1, 8, n_rows // 3])


def sorted_shares(target):
    """One share is empty, and the first and last each hold one end of the targets."""
    return np.split(target.values[0].argsort(), [30, 30, target.n_rows - 5])


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_shares_change_no_bit_of_a_start_or_a_gradient(case, has_offset, is_weighted):
    objective, target, scores = case.make()
    weights = np.random.default_rng(1).lognormal(size=target.n_rows)
    target = replace(target, weights=weights if is_weighted else None)

    def begin(share, rows):
        objective.check(share)
        own = scores.take(rows, axis=1)
        constant = objective.best_constant(share, own if has_offset else None)
        return [share.total_weight, *constant], np.array(derivatives(objective, share, own))

    start, whole = begin(target, np.arange(target.n_rows))
    shares = shuffled_shares(target.n_rows)
    for rows, (own_start, own) in zip(shares, on_shares(target, shares, begin), strict=True):
        assert own_start == start
        assert_array_equal(own, whole[..., rows])


def queries():
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(np.arange(8), [1, 2, 9, 30, 70, 400, 5, 8]))
    y = random.poisson(0.7, len(groups)) * (groups < 7)
    target = target_of(y, weights=random.uniform(1, 2, len(y)), groups=groups)
    shares = [np.flatnonzero(np.isin(groups, each)) for each in ([5, 0], [7], [1, 2, 3, 4, 6])]
    return target, list(map(random.permutation, shares))


@pytest.mark.parametrize("name", ["lambdarank", "pairwise"])
def test_a_query_has_the_same_gradients_on_any_worker(name):
    target, shares = queries()
    scores = np.random.default_rng(1).normal(size=target.n_rows).round(1)
    whole = np.array(derivatives(objective_of(name), target, scores))
    found = on_shares(target, shares, lambda t, r: derivatives(objective_of(name), t, scores[r]))
    for rows, own in zip(shares, found, strict=True):
        assert_array_equal(own, whole[..., rows])


def whole_and_shared(target, shares, scores=None, **settings):
    params = parse_params(settings)
    is_classes = params.objective == "softmax" and len(target.values) == 1
    objective = make_objective(params, len(target.values), 3 if is_classes else None)
    if scores is None:
        scores = np.random.default_rng(1).normal(size=(objective.n_outputs, target.n_rows))

    def judge(share, rows):
        objective.check(share)
        margins = np.zeros((objective.n_outputs, len(rows)))
        (metric,) = bind_metrics(params, objective, share, margins, Team(2))
        margins[:] = scores[:, rows]
        return metric.compute()

    (shared,) = set(on_shares(target, shares, judge))
    return judge(target, np.arange(target.n_rows)), shared


METRICS = [each[:3] for each in REFERENCES if each[0] != "concordance"] + [
    ("log_loss", "softmax", np.random.default_rng(0).dirichlet([1, 2, 3], ROWS)),
    ("loss_change", quartic, AMOUNTS),
    ("aft_loss", "aft", np.c_[AMOUNTS, FLAGS * (AMOUNTS > 1)]),
    # The least of these bounds look like events.
    ("aft_loss", "aft", np.c_[AMOUNTS, np.ceil(AMOUNTS)]),
]


@pytest.mark.parametrize(("metric", "objective", "y"), METRICS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_every_worker_reports_the_whole_sets_metric(metric, objective, y, weights):
    target = Target(np.array(np.transpose(y), float, order="C", ndmin=2), weights)
    shares = sorted_shares(target)
    whole, shared = whole_and_shared(target, shares, objective=objective, metric=metric)
    assert shared == pytest.approx(whole, rel=1e-12)


@pytest.mark.parametrize("metric", ["ndcg", "ndcg@3", "map", "map@3"])
def test_every_worker_reports_the_whole_sets_ranking_metric(metric):
    target, shares = queries()
    shares.append(np.arange(0))
    whole, shared = whole_and_shared(target, shares, objective="lambdarank", metric=metric)
    assert shared == pytest.approx(whole, rel=1e-12)


@pytest.mark.parametrize("kind", ["plain", "rare", "narrow", "half tied", "blocks"])
def test_a_histogram_of_many_scores_keeps_its_error_bound(kind):
    random, n_rows = np.random.default_rng(0), 60_000
    scores = random.normal(size=n_rows)
    y = scores + random.normal(size=n_rows) > (4 if kind == "rare" else 0)
    if kind == "narrow":
        scores = 1e9 + scores * 1e-2
    elif kind == "half tied":
        scores[::2] = 0.25
    elif kind == "blocks":
        y = scores.argsort().argsort() % 8 < 4
    target = target_of(y)
    for shares in (sorted_shares(target), shuffled_shares(n_rows)):
        for metric, bound in ("auc", 2), ("aucpr", 8 + np.log(y.sum() * (~y).sum())):
            whole, shared = whole_and_shared(
                target, shares, scores[None], objective="logistic", metric=metric
            )
            assert abs(shared - whole) < bound / LANDMARKS


@pytest.mark.parametrize(
    ("settings", "y", "name"),
    [
        (COX.settings, [AMOUNTS, FLAGS], "objective 'cox'"),
        ({"objective": "aft", "metric": "c_index"}, [AMOUNTS, FLAGS], "metric 'c_index'"),
        ({"objective": "huber", "metric": lambda y, p: 0}, [AMOUNTS], "metric '<lambda>'"),
    ],
)
def test_what_needs_all_rows_in_one_place_is_refused_by_name(settings, y, name):
    with pytest.raises(ParameterError, match=f"{name}.*several workers"):
        whole_and_shared(target_of(*y), shuffled_shares(ROWS), **settings)


@pytest.mark.parametrize(
    ("objective", "metric", "y"),
    [
        ("poisson", "mape", COUNTS),
        ("poisson", "gamma_deviance", COUNTS),
        ("poisson", "auc", COUNTS),
        ("logistic", "auc", 0 * COUNTS),
        ("gamma", None, COUNTS),
        ("huber", None, COUNTS * 1e150),
    ],
)
def test_one_workers_bad_target_is_refused_on_all(objective, metric, y):
    params, loss = parse_params({"objective": objective, "metric": metric}), objective_of(objective)

    def refusal(share, rows):
        try:
            loss.check(share)
            bind_metrics(params, loss, share, np.zeros((1, len(rows))), Team(1))
        except DataError as error:
            return str(error)

    (message,) = set(on_shares(target_of(y), sorted_shares(target_of(y)), refusal))
    assert (metric or objective) in message


@pytest.mark.parametrize(
    ("name", "y"),
    [
        ("squared_error", [[1e-200, 1, 2]]),
        ("aft", [[1, 2, 3], [0, 1, 1]]),
        (lambda y, f: (f - y, 1.0 * (y > 0)), [[0, 1, 2]]),
    ],
)
def test_a_share_need_not_have_what_the_whole_must(name, y):
    objective, target = objective_of(name, len(y)), target_of(*y)

    def start(share, rows):
        objective.check(share)
        return objective.best_constant(share, None).tolist()

    assert on_shares(target, np.split(np.arange(3), [1]), start) == [start(target, None)] * 2


@pytest.mark.parametrize("name", ["squared_error", "quantile", "poisson", "logistic", "softmax"])
def test_starting_makes_no_copy_of_the_target(name):
    objective = objective_of(name, 1, 2 if name == "softmax" else None)
    target = target_of(np.arange(2_000_000) % 2, weights=np.linspace(1, 2, 2_000_000))
    objective.best_constant(target.take(np.arange(9)), None)
    tracemalloc.start()
    objective.check(target)
    objective.best_constant(target, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < target.values.nbytes / 2
