"""A model's ``parameters`` repeat its fit bit for bit."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from default_fits import make_batches, make_numbers, reload_model

import hornbeam as hb

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TASKS = [
    (hb.Regressor, {}, lambda y: y),
    (hb.Regressor, {}, lambda y: np.c_[y, 100 * y**2]),
    (hb.Regressor, {"objective": "huber"}, lambda y: y),
    (hb.Regressor, {"objective": "quantile", "quantiles": [0.2, 0.8]}, lambda y: y),
    (hb.Regressor, {"objective": "tweedie"}, lambda y: np.maximum(y, 0)),
    (hb.Classifier, {}, lambda y: np.where(y > 0, "yes", "no")),
    (hb.Classifier, {"class_weight": "balanced"}, lambda y: y > 1),
    (hb.Classifier, {"class_weight": {2: 3}}, lambda y: np.digitize(y, [-1, 1])),
    (hb.Ranker, {}, lambda y: np.digitize(y, [-1, 0, 1])),
]
SETTINGS = [
    {}, {}, {},
    {"n_estimators": 15},
    {"learning_rate": 0.3},
    {"max_depth": 2},
    {"max_leaves": 6, "max_bins": 20},
    {"grow_policy": "symmetric"},
    {"sampling": "mvs", "random_state": 9},
    {"subsample": 0.7, "colsample_bytree": 0.8},
    {"boosting": "forest", "max_depth": 3},
    {"boosting": "dart", "n_estimators": 15},
    {"tree_method": "exact"},
    {"categorical_method": "target", "n_estimators": 15},
    {"interaction_constraints": [[0, 1], [2]]},
]  # fmt: skip
DATA_KINDS = ["array", "sparse", "categories", "copies", "dates"]
FIT_ARGUMENTS = ["none", "sample_weight", "groups", "time", "validation", "init_model", "callbacks"]


def make_table(rng, kind, row_count=400):
    X = make_numbers(rng, row_count)
    y = (2 * np.sign(X.x0 - X.x1) + X.x2 + rng.normal(size=row_count)).to_numpy()
    if kind in ("array", "sparse"):
        return X.to_numpy() if kind == "array" else scipy.sparse.csr_array(X), y
    levels = rng.integers(0, 40, row_count)
    X, y = X.assign(code=levels.astype(str), x2=X.x2.mask(X.x2 > 1)), y + np.sin(levels)
    if kind == "dates":
        return X.assign(day=pd.date_range("2020-01-01", periods=row_count)), y
    rows = rng.integers(0, row_count // 4, row_count) if kind == "copies" else slice(None)
    return X.iloc[rows].reset_index(drop=True), y[rows]


def assert_same_model(actual, expected, X):
    np.testing.assert_array_equal(actual.predict(X, raw=True), expected.predict(X, raw=True))
    assert actual.parameters == expected.parameters


def check_drawn_fit(seed, directory):
    rng = np.random.default_rng(seed)
    estimator_class, task_params, encode_target = TASKS[seed % len(TASKS)]
    params = task_params | SETTINGS[rng.integers(len(SETTINGS))]
    kind, argument = rng.choice(DATA_KINDS), rng.choice(FIT_ARGUMENTS)
    (X, y), (X_val, y_val) = make_table(rng, kind), make_table(rng, kind)
    y, y_val, groups = encode_target(y), encode_target(y_val), np.arange(400) // 8
    required = {"groups": groups} if estimator_class is hb.Ranker else {}
    arguments = required | {
        "sample_weight": {"sample_weight": rng.integers(0, 4, 400)},
        "groups": {"groups": groups},
        "time": {"time": groups},
        "validation": {"X_val": X_val, "y_val": y_val, "groups_val": required.get("groups")},
        "callbacks": {"callbacks": [lambda progress: progress.rounds == 12]},
    }.get(argument, {})
    if argument == "init_model" and params.get("boosting") != "forest":
        start = estimator_class(**params | {"n_estimators": 3})
        arguments["init_model"] = start.fit(X_val, y_val, **required)
    expected = estimator_class(**params).fit(X, y, **arguments).model_
    recorded = reload_model(expected, directory).parameters
    assert_same_model(estimator_class(**recorded).fit(X, y, **arguments).model_, expected, X_val)
    refitted = estimator_class(**recorded).fit(X_val, y_val, **required).model_
    assert refitted.n_rounds > 0 or "init_model" in arguments


@pytest.mark.parametrize("seed", range(27))
def test_parameters_reproduce_a_drawn_fit(seed, tmp_path):
    check_drawn_fit(seed, tmp_path)


@pytest.mark.parametrize("variant", ["batches", "offset", "checkpoint", "stopped_early"])
def test_train_reproduces_its_model(variant, tmp_path):
    rng = np.random.default_rng(1)
    (X, y), validation = make_table(rng, "categories"), make_table(rng, "categories")
    offset = rng.normal(size=400) if variant == "offset" else None
    dataset = make_batches(X, y) if variant == "batches" else hb.Dataset(X, y, offset=offset)
    arguments = {"eval_set": [validation]} if variant == "stopped_early" else {}
    first_arguments = {
        "checkpoint": {"checkpoint": tmp_path / "checkpoint"},
        "stopped_early": {"n_estimators": 300, "early_stopping_rounds": 5, "metric": "mae"},
    }.get(variant, {})
    expected = hb.train(dataset, **arguments, **first_arguments)
    actual = hb.train(dataset, **arguments, **expected.parameters)
    np.testing.assert_array_equal(*(each.predict(X, offset=offset) for each in (actual, expected)))
    assert actual.parameters == expected.parameters


def compute_derivatives(y, margins):
    return margins - y, np.ones_like(margins)


def compute_mean_error(y, predictions):
    return float(np.mean(abs(y - predictions)))


@pytest.mark.parametrize(
    "params",
    [{"objective": compute_derivatives, "metric": "rmse"}, {"metric": compute_mean_error}],
    ids=["objective", "metric"],
)
def test_functions_are_reproduced_in_memory(params):
    X, y = make_table(np.random.default_rng(2), "array")
    expected = hb.Regressor(**params).fit(X, y).model_
    assert_same_model(hb.Regressor(**expected.parameters).fit(X, y).model_, expected, X)


@pytest.mark.parametrize(
    "params",
    [{}, {"learning_rate": 0.2}, {"n_estimators": 300, "early_stopping_rounds": 5}],
    ids=str,
)
def test_parameters_refit_other_rows_without_the_eval_set(params):
    rng = np.random.default_rng(3)
    training, validation, other, test = (make_table(rng, "categories") for _ in range(4))
    first = hb.Regressor(**params).fit(*training, eval_set=[validation])
    refitted = hb.Regressor(**first.model_.parameters).fit(*other)
    assert refitted.best_iteration_ == first.best_iteration_
    assert refitted.score(*test) > first.score(*test) - 0.1


MALFORMED_PLANS = [
    "auto", [1], {"n_rounds": -1}, {"n_rounds": "5"}, {"n_rounds": 2.5}, {"n_rounds": 10**9},
    *({"n_rounds": 5} | entry for entry in [
        {"unknown": 1}, {"rules_version": 7}, {"structure": 3}, {"structure": {}},
        {"pair_features": [{}]}, {"pair_features": 3}, {"fine_columns": ["absent"]},
        {"calibrate_mean": "yes"}, {"max_partitioned_levels": -1}, {"members": [{"weight": 2}]},
    ]),
]  # fmt: skip
MALFORMED_MEMBERS = [
    3, [3], {"weight": 1}, [{"weight": 0}], [{"weight": "1"}], [{"weight": float("nan")}],
    [{"objective": "poisson"}], [{"unknown": 1}], [{"max_depth": -1}], [{1: 2}],
]  # fmt: skip


@pytest.mark.parametrize(
    "params",
    [{"plan": plan} for plan in MALFORMED_PLANS]
    + [{"members": members, "n_estimators": 5} for members in MALFORMED_MEMBERS],
    ids=str,
)
def test_malformed_plan_or_members_is_refused(params):
    with pytest.raises(hb.ParameterError):
        hb.Regressor(**params).fit(*make_table(np.random.default_rng(4), "array", 60))
