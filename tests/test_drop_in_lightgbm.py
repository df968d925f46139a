"""Each script runs on LightGBM and on our module, and must give the same results."""

import pickle
import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
from drop_in import (
    QUERIES,
    TARGETS,
    TRAIN,
    VALID,
    X,
    assert_alike,
    assert_documented,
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
from hornbeam.compat import lightgbm as ours
from hornbeam.compat.lightgbm.parameters import LIGHTGBM

BASE = {"verbose": -1, "num_threads": 1, "num_leaves": 8, "min_data_in_leaf": 0}
MULTICLASS = {"objective": "multiclass", "num_class": 4}


def compare(script, tolerance=1e-3):
    assert_alike(script(ours), script(lightgbm), tolerance)


def fit(lgb, params, target="number", rounds=20, data=X, fields=None, callbacks=(), **options):
    labels = TARGETS[target] if isinstance(target, str) else target
    sets = [
        lgb.Dataset(
            data[rows],
            labels[rows],
            group=QUERIES if params.get("objective") == "lambdarank" else None,
            **{
                name: value[rows] if isinstance(value, np.ndarray) else value
                for name, value in (fields or {}).items()
            },
        )
        for rows in (TRAIN, VALID)
    ]
    history = {}
    callbacks = [*callbacks, lgb.record_evaluation(history)]
    return lgb.train(BASE | params, sets[0], rounds, sets, callbacks=callbacks, **options), history


@pytest.mark.parametrize(
    ("target", "params"),
    [
        ("number", {}),
        ("number", {"objective": "mse", "metric": "mae,l2_root,mape", "boost_from_average": False}),
        ("number", {"reg_alpha": 9, "lambda": "30", "min_split_gain": 40, "max_delta_step": 1}),
        ("number", {"eta": 0.3, "max_depth": 2, "min_child_weight": 200, "subsample": 0.1}),
        ("number", {"mc": [0, 0, 1, 1, 0], "interaction_constraints": [[0, 1], [2, 3, 4]]}),
        ("number", {"objective": "huber", "alpha": 0.5}),
        ("number", {"objective": "fair", "fair_c": 2}),
        ("count", {"objective": "poisson", "lambda_l2": 50, "min_hessian": 90}),
        ("count", {"objective": "tweedie", "tweedie_variance_power": 1.2}),
        ("amount", {"objective": "gamma", "metric": "gamma,gamma_deviance", "lambda": 1}),
        ("binary", {"objective": "binary", "metric": "auc,binary,average_precision,l2"}),
        ("binary", {"objective": "binary", "is_unbalance": "true"}),
        ("binary", {"objective": "binary", "scale_pos_weight": 4}),
        ("binary", {"objective": "xentropy"}),
        ("binary", {"metric": ["binary_logloss", "binary_error"]}),
        ("class", MULTICLASS | {"metric": ["multi_logloss", "multi_error"]}),
    ],
    ids=str,
)
@pytest.mark.parametrize("fields", [{}, {"weight": weights}], ids=["plain", "weighted"])
def test_the_same_settings_give_the_same_scores(target, params, fields):
    def script(lgb):
        booster, history = fit(lgb, params, target, fields=fields)
        return {
            "history": history,
            "best": booster.best_score,
            "gain": booster.feature_importance("gain").sum(),
            "prediction": layout(booster.predict(X)),
        }

    compare(script, 0.01)


@pytest.mark.parametrize(
    ("target", "params", "tolerance"),
    [
        ("number", {"objective": "l1"}, 0.01),
        ("number", {"objective": "quantile", "alpha": 0.3}, 0.01),
        ("class", {"objective": "lambdarank", "metric": "ndcg,map", "eval_at": [3, 8]}, 0.01),
        ("number", {"subsample": 0.6, "subsample_freq": 1, "colsample_bytree": 0.8}, 0.03),
        ("number", {"data_sample_strategy": "goss", "top_rate": 0.4, "other_rate": 0.3}, 0.03),
        ("number", {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1}, 0.03),
    ],
    ids=str,
)
def test_fits_with_ties_or_chance_reach_the_same_loss(target, params, tolerance):
    compare(lambda lgb: fit(lgb, params, target, 100)[0].best_score["valid_1"], tolerance)


@pytest.mark.parametrize(
    ("target", "params"), [("binary", {"objective": "binary"}), ("class", MULTICLASS)]
)
def test_prediction_options(target, params):
    def script(lgb):
        booster = fit(lgb, params | {"min_hessian": 9}, target, 6)[0]
        by_output = booster.predict(sparse.csr_matrix(X[:9]), pred_contrib=True)
        return {
            "plain": booster.predict(X[TRAIN]),
            "raw": booster.predict(X[TRAIN], raw_score=True, num_iteration=3),
            "middle": booster.predict(X[TRAIN], start_iteration=2, num_iteration=3),
            "beyond": booster.predict(X[:9].tolist(), num_iteration=99),
            "shap": booster.predict(X[TRAIN], pred_contrib=True, start_iteration=1),
            "sparse shap": np.ravel([each.toarray() for each in by_output]),
            "leaves": layout(booster.predict(X, pred_leaf=True, start_iteration=1)),
            "leaf numbers": np.unique(booster.predict(X, pred_leaf=True)),
            "splits": booster.feature_importance(iteration=2),
            "names": booster.feature_name(),
            "sizes": [booster.num_trees(), booster.current_iteration(), booster.num_feature()],
            "best": booster.best_iteration,
        }

    compare(script)


@pytest.mark.parametrize(
    "stopping",
    [{}, {"first_metric_only": True}, {"min_delta": [0.05, 0.01]}, {"stopping_rounds": 99}],
    ids=str,
)
@pytest.mark.parametrize("keep", [False, True])
def test_early_stopping_and_its_log(stopping, keep, capsys):
    def script(lgb):
        callbacks = [lgb.early_stopping(**{"stopping_rounds": 3} | stopping), lgb.log_evaluation(5)]
        params = {"learning_rate": 0.5, "metric": ["l1", "l2"]}
        options = {"keep_training_booster": keep, "valid_names": ["fit", "held"]}
        booster, history = fit(lgb, params, rounds=40, callbacks=callbacks, **options)
        lines = capsys.readouterr().out.splitlines()
        return {
            "rounds": [booster.best_iteration, booster.num_trees()],
            "best": booster.best_score,
            "history": history,
            "prediction": booster.predict(X[TRAIN]),
            "log": [
                re.sub(r": [\d.]+", "", each) for each in lines if "\t" in each or "Best" in each
            ],
        }

    compare(script, 0.005)


def test_rows_in_a_leaf_are_estimated_from_hessians():
    """The best split sets apart 150 rows, whose weight makes them count for over 1,000."""
    few = X[:, 4] > 0.9
    params, fields = {"min_data_in_leaf": 250, "num_leaves": 2}, {"weight": 1 + 29.0 * few}
    compare(lambda lgb: fit(lgb, params, y + 20 * few, 2, fields=fields)[1])


def test_rounds_and_patience_among_the_parameters():
    params = {"n_estimators": 60, "early_stopping_rounds": 2, "learning_rate": 0.6}
    compare(lambda lgb: fit(lgb, params, rounds=1)[1], 0.005)


def logistic(margins, rows):
    p = special.expit(margins)
    return p - rows.get_label(), p * (1 - p)


def flat_softmax(margins, rows):
    p = special.softmax(margins, axis=1)
    return (p - np.eye(4)[rows.get_label().astype(int)]).ravel("F"), p * (1 - p)


def spread(predictions, rows):
    return [("spread", predictions.std(), True), ("rows", 1.0 * len(predictions), False)]


@pytest.mark.parametrize(
    ("target", "params"),
    [
        ("binary", {"objective": logistic, "metric": "auc"}),
        ("class", {"objective": flat_softmax, "num_class": 4}),
        ("binary", {"objective": "binary", "metric": "None"}),
    ],
    ids=["binary", "multiclass", "metric only"],
)
def test_custom_objectives_and_metrics(target, params):
    def script(lgb):
        fields = {"weight": weights * (np.arange(len(y)) % 50 > 0)}
        booster, history = fit(lgb, params, target, 8, fields=fields, feval=spread)
        return {"history": history, "prediction": booster.predict(X[TRAIN]).mean(axis=0)}

    compare(script, 0.005)


def test_initial_scores_and_continued_training(tmp_path):
    def script(lgb):
        first, history = fit(
            lgb, {"objective": "poisson"}, "count", 5, fields={"init_score": X[:, 4]}
        )
        first.save_model(tmp_path / "first.txt")
        results = {"history": history, "prediction": first.predict(X[TRAIN])}
        for start in (first, tmp_path / "first.txt"):
            second, history = fit(lgb, {"objective": "poisson"}, "count", 5, init_model=start)
            results[type(start).__name__] = {
                "history": history,
                "gain": second.feature_importance("gain"),
            }
        return results

    compare(script)


@pytest.mark.parametrize(
    ("target", "params", "options"),
    [
        ("binary", {"objective": "binary"}, {"eval_train_metric": True, "metrics": ["auc"]}),
        ("number", {"early_stopping_round": 2, "eta": 0.7}, {"stratified": False, "seed": 4}),
        ("number", {}, {"folds": KFold(2), "feval": spread}),
        ("class", {"objective": "lambdarank", "eval_at": 15}, {}),
    ],
    ids=["stratified", "stopped", "splitter", "ranking"],
)
def test_cross_validation(target, params, options):
    def script(lgb):
        group = QUERIES if "eval_at" in params else None
        rows = lgb.Dataset(X[TRAIN], TARGETS[target][TRAIN], group=group)
        results = lgb.cv(BASE | params, rows, 20, nfold=3, return_cvbooster=True, **options)
        folds = results.pop("cvbooster")
        return {
            "keys": list(results),
            "means": {key: values for key, values in results.items() if "mean" in key},
            "best": folds.best_iteration,
            "predictions": layout(np.array(folds.predict(X))),
        }

    compare(script, 0.01)


@pytest.mark.parametrize("columns", ["auto", ["town", "code"]], ids=str)
def test_categories_and_model_files(columns, tmp_path):
    fields, path = {"categorical_feature": columns}, tmp_path / "model.txt"
    compare(lambda lgb: fit(lgb, {}, frame_y, 60, frame, fields)[0].best_score, 0.02)
    new = frame.assign(town=frame["town"].cat.rename_categories({"s": "unseen"}))
    for writer, reader in ((ours, lightgbm), (lightgbm, ours), (ours, ours)):
        trained = fit(writer, {}, frame_y, 20, frame, fields)[0]
        trained.save_model(path)
        for loaded in (reader.Booster(model_file=path), pickle.loads(pickle.dumps(trained))):
            assert loaded.feature_name() == list(frame.columns)
            for option in ("raw_score", "pred_leaf", "pred_contrib"):
                expected = trained.predict(new, **{option: True})
                assert_alike(loaded.predict(new, **{option: True}), expected, 1e-9)
            again = lightgbm.Booster(model_str=loaded.model_to_string())
            assert_alike(again.predict(new), trained.predict(new), 1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, pd.DataFrame])
def test_category_codes_keep_their_meaning_in_a_saved_model(form):
    """Codes come as floats, with gaps between them, and -1 means missing."""
    codes = 3.0 * frame["town"].cat.codes.to_numpy()
    data, fields = form(np.column_stack([X, codes])), {"categorical_feature": [5]}
    first, history = fit(ours, {}, frame_y, 9, data, fields)
    error = np.mean((first.predict(data[VALID]) - frame_y[VALID]) ** 2)
    assert error == pytest.approx(history["valid_1"]["l2"][-1])
    loaded = ours.Booster(model_str=first.model_to_string())
    longer = fit(ours, {}, frame_y, 3, data, fields, init_model=loaded)[0]
    for booster, rounds in ((first, 9), (loaded, 5), (longer, 12)):
        theirs = lightgbm.Booster(model_str=booster.model_to_string(rounds))
        assert_alike(theirs.predict(data), booster.predict(data, num_iteration=rounds), 1e-9)


def test_a_dataset_that_is_used_again_forgets_earlier_fits():
    def predictions(rows, params):
        return ours.train(BASE | {"objective": "binary"} | params, rows, 3).predict(X)

    labels = TARGETS["binary"]
    shared = ours.Dataset(X, 1 - labels)
    predictions(shared, {})
    shared.set_label(labels)
    for params in ({"max_bin": 5}, {"max_bin": 5, "scale_pos_weight": 9}, {}):
        assert_alike(predictions(shared, params), predictions(ours.Dataset(X, labels), params), 0)


@pytest.mark.parametrize("boosting", ["gbdt", "dart", "rf"])
def test_a_callback_sees_the_model_that_the_scores_describe(boosting):
    errors = []

    def measure(env):
        predictions = env.model.predict(X[TRAIN])
        errors.append(np.mean((predictions - y[TRAIN]) ** 2))

    params = {"boosting": boosting, "drop_rate": 0.5, "subsample": 0.7, "subsample_freq": 1}
    booster, history = fit(ours, params, rounds=8, callbacks=[measure])
    assert errors == pytest.approx(history["training"]["l2"])
    saved = lightgbm.Booster(model_str=booster.model_to_string(3, start_iteration=2))
    assert_alike(saved.predict(X), booster.predict(X, 2, 3), 1e-9)


def test_named_arrays_and_plots():
    def script(lgb):
        booster = fit(lgb, {}, fields={"feature_name": ["a b", "$c", "d", "e", "f"]})[0]
        axes = lgb.plot_importance(booster, importance_type="gain", max_num_features=3)
        return bars(axes) | {"frame": booster.predict(frame.iloc[1:9, :5])}

    compare(script)


def test_defaults_and_aliases_are_lightgbms():
    aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    for name, main in LIGHTGBM.main_names.items():
        assert {other for other in LIGHTGBM.main_names if other in aliases[main]} >= {
            name,
            *aliases[main],
        }
    text = lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, y), 1).model_to_string()
    theirs = dict(re.findall(r"^\[(\w+): ([\d.-]+)\]$", text, re.MULTILINE))
    assert theirs.keys() & LIGHTGBM.defaults.keys() >= {"learning_rate", "num_leaves"}
    for name, value in (LIGHTGBM.defaults | LIGHTGBM.fixed).items():
        if name in theirs and not re.search("_seed|verbosity|num_iterations", name):
            assert value == float(theirs[name]), name


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"extra_trees": True}, "extra_trees=True"),
        ({"linear_tree": "true"}, "linear_tree"),
        ({"objective": "rank_xendcg"}, "objective='rank_xendcg'"),
        ({"metric": "auc_mu"}, "metric='auc_mu'"),
        ({"num_laeves": 3}, "did you mean 'num_leaves'"),
        ({"num_leaves": 1}, "num_leaves cannot be 1"),
        ({"max_depth": 2.5}, "max_depth cannot be 2.5"),
        ({"objective": "multiclass"}, "num_class"),
        ({"objective": "binary"}, "targets from 0 to 1"),
        ({"mc": [1, 0]}, "all 5 columns"),
        ({"interaction_constraints": "[0,1],[2]"}, "every column"),
        ({"cat_l2": 1, "categorical_feature": "0"}, "cat_l2"),
        ({"n_estimators": 0}, "above 0"),
    ],
    ids=str,
)
def test_refusals_name_the_cause(params, message):
    with pytest.raises((hb.ParameterError, hb.DataError), match=message):
        fit(ours, params)


def test_the_guide_lists_what_is_refused_and_what_has_no_meaning():
    aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    assert_documented([*LIGHTGBM.fixed, *aliases.keys() & LIGHTGBM.internal.split()])
