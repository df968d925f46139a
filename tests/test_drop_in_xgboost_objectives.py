"""The XGBoost module's hessians, starting margins, category splits and float32 binning."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from drop_in import TARGETS, X, weights
from numpy.testing import assert_allclose
from scipy import sparse

import hornbeam as hb
from hornbeam.compat import xgboost as ours

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*is now deprecated")
ZEROS = np.zeros(len(X))


def assert_same_margins(params, data, labels, round_count, **fields):
    margins = []
    for xgb in (ours, xgboost):
        matrix = xgb.DMatrix(data, labels, **fields)
        booster = xgb.train({"nthread": 1, "max_depth": 2} | params, matrix, round_count)
        margins.append(booster.predict(matrix, output_margin=True))
    assert_allclose(*margins, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("labels", "params"),
    [
        *[(TARGETS["amount"], {"objective": name}) for name in
          ("count:poisson", "reg:gamma", "reg:tweedie", "reg:pseudohubererror", "reg:normal",
           "reg:squaredlogerror", "reg:squaredlog1perror", "reg:absoluteerror")],
        (TARGETS["count"], {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}),
        (TARGETS["count"], {"objective": "count:poisson", "max_delta_step": 0.1}),
        (TARGETS["count"], {"objective": "reg:squaredlog1perror", "base_score": 2}),
        (TARGETS["pair"], {"objective": "reg:pseudohubererror", "huber_slope": 4}),
        (TARGETS["class"], {"objective": "multi:softprob", "num_class": 5}),
        (TARGETS["binary"], {"objective": "binary:logitraw", "scale_pos_weight": 3}),
        (TARGETS["binary"], {"objective": "binary:logistic", "base_score": 1}),
        (ZEROS + 1, {"objective": "binary:logistic"}),
        *[(ZEROS, {"objective": name}) for name in
          ("binary:logistic", "binary:logitraw", "count:poisson", "reg:tweedie", "reg:normal")],
    ],
    ids=lambda value: " ".join(map(str, value.values())) if isinstance(value, dict) else "",
)  # fmt: skip
def test_margins_equal_those_of_xgboost(labels, params):
    for round_count in (1, 3):
        assert_same_margins(params, X, labels, round_count, weight=weights)


def test_scale_pos_weight_does_not_weigh_squared_error():
    with pytest.warns(UserWarning, match="scale_pos_weight"):
        assert_same_margins({"scale_pos_weight": 5}, X, TARGETS["binary"], 2)


@pytest.mark.parametrize("category_count", [9, 400])
def test_categories_are_split_one_at_a_time_by_default(category_count):
    generator = np.random.default_rng(0)
    codes = generator.integers(category_count, size=3000)
    labels = generator.normal(size=category_count)[codes] + generator.normal(size=3000)
    assert_same_margins({"max_depth": 4}, pd.DataFrame({"shop": pd.Categorical(codes)}), labels, 4)


def test_normal_objective_refuses_other_metrics():
    with pytest.raises(hb.ParameterError, match="normal-nloglik"):
        ours.train({"objective": "reg:normal", "eval_metric": "rmse"}, ours.DMatrix(X, ZEROS))


@pytest.mark.parametrize("form", ["array", "frame", "sparse", "integers", "huge integers"])
@pytest.mark.parametrize("tree_method", ["hist", "exact"])
def test_values_that_float32_merges_round_trip(form, tree_method):
    generator = np.random.default_rng(0)
    hours = generator.integers(24, size=1000)
    labels = generator.normal(size=24)[hours]
    waves = np.column_stack([np.sin(hours * np.pi / 12), np.cos(hours * np.pi / 12)])
    data = {
        "array": waves,
        "frame": pd.DataFrame(waves, columns=["sine", "cosine"]),
        "sparse": sparse.csr_matrix(waves),
        "integers": 20240101 + hours[:, None],
        "huge integers": 2**60 + (hours[:, None] // 2 << 38) + hours[:, None] % 2,
    }[form]
    matrix, history = ours.DMatrix(data, labels), {}
    params = {"nthread": 1, "tree_method": tree_method}
    booster = ours.train(params, matrix, 9, [(matrix, "train")], evals_result=history)
    expected = xgboost.Booster(model_file=booster.save_raw()).inplace_predict(data)
    assert_allclose(booster.predict(matrix), expected, atol=1e-5)
    assert_allclose(booster.model.predict(data), expected, atol=1e-5)
    assert history["train"]["rmse"][-1] == pytest.approx(np.std(expected - labels), abs=1e-3)
