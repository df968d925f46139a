"""Input that must be refused, with an error that names the cause."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from tables import FRAMES, SERIES, named, numbers

import hornbeam as hb

X, y = numbers(60)
each_frame = pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
each_series = pytest.mark.parametrize("wrap", SERIES.values(), ids=SERIES)


def ones_with(value):
    return [1.0] * 9 + [value] + [1.0] * 50


def fit(X_fit=X, y_fit=y, kind=hb.Regressor, params=None, **arguments):
    return kind(**{"n_estimators": 2} | (params or {})).fit(X_fit, y_fit, **arguments)


@each_series
@pytest.mark.parametrize("kind", [hb.Regressor, hb.Classifier])
@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "NaN.* row 9"), (None, "NaN.* row 9"), (np.inf, "infinity")]
)
def test_gaps_and_infinities_in_the_target(wrap, kind, value, cause):
    with pytest.raises(hb.DataError, match=f"y contains {cause}"):
        fit(X, wrap(ones_with(value)), kind)


@each_series
def test_a_gap_among_text_labels(wrap):
    with pytest.raises(hb.DataError, match=r"missing label.* row 2"):
        fit(X, wrap(["a", "b", None] * 20), hb.Classifier)


@each_series
@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (ones_with(-1.0), "negative in row 9"),
        (ones_with(np.nan), "NaN"),
        (ones_with(np.inf), "infinity"),
        (ones_with(1e200), "too large"),
        ([0.0] * 60, "zero in every row"),
    ],
)
def test_bad_weights(wrap, weights, cause):
    with pytest.raises(hb.DataError, match=f"sample_weight .*{cause}"):
        fit(sample_weight=wrap(weights))


@each_series
def test_a_continuous_target_for_a_classifier(wrap):
    with pytest.raises(hb.DataError, match="continuous"):
        fit(X, wrap(y.tolist()), hb.Classifier)
    with pytest.raises(hb.DataError, match="continuous"):
        fit(np.zeros((500, 1)), wrap(list(range(500))), hb.Classifier)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (None, "y is None"),
        (["a", 1] * 30, "mixes numbers"),
        (np.arange(60).astype("M8[D]"), "datetimes"),
        (np.arange(120).reshape(60, 2), "only 0 and 1"),
        (np.zeros((60, 2, 2)), "shape"),
        (pd.DataFrame(index=range(60)), "shape"),
    ],
    ids=["none", "mixed", "dates", "columns", "cube", "empty"],
)
def test_targets_that_are_not_labels(target, cause):
    with pytest.raises(hb.DataError, match=cause):
        fit(X, target, hb.Classifier)


def test_too_many_classes():
    with pytest.raises(hb.DataError, match="limit is 10,000"):
        fit(np.zeros((10_001, 1)), np.arange(10_001).astype(str), hb.Classifier)


@pytest.mark.parametrize("shape", [(2**28, 1), (1, 2**24 + 1), (2**40, 1), (1, 2**40)], ids=str)
def test_too_many_rows_or_columns(shape):
    # Neither table takes any memory, so work on it that came before the refusal would show.
    for table in (np.broadcast_to(np.float32(0), shape), scipy.sparse.coo_array(shape)):
        with pytest.raises(hb.DataError, match="limit of 268,435,455 rows and 16,777,216 columns"):
            fit(table, np.broadcast_to(1.0, shape[:1]))


def test_too_many_values_to_split_between():
    column = np.arange(2**22, dtype=np.float32)[:, None]
    with pytest.raises(hb.ParameterError, match="column 0 needs over 4,194,304 bins"):
        fit(column, column[:, 0], params={"tree_method": "exact"})


def test_too_many_special_values():
    with pytest.raises(hb.ParameterError, match="column 1 has over 64 special_values"):
        fit(params={"special_values": {1: list(range(65))}})


@pytest.mark.parametrize("scale", [1e151, 1e-152])
def test_a_target_too_large_or_small_to_square(scale):
    with pytest.raises(hb.DataError, match=r"1e[+-]?150"):
        fit(X, y * scale)


def test_text_as_a_numeric_target():
    with pytest.raises(TypeError, match=r"'y' must hold numbers.*'1\.5'"):
        fit(X, ["1.5"] * 60)


@pytest.mark.parametrize(
    ("objective", "value"), [("poisson", -1), ("gamma", 0), ("tweedie", -1), ("logistic", 1.5)]
)
def test_a_target_outside_the_range_of_the_loss(objective, value):
    with pytest.raises(hb.DataError, match=objective):
        fit(X, ones_with(value), params={"objective": objective})


@each_series
@pytest.mark.parametrize("name", ["y", "sample_weight", "offset", "groups", "time"])
def test_lengths_that_differ(wrap, name):
    with pytest.raises(hb.DataError, match=f"X has 60 rows, but {name} has 59"):
        hb.Dataset(X, **{"y": y, name: wrap([1] * 59)})


@each_series
@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("groups", ["a", "b", None] * 20, "groups is missing in row 2"),
        ("groups", ones_with(np.nan), "groups is missing in row 9"),
        ("time", ones_with(None), "time is missing in row 9"),
        ("time", ["May"] * 60, "time must hold numbers, dates or times"),
        ("offset", ones_with(np.inf), "offset contains infinity"),
    ],
)
def test_bad_companions(wrap, name, values, cause):
    with pytest.raises(hb.DataError, match=cause):
        fit(**{name: wrap(values)})


def test_one_offset_for_several_outputs():
    with pytest.raises(hb.DataError, match="each of the 3 outputs"):
        fit(X, [0, 1, 2] * 20, hb.Classifier, offset=y)


@each_frame
def test_no_rows_at_fit(make):
    for table in (named(X[:0], make), X[:0]):
        with pytest.raises(hb.DataError, match="no rows"):
            fit(table, [])


def test_duplicate_column_names():
    names = list("abca")
    for table in (pd.DataFrame(X, columns=names), pa.table(list(X.T), names=names)):
        with pytest.raises(hb.DataError, match=r"duplicate column names: \['a'\]"):
            fit(table)


def test_tables_that_are_not_flat():
    for table, cause in [
        (X[:, 0], "Reshape"),
        ({"x": y}, "not a dict"),
        (hb.Dataset(X, y), "a Dataset goes to train"),
        (pl.DataFrame(X).lazy(), "collect"),
        *[(make({"x": [[1, 2]] * 60}), "'x' holds lists") for make in FRAMES.values()],
        (pd.DataFrame({"x": [1, "one"] * 30}), "'x' mixes numbers"),
    ]:
        with pytest.raises(hb.DataError, match=cause):
            fit(table)


@each_frame
def test_other_columns_than_at_fit(make):
    fitted = fit(named(X, make))
    text = make({"a": y, "b": ["1.5"] * 60, "c": y, "d": y})
    for table, cause in [
        (named(X, make, "abce"), r"lacks columns .*\['d'\]"),
        (X[:, :3], "3 features.* expecting 4"),
        (text, "'b' must hold numbers, but holds the text '1.5'"),
    ]:
        with pytest.raises(hb.DataError, match=cause):
            fitted.predict(table)
        with pytest.raises(hb.DataError, match=f"eval_set.*{cause}"):
            fit(named(X, make), eval_set=[(table, y)])


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("learning_rte", "learning_rate"),
        ("maxdepth", "max_depth"),
        ("eta", "learning_rate"),
        ("num_leaves", "max_leaves"),
        ("min_data_in_leaf", "min_samples_leaf"),
        ("iterations", "n_estimators"),
        ("cat_features", "categorical_features"),
    ],
)
def test_unknown_parameters_point_to_ours(name, ours):
    for call in (hb.Classifier, lambda **params: hb.train(hb.Dataset(X, y), **params)):
        with pytest.raises(hb.ParameterError, match=f"'{name}': did you mean '{ours}'"):
            call(**{name: 3})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_estimators", 0),
        ("n_estimators", True),
        ("learning_rate", "0.1"),
        ("learning_rate", np.nan),
        ("reg_lambda", 10**400),
        ("max_depth", -1),
        ("max_bins", 65_536),
        ("subsample", 1.5),
        ("quantiles", [0.9, 0.1]),
        ("objective", "binary"),
        ("n_jobs", 0),
        ("monotone_constraints", [1, 0, 0, 0]),
        ("monotone_constraints", {0: 2}),
        ("interaction_constraints", [0, 1]),
        ("special_values", {0: [np.nan]}),
        ("class_weight", {0: -1}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_values_out_of_range(name, value):
    with pytest.raises(hb.ParameterError, match=rf"{name} cannot be .*it takes"):
        fit(params={name: value})


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"quantiles": 0.9}, "quantiles only acts with objective='quantile'"),
        ({"top_rate": 0.3}, "top_rate only acts with sampling='goss'"),
        ({"sampling": "goss", "subsample": 0.5}, "subsample only acts"),
        ({"sampling": "goss", "top_rate": 0.7, "other_rate": 0.7}, "more than 1"),
        ({"drop_rate": 0.3}, "drop_rate only acts with boosting='dart'"),
        ({"early_stopping_rounds": 5}, "early_stopping_rounds needs an eval_set"),
        ({"metric": "mae"}, "metric needs an eval_set"),
        ({"class_weight": "balanced"}, "class_weight needs"),
        ({"monotone_constraints": {"aa": 1}}, "'aa', which X does not have"),
        ({"monotone_constraints": {"d": 1}}, "monotone_constraints.*'d'"),
        ({"interaction_constraints": [["a", "z"]]}, "'z', which X does not have"),
        ({"categorical_features": ["z"]}, "'z', which X does not have"),
        ({"special_values": {"d": [1]}}, "'d', which does not hold numbers"),
    ],
    ids=str,
)
def test_parameters_that_contradict_each_other_or_the_table(params, cause):
    with pytest.raises(hb.ParameterError, match=cause):
        fit(named(X).assign(d=["p", "q"] * 30), params=params)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"monotone_constraints": {0: 1}}, "softmax"),
        ({"objective": "logistic"}, "cannot classify 3 classes"),
        ({"objective": "poisson"}, "cannot classify 3 classes"),
        ({"class_weight": {"0": 2}}, r"names \['0'\]"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, "zero for every class"),
    ],
    ids=str,
)
def test_parameters_that_do_not_suit_the_classes(params, cause):
    with pytest.raises(hb.ParameterError, match=cause):
        fit(X, [0, 1, 2] * 20, hb.Classifier, params)


def test_an_unused_seed_or_a_default_spelt_out_is_fine():
    spelt = fit(params={"random_state": 7, "top_rate": 0.2})
    np.testing.assert_array_equal(spelt.predict(X), fit().predict(X))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-40], "truncated"),
        (lambda content: content[:-40] + bytes([content[-40] ^ 1]) + content[-39:], "altered"),
        (lambda content: content[:8] + b"\x63" + content[9:], "newer"),
    ],
)
def test_damaged_model_files(tmp_path, damage, cause):
    path = tmp_path / "risk.hbm"
    fit().model_.save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(hb.ModelFileError, match=f"{re.escape(str(path))}.*{cause}"):
        hb.load(path)
