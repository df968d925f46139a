"""The engine against slow NumPy and against the peers."""

import itertools

import numpy as np
import pandas as pd
import plain_boosting
import pytest
import scipy.sparse

import hornbeam as hb

STUMP = {
    "n_estimators": 1,
    "max_leaves": 2,
    "learning_rate": 1.0,
    "min_samples_leaf": 1,
    "reg_lambda": 0.0,
}


@pytest.mark.parametrize("seed", range(36))
def test_random_settings_match_plain_numpy(seed):
    random = np.random.default_rng(seed)
    X = random.integers(-3, 5, (150, 4)) * (random.random((150, 4)) < [1, 1, 0.2, 0.7]) * 1.0
    X[random.random(X.shape) < [0, 0.2, 0.02, 0]] = np.nan
    outputs, logistic = random.choice([1, 1, 2]), random.random() < 0.5
    y = np.nan_to_num(X, nan=2) @ random.normal(size=(4, outputs)) + random.normal(
        size=(150, outputs)
    )
    y = 1 / (1 + np.exp(-y / 3)) if logistic else y
    weights = random.uniform(1, 3, 150) if seed % 2 else np.ones(150)
    policy = ["leafwise", "depthwise", "symmetric"][seed % 3]
    settings = {
        "n_estimators": 3,
        "learning_rate": 0.4,
        "grow_policy": policy,
        "max_depth": 3,
        "max_leaves": 8 if policy == "symmetric" else int(random.choice([5, 8])),
        "min_samples_leaf": int(random.choice([1, 7])),
        "min_child_weight": random.choice([1e-3, 2.1]),
        "min_split_gain": random.choice([0, 0.2]),
        "reg_lambda": random.choice([0, 3.0]),
        "reg_alpha": random.choice([0, 0, 0.5]),
        "max_delta_step": [None, None, 0.9][random.integers(3)],
        "newton": random.random() < 0.7,
    }
    method = random.choice(["hist", "approx"] + ["exact"] * 2 * (policy != "symmetric"))
    table = scipy.sparse.csr_array(X) if random.random() < 0.5 else X
    objective = "logistic" if logistic else "squared_error"
    model = hb.train(
        hb.Dataset(table, y, weights), objective=objective, tree_method=method, **settings
    )

    def derivatives(margins):
        mean = 1 / (1 + np.exp(-margins)) if logistic else margins
        return mean - y, mean * (1 - mean) if logistic else np.ones_like(y)

    mean = np.average(y, 0, weights)
    start = np.tile(np.log(mean / (1 - mean)) if logistic else mean, (150, 1))
    expected = plain_boosting.boost(X, derivatives, start, weights, settings)
    np.testing.assert_allclose(model.predict(X, raw=True).reshape(150, -1), expected, atol=1e-8)


@pytest.mark.parametrize("method", ["hist", "exact"])
@pytest.mark.parametrize("seed", range(6))
def test_special_values_take_the_best_of_all_assignments(seed, method):
    random = np.random.default_rng(seed)
    codes = [-7.0, 2.5, 999.0]
    x = random.choice([0, 1, 2, 3, 4, 5, np.nan, *codes], 400)
    y = random.normal(size=10)[np.unique(x, return_inverse=True)[1]] + 0.3 * random.normal(size=400)
    model = hb.train(
        hb.Dataset(x[:, None], y), special_values={0: codes}, tree_method=method, **STUMP
    )

    outside = [np.isnan(x), *(x == code for code in codes)]
    errors = []
    for threshold, sides in itertools.product(range(6), itertools.product([False, True], repeat=4)):
        left = np.select(outside, sides, x <= threshold)
        errors += [sum(y[side].var() * side.sum() for side in (left, ~left) if side.any())]
    assert ((model.predict(x[:, None]) - y) ** 2).sum() == pytest.approx(min(errors))


@pytest.mark.parametrize("method", ["onehot", "partition"])
@pytest.mark.parametrize("seed", range(4))
def test_categories_take_the_best_subset(seed, method):
    random = np.random.default_rng(seed)
    codes = random.integers(0, 8, 300)
    y = random.normal(size=8)[codes] + random.normal(size=300)
    X = pd.DataFrame({"level": np.array([*"abcdefg", None])[codes]})
    loose = {"min_samples_category": 1, "category_smoothing": 0} if method == "partition" else {}
    model = hb.train(hb.Dataset(X, y), categorical_method=method, **loose, **STUMP)

    sizes = [1] if method == "onehot" else range(1, 8)
    lefts = [
        np.isin(codes, subset)
        for size in sizes
        for subset in itertools.combinations(range(8), size)
    ]
    best = min(y[left].var() * left.sum() + y[~left].var() * (~left).sum() for left in lefts)
    assert ((model.predict(X) - y) ** 2).sum() == pytest.approx(best)


def test_exact_grows_the_trees_of_xgboost():
    xgboost = pytest.importorskip("xgboost")
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 11)).astype(np.float32)
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * random.normal(size=3000)
    X[:, 1][random.random(3000) < 0.1] = np.nan
    shared = {"n_estimators": 8, "max_depth": 4, "learning_rate": 0.3, "min_child_weight": 20}
    peer = xgboost.XGBRegressor(tree_method="exact", base_score=y[:2000].mean(), n_jobs=1, **shared)
    model = hb.train(
        hb.Dataset(X[:2000], y[:2000]),
        tree_method="exact",
        grow_policy="depthwise",
        min_samples_leaf=1,
        **shared,
    )
    complete = ~np.isnan(X[:, 1]) | (np.arange(3000) < 2000)
    expected = peer.fit(X[:2000], y[:2000]).predict(X[complete])
    np.testing.assert_allclose(model.predict(X[complete]), expected, atol=1e-5)


def test_softmax_grows_the_trees_of_lightgbm():
    lightgbm = pytest.importorskip("lightgbm")
    random = np.random.default_rng(0)
    X = random.integers(1, 30, (3000, 5)).astype(float)
    y = (X[:, :3] + 9 * random.normal(size=(3000, 3))).argmax(axis=1)
    shared = {"n_estimators": 5, "reg_lambda": 2.0, "reg_alpha": 0.5, "min_child_weight": 10}
    peer = lightgbm.LGBMClassifier(
        num_leaves=6, min_child_samples=1, n_jobs=1, verbose=-1, **shared
    )
    model = hb.train(
        hb.Dataset(X, y), objective="softmax", max_leaves=6, min_samples_leaf=1, **shared
    )
    np.testing.assert_allclose(model.predict(X), peer.fit(X, y).predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
def test_quantile_leaves_are_weighted_quantiles_of_their_residuals(level):
    random = np.random.default_rng(0)
    X, weights = random.random((2000, 3)), random.integers(1, 4, 2000)
    y = np.round(5 * X[:, 0] + random.exponential(size=2000), 2)
    settings = {
        "objective": "quantile",
        "quantiles": level,
        "n_estimators": 1,
        "learning_rate": 1.0,
    }
    model = hb.train(hb.Dataset(X, y, weights), **settings)
    leaves, predicted = model.leaves(X)[:, 0], model.predict(X)
    assert len(set(leaves)) > 3
    for leaf in set(leaves):
        repeated = np.repeat(y[leaves == leaf], weights[leaves == leaf])
        low, high = (
            np.quantile(repeated, level + step, method="inverted_cdf") for step in (-1e-9, 1e-9)
        )
        assert predicted[leaves == leaf] == pytest.approx((low + high) / 2)


def test_a_few_huge_targets_do_not_blur_the_other_rows():
    random = np.random.default_rng(0)
    X = random.integers(0, 8, (3000, 3)).astype(float)
    y = np.sin(X[:, 0]) + 0.1 * random.normal(size=3000)
    X[:3, 2], y[:3] = 99, 1e6
    settings = STUMP | {"n_estimators": 3, "max_leaves": 6, "learning_rate": 0.5}
    model = hb.train(hb.Dataset(X, y), **settings)
    settings |= {
        "grow_policy": "leafwise",
        "max_depth": 9,
        "min_child_weight": 0,
        "min_split_gain": 0,
    }
    settings |= {"reg_alpha": 0, "max_delta_step": None, "newton": True}
    expected = plain_boosting.boost(
        X,
        lambda margins: (margins - y[:, None], 1 + 0 * margins),
        np.full((3000, 1), y.mean()),
        np.ones(3000),
        settings,
    )
    np.testing.assert_allclose(model.predict(X), expected[:, 0], atol=1e-5)
