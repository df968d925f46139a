"""What the XGBoost module refuses, and how it says so."""

import re

import numpy as np
import pytest
from drop_in import (
    X,
    assert_documented,
    frame,
    y,
)
from test_drop_in_xgboost import BASE, fit, matrices

import hornbeam as hb
from hornbeam.compat import xgboost as ours
from hornbeam.compat.xgboost.parameters import XGBOOST


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"booster": "gblinear"}, "booster='gblinear'"),
        ({"booster": "dart", "rate_drop": 0.1}, "rate_drop"),
        ({"num_parallel_tree": 4}, "num_parallel_tree"),
        ({"objective": "binary:hinge"}, "objective='binary:hinge'"),
        ({"eval_metric": "pre@3"}, "eval_metric='pre@3'"),
        ({"max_dept": 3}, "did you mean 'max_depth'"),
        ({"gamma": -1}, "gamma cannot be -1"),
        ({"objective": "reg:gamma", "base_score": -1}, "base_score"),
        ({"objective": "survival:aft"}, "label_lower_bound"),
        ({"objective": "multi:softprob", "num_class": 3}, "classes numbered"),
    ],
    ids=str,
)
def test_refusals_name_the_cause(params, message):
    with pytest.raises((hb.ParameterError, hb.DataError), match=re.escape(message)):
        fit(ours, params, matrices(ours))


@pytest.mark.parametrize(
    ("data", "fields", "message"),
    [
        ("train.libsvm", {}, "data files are not read"),
        (X, {"label": y[:9]}, "label has 9"),
        (X, {"label": y, "weight": y[:9]}, "9 weights"),
        (X, {"label": y, "base_margin": X[:, :2]}, "1 column"),
        (X, {"group": [5, 5]}, "add up"),
        (X, {"qid": np.arange(len(y)) % 2}, "sorted"),
        (X, {"feature_names": list("aabcd")}, "distinct"),
        (frame, {"enable_categorical": False}, "'town' needs enable_categorical"),
        (X, {}, "needs a label"),
        (X[:0], {"label": y[:0]}, "needs rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_refused(data, fields, message):
    with pytest.raises(hb.DataError, match=message):
        ours.train(BASE, ours.DMatrix(data, **fields))


def test_a_damaged_file_is_named_and_leaves_the_model_as_it_was(tmp_path):
    booster = fit(ours, {}, matrices(ours))[0]
    (tmp_path / "cut.ubj").write_bytes(booster.save_raw()[:-9])
    with pytest.raises(hb.ModelFileError, match=r"cut\.ubj"):
        booster.load_model(tmp_path / "cut.ubj")
    assert booster.num_boosted_rounds() == 10


def test_parameters_that_xgboost_ignores_only_warn():
    with pytest.warns(UserWarning, match="n_estimators is not used"):
        booster = ours.train({"n_estimators": 50, "verbosity": 0}, ours.DMatrix(X, y))
    assert booster.num_boosted_rounds() == 10


def test_the_guide_lists_what_is_refused_and_what_has_no_meaning():
    assert_documented([*XGBOOST.fixed, *XGBOOST.internal.split()])
