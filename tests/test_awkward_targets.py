"""Ordinary targets and weights that must simply work, each checked for the right value."""

import warnings

import numpy as np
import pandas as pd
import pytest
from awkward import X, each_frame, predictions, y
from tables import SERIES, assert_same, exact_fit

import hornbeam as hb
from hornbeam.compat import lightgbm, xgboost

each_series = pytest.mark.parametrize("wrap", SERIES.values(), ids=SERIES)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e20, 0), (1, 1e9)])
@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "quantile"])
def test_the_scale_of_the_target_does_not_matter(objective, scale, shift):
    moved = predictions(X, y * scale + shift, objective=objective)
    assert_same((moved - shift) / scale, predictions(X, y, objective=objective), 1e-3)


@pytest.mark.parametrize(
    ("table", "scale", "shift"),
    [(X * 1e-40, 1, 0), (X * 1e300, 1, 0), (X, 1e-9, 0), (X, 1e20, 0), (X, 1, 1e9)],
)
def test_scales_do_not_matter_to_the_automatic_mode(table, scale, shift):
    moved = hb.Regressor().fit(table, y * scale + shift).predict(table)
    assert_same((moved - shift) / scale, hb.Regressor().fit(X, y).predict(X), 1e-3)


def test_a_few_huge_targets_do_not_drown_the_rest():
    table = np.column_stack([np.arange(5_000) < 5, np.arange(5_000) % 50])
    target = np.where(table[:, 0], 1e6, np.sin(table[:, 1]))
    assert_same(exact_fit(table, target).predict(table)[5:], target[5:], 1e-3)


def test_a_few_huge_targets_do_not_drown_the_rest_in_later_rounds():
    table = np.column_stack([np.arange(5_000) < 5, np.arange(5_000) % 50])
    target = np.where(table[:, 0], 1e6, np.sin(table[:, 1]))
    # Each round closes a tenth of every row's gap, while the huge gradients last.
    fitted = exact_fit(table, target, n_estimators=20, learning_rate=0.1)
    expected = target + (target.mean() - target) * 0.9**20
    np.testing.assert_allclose(fitted.predict(table)[5:], expected[5:], rtol=0, atol=1e-3)


@each_series
@pytest.mark.parametrize("objective", ["squared_error", "poisson", "absolute_error"])
def test_weights_repeat_and_drop_rows(wrap, objective):
    counts, target = np.random.default_rng(1).integers(0, 4, len(y)), np.abs(y)
    rows = np.repeat(np.arange(len(y)), counts)
    params = {"min_samples_leaf": 1, "max_bins": 32, "max_leaves": 8, "objective": objective}
    weighted = predictions(X, target, wrap(counts.tolist()), **params)
    assert_same(weighted, predictions(X[rows], target[rows], X_new=X, **params))


@each_frame
def test_rows_of_weight_zero_leave_no_trace(make):
    table = make({"x": ["a", "b", "ghost"] * 30})
    fitted = hb.Classifier(n_estimators=3).fit(table, ["p", "q", "r"] * 30, [1, 1, 0] * 30)
    without = hb.Classifier(n_estimators=3).fit(make({"x": ["a", "b"] * 30}), ["p", "q"] * 30)
    np.testing.assert_array_equal(fitted.predict_proba(table), without.predict_proba(table))


@pytest.mark.parametrize("weight", [1 / len(y), 1e-8, 5e-324])
def test_small_weights_are_scaled_up(weight):
    weights = np.full(len(y), weight)
    np.testing.assert_array_equal(predictions(X, y, weights), predictions(X, y))
    classifier = hb.Classifier(n_estimators=5, class_weight={True: 30})
    expected = classifier.fit(X, y > 0).predict_proba(X)
    np.testing.assert_array_equal(classifier.fit(X, y > 0, weights).predict_proba(X), expected)


@pytest.mark.parametrize("kind", [lightgbm.LGBMRegressor, xgboost.XGBRegressor])
def test_the_drop_in_modules_take_small_weights_as_they_are(kind):
    fitted = kind(n_estimators=5).fit(X, y, sample_weight=np.full(len(y), 1e-8))
    assert_same(fitted.predict(X), np.full(len(y), y.mean()), 1e-4)


def test_a_leaf_that_runs_away_with_a_rare_class_is_reported():
    labels = np.arange(4000) < 4
    table = (np.arange(4000) < 8)[:, None]
    with pytest.warns(UserWarning, match="moves the log odds by 50.*max_delta_step"):
        hb.Classifier(n_estimators=1, reg_lambda=0, min_samples_leaf=1).fit(table, labels)
    with warnings.catch_warnings(action="error"):
        bounded = hb.Classifier(
            n_estimators=100, reg_lambda=0, min_samples_leaf=1, max_delta_step=10
        )
        assert bounded.fit(table, labels).predict_proba(table)[0, 1] == pytest.approx(0.5, abs=0.01)


@each_series
@pytest.mark.parametrize(
    "classes", [["no", "sí"], [False, True], [1, 2], [1, 5, 9], [-1.0, 1.0], ["NA", "None", "nan"]]
)
def test_labels_come_back_as_given(wrap, classes):
    labels = classes[::-1] * 100
    table = (np.arange(len(labels)) % len(classes))[:, None]
    fitted = hb.Classifier(n_estimators=5).fit(table, wrap(labels))
    assert repr(fitted.classes_.tolist()) == repr(classes)
    assert repr(fitted.predict(table).tolist()) == repr(labels)


def test_labels_too_large_for_a_float_come_back_exactly():
    labels = np.array([1, 2**64 - 1] * 50, np.uint64)
    fitted = hb.Classifier(n_estimators=3).fit(labels[:, None], labels)
    assert fitted.predict(labels[:, None]).tolist() == labels.tolist()


@pytest.mark.parametrize("kind", [object, "boolean", "category", "bool[pyarrow]"])
def test_boolean_labels_of_any_type_are_classified(kind):
    model = hb.train(hb.Dataset(X, pd.Series(y > 0).astype(kind)), n_estimators=1)
    assert repr(model.classes) == "(False, True)"


@pytest.mark.parametrize("label", ["only", 7, 0, 1, True])
def test_one_class(label):
    fitted = hb.Classifier().fit(X, [label] * len(X))
    assert fitted.predict(X[:2]).tolist() == [label, label]
    assert fitted.predict_proba(X)[:, fitted.classes_ == label].min() > 0.99
