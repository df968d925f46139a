from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from forests import random_frame, random_model
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, roc_auc_score

import hornbeam as hb
from hornbeam.explain import importance


def friedman_model(X, y):
    settings = {"max_leaves": 8, "learning_rate": 0.05, "reg_lambda": 0, "min_samples_leaf": 20}
    return hb.train(
        hb.Dataset(X[:2000], y[:2000]),
        eval_set=[(X[2000:], y[2000:])],
        n_estimators=5000,
        early_stopping_rounds=100,
        n_jobs=1,
        **settings,
    )


@pytest.fixture(scope="module")
def friedman():
    rng = np.random.default_rng(1)
    X, noise = rng.random((3000, 10)), rng.standard_normal(3000)
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    y += 10 * X[:, 3] + 5 * X[:, 4] + noise
    return friedman_model(X, y), X, y


def amounts(model, *arguments, **options):
    found = model.importance(*arguments, **options)
    assert list(found) == model.schema.names
    return np.array(list(found.values()))


def test_friedman_shares_of_gain(friedman):
    gain = amounts(friedman[0])
    assert_allclose(
        gain / gain.sum(), [0.224, 0.227, 0.084, 0.365, 0.091, *[0.002] * 5], atol=0.005
    )


def test_a_near_copy_of_a_column_splits_its_gain(friedman):
    _, X, y = friedman
    twin = X[:, 3] + np.random.default_rng(0).normal(scale=0.01, size=len(X))
    gain = amounts(friedman_model(np.column_stack([X, twin]), y))
    shares = gain[[3, 10]] / gain.sum()
    assert shares.min() > 0.03
    assert shares.sum() == pytest.approx(0.366, abs=0.005)


def test_friedman_rise_in_rmse_when_permuted(friedman):
    model, X, y = friedman
    rise = amounts(model, "permutation", X[2000:], y[2000:])
    assert_allclose(rise, [2.47, 2.56, 1.14, 2.96, 1.12, *[0] * 5], atol=0.15)


def test_friedman_shap_values_of_the_first_validation_row(friedman):
    model, X, _ = friedman
    explanation = model.explain(X[2000:2001])
    assert explanation.base_value == pytest.approx(14.41, abs=0.005)
    assert_allclose(explanation.values[0], [-0.06, 0.87, -1.47, -1.89, -1.87, *[0] * 5], atol=0.3)


@pytest.mark.parametrize("kind", ["gain", "split", "cover"])
def test_totals_give_derived_features_back_to_their_columns(kind):
    model = random_model(0, n_rounds=20)
    splits = pd.DataFrame(model.trees()).dropna(subset="column").assign(split=1)
    totals = splits.groupby("column")[kind].sum().astype(float)
    half = totals.pop("mean target by city and grade") / 2
    totals["city"] += totals.pop("mean target by city") + half
    totals["grade"] += half
    assert model.importance(kind) == pytest.approx(totals.to_dict())


def test_columns_without_splits_have_no_importance():
    model = random_model(0, n_rounds=0)
    X = random_frame(model, 5)
    for kind in ("gain", "split", "cover", "shap", "permutation"):
        assert not amounts(model, kind, X, np.arange(5.0)).any()


def test_shap_importance_is_the_mean_magnitude_summed_over_classes(monkeypatch):
    monkeypatch.setattr(importance, "_CHUNK_CELLS", 700)
    model = random_model(1, n_outputs=3)
    X = random_frame(model, 100)
    expected = np.abs(model.explain(X).values).mean(axis=0).sum(axis=1)
    assert_allclose(amounts(model, "shap", X), expected)


@pytest.mark.parametrize(
    ("metric", "score", "sign"), [(None, log_loss, 1), ("auc", roc_auc_score, -1)]
)
def test_permutation_equals_shuffling_the_frame_by_hand(metric, score, sign):
    model = replace(random_model(2, link="logit"), classes=("bad", "good"), needs_offset=True)
    rng, X = np.random.default_rng(0), random_frame(model, 300)
    offset, weights = rng.normal(size=300), rng.integers(3, size=300)
    y = np.where(rng.random(300) < model.predict(X, offset=offset), "good", "bad")
    options = {"sample_weight": weights, "offset": offset, "metric": metric, "random_state": 5}
    found = amounts(model, "permutation", X[X.columns[::-1]], y, n_repeats=1, **options)

    X, y, offset, weights = (each[weights > 0] for each in (X, y, offset, weights))
    order = np.random.default_rng(5).permutation(len(y))
    frames = [X, *(X.assign(**{name: X[name].to_numpy()[order]}) for name in X)]
    scores = [
        score(y, model.predict(each, offset=offset), sample_weight=weights) for each in frames
    ]
    assert_allclose(found, sign * (np.array(scores[1:]) - scores[0]), atol=1e-9)


@pytest.mark.parametrize("absent", [0, np.nan])
def test_permutation_of_sparse_rows_equals_that_of_dense_ones(absent):
    model, rng = random_model(3, plain=True), np.random.default_rng(0)
    model = replace(model, schema=replace(model.schema, absent_is_missing=absent != 0))
    values, stored = rng.normal(size=(200, 4)).round(), rng.random((200, 4)) < 0.5
    X, y = np.where(stored, values, absent), rng.normal(size=200)
    sparse = scipy.sparse.csr_array((values[stored], np.nonzero(stored)), X.shape)
    assert_allclose(amounts(model, "permutation", sparse, y), amounts(model, "permutation", X, y))


@pytest.mark.parametrize(
    "settings",
    [
        {"objective": "lambdarank"},
        {"objective": "softmax"},
        {"objective": "quantile", "quantiles": [0.2, 0.9]},
        {"objective": "tweedie", "tweedie_power": 1.2},
        {"objective": lambda y, margins: (margins - y, np.ones_like(y))},
    ],
)
def test_permutation_finds_the_useful_column_under_each_kind_of_loss(settings):
    X = np.random.default_rng(0).random((400, 3))
    y, groups = (X[:, 1] * 4).astype(int), [f"query {row % 20}" for row in range(400)]
    model = hb.train(hb.Dataset(X, y, groups=groups), n_estimators=30, n_jobs=1, **settings)
    harm = amounts(model, "permutation", X, y, groups=groups)
    assert harm[1] > 10 * np.abs(harm[[0, 2]]).max()


def test_a_peers_own_objective_needs_a_metric():
    model = replace(random_model(0), objective="fair")
    X = random_frame(model, 50)
    with pytest.raises(hb.ParameterError, match="pass metric"):
        model.importance("permutation", X, model.predict(X))
    assert amounts(model, "permutation", X, model.predict(X), metric="mae").min() > 0


X4, Y4 = np.zeros((4, 4)), np.arange(4.0)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["weight"], {}, "kind must be one of"),
        (["shap"], {}, "needs X"),
        (["shap", X4[:0]], {}, "no rows"),
        (["gain"], {"metric": "auc"}, "takes no 'metric'"),
        (["permutation", X4], {}, "needs X and y"),
        (["permutation", X4, Y4[:3]], {}, "lengths"),
        (["permutation", X4, X4], {}, "4 outputs"),
        (["permutation", X4, Y4], {"n_repeats": 0}, "n_repeats"),
        (["permutation", X4, Y4], {"metric": ["mae", "rmse"]}, "single metric"),
    ],
)
def test_bad_requests_name_their_cause(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        random_model(0, plain=True).importance(*arguments, **options)
