"""Evaluation sets, early stopping, callbacks, the progress bar, and reuse of a Dataset."""

import copy
import io
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score, root_mean_squared_error
from tables import SERIES, assert_same, named, numbers

import hornbeam as hb
from hornbeam.training import features, progress

X, y = numbers()
X_later, y_later = numbers(200, seed=1)
LATER = (X_later, y_later)
OVERFITTING = {"n_estimators": 300, "learning_rate": 0.5, "min_samples_leaf": 2}


@pytest.mark.parametrize(
    "params",
    [{}, {"grow_policy": "symmetric"}, {"subsample": 0.5}, {"boosting": "ordered"}],
    ids=str,
)
def test_history_is_each_metric_of_each_round(params):
    fitted = hb.Regressor(n_estimators=6, metric=["rmse", "mae"], **params)
    fitted.fit(X, y, eval_set=[(X, y), LATER])
    assert list(fitted.history_) == ["valid_0", "valid_1"]
    for history, (rows, truth) in zip(fitted.history_.values(), [(X, y), LATER], strict=True):
        staged = [fitted.model_.predict(rows, n_rounds=rounds) for rounds in range(1, 7)]
        assert_same(history["rmse"], [root_mean_squared_error(truth, each) for each in staged])
        assert_same(history["mae"], [mean_absolute_error(truth, each) for each in staged])


@pytest.mark.parametrize(
    ("eval_set", "names"),
    [
        (LATER, ["valid_0"]),
        ([list(LATER)], ["valid_0"]),
        (hb.Dataset(*LATER), ["valid_0"]),
        ((LATER, hb.Dataset(*LATER)), ["valid_0", "valid_1"]),
        ({"next year": LATER}, ["next year"]),
        ([], []),
    ],
)
def test_forms_of_eval_set_and_none_changes_the_model(eval_set, names):
    fitted = hb.Regressor(n_estimators=3).fit(X, y, eval_set=eval_set)
    assert list(fitted.history_) == names
    np.testing.assert_array_equal(
        fitted.predict(X), hb.Regressor(n_estimators=3).fit(X, y).predict(X)
    )


def test_an_evaluation_set_has_its_own_weights_offset_and_subset_of_labels():
    labels = np.array(["a", "b", "c"])[np.digitize(y, [-1, 1])]
    offset, weights = X[:, :3], np.arange(len(y)) % 3 * (labels != "a")
    fitted = hb.Classifier(n_estimators=5).fit(
        X, labels, offset=offset, eval_set=[hb.Dataset(X, labels, weights, offset=-offset)]
    )
    (values,) = fitted.history_["valid_0"].values()
    expected = log_loss(labels, fitted.predict_proba(X, offset=-offset), sample_weight=weights)
    assert values[-1] == pytest.approx(expected)


def test_several_targets_are_matched_by_name():
    targets = pd.DataFrame({"p": y, "q": -y})
    sets = [(X, targets), (X, targets[["q", "p"]])]
    history = hb.Regressor(n_estimators=3).fit(X, targets, eval_set=sets).history_
    assert history["valid_0"] == history["valid_1"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"eval_set": X}, "list of"),
        ({"eval_set": [X, y]}, "list of"),
        ({"eval_set": [(X, y > 0, y)]}, "list of"),
        ({"eval_set": [(X, y[1:] > 0)]}, "in eval_set, X has 400 rows, but y has 399"),
        ({"eval_set": [(X, np.full(400, 2))]}, "in eval_set, y has the label 2"),
        ({"eval_set": [(X, X > 0)]}, "in eval_set, y has another number of columns"),
        ({"eval_set": [(X, y > 0)], "offset": y}, "in eval_set, offset is missing"),
        ({"callbacks": print}, "callbacks must be a list"),
        ({"init_model": 3}, "init_model must be"),
        ({"init_model": hb.Classifier()}, "init_model must be"),
    ],
)
def test_bad_arguments_of_fit(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        hb.Classifier(n_estimators=2).fit(X, y > 0, **arguments)


def test_early_stopping_keeps_the_best_round_of_the_first_metric_on_the_last_set():
    fitted = hb.Regressor(**OVERFITTING, early_stopping_rounds=7, metric=["mae", "rmse"])
    losses = fitted.fit(X, y, eval_set=[(X, y), LATER]).history_["valid_1"]["mae"]
    assert fitted.best_iteration_ == fitted.model_.n_rounds == np.argmin(losses) + 1
    assert len(losses) == fitted.best_iteration_ + 7
    plain = hb.Regressor(**OVERFITTING | {"n_estimators": fitted.best_iteration_}).fit(X, y)
    np.testing.assert_array_equal(fitted.predict(X), plain.predict(X))


@pytest.mark.parametrize("metric", ["auc", roc_auc_score, hb.Metric("mine", roc_auc_score, True)])
def test_early_stopping_knows_that_higher_is_better(metric):
    fitted = hb.Classifier(n_estimators=300, early_stopping_rounds=5, metric=metric)
    (values,) = fitted.fit(X, y > 0, eval_set=[(X_later, y_later > 0)]).history_["valid_0"].values()
    assert 1 < fitted.best_iteration_ == np.argmax(values) + 1 < 300
    assert max(values) == pytest.approx(
        roc_auc_score(y_later > 0, fitted.decision_function(X_later))
    )


def test_an_eval_set_replaces_the_hold_out():
    fitted = hb.Regressor().fit(X, y, eval_set=[LATER])
    assert list(fitted.history_) == ["valid_0"]
    assert fitted.model_.forest.cover[0] == pytest.approx(len(X), rel=0.2)
    assert fitted.score(*LATER) > 0.8


@pytest.mark.parametrize("wrap", SERIES.values(), ids=SERIES)
def test_a_hold_out_depends_on_the_values_of_groups_and_not_their_container(wrap):
    ids = np.random.default_rng(0).integers(100, 160, len(y))
    expected = hb.Regressor().fit(X, y, groups=ids).predict(X)
    fitted = hb.Regressor().fit(X, y, groups=wrap([f"g{each}" for each in ids]))
    np.testing.assert_array_equal(fitted.predict(X), expected)


def test_class_weights_are_row_weights():
    labels = np.where(y > 2, "rare", "common")
    share = (labels == "rare").mean()
    for setting, rare, common in [
        ({"rare": 5}, 5, 1),
        ("balanced", 0.5 / share, 0.5 / (1 - share)),
    ]:
        weighted = hb.Classifier(n_estimators=5).fit(X, labels, np.where(y > 2, rare, common))
        fitted = hb.Classifier(n_estimators=5, class_weight=setting).fit(X, labels)
        assert_same(fitted.predict_proba(X), weighted.predict_proba(X))


def test_callbacks_see_every_round_and_any_can_stop_the_fit():
    seen = []

    def watch(progress):
        error = root_mean_squared_error(y_later, progress.model().predict(X_later))
        assert progress.history["valid_0"]["rmse"][-1] == pytest.approx(error)
        seen.append(progress.rounds)

    callbacks = [lambda progress: np.int64(progress.rounds) == 4, watch]
    model = hb.train(hb.Dataset(X, y), n_estimators=50, eval_set=[LATER], callbacks=callbacks)
    assert seen == [1, 2, 3, 4]
    assert model.n_rounds == 4


@pytest.mark.parametrize("boosting", ["plain", "dart", "forest"])
def test_an_interrupted_fit_keeps_its_complete_rounds(boosting):
    def interrupt(progress):
        if progress.rounds == 6:
            raise KeyboardInterrupt

    fitted = hb.Regressor(n_estimators=50, boosting=boosting)
    with pytest.raises(hb.Interrupted, match="after 6 rounds") as caught:
        fitted.fit(X, y, eval_set=[LATER], callbacks=[interrupt])
    assert fitted.model_ is caught.value.model
    assert fitted.best_iteration_ == len(fitted.history_["valid_0"]["rmse"]) == 6
    expected = hb.Regressor(n_estimators=6, boosting=boosting).fit(X, y).predict(X)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(caught.value)).model.predict(X), expected
    )


def test_an_interruption_before_the_first_tree_leaves_the_constant():
    def interrupt(y, margins):
        raise KeyboardInterrupt

    fitted = hb.Classifier(n_estimators=5, objective=interrupt)
    with pytest.raises(hb.Interrupted, match="after 0 rounds"):
        fitted.fit(X, y > 0)
    assert_same(fitted.predict_proba(X)[:, 1], np.full(len(y), (y > 0).mean()))


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("verbose", "stream", "is_long", "is_shown"),
    [
        (True, io.StringIO, False, True),
        (False, Terminal, True, False),
        (None, Terminal, True, True),
        (None, Terminal, False, False),
        (None, io.StringIO, True, False),
    ],
)
def test_when_the_progress_bar_shows(monkeypatch, verbose, stream, is_long, is_shown):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0 if is_long else 1e9)
    monkeypatch.setattr(sys, "stderr", stream())
    fitted = hb.Regressor(n_estimators=9, verbose=verbose).fit(X, y, eval_set=[LATER])
    last = f"valid_0 rmse {fitted.history_['valid_0']['rmse'][-1]:.5g}"
    assert [text in sys.stderr.getvalue() for text in ("9/9", last)] == [is_shown, is_shown]


def test_train_classifies_text_and_regresses_numbers():
    assert hb.train(hb.Dataset(X, np.where(y > 0, "p", "q")), n_estimators=1).classes == ("p", "q")
    counts = hb.Dataset(X, (y > 0) + 1)
    assert hb.train(counts, n_estimators=1).objective == "squared_error"
    assert hb.train(counts, n_estimators=1, objective="logistic").classes == (1, 2)
    with pytest.raises(TypeError, match="Dataset"):
        hb.train(X)


def test_a_dataset_is_binned_once(monkeypatch):
    find_bins, calls = features.find_bins, []

    def counted(*arguments):
        calls.append(1)
        return find_bins(*arguments)

    monkeypatch.setattr(features, "find_bins", counted)
    dataset = hb.Dataset(X, y, np.arange(len(y)) % 3)
    for params in ({}, {"learning_rate": 0.3, "max_depth": 2}, {"objective": "huber"}):
        hb.train(dataset, n_estimators=2, **params)
    assert len(calls) == 1


def test_a_reused_dataset_gives_what_a_fresh_one_would():
    table = named(X).assign(d=np.arange(len(y)) % 9, b=X[:, 1].round())
    arguments = table, y > 0, np.arange(len(y)) % 3
    reused = hb.Dataset(*arguments)
    for params in [
        {},
        {"max_bins": 4},
        {"max_bins": 4, "class_weight": {True: 9}},
        {"max_bins": 4, "class_weight": {True: 0}},
        {"categorical_features": ["d"]},
        {"categorical_features": ["d"], "categorical_method": "onehot"},
        {"categorical_features": ["d"], "categorical_method": "target"},
        {"categorical_features": ["d"], "categorical_method": "target", "random_state": 1},
        {"special_values": {"b": [0]}},
        {"monotone_constraints": {"b": 1}},
        {"colsample_bytree": 0.5},
        {"tree_method": "approx"},
        {"n_estimators": "auto"},
        {},
    ]:
        datasets = hb.Dataset(*arguments), reused, pickle.loads(pickle.dumps(reused))
        fresh, *others = (hb.train(each, **{"n_estimators": 4} | params) for each in datasets)
        for model in others:
            np.testing.assert_array_equal(model.predict(table), fresh.predict(table), str(params))


@pytest.mark.parametrize("rows", [np.arange(0, 400, 3), y > 0, slice(100, None)])
def test_taking_rows_of_a_dataset(rows):
    weights, offset = np.arange(len(y)) % 4, X[:, 3]
    whole = hb.Dataset(named(X), y, weights, offset=offset)
    hb.train(whole, n_estimators=1)
    direct = hb.Dataset(X[rows], y[rows], weights[rows], offset=offset[rows])
    models = [hb.train(each, n_estimators=4) for each in (copy.deepcopy(whole).take(rows), direct)]
    np.testing.assert_array_equal(*(model.predict(X, offset=0.0) for model in models))
    with pytest.raises(hb.DataError, match="sample_weight zero"):
        whole.take(weights == 0)


def test_a_fit_leaves_its_arguments_as_they_were():
    arrays = [X.copy(), y.copy(), np.full(len(y), 0.25), X[:, 3].copy()]
    hb.Regressor().fit(*arrays[:3], offset=arrays[3])
    for array, original in zip(arrays, [X, y, 0.25, X[:, 3]], strict=True):
        np.testing.assert_array_equal(array, original)
