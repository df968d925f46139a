"""An imported model is explained and continued like any other."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

import hornbeam as hb

N = 600
rng = np.random.default_rng(0)
CITY, BRANCH, INCOME = rng.integers(6, size=N), rng.integers(5, size=N), rng.normal(size=N)
FRAME = pd.DataFrame(
    {
        "net income": INCOME,
        "city": pd.Categorical.from_codes(CITY, list("abcdef")),
        "branch": pd.Categorical(BRANCH * 10),
    }
)
SIGNAL = INCOME + (CITY + BRANCH) % 2 * 2 + CITY % 3 + rng.normal(size=N) / 4


def fitted(library, kind, X, y, path):
    if library == "catboost":
        catboost = pytest.importorskip("catboost")
        options = {"cat_features": list(X.select_dtypes("category")), "max_ctr_complexity": 3}
        options |= {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
        peer = getattr(catboost, "CatBoost" + kind)(8, 0.3, 4, **options).fit(X, y)
        peer.save_model(str(path), format="json")
    elif library == "lightgbm":
        peer = getattr(lgb, "LGBM" + kind)(n_estimators=8, n_jobs=1, verbose=-1).fit(X, y).booster_
        peer.save_model(path)
    else:
        options = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1, "enable_categorical": True}
        peer = getattr(xgb, "XGB" + kind)(**options).fit(X, y).get_booster()
        peer.save_model(path)
    return peer, hb.load(path)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
@pytest.mark.parametrize(
    ("kind", "y"),
    [
        ("Regressor", SIGNAL),
        ("Classifier", np.digitize(SIGNAL, [2])),
        ("Classifier", np.digitize(SIGNAL, [1, 3])),
    ],
)
def test_continued_training(tmp_path, library, kind, y):
    _, start = fitted(library, kind, FRAME, y, tmp_path / "model.json")
    later = FRAME.assign(city=FRAME["city"].cat.rename_categories({"f": "new"}))
    estimator = getattr(hb, kind)(n_estimators=10).fit(later, y, init_model=start)
    estimator.model_.save(tmp_path / "model.hbm")
    model = hb.load(tmp_path / "model.hbm")

    def loss(each):
        predicted = each.predict(later)
        return np.square(predicted - (np.eye(3)[y] if predicted.ndim == 2 else y)).mean()

    assert model.n_rounds == 18
    np.testing.assert_allclose(model.predict(later, n_rounds=8), start.predict(later), atol=1e-12)
    assert loss(model) < 0.8 * loss(start)


def test_shap_values_are_lightgbms(tmp_path):
    peer, model = fitted("lightgbm", "Regressor", FRAME, SIGNAL, tmp_path / "model.txt")
    expected = peer.predict(FRAME, pred_contrib=True)
    np.testing.assert_allclose(model.explain(FRAME).values, expected[:, :-1], atol=1e-9)


def test_shap_values_are_xgboosts(tmp_path):
    peer, model = fitted("xgboost", "Regressor", FRAME, SIGNAL, tmp_path / "model.json")
    expected = peer.predict(xgb.DMatrix(FRAME, enable_categorical=True), pred_contribs=True)
    np.testing.assert_allclose(model.explain(FRAME).values, expected[:, :-1], atol=1e-5)


def test_shap_values_are_catboosts(tmp_path):
    catboost = pytest.importorskip("catboost")
    numbers = FRAME.assign(city=CITY, branch=BRANCH)
    peer, model = fitted("catboost", "Regressor", numbers, SIGNAL, tmp_path / "model.json")
    expected = peer.get_feature_importance(catboost.Pool(numbers), "ShapValues", thread_count=1)
    np.testing.assert_allclose(model.explain(numbers).values, expected[:, :-1], atol=1e-9)


def test_shap_values_of_catboosts_combinations_add_up(tmp_path):
    peer, model = fitted("catboost", "Regressor", FRAME, SIGNAL, tmp_path / "model.json")
    explanation = model.explain(FRAME)
    total = explanation.values.sum(axis=1) + explanation.base_value
    np.testing.assert_allclose(total, peer.predict(FRAME), atol=1e-9)
