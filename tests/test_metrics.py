"""Metrics against scikit-learn and against brute force."""

import functools
import itertools

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as reference

from hornbeam.errors import DataError, ParameterError
from hornbeam.objectives import measures
from hornbeam.objectives.base import Target
from hornbeam.objectives.links import INVERSE_LINKS
from hornbeam.objectives.masses import class_masses
from hornbeam.objectives.metrics import Metric, bind_metrics
from hornbeam.objectives.registry import make_objective
from hornbeam.params import parse_params
from hornbeam.runtime.team import Team

ROWS = 1100
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.uniform(0.5, 3, ROWS)
AMOUNTS = RANDOM.gamma(2, size=ROWS)
COUNTS = RANDOM.poisson(1, ROWS)
FLAGS = 1 * (RANDOM.random(ROWS) < 0.3)
LABELS = 1 * (RANDOM.random((ROWS, 3)) < 0.3)
CLASSES = RANDOM.integers(3, size=ROWS)


def bound(metric, objective, y, scores=None, weights=None, groups=None, size=1, **settings):
    """The metrics, and the predictions that they score. Margins are rounded to make ties."""
    params = parse_params({"objective": objective, "metric": metric, **settings})
    target = Target(np.array(np.transpose(y), float, order="C", ndmin=2), weights, groups)
    loss = make_objective(params, len(target.values), 3 if objective == "softmax" else None)
    margins = np.zeros((loss.n_outputs, target.n_rows))
    found = bind_metrics(params, loss, target, margins, Team(size))
    drawn = np.random.default_rng(1).normal(size=margins.shape).round(1)
    margins[:] = drawn if scores is None else scores
    return found, INVERSE_LINKS[loss.link](margins.T).squeeze()


def value(*arguments, **keywords):
    return bound(*arguments, **keywords)[0][0].compute()


def accuracy(y, probability, sample_weight):
    chosen = probability.argmax(axis=1) if probability.ndim > y.ndim else probability > 0.5
    return reference.accuracy_score(y, chosen, sample_weight=sample_weight)


def error(y, probability, sample_weight):
    return 1 - accuracy(y, probability, sample_weight)


def pooled_rmse(y, prediction, sample_weight):
    return reference.mean_squared_error(y, prediction, sample_weight=sample_weight) ** 0.5


def huber(y, prediction, sample_weight):
    return np.average(special.huber(1, y - prediction), weights=sample_weight)


def multilabel_log_loss(y, probability, sample_weight):
    loss = functools.partial(reference.log_loss, sample_weight=sample_weight)
    return np.mean(list(map(loss, y.T, probability.T)))


REFERENCES = [
    ("rmse", "squared_error", AMOUNTS, reference.root_mean_squared_error),
    ("rmse", "poisson", COUNTS, reference.root_mean_squared_error),
    ("rmse", "squared_error", LABELS, pooled_rmse),
    ("mse", "logistic", FLAGS, reference.brier_score_loss),
    ("mae", "absolute_error", AMOUNTS, reference.mean_absolute_error),
    ("mape", "gamma", AMOUNTS, reference.mean_absolute_percentage_error),
    ("huber", "huber", AMOUNTS, huber),
    ("pinball", "quantile", AMOUNTS, reference.mean_pinball_loss),
    ("poisson_deviance", "poisson", COUNTS, reference.mean_poisson_deviance),
    ("gamma_deviance", "gamma", AMOUNTS, reference.mean_gamma_deviance),
    (
        "tweedie_deviance",
        "tweedie",
        COUNTS,
        functools.partial(reference.mean_tweedie_deviance, power=1.5),
    ),
    ("logloss", "logistic", FLAGS, reference.log_loss),
    ("log_loss", "logistic", LABELS, multilabel_log_loss),
    ("Log-Loss", "softmax", CLASSES, reference.log_loss),
    ("error", "logistic", FLAGS, error),
    ("error", "softmax", CLASSES, error),
    ("accuracy", "softmax", CLASSES, accuracy),
    ("AUC", "logistic", FLAGS, reference.roc_auc_score),
    ("roc_auc", "logistic", LABELS, reference.roc_auc_score),
    ("auc", "softmax", CLASSES, functools.partial(reference.roc_auc_score, multi_class="ovr")),
    ("average_precision", "logistic", FLAGS, reference.average_precision_score),
    ("aucpr", "softmax", CLASSES, reference.average_precision_score),
    ("concordance", "squared_error", FLAGS, reference.roc_auc_score),
]


@pytest.mark.parametrize(("name", "objective", "y", "function"), REFERENCES)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_a_name_and_the_reference_function_agree_in_value_and_direction(
    name, objective, y, function, weights
):
    (named, given), prediction = bound([name, function], objective, y, weights=weights)
    expected = function(y, prediction, sample_weight=weights)
    assert named.name == name
    assert named.compute() == pytest.approx(expected, rel=1e-10)
    assert given.compute() == pytest.approx(expected, rel=1e-12)
    assert named.higher_is_better == given.higher_is_better


def test_pinball_scores_several_quantiles_once_sorted():
    (metric,), prediction = bound(None, "quantile", AMOUNTS, quantiles=[0.2, 0.9])
    low = reference.mean_pinball_loss(AMOUNTS, prediction.min(axis=1), alpha=0.2)
    high = reference.mean_pinball_loss(AMOUNTS, prediction.max(axis=1), alpha=0.9)
    assert metric.compute() == pytest.approx((low + high) / 2)


def test_a_soft_label_is_part_of_a_positive():
    share, score = WEIGHTS / 3, AMOUNTS.round(1)
    halves = np.repeat([1, 0], ROWS), np.tile(score, 2)
    for measure, function in (
        (measures.auc, reference.roc_auc_score),
        (measures.average_precision, reference.average_precision_score),
    ):
        expected = function(*halves, sample_weight=np.r_[share, 1 - share])
        assert measure(*class_masses(share, score)[1:]) == pytest.approx(expected)
        assert np.isnan(measure(*class_masses(0 * share, score)[1:]))


def in_order(name, y, depth):
    if not y.any():
        return 1.0
    if name == "map":
        precision = np.cumsum(y > 0) / np.arange(1, len(y) + 1)
        return (precision * (y > 0))[:depth].sum() / min(depth, (y > 0).sum())
    discounts = (np.arange(len(y)) < depth) / np.log2(np.arange(len(y)) + 2)
    return (2**y - 1) @ discounts / (np.sort(2**y - 1)[::-1] @ discounts)


@pytest.mark.parametrize("metric", ["ndcg", "ndcg@1", "ndcg@3", "map", "map@1", "map@3"])
def test_ranking_metrics_average_over_the_orders_of_ties(metric):
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(np.arange(90), random.integers(1, 6, 90)))
    y, scores = random.poisson(0.8, len(groups)), random.integers(3, size=len(groups))
    weights = random.uniform(1, 3, len(groups))
    name, _, depth = metric.partition("@")
    means, query_weights = [], []
    for group in range(90):
        orders = map(list, itertools.permutations(np.flatnonzero(groups == group)))
        ranked = [y[order] for order in orders if (np.diff(scores[order]) <= 0).all()]
        means.append(np.mean([in_order(name, each, int(depth or 9)) for each in ranked]))
        query_weights.append(weights[groups == group].mean())
    found = {value(metric, "lambdarank", y, scores, weights, groups, size) for size in (1, 4)}
    assert list(found) == pytest.approx([np.average(means, weights=query_weights)])


def test_ndcg_of_long_queries_and_of_huge_relevances():
    groups, scores = np.arange(ROWS) // 100, AMOUNTS.round(1)
    expected = reference.ndcg_score((2**COUNTS - 1).reshape(-1, 100), scores.reshape(-1, 100), k=10)
    assert value(None, "pairwise", COUNTS, scores, groups=groups) == pytest.approx(expected)
    assert value("ndcg", "pairwise", COUNTS * 5000, COUNTS, groups=groups) == pytest.approx(1)


@pytest.mark.parametrize(("objective", "sign"), [("cox", -1), ("aft", 1)])
def test_concordance_counts_every_comparable_pair(objective, sign):
    times, events, scores = COUNTS + 1, 1 - FLAGS, AMOUNTS.round(1)
    earlier = (times[:, None] < times) | (times[:, None] == times) & (events == 0)
    pairs = earlier * events[:, None] * np.outer(WEIGHTS, WEIGHTS)
    credit = (1 + sign * np.sign(scores - scores[:, None])) / 2
    found = value("concordance", objective, np.c_[times, events], scores, WEIGHTS)
    assert found == pytest.approx((pairs * credit).sum() / pairs.sum())


def test_concordance_of_intervals_skips_those_that_overlap():
    bounds = [[0, 2], [1, 3], [2, np.inf], [5, 5]]
    assert value("concordance", "aft", bounds, [1, 9, 2, 1]) == pytest.approx((1 + 0.5 + 0) / 3)


@pytest.mark.parametrize(
    ("metric", "objective", "y", "error", "message"),
    [
        ("rsme", "squared_error", AMOUNTS, ParameterError, "did you mean 'rmse'"),
        ("binary_logloss", "logistic", FLAGS, ParameterError, "did you mean 'log_loss'"),
        ("rmse@3", "squared_error", AMOUNTS, ParameterError, "only ndcg and map"),
        ("ndcg@0", "lambdarank", COUNTS, ParameterError, "1 or more"),
        ("log_loss", "squared_error", FLAGS, ParameterError, "objective 'squared_error'"),
        ("rmse", "softmax", CLASSES, ParameterError, "does not fit"),
        ("rmse", "lambdarank", COUNTS, ParameterError, "does not fit"),
        ("mae", "cox", np.c_[AMOUNTS, FLAGS], ParameterError, "does not fit"),
        ("cox_loss", "aft", np.c_[AMOUNTS, FLAGS], ParameterError, "needs objective 'cox'"),
        ("poisson_deviance", "huber", COUNTS, ParameterError, "does not fit"),
        ("gamma_deviance", "poisson", COUNTS, DataError, "above 0"),
        ("mape", "poisson", COUNTS, DataError, "other than 0"),
        ("auc", "poisson", COUNTS, DataError, "from 0 to 1"),
        ("auc", "logistic", FLAGS * 0, DataError, "one class"),
        ("ndcg", "poisson", COUNTS, DataError, "needs groups"),
        ("concordance", "cox", np.c_[AMOUNTS, FLAGS * 0], DataError, "undefined"),
    ],
)
def test_a_metric_that_cannot_work_is_refused_by_name(metric, objective, y, error, message):
    with pytest.raises(error, match=f"metric '{metric}'.*{message}"):
        bound(metric, objective, y)


def test_a_stated_direction_holds():
    def flagged(y, prediction):
        return 1.0

    flagged.greater_is_better = True
    given = [Metric("mine", lambda y, p: 2, False), flagged, lambda y, p: ("mine", 3.0, True)]
    found = [(m.name, m.higher_is_better, m.compute()) for m in bound(given, "huber", AMOUNTS)[0]]
    assert found == [("mine", False, 2), ("flagged", True, 1), ("mine_2", True, 3)]


@pytest.mark.parametrize(
    ("function", "objective", "y", "higher_is_better"),
    [
        (reference.r2_score, "squared_error", AMOUNTS * 1e-9, True),
        (lambda y, p: -abs(y - p).max(), "squared_error", AMOUNTS + 1e9, True),
        (lambda y, p: np.corrcoef(y, p)[0, 1], "squared_error", AMOUNTS, True),
        (lambda y, p: ("bias", abs(np.mean(y - p))), "squared_error", AMOUNTS, False),
        (lambda y, p: reference.f1_score(y, p > 0.5), "logistic", FLAGS, True),
        (lambda y, p: np.corrcoef(y[:, 0], -p)[0, 1], "cox", np.c_[AMOUNTS, FLAGS], True),
        (lambda y, p: abs(y[:, 0] - p).mean(), "aft", np.c_[AMOUNTS, FLAGS], False),
    ],
)
def test_an_unstated_direction_is_measured(function, objective, y, higher_is_better):
    assert bound(function, objective, y)[0][0].higher_is_better is higher_is_better


@pytest.mark.parametrize(
    ("function", "weights", "error", "message"),
    [
        (lambda y, p: np.mean(y - p), None, ParameterError, "cannot tell whether higher"),
        (lambda y, p: 1.0, None, ParameterError, "cannot tell whether higher"),
        (lambda y, p: abs(y - p), None, ParameterError, "must return one number"),
        (lambda y, p: abs(y - p).mean(), WEIGHTS, ParameterError, "must take sample_weight"),
        (Metric("mine", lambda y, p: np.nan, True), None, DataError, "'mine' returned NaN"),
    ],
)
def test_a_faulty_function_is_refused(function, weights, error, message):
    with pytest.raises(error, match=message):
        value(function, "squared_error", AMOUNTS, weights=weights)


def test_a_function_cannot_change_the_margins():
    def wipe(y, prediction):
        prediction[:] = 0
        return 0.0

    (wiping, rmse), _ = bound([Metric("wipe", wipe, True), "rmse"], "huber", AMOUNTS, AMOUNTS)
    assert (wiping.compute(), rmse.compute()) == (0, 0)
