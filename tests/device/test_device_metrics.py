"""Every metric on the card, against the CPU's."""

import numpy as np
import pytest
from loss_cases import CASES, COX, Case, counts
from numpy.testing import assert_allclose
from sizes import size
from workers import on_workers

from hornbeam.compat import xgboost
from hornbeam.engines.cuda.card import Card
from hornbeam.engines.cuda.running_sums import running_sums
from hornbeam.errors import DataError
from hornbeam.objectives import masses
from hornbeam.objectives.base import Target
from hornbeam.objectives.metrics import bind_metrics
from hornbeam.objectives.named_metrics import METRICS, standard_name
from hornbeam.objectives.registry import make_objective
from hornbeam.params import parse_params
from hornbeam.runtime.cuda import BLOCK, to_device, to_host
from hornbeam.runtime.team import STRIPE, Team

ROWS = size(75, 1_000_003)
LOSSES = CASES | {"cox": COX, "ranking": Case({"objective": "lambdarank"}, counts, None)}
FITTING = {
    "squared": ["rmse", "mse", "mae", "mape", "huber", "pinball", "concordance"],
    "squared, 3 columns": ["rmse"],
    "quantiles": ["pinball"],
    "gamma": ["poisson_deviance", "gamma_deviance", "tweedie_deviance", "mae"],
    "logistic": ["log_loss", "error", "accuracy", "auc", "average_precision", "mse"],
    "soft labels, 3 columns": ["log_loss", "auc"],
    "softmax": ["log_loss", "error", "auc", "average_precision"],
    "soft classes": ["log_loss", "accuracy"],
    "aft, logistic": ["aft_loss", "concordance"],
    "cox": ["cox_loss", "concordance"],
    "function": ["loss_change"],
    "ranking": ["ndcg", "ndcg@3", "map", "map@5"],
}
ON_ONE_WORKER = {"concordance", "cox_loss"}


def drawn(name, n=ROWS):
    """Margins with ties, and groups of one row, of a few, and of most of the rows."""
    random, case = np.random.default_rng(0), LOSSES[name]
    y = np.array(case.draw(random, n), float)
    objective = make_objective(parse_params(case.settings), len(y), case.n_classes)
    groups = np.unique(np.arange(n).clip(0, n // 10) ** 0.5 // 1, return_inverse=True)[1]
    target = Target(y, random.uniform(0.5, 3, n), random.permutation(groups))
    scores = random.normal(size=(objective.n_outputs, n))
    # Probabilities that nearly tie would be ordered by the last bit of a card's own exp.
    return objective, target, scores if name == "softmax" else scores.round(1)


def values_on(processor, name, metrics, objective, target, scores):
    params = parse_params({**LOSSES[name].settings, "metric": metrics})
    own = processor.send(np.zeros_like(scores))
    bound = bind_metrics(params, objective, target, own, processor)
    own[:] = processor.send(scores)
    return [each.compute() for each in bound]


def test_no_metric_is_left_out():
    assert {standard_name(each) for names in FITTING.values() for each in names} == set(METRICS)


@pytest.mark.parametrize("name", FITTING)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_values_are_the_cpus(name, is_weighted):
    objective, target, scores = drawn(name)
    target = target if is_weighted else Target(target.values, None, target.groups)
    arguments = name, FITTING[name], objective, target, scores
    found = values_on(Card(), *arguments)
    assert all(type(each) is float for each in found)
    assert_allclose(found, values_on(Team(1), *arguments), rtol=1e-10)
    if is_weighted:
        assert found == values_on(Card(), *arguments)


@pytest.mark.parametrize("name", [name for name in FITTING if name != "cox"])
def test_workers_agree_with_one_cpu(name):
    """One of the three holds no rows."""
    objective, target, scores = drawn(name)
    metrics = [each for each in FITTING[name] if each not in ON_ONE_WORKER]

    def own_values(peers):
        rows = np.flatnonzero(target.groups % 2 == peers.rank)
        held = target.take(rows)
        own = Target(held.values, held.weights, held.groups, peers, rows)
        return values_on(Card(), name, metrics, objective, own, scores.take(rows, 1))

    first, *others = on_workers(3, own_values)
    assert others == [first, first]
    # Several workers tell only so many scores apart, and probabilities have few ties.
    slack = 2 / masses.LANDMARKS if name == "softmax" and ROWS > masses.LANDMARKS else 0
    assert_allclose(
        first, values_on(Team(1), name, metrics, objective, target, scores), 1e-10, slack
    )


def test_workers_with_more_scores_than_landmarks(monkeypatch):
    monkeypatch.setattr(masses, "LANDMARKS", 8)

    def both_values(peers):
        objective, target, scores = drawn("logistic", ROWS + peers.rank)
        own = Target(target.values, target.weights, None, peers)
        arguments = "logistic", ["auc", "average_precision"], objective, own, scores
        return values_on(Card(), *arguments), values_on(Team(1), *arguments)

    assert_allclose(*on_workers(2, both_values)[0], rtol=1e-10)


@pytest.mark.parametrize("n", [1, STRIPE, 2 * STRIPE + 3])
def test_sums_over_whole_and_broken_stripes(n):
    arguments = "squared", ["mae"], *drawn("squared", n)
    assert_allclose(values_on(Card(), *arguments), values_on(Team(1), *arguments), rtol=1e-14)


@pytest.mark.parametrize("n", [0, 1, BLOCK, BLOCK + 1, BLOCK**2 + BLOCK + 1])
def test_running_sums(n):
    values = np.random.default_rng(0).random(n)
    assert_allclose(to_host(running_sums(to_device(values))), values.cumsum(), rtol=1e-12)


def test_a_metric_function_gets_host_arrays():
    def worst(y, prediction, sample_weight):
        assert type(y) is type(prediction) is type(sample_weight) is np.ndarray
        return abs(y - prediction).max()

    arguments = "gamma", [worst], *drawn("gamma")
    assert_allclose(values_on(Card(), *arguments), values_on(Team(1), *arguments), rtol=1e-12)


def test_an_undefined_metric_is_refused_as_on_the_cpu():
    objective, target, scores = drawn("logistic")
    with pytest.raises(DataError, match="only one class"):
        values_on(Card(), "logistic", ["auc"], objective, Target(0 * target.values), scores)


def test_the_drop_in_module_judges_on_either_device():
    """One metric is ours, one only XGBoost's, and one the user's."""
    X = np.random.default_rng(0).random((size(24, 100_000), 2))
    rows = xgboost.DMatrix(X, X.sum(axis=1) > 1)

    def history(device):
        settings = {"objective": "binary:logistic", "eval_metric": ["auc", "error@0.6"]}
        settings |= {"device": device, "max_depth": 1, "max_bin": 4, "min_child_weight": 0}
        found = {}
        xgboost.train(
            settings,
            rows,
            2,
            evals=[(rows, "own")],
            evals_result=found,
            custom_metric=lambda predicted, _: ("top", np.asarray(predicted).max()),
            verbose_eval=False,
        )
        return [found["own"][name] for name in ("auc", "error@0.6", "top")]

    assert_allclose(history("cuda"), history("cpu"), rtol=1e-6)
