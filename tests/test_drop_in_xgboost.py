"""Each script runs on XGBoost and on our module, and must give the same results."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from drop_in import (
    QUERIES,
    TARGETS,
    TRAIN,
    VALID,
    X,
    assert_alike,
    bars,
    frame,
    frame_y,
    layout,
    weights,
    y,
)
from scipy import sparse, special
from sklearn.model_selection import KFold

import hornbeam as hb
from hornbeam.compat import xgboost as ours

BASE = {"nthread": 1, "max_depth": 3}
MULTICLASS = {"objective": "multi:softprob", "num_class": 4}
pytestmark = pytest.mark.filterwarnings("ignore:(?s).*is now deprecated")


def compare(script, tolerance=1e-3):
    assert_alike(script(ours), script(xgboost), tolerance)


def matrices(xgb, target="number", data=X, **fields):
    labels = TARGETS[target] if isinstance(target, str) else target
    return [
        xgb.DMatrix(
            data[rows],
            labels[rows],
            **{
                name: value[rows] if isinstance(value, np.ndarray) else value
                for name, value in fields.items()
            },
        )
        for rows in (TRAIN, VALID)
    ]


def fit(xgb, params, sets, rounds=10, **options):
    history, evals = {}, list(zip(sets, ("train", "valid"), strict=True))
    options = {"evals": evals, "evals_result": history, "verbose_eval": False} | options
    return xgb.train(BASE | params, sets[0], rounds, **options), history


@pytest.mark.parametrize(
    ("target", "params"),
    [
        ("number", {}),
        ("number", {"eval_metric": ["mae", "mape", "rmsle"], "base_score": 0.5, "eta": "0.1"}),
        ("number", {"alpha": 9, "lambda": 30, "gamma": 40, "max_delta_step": 1}),
        ("number", {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0}),
        ("number", {"tree_method": "exact", "min_child_weight": 90}),
        ("number", {"tree_method": "approx"}),
        ("number", {"monotone_constraints": "(0,0,1,1,0)", "interaction_constraints": "[[0, 1]]"}),
        ("number", {"objective": "reg:absoluteerror"}),
        ("number", {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]}),
        ("number", {"objective": "reg:pseudohubererror", "huber_slope": 3}),
        ("number", {"objective": "reg:squaredlogerror"}),
        ("number", {"objective": "reg:squaredlog1perror", "eval_metric": ["rmsle", "mae"]}),
        ("number", {"objective": "reg:normal"}),
        ("number", {"objective": "reg:normal", "multi_strategy": "multi_output_tree"}),
        ("pair", {}),
        ("pair", {"multi_strategy": "multi_output_tree"}),
        ("count", {"objective": "count:poisson", "lambda": 50, "gamma": 2}),
        ("count", {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}),
        ("amount", {"objective": "reg:gamma", "eval_metric": ["gamma-nloglik", "gamma-deviance"]}),
        (
            "binary",
            {"objective": "binary:logistic", "eval_metric": ["logloss", "auc", "error@0.6"]},
        ),
        ("binary", {"objective": "binary:logistic", "scale_pos_weight": 4}),
        ("binary", {"objective": "reg:logistic"}),
        ("class", MULTICLASS | {"eval_metric": ["mlogloss", "merror"]}),
        (
            "class",
            MULTICLASS | {"gamma": 3, "min_child_weight": 9, "max_delta_step": 1, "lambda": 9},
        ),
        ("class", MULTICLASS | {"objective": "multi:softmax"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("fields", [{}, {"weight": weights}], ids=["plain", "weighted"])
def test_the_same_settings_give_the_same_scores(target, params, fields):
    def script(xgb):
        sets = matrices(xgb, target, **fields)
        booster, history = fit(xgb, params, sets)
        gain = booster.get_score(importance_type="total_gain")
        return {
            "history": history,
            "gain": sum(gain.values()),
            "prediction": layout(booster.predict(sets[1])),
        }

    compare(script, 0.01)


@pytest.mark.parametrize(
    ("target", "params", "fields", "tolerance"),
    [
        ("class", {"objective": "rank:ndcg"}, {"group": QUERIES, "weight": [1, 2] * 50}, 0.01),
        ("class", {"objective": "rank:pairwise"}, {"qid": np.arange(len(y)) // 15}, 0.01),
        ("censored", {"objective": "survival:cox"}, {}, 0.01),
        (
            "number",
            {"objective": "survival:aft"},
            {"label_lower_bound": y, "label_upper_bound": np.where(y > 12, np.inf, y)},
            0.01,
        ),
        ("number", {"subsample": 0.7, "colsample_bytree": 0.8, "eta": 0.1}, {}, 0.03),
    ],
    ids=["ndcg", "pairwise", "cox", "aft", "sampled"],
)
def test_other_fits_reach_the_same_loss(target, params, fields, tolerance):
    def script(xgb):
        history = fit(xgb, params, matrices(xgb, target, **fields), 80)[1]
        return {name: values[-1] for name, values in history["valid"].items()}

    compare(script, tolerance)


@pytest.mark.parametrize(
    ("target", "params"),
    [("number", {}), ("pair", {}), ("class", MULTICLASS | {"objective": "multi:softmax"})],
    ids=str,
)
@pytest.mark.parametrize("strict", [False, True])
def test_prediction_options(target, params, strict):
    def script(xgb):
        sets = matrices(xgb, target)
        booster = fit(xgb, params, sets, 4)[0]

        def predict(**options):
            return booster.predict(sets[0], strict_shape=strict, **options)

        # SHAP weighs branches by rows here and by hessians there, which squared error makes equal.
        shap = layout if params else np.asarray
        return {
            "plain": predict(),
            "margin": predict(output_margin=True, iteration_range=(0, 2)),
            "middle": predict(output_margin=True, iteration_range=(1, 3)),
            "slice": booster[1:3].predict(sets[0], output_margin=True),
            "in place": booster.inplace_predict(
                X[TRAIN], predict_type="margin", strict_shape=strict
            ),
            "leaves": layout(predict(pred_leaf=True)),
            "one leaf": layout(predict(pred_leaf=True, iteration_range=(0, 1))),
            "shap": shap(predict(pred_contribs=True)),
            "interactions": shap(predict(pred_interactions=True)),
            "scores": {
                kind: booster.get_score(importance_type=kind) for kind in ("weight", "gain")
            },
            "sizes": [booster.num_boosted_rounds(), booster.num_features()],
            "has best": hasattr(booster, "best_iteration"),
        }

    compare(script)


@pytest.mark.parametrize("form", ["sparse", "code", "code in a frame", "quantile matrix"])
def test_missing_values(form):
    gaps = np.random.default_rng(1).random(X.shape) < 0.2
    data = np.where(gaps, 0.0, X - 0.51)
    if form == "sparse":
        data = sparse.csr_matrix(data)
    elif form == "code in a frame":
        data = frame.iloc[:, :5].copy()
        data[:] = np.where(gaps, 0.0, X - 0.51)
    fields = {} if form == "sparse" else {"missing": 0}

    def script(xgb):
        sets = matrices(xgb, y + 3 * gaps[:, 3], data, **fields)
        if form == "quantile matrix":
            sets = [xgb.QuantileDMatrix(data, y, missing=0)] * 2
        booster, history = fit(xgb, {}, sets)
        return {"history": history, "in place": booster.inplace_predict(data[TRAIN], **fields)}

    compare(script, 0.003)


def test_a_matrix_is_a_copy():
    data = X.copy()
    rows = ours.DMatrix(data, y)
    booster = ours.train(BASE, rows)
    data[:] = 0
    assert_alike(booster.predict(rows), booster.inplace_predict(X))


@pytest.mark.parametrize("save_best", [None, True])
def test_early_stopping_and_its_log(save_best, capsys):
    def script(xgb):
        options = {"early_stopping_rounds": 3, "verbose_eval": 4}
        if save_best:
            stop = xgb.callback.EarlyStopping(
                rounds=2, metric_name="mae", min_delta=0.01, save_best=True
            )
            options = {"callbacks": [stop]}
        sets, params = matrices(xgb), {"eta": 0.8, "eval_metric": ["mae", "rmse"]}
        booster, history = fit(xgb, params, sets, 99, **options)
        return {
            "rounds": [booster.best_iteration, booster.num_boosted_rounds()],
            "best": booster.best_score,
            "history": history,
            "prediction": booster.predict(sets[0]),
            "log": re.sub(r":[\d.]+", "", capsys.readouterr().out),
        }

    compare(script, 0.003)


def logistic(margins, rows):
    p = special.expit(margins)
    return p - rows.get_label(), p * (1 - p)


def flat_softmax(margins, rows):
    p = special.softmax(margins, axis=1)
    return (p - np.eye(4)[rows.get_label().astype(int)]).ravel(), (p * (1 - p)).ravel()


def spread(predictions, rows):
    return "spread", float(predictions.std())


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("target", "params", "obj"),
    [
        ("binary", {}, logistic),
        ("binary", {"objective": "binary:logistic"}, logistic),
        ("binary", {"objective": "binary:logistic"}, None),
        ("class", {"num_class": 4, "disable_default_eval_metric": 1}, flat_softmax),
        ("class", {"num_class": 4}, None),
    ],
    ids=["raw", "linked", "metric only", "multiclass", "classes"],
)
def test_custom_objectives_and_metrics(target, params, obj):
    def script(xgb):
        sets = matrices(xgb, target, weight=weights)
        booster, history = fit(xgb, params, sets, 6, obj=obj, custom_metric=spread)
        return {"history": history, "prediction": booster.predict(sets[0])}

    compare(script, 0.003)


def test_base_margin_and_continued_training(tmp_path):
    def script(xgb):
        shifted, plain = matrices(xgb, "count", base_margin=X[:, 4]), matrices(xgb, "count")
        first, history = fit(xgb, {"objective": "count:poisson", "eta": 0.5}, shifted, 4)
        first.save_model(tmp_path / "first.json")
        results = {
            "history": history,
            "with": first.predict(shifted[0]),
            "without": first.predict(plain[0]),
        }
        for start in (first, tmp_path / "first.json"):
            second, history = fit(xgb, {"max_delta_step": 0.7}, shifted, 4, xgb_model=start)
            results[type(start).__name__] = {
                "history": history,
                "rounds": second.num_boosted_rounds(),
            }
        return results

    compare(script)


@pytest.mark.parametrize(
    ("target", "params", "options"),
    [
        ("binary", {"objective": "binary:logistic"}, {"stratified": True, "metrics": "auc"}),
        ("number", {"eta": 0.9}, {"early_stopping_rounds": 2, "seed": 4, "nfold": 4}),
        ("number", {}, {"folds": KFold(2), "custom_metric": spread, "as_pandas": False}),
        ("class", {"objective": "rank:ndcg"}, {}),
    ],
    ids=["stratified", "stopped", "splitter", "ranking"],
)
def test_cross_validation(target, params, options):
    def script(xgb):
        rows = matrices(xgb, target, group=QUERIES if target == "class" else None)[0]
        results = xgb.cv(BASE | params, rows, 20, **options)
        means = {key: list(results[key]) for key in results if "mean" in key}
        return {"type": type(results).__name__, "keys": list(results), "means": means}

    compare(script, 0.01)


@pytest.mark.parametrize(
    "params",
    [{}, {"max_cat_threshold": 1}, {"multi_strategy": "multi_output_tree"}],
    ids=str,
)
def test_one_hot_splits_group_a_category_with_missing_values(params):
    rng = np.random.default_rng(0)
    codes = rng.integers(-1, 6, (2, 600))
    table = pd.DataFrame(
        {
            name: pd.Categorical.from_codes(column, list("abcdef"))
            for name, column in zip(("shop", "plan"), codes, strict=True)
        }
    )
    signal = 3 * np.isin(codes[0], (-1, 2)) - 2 * np.isin(codes[1], (-1, 5))
    labels = signal[:, None] + rng.normal(size=(600, 2))

    def predict(xgb):
        matrix = xgb.DMatrix(table, labels, enable_categorical=True)
        return xgb.train({"max_depth": 2, "nthread": 1} | params, matrix, 8).predict(matrix)

    np.testing.assert_allclose(predict(ours), predict(xgboost), atol=1e-5)


@pytest.mark.parametrize("suffix", [".json", ".ubj"])
def test_categories_and_model_files(suffix, tmp_path):
    def train(xgb):
        sets = matrices(xgb, frame_y, frame, enable_categorical=True)
        return fit(xgb, {"eta": 0.2}, sets, 60, early_stopping_rounds=5)[0]

    compare(lambda xgb: train(xgb).best_score, 0.02)
    path = tmp_path / f"model{suffix}"
    for writer, reader in ((ours, xgboost), (xgboost, ours), (ours, ours)):
        trained, loaded = train(writer), reader.Booster()
        trained.save_model(path)
        loaded.load_model(path)
        loaded = pickle.loads(pickle.dumps(loaded))
        again = xgboost.Booster(model_file=loaded.save_raw(suffix[1:]))
        assert (loaded.best_iteration, loaded.feature_names) == (
            trained.best_iteration,
            list(frame),
        )
        for option in ("output_margin", "pred_leaf", "pred_contribs"):
            expected = trained.predict(
                writer.DMatrix(frame, enable_categorical=True), **{option: True}
            )
            assert_alike(
                loaded.predict(reader.DMatrix(frame, enable_categorical=True), **{option: True}),
                expected,
                1e-5,
            )
            assert_alike(
                again.predict(xgboost.DMatrix(frame, enable_categorical=True), **{option: True}),
                expected,
                1e-5,
            )


@pytest.mark.parametrize("names", [None, list("abcdef")])
def test_category_codes_keep_their_meaning_in_a_saved_model(names):
    data = np.column_stack([X, 3.0 * frame["town"].cat.codes.to_numpy()])
    fields = {"feature_names": names, "feature_types": list("qqqqqc"), "missing": -3}
    sets = matrices(ours, frame_y, data, **fields)
    first = fit(ours, {}, sets)[0]
    loaded = ours.Booster(model_file=first.save_raw())
    for booster in (first, loaded[:5], fit(ours, {}, sets, 3, xgb_model=loaded)[0]):
        theirs = xgboost.Booster(model_file=booster.save_raw())
        expected = booster.predict(ours.DMatrix(data, **fields))
        assert_alike(theirs.predict(xgboost.DMatrix(data, **fields)), expected, 1e-5)
    with pytest.raises(hb.DataError, match="not a category code"):
        fit(ours, {}, matrices(ours, frame_y, data, **fields | {"missing": None}))


def test_named_arrays_and_plots():
    names = list("vwxyz")

    def script(xgb):
        booster = fit(xgb, {"monotone_constraints": {"x": 1}}, matrices(xgb, feature_names=names))[
            0
        ]
        return bars(xgb.plot_importance(booster, importance_type="cover", max_num_features=3))

    compare(script)
    booster = fit(ours, {}, matrices(ours, feature_names=names))[0]
    turned = ours.DMatrix(X[:, ::-1], feature_names=names[::-1])
    assert_alike(booster.predict(turned), booster.inplace_predict(X))
    with pytest.raises(hb.DataError, match="lacks columns"):
        booster.predict(ours.DMatrix(X, feature_names=list("abcde")))


def test_neither_peer_is_imported():
    code = "from hornbeam.compat import lightgbm, xgboost; import sys; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert {"hornbeam.compat.xgboost", "lightgbm", "xgboost"} & {*modules.split()} == {
        "hornbeam.compat.xgboost"
    }
