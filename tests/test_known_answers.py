"""Worked numbers, and reference results on Friedman's function."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor

import hornbeam as hb
from hornbeam.params import parse_params
from hornbeam.training.defaults import with_plain_defaults
from hornbeam.training.loop import boost
from hornbeam.training.problem import pose


def friedman(seed, rows, columns):
    random = np.random.default_rng(seed)
    X = random.random((rows, columns))
    signal = (
        10 * np.sin(np.pi * X[:, 0] * X[:, 1])
        + 20 * (X[:, 2] - 0.5) ** 2
        + 10 * X[:, 3]
        + 5 * X[:, 4]
    )
    return X, signal + random.standard_normal(rows)


def from_even_odds(x, y, **settings):
    """One unshrunk logistic tree, grown from p = 0.5."""
    X = np.array(x, float)[:, None]
    params = parse_params(
        {"objective": "logistic", "learning_rate": 1.0, "min_samples_leaf": 1} | settings
    )
    problem = with_plain_defaults(pose(hb.Dataset(X, y), params, None, None))
    model = boost(replace(problem, base_margin=np.zeros(1)), 1, {}, []).model
    return model.forest, model.predict(X, raw=True)


@pytest.mark.parametrize(
    ("labels", "l2", "leaf"),
    [
        ([1, 1, 1, 0], 0, 1.0),
        ([1, 1, 1, 0], 1, 0.5),
        ([1, 1], 0, 2.0),
        ([1] * 10 + [0] * 2, 1, 1.0),
    ],
)
def test_leaf_values(labels, l2, leaf):
    _, margins = from_even_odds([0] * len(labels), labels, reg_lambda=l2)
    assert margins == pytest.approx(leaf)


def test_gain_has_no_factor_of_a_half():
    forest, _ = from_even_odds([0, 0, 1, 1], [1, 1, 1, 0])
    assert forest.gain[0] == pytest.approx(0.1667, abs=1e-4)
    assert len(from_even_odds([0, 0, 1, 1], [1, 1, 1, 0], min_split_gain=0.2)[0].gain) == 1


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_five_rows(method):
    forest, margins = from_even_odds(
        [150, 200, 350, 400, 500], [1, 1, 0, 0, 0], max_leaves=2, tree_method=method
    )
    assert (forest.threshold[0], forest.gain[0]) == pytest.approx((275, 1.8413), abs=1e-4)
    assert margins == pytest.approx([0.6667] * 2 + [-0.8571] * 3, abs=1e-4)


@pytest.mark.parametrize(("cut", "gain"), [(1, 0.5889), (2, 1.8413), (3, 0.6984), (4, 0.0889)])
def test_gain_of_each_cut(cut, gain):
    forest, _ = from_even_odds(np.arange(5) >= cut, [1, 1, 0, 0, 0])
    assert forest.gain[0] == pytest.approx(gain, abs=1e-4)


def test_ties_go_to_the_lower_feature_and_threshold():
    x = np.array([0.0, 1, 2, 3])
    X = np.column_stack([np.zeros(4), x, x, -x])
    model = hb.train(hb.Dataset(X, [0, 1, 1, 0]), n_estimators=1, max_leaves=2, min_samples_leaf=1)
    assert (model.forest.feature[0], model.forest.threshold[0]) == (1, 0.5)


@pytest.mark.parametrize(
    ("changed", "expected", "allowed"),
    [
        ({}, 1.200, 0.04),
        *(
            ({"learning_rate": rate}, rmse, 0.04)
            for rate, rmse in {0.3: 1.331, 0.1: 1.223, 0.03: 1.200, 0.01: 1.213}.items()
        ),
        *(
            ({"max_leaves": leaves}, rmse, 0.04)
            for leaves, rmse in {
                2: 1.786,
                4: 1.181,
                16: 1.239,
                31: 1.289,
                64: 1.362,
                128: 1.368,
            }.items()
        ),
        ({"subsample": 0.8}, 1.194, 0.05),
        ({"subsample": 0.8, "colsample_bytree": 0.8}, 1.176, 0.05),
        ({"subsample": 0.5, "colsample_bytree": 0.5}, 1.187, 0.05),
        *(
            ({"max_bins": bins}, rmse, 0.05)
            for bins, rmse in {6: 1.641, 14: 1.310, 62: 1.198}.items()
        ),
    ],
    ids=str,
)
def test_friedman_table(changed, expected, allowed):
    X, y = friedman(1, 3000, 10)
    base = {"max_leaves": 8, "learning_rate": 0.05, "reg_lambda": 0, "n_estimators": 5000}
    model = hb.train(
        hb.Dataset(X[:2000], y[:2000]),
        eval_set=[(X[2000:], y[2000:])],
        early_stopping_rounds=100,
        **base | changed,
    )
    rmse = np.sqrt(np.mean((model.predict(X[2000:]) - y[2000:]) ** 2))
    assert rmse == pytest.approx(expected, abs=allowed)


def test_exact_stump_curve():
    X, y = friedman(0, 600, 5)
    dataset = hb.Dataset(X[:400], y[:400])
    settings = {"tree_method": "exact", "n_estimators": 200, "reg_lambda": 0, "min_samples_leaf": 1}

    def rmse(model, rounds):
        return np.sqrt(np.mean((model.predict(X[400:], n_rounds=rounds) - y[400:]) ** 2))

    stumps = hb.train(dataset, max_leaves=2, **settings)
    assert (stumps.forest.feature[0], stumps.forest.threshold[0]) == pytest.approx(
        (3, 0.476022), abs=1e-6
    )
    curve = [rmse(stumps, rounds) for rounds in (0, 1, 10, 50, 100, 200)]
    assert curve == pytest.approx([4.897, 4.756, 3.940, 2.683, 2.160, 1.868], abs=1e-3)
    peer = GradientBoostingRegressor(
        n_estimators=200, max_leaf_nodes=4, max_depth=None, random_state=0
    )
    expected = peer.fit(X[:400], y[:400]).predict(X[:400])
    assert hb.train(dataset, max_leaves=4, **settings).predict(X[:400]) == pytest.approx(expected)
