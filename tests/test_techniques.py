"""Each boosting technique does what it is for."""

import functools

import numpy as np
import pandas as pd
import pytest

import hornbeam as hb
from hornbeam.data.sketch import Sketch
from hornbeam.params import parse_params
from hornbeam.training.defaults import with_plain_defaults
from hornbeam.training.loop import Run
from hornbeam.training.problem import pose


def start(X, y, **settings):
    problem = pose(hb.Dataset(X, y), parse_params(settings), None, None)
    return Run(with_plain_defaults(problem), {})


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def smooth_table(rows, seed=0):
    random = np.random.default_rng(seed)
    X = random.random((rows, 4))
    return X, 5 * X[:, 0] * X[:, 1] + random.normal(size=rows)


@pytest.mark.parametrize("seed", range(20))
def test_sketch_rank_error_is_bounded_in_any_merge_order(seed):
    random = np.random.default_rng(seed)
    values = random.standard_cauchy(5000).round(random.integers(0, 4))
    weights = random.lognormal(0, 3, 5000) * (random.random(5000) < 0.9)
    values = np.sort(values) if seed % 2 else values
    parts = np.split(np.arange(5000), np.sort(random.integers(1, 5000, 12)))
    pending = []
    for rows in parts:
        order = rows[np.argsort(values[rows])].astype(np.uint32)
        pending.append(
            (Sketch.of_sorted(values[order], order, weights, weights[rows].sum(), 100), 1)
        )
    while len(pending) > 1:
        (first, prunes), (second, more) = (pending.pop(random.integers(len(pending))) for _ in "ab")
        merged, pruning = Sketch.merge([first, second]), random.random() < 0.5
        pending.append((merged.pruned(100) if pruning else merged, max(prunes, more) + pruning))
    sketch, prunes = pending[0]
    errors = np.array(
        [weights[values <= value].sum() - sketch.rank(value) for value in values[::7]]
    )
    rounding = 1e-9 * weights.sum()
    assert -rounding <= errors.min()
    assert errors.max() <= sketch.error + rounding <= prunes / 100 * weights.sum() + 2 * rounding
    assert len(sketch.pruned(100).values) <= 102


def test_approx_places_edges_at_hessian_weighted_quantiles():
    x = np.random.default_rng(0).random(200_000)
    run = start(
        x[:, None],
        x,
        tree_method="approx",
        max_bins=10,
        objective=lambda y, margins: (margins - y, y),
    )
    run.step()
    assert run.booster.engine.bins.of(0)[:9] == pytest.approx(
        np.sqrt(np.arange(1, 10) / 10), abs=0.02
    )


def test_goss_keeps_the_top_and_reweighs_the_rest():
    X, y = smooth_table(4000)
    run = start(X, y, sampling="goss", top_rate=0.3, other_rate=0.14)
    run.step()
    factors, top = run.booster.engine.factors, np.argsort(-np.abs(y - y.mean()))
    assert (factors[top[:1200]] == 1).all()
    assert np.unique(factors[top[1200:]]) == pytest.approx([0, 0.7 / 0.14])
    assert (factors > 1).mean() == pytest.approx(0.14, abs=0.02)


def test_mvs_is_unbiased_with_less_variance_than_uniform_sampling():
    X, y = smooth_table(4000)
    gradients, sums = y.mean() - y, {"mvs": [], "uniform": []}
    for sampling, found in sums.items():
        run = start(X, y, sampling=sampling, subsample=0.3, boosting="forest", max_leaves=2)
        for _ in range(300):
            run.step()
            factors = run.booster.engine.factors / (0.3 if sampling == "uniform" else 1)
            assert (factors > 0).mean() == pytest.approx(0.3, abs=0.035)
            found.append(factors @ np.abs(gradients))
    assert np.mean(sums["mvs"]) == pytest.approx(np.abs(gradients).sum(), rel=0.005)
    assert np.var(sums["mvs"]) < 0.7 * np.var(sums["uniform"])


def test_ordered_boosting_removes_prediction_shift():
    """On pure noise, plain residuals shrink far below those of new rows. Ordered ones do not."""
    random = np.random.default_rng(0)
    X, y = random.integers(0, 250, (2000, 1)), random.normal(size=2000)
    sizes = {}
    for boosting in ("plain", "ordered"):
        run = start(X[:1000], y[:1000], boosting=boosting, min_samples_leaf=1, max_leaves=250)
        for _ in range(100):
            run.step()
        run.booster.set_gradients(0)
        splitting_on = np.sqrt(np.mean(run.booster.engine.gradients[0, :, 0] ** 2))
        sizes[boosting] = splitting_on / rmse(run.model(), X[1000:], y[1000:])
    assert sizes["plain"] < 0.85
    assert sizes["ordered"] == pytest.approx(1, abs=0.1)


def test_dart_scores_stay_those_of_its_rescaled_trees():
    X, y = smooth_table(1000)
    run = start(X, y, boosting="dart", drop_rate=0.4, skip_drop=0.1, subsample=0.7)
    earlier = []
    for _ in range(12):
        run.step()
        earlier.append(run.booster.scores[0].copy())
    for rounds in (5, 12):
        np.testing.assert_allclose(run.model(rounds).predict(X), earlier[rounds - 1], atol=1e-12)
    assert run.booster.round_scales(12).min() < 0.5


def test_a_forest_is_the_mean_of_independent_trees():
    X, y = smooth_table(2000)
    fit = functools.partial(
        hb.train,
        hb.Dataset(X[:1000], y[:1000]),
        boosting="forest",
        max_leaves=200,
        min_samples_leaf=3,
    )
    many, one = fit(n_estimators=40), fit(n_estimators=1)
    np.testing.assert_allclose(many.predict(X, n_rounds=1), one.predict(X))
    assert rmse(many, X[1000:], y[1000:]) < 0.9 * rmse(one, X[1000:], y[1000:])


def test_a_symmetric_tree_has_one_test_a_level():
    X, y = smooth_table(5000)
    forest = hb.train(
        hb.Dataset(X, y), n_estimators=10, grow_policy="symmetric", max_depth=4
    ).forest
    for tree in range(10):
        nodes = np.flatnonzero((forest.tree_of_nodes() == tree) & (forest.left >= 0))
        assert len(set(zip(forest.feature[nodes], forest.threshold[nodes], strict=True))) <= 4
    assert (forest.left >= 0).sum() > 10 * 4


@pytest.mark.parametrize("repeats", [1, 2, 10])
@pytest.mark.parametrize("kind", ["regression", "binary", "multiclass"])
def test_random_ids_teach_nothing(kind, repeats):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"id": random.permutation(np.arange(8000) // repeats).astype(str)})
    y = random.normal(size=8000)
    y = {"regression": y, "binary": y > 0, "multiclass": np.digitize(y, [-0.5, 0.5]).astype(str)}[
        kind
    ]
    history = {}
    hb.train(
        hb.Dataset(X[:4000], y[:4000]),
        eval_set=[(X[4000:], y[4000:])],
        callbacks=[lambda progress: history.update(progress.history)],
        n_estimators=50,
        categorical_method="target",
    )
    (losses,) = history["valid_0"].values()
    assert losses[-1] == pytest.approx(losses[0], rel=1e-3)


def test_target_statistics_find_a_pair_that_neither_column_shows():
    random = np.random.default_rng(0)
    first, second, noise = random.integers(0, 30, (3, 20_000))
    y = random.normal(size=(30, 30))[first, second] + 0.3 * random.normal(size=20_000)
    X = pd.DataFrame({"first": first, "noise": noise, "second": second}).astype("category")
    model = hb.train(
        hb.Dataset(X[:15_000], y[:15_000]), n_estimators=60, categorical_method="target"
    )
    assert (0, 2) in {lookup.columns for lookup in model.schema.derived}
    assert rmse(model, X[15_000:], y[15_000:]) < 0.4


def test_outliers_do_not_hide_an_informative_category():
    random = np.random.default_rng(0)
    levels = random.integers(0, 300, 6000)
    y = random.normal(size=300)[levels] + random.normal(size=6000)
    y[:3] = 1e4
    X = pd.DataFrame({"level": levels.astype(str)})
    assert hb.train(hb.Dataset(X, y), n_estimators=1, categorical_method="target").schema.derived


@pytest.mark.parametrize("policy", ["leafwise", "symmetric"])
def test_few_thresholds_are_evenly_spaced_from_a_random_start(policy):
    """Of thresholds 16 apart, the best for a step at 40.5 is one of the two around it."""
    x = np.repeat(np.arange(65.0), 4)
    settings = {"n_estimators": 200, "learning_rate": 1e-9, "max_depth": 1, "min_samples_leaf": 1}
    dataset = hb.Dataset(x[:, None], 1.0 * (x > 40))

    def thresholds(most):
        forest = hb.train(dataset, grow_policy=policy, max_thresholds=most, **settings).forest
        return forest.threshold[forest.feature == 0]

    def best_of(candidates):
        return min(candidates, key=lambda at: sum(np.var(side) * len(side) for side in sides(at)))

    def sides(at):
        return (x > 40)[x <= at], (x > 40)[x > at]

    assert set(thresholds(4)) == {best_of(np.arange(start + 0.5, 64, 16)) for start in range(16)}
    assert set(thresholds(64)) == {40.5}
