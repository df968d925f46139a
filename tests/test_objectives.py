"""One battery over every loss, then what is special to each."""

import numpy as np
import pytest
from loss_cases import CASES, COX, NOISES, ROWS, derivatives, objective_of, target_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from hornbeam.errors import DataError, ParameterError
from hornbeam.objectives import ranking
from hornbeam.objectives.base import Target
from hornbeam.objectives.metrics import bind_metrics
from hornbeam.params import parse_params
from hornbeam.runtime.team import Team

every_loss = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
every_loss_and_cox = pytest.mark.parametrize("case", [*CASES.values(), COX], ids=[*CASES, "cox"])


@every_loss
def test_derivatives_are_those_of_the_loss(case):
    objective, target, scores = case.make()
    gradient, hessian = derivatives(objective, target, scores)
    for output, step in enumerate(np.eye(len(scores))[:, :, None] * 1e-6):
        above, below = (case.loss(target.values, scores + each).sum(0) for each in (step, -step))
        slope = (above - below) / 2e-6 * target.weights
        assert_allclose(gradient[output], slope, rtol=1e-5, atol=1e-5)
        if case.curvature:
            above, below = (
                derivatives(objective, target, scores + each)[0] for each in (step, -step)
            )
            second = (above - below)[output] / 2e-6
            assert_allclose(hessian[output], case.curvature * second, rtol=1e-5, atol=1e-6)
    assert (hessian >= 0).all()


@every_loss
@pytest.mark.parametrize("has_offset", [False, True])
def test_no_other_constant_is_better(case, has_offset):
    objective, target, offset = case.make()
    constant = objective.best_constant(target, offset if has_offset else None)
    scores = constant[:, None] + offset * has_offset

    def total(shift):
        return (case.loss(target.values, scores + shift) * target.weights).sum()

    for step in np.eye(len(scores))[:, :, None] * 1e-4:
        assert total(0) <= min(total(step), total(-step)) + 1e-10


@every_loss_and_cox
def test_a_weight_is_a_repeated_row(case):
    objective, target, scores = case.make()
    copies = np.repeat(np.arange(ROWS), target.weights.astype(int))
    repeated, repeated_scores = Target(target.values.take(copies, 1)), scores.take(copies, 1)
    for weighted, plain in zip(
        derivatives(objective, target, scores),
        derivatives(objective, repeated, repeated_scores),
        strict=True,
    ):
        assert_allclose(weighted, [np.bincount(copies, line) for line in plain], atol=1e-12)
    for offsets in ((None, None), (scores, repeated_scores)):
        constants = map(objective.best_constant, (target, repeated), offsets)
        assert_allclose(*constants, rtol=1e-8)
    params = parse_params(case.settings)
    (first,) = bind_metrics(params, objective, target, scores, Team(1))
    (second,) = bind_metrics(params, objective, repeated, repeated_scores, Team(1))
    scores /= 2
    repeated_scores /= 2
    assert first.compute() == pytest.approx(second.compute(), rel=1e-12)


@every_loss_and_cox
def test_the_team_changes_no_bit(case):
    objective, target, scores = case.make(5003)
    results = []
    for size in (1, 3):
        with Team(size) as team:
            (metric,) = bind_metrics(parse_params(case.settings), objective, target, scores, team)
            results.append((derivatives(objective, target, scores, team), metric.compute()))
    assert_array_equal(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]


@every_loss_and_cox
def test_wild_margins_give_finite_derivatives(case):
    objective, target, scores = case.make()
    gradient, hessian = derivatives(objective, target, scores * 100)
    assert np.isfinite([gradient, hessian]).all()
    assert (hessian >= 0).all()


@pytest.mark.parametrize("name", NOISES)
def test_lifetime_loss_is_the_likelihood_even_in_the_tails(name):
    case = CASES[f"aft, {name}"]
    objective, target, scores = case.make()
    for spread in (1, 20) if name != "extreme" else (1, 3):
        margins = scores * spread
        expected = np.average(case.loss(target.values, margins)[0], weights=target.weights)
        assert objective.bind_loss(target, margins, Team(1))() == pytest.approx(expected, rel=1e-9)
        above, below = (case.loss(target.values, margins + step) for step in (1e-5, -1e-5))
        gradient, _ = derivatives(objective, target, margins)
        assert_allclose(gradient, (above - below) / 2e-5 * target.weights, rtol=1e-5, atol=1e-6)


def test_cox_follows_breslows_likelihood():
    objective, target, scores = COX.make(60)
    (times, events), weights = target.values, target.weights

    def loss(margins):
        at_risk = (times >= times[:, None]) @ (weights * np.exp(margins))
        return (weights * events * (np.log(at_risk) - margins)).sum()

    (gradient,), (hessian,) = derivatives(objective, target, scores + 800)
    above, below = (np.array([loss(scores[0] + s) for s in np.eye(60) * d]) for d in (1e-4, -1e-4))
    assert_allclose(gradient, (above - below) / 2e-4, atol=1e-6)
    assert (hessian >= (above + below - 2 * loss(scores[0])) / 1e-8 - 1e-4).all()
    mean = objective.bind_loss(target, scores, Team(1))()
    assert mean == pytest.approx(loss(scores[0]) / (weights * events).sum())


def test_worked_numbers():
    gradient, _ = derivatives(objective_of("logistic"), target_of([1, 0, 1]), [0, 2, -3])
    assert_allclose(-gradient[0], [0.5, -0.881, 0.953], atol=5e-4)
    gradient, hessian = derivatives(objective_of("logistic"), target_of([1, 1, 1, 0]), [0] * 4)
    assert [-gradient.sum() / (hessian.sum() + penalty) for penalty in (0, 1)] == [1.0, 0.5]


def test_hessians_of_losses_without_curvature():
    target = target_of([0, 0, 0], weights=np.array([1.0, 2, 3]))
    gradient, hessian = derivatives(objective_of("absolute_error"), target, [-9, 0, 1e-200])
    assert (gradient.tolist(), hessian.tolist()) == ([[-1, 0, 3]], [[1, 2, 3]])
    gradient, hessian = derivatives(objective_of("huber", huber_delta=8), target, [-9, 0.5, 40])
    assert_allclose(gradient / hessian, [[-9, 0.5, 40]])


def test_huber_is_rescaled_when_typical_residuals_dwarf_delta():
    residuals = np.array([[-1e5, 0.5, 2e4], [-2, 0.5, 0.1]])
    gradient, hessian = derivatives(objective_of("huber", 2), Target(0 * residuals), residuals)
    assert_allclose(gradient, [[-1000, 500, 1000], [-1, 0.5, 0.1]])
    assert_allclose(hessian, [[0.01, 1, 0.05], [0.5, 1, 1]])


@pytest.mark.parametrize("name", ["squared_error", "absolute_error", "quantile", "huber"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e20, 0), (1, 1e9)])
def test_the_constant_follows_the_targets_units(name, scale, shift):
    y = np.random.default_rng(0).lognormal(size=101)
    settings = {"huber_delta": scale} if name == "huber" else {}
    moved = objective_of(name, **settings).best_constant(target_of(y * scale + shift), None)
    plain = objective_of(name).best_constant(target_of(y), None)
    assert_allclose((moved - shift) / scale, plain, rtol=1e-6)


@pytest.mark.parametrize("name", ["squared_error", "absolute_error", "quantile", "huber"])
def test_a_constant_target_leaves_no_gradient(name):
    objective, target = objective_of(name), target_of([0.1] * 7, weights=np.linspace(1, 2, 7))
    assert objective.best_constant(target, None) == [0.1]
    assert not derivatives(objective, target, [0.1] * 7)[0].any()


@pytest.mark.parametrize(
    ("name", "value", "n_classes"),
    [
        ("logistic", 0, None),
        ("logistic", 1, None),
        ("softmax", 0, 1),
        ("softmax", 1, 3),
        ("poisson", 0, None),
        ("tweedie", 0, None),
    ],
)
@pytest.mark.parametrize("has_offset", [False, True])
def test_an_outcome_that_never_happens_has_a_finite_margin(name, value, n_classes, has_offset):
    objective, target = objective_of(name, 1, n_classes), target_of([value] * 5)
    offset = np.tile(np.arange(5.0), (objective.n_outputs, 1)) * has_offset
    constant = objective.best_constant(target, offset if has_offset else None)
    assert abs(constant).max() < 40
    assert abs(derivatives(objective, target, constant[:, None] + offset)[0]).max() < 1e-5


@pytest.mark.parametrize(
    ("name", "y", "message"),
    [
        ("squared_error", [[1, 1e151]], r"1e\+151"),
        ("absolute_error", [[np.inf, 1]], "infinity"),
        ("quantile", [[1, 2], [3, 4]], "one column, not 2"),
        ("poisson", [[1, -1]], "0 or more, but y holds -1"),
        ("tweedie", [[1, -1]], "0 or more"),
        ("gamma", [[1, 0]], "above 0"),
        ("logistic", [[0, 2]], "from 0 to 1"),
        ("softmax", [[0.5, 0.5], [0.5, 0.7]], "sums to 1.2"),
        ("softmax", [[1.5, 0.5], [-0.5, 0.5]], "0 or more"),
        ("softmax", [[0.5, 0.5]], "needs classes"),
        ("lambdarank", [[0, 1]], "needs groups"),
        ("cox", [[1, 2]], "two columns"),
        ("cox", [[1, 2], [1, 2]], "events of 0 or 1"),
        ("cox", [[1, 2], [0, 0]], "at least one event"),
        ("cox", [[-1, 2], [0, 1]], "times of 0 or more"),
        ("aft", [[0, 2], [1, 1]], "above 0"),
        ("aft", [[5, 9], [1, 2]], "upper bounds"),
        ("aft", [[1, 2], [np.inf, np.inf]], "at least one event"),
    ],
)
def test_a_target_out_of_range_is_refused(name, y, message):
    def start():
        objective = objective_of(name, len(y))
        objective.check(target_of(*y))
        objective.best_constant(target_of(*y), None)

    with pytest.raises(DataError, match=f"objective '{name}'.*{message}"):
        start()


def slow_ranking(name, y, scores):
    """Both derivatives for one query, from the whole matrix of pairs."""
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    distance, weight = scores[:, None] - scores, 1.0 * (y[:, None] > y)
    if name == "lambdarank" and y.any():
        gains, discounts = 2**y - 1, 1 / np.log2(ranks + 2)
        best = (np.sort(gains)[::-1] / np.log2(np.arange(len(y)) + 2))[: ranking.TOP_RANKS].sum()
        weight *= (gains[:, None] - gains) * abs(discounts[:, None] - discounts) / best
        weight *= np.minimum(ranks[:, None], ranks) < ranking.TOP_RANKS
        weight /= 0.01 + abs(distance) if distance.any() else 1
    pull = weight * special.expit(-distance)
    curve, total = pull * special.expit(distance), 2 * pull.sum()
    scale = np.log2(1 + total) / total if total else 1
    return scale * np.array([pull.sum(0) - pull.sum(1), curve.sum(0) + curve.sum(1)])


@pytest.mark.parametrize("name", ["lambdarank", "pairwise"])
@pytest.mark.parametrize("spread", [0, 1, 50])
def test_ranking_sums_over_pairs(name, spread):
    random = np.random.default_rng(0)
    groups = random.permutation(
        np.repeat(np.arange(11) * 2, [1, 2, 3, 7, 8, 9, 16, 31, 70, 256, 5])
    )
    y = random.poisson(0.7, len(groups)) * (groups < 20.0)
    scores = random.normal(size=len(y)).round(1) * spread
    target = target_of(y, weights=random.uniform(1, 2, len(y)), groups=groups)
    found = np.array(derivatives(objective_of(name), target, scores))
    for group in np.unique(groups):
        rows = groups == group
        expected = slow_ranking(name, y[rows].astype(float), scores[rows]) * target.weights[rows]
        assert_allclose(found[:, 0, rows], expected, rtol=1e-7, atol=1e-12)
    for size in (3, 16):
        assert_array_equal(derivatives(objective_of(name), target, scores, Team(size)), found)


def test_pairwise_reaches_every_row_of_a_long_sorted_query():
    y = np.arange(20_000) // 10_000
    (gradient,), _ = derivatives(objective_of("pairwise"), target_of(y, groups=y * 0), y * 0)
    assert_array_equal(gradient < 0, y == 1)
    assert gradient.sum() == pytest.approx(0, abs=1e-9)


def test_the_loss_of_a_function_is_recovered_from_its_gradients():
    case = CASES["function"]
    objective, target, scores = case.make()
    (metric,) = bind_metrics(parse_params(case.settings), objective, target, scores, Team(1))
    before = case.loss(target.values, scores)
    for _ in range(40):
        scores += 0.03 * (target.values - scores)
        found = metric.compute()
    change = (case.loss(target.values, scores) - before).sum(axis=0)
    assert found == pytest.approx(np.average(change, weights=target.weights), rel=1e-3)


def test_a_function_gets_its_own_margins_and_integer_classes():
    def loss(y, margins, groups):
        assert (y.dtype, y.flags.writeable, groups.tolist()) == (np.int64, False, [0, 0, 1, 1])
        margins[np.arange(4), y] -= 1
        return margins, np.array([1, 2, -1]) * np.ones((4, 1))

    objective = objective_of(loss, 1, 3)
    target = target_of([0, 1, 2, 2], groups=np.array([0, 0, 1, 1]))
    gradient, hessian = derivatives(objective, target, np.zeros((3, 4)))
    assert (objective.link, objective.n_outputs) == ("softmax", 3)
    assert_array_equal(gradient.T, -np.eye(3)[[0, 1, 2, 2]])
    assert_array_equal(hessian[:, 0], [1, 2, 0])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda y, f: (np.sign(f - y), 1), 3000),
        (lambda y, f: (np.exp(f) - y, np.exp(f)), np.log(4000)),
        (lambda y, f: (f - f.mean() + 1, 1), 0),
    ],
)
def test_a_function_starts_from_its_root_if_it_has_one(function, expected):
    start = objective_of(function).best_constant(target_of([1000, 3000, 8000]), None)
    assert start == pytest.approx([expected])


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda y: y, ParameterError, r"takes \(y, margins\)"),
        (lambda y, f: f - y, ParameterError, r"\(gradient, hessian\)"),
        (lambda y, f: ((f - y)[:, None], 1), ParameterError, r"gradient of shape \(2, 1\)"),
        (lambda y, f: (f - y, [1]), ParameterError, "hessian of shape"),
        (lambda y, f: (f * np.nan, 1), DataError, "NaN"),
        (lambda y, f: (f - y, 0 * y), ParameterError, "no positive hessian"),
    ],
)
def test_a_faulty_function_is_refused(function, error, message):
    with pytest.raises(error, match=message):
        derivatives(objective_of(function), target_of([1, 2]), [0, 0])
