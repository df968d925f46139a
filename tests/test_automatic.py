"""The default mode, in which settings come from the data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import hornbeam as hb
from hornbeam.data.arithmetic import Arithmetic
from hornbeam.formats.native import to_bytes
from hornbeam.params import OBJECTIVES
from hornbeam.runtime import threads
from hornbeam.training.automatic import evaluation, search


def slanted(rows, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.uniform(1, 3, (rows, 4)), columns=[*"abcd"])
    X["level"] = random.choice([*"pqrstuvw"], rows)
    signal = np.sin(4 * (X.a - X.b)) + X.c / X.d + (X.level < "s")
    return X, signal.to_numpy() + 0.2 * random.normal(size=rows)


def test_it_beats_a_plain_fit_and_says_what_it_chose():
    (X, y), (new_X, new_y) = slanted(3000), slanted(3000, 1)
    chosen, plain = (hb.train(hb.Dataset(X, y), n_estimators=each) for each in ("auto", 100))
    errors = [root_mean_squared_error(new_y, each.predict(new_X)) for each in (chosen, plain)]
    assert errors[0] < 0.92 * errors[1]
    names = {chosen.schema.feature_name(at) for at in set(chosen.forest.feature) - {-1}}
    assert "a - b" in names
    members = chosen.parameters.get("members", [chosen.parameters])
    assert all((chosen.parameters | each)["learning_rate"] > 0 for each in members)
    explanation = chosen.explain(new_X[:50])
    assert explanation.values.shape == (50, 5)
    assert explanation.values.sum(axis=1) + explanation.base_value == pytest.approx(
        chosen.predict(new_X[:50])
    )


def test_every_row_is_in_the_final_fit():
    forest = hb.train(hb.Dataset(*slanted(900))).forest
    assert (forest.cover[forest.tree_start[:-1]] == 900).all()


def test_the_model_does_not_depend_on_threads(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 4)
    X, y = slanted(5000)
    assert len({to_bytes(hb.train(hb.Dataset(X, y > 2), n_jobs=jobs)) for jobs in (1, 3)}) == 1


def test_probabilities_are_calibrated():
    """An eighth of one sample's labels is itself off by about 0.02, so several are averaged."""
    errors = []
    for seed in range(5):
        random = np.random.default_rng(seed)
        X = random.normal(size=(45_000, 6))
        truth = 1 / (1 + np.exp(1.5 - X[:, 0] - np.abs(X[:, 1])))
        y = random.random(45_000) < truth
        predicted = hb.train(hb.Dataset(X[:5000], y[:5000])).predict(X[5000:])
        errors.append((predicted - truth[5000:])[np.argsort(predicted)].reshape(8, -1).mean(axis=1))
    assert np.abs(np.mean(errors, axis=0)).max() < 0.02


def test_the_probabilities_of_several_classes_are_calibrated():
    random = np.random.default_rng(0)
    X = random.normal(size=(24_000, 5))
    truth = softmax(X[:, :3] + [0, 1, -1], axis=1)
    y = (random.random((24_000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    predicted = hb.Classifier().fit(X[:4000], y[:4000]).predict_proba(X[4000:]).ravel()
    for cells in np.array_split(np.argsort(predicted), 8):
        assert predicted[cells].mean() == pytest.approx(truth[4000:].flat[cells].mean(), abs=0.03)


@pytest.mark.parametrize("rows", [30, 400])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_finds_the_signal(objective, rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 3))
    signal = X[:, 0] + 0.2 * random.normal(size=rows)
    y = np.exp(signal / 2)
    if objective in ("logistic", "softmax", "lambdarank", "pairwise"):
        y = np.digitize(signal, [0] if objective == "logistic" else [-0.5, 0.5])
    elif objective in ("cox", "aft"):
        y = np.c_[y if objective == "aft" else 1 / y, random.random(rows) < 0.8]
    dataset, new = hb.Dataset(X, y, groups=np.arange(rows) // 5), random.normal(size=(500, 3))
    correlations = []
    for seed in range(5 if rows == 30 else 1):  # a hold-out of five rows is a matter of luck
        model = hb.train(dataset, objective=objective, random_state=seed)
        margins = model.predict(new, raw=True).reshape(500, -1)[:, -1]
        correlations.append(np.corrcoef(margins, new[:, 0])[0, 1])
    assert np.median(correlations) > (0.5 if rows == 30 else 0.75)


def test_it_works_in_a_cross_validated_pipeline():
    X, y = slanted(600)
    encode = make_column_transformer((OneHotEncoder(), ["level"]), remainder="passthrough")
    assert cross_val_score(make_pipeline(encode, hb.Regressor()), X, y, cv=2).min() > 0.5


@pytest.mark.parametrize("copies", [1, 4])
def test_noise_is_not_fitted_even_when_rows_are_copied(copies):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(3000, 5)), random.random(3000) < 0.5
    rows = random.permutation(np.repeat(np.arange(1000), copies))
    assert log_loss(y[1000:], hb.train(hb.Dataset(X[rows], y[rows])).predict(X[1000:])) < 0.71


def test_nothing_is_derived_from_constrained_or_coded_columns():
    X, y = slanted(3000)
    model = hb.train(hb.Dataset(X, y), monotone_constraints={"c": 1}, special_values={"d": [-1]})
    assert {each.columns for each in model.schema.derived if isinstance(each, Arithmetic)} == {
        (0, 1)
    }
    rows = X.loc[np.repeat(np.arange(50), 20)].assign(c=np.tile(np.linspace(1, 3, 20), 50))
    assert np.diff(model.predict(rows).reshape(50, 20)).min() >= -1e-12


@pytest.mark.parametrize(
    "settings",
    [
        {"learning_rate": 0.07},
        {"max_leaves": 5, "min_samples_leaf": 40},
        {"max_depth": 2, "reg_lambda": 9.0},
        {"grow_policy": "depthwise", "subsample": 1.0},
        {"grow_policy": "symmetric", "categorical_method": "onehot"},
        {"tree_method": "exact", "colsample_bynode": 0.9},
        {"boosting": "ordered", "sampling": "goss"},
        {"boosting": "dart", "max_bins": 20},
        {"boosting": "forest", "max_leaves": 9},
        {"newton": False, "category_smoothing": 3.0},
    ],
    ids=str,
)
def test_a_setting_of_the_user_holds_in_every_member(settings):
    X, y = slanted(700)
    model = hb.train(hb.Dataset(X, y), **settings)
    assert {name: model.parameters[name] for name in settings} == settings
    assert root_mean_squared_error(y, model.predict(X)) < 0.8 * y.std()
    leaves = (np.diff(model.forest.tree_start) + 1) // 2
    assert leaves.max() <= settings.get("max_leaves", 2 ** settings.get("max_depth", 9))


def test_an_evaluation_set_stops_a_blend_at_its_best_round():
    (X, y), held = slanted(1500), slanted(700, 1)
    fitted = hb.Regressor().fit(X, y, eval_set=[held])
    curve = fitted.history_["valid_0"]["rmse"]
    assert fitted.best_iteration_ == np.argmin(curve) + 1 < len(curve)
    for rounds in (1, 2, fitted.best_iteration_):
        predicted = fitted.model_.predict(held[0], n_rounds=rounds)
        assert root_mean_squared_error(held[1], predicted) == pytest.approx(curve[rounds - 1])


def test_candidates_on_a_sample_serve_a_large_table(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_CANDIDATE_ROWS", 1500)
    (X, y), (new_X, new_y) = slanted(8000), slanted(2000, 1)
    assert root_mean_squared_error(new_y, hb.train(hb.Dataset(X, y)).predict(new_X)) < 0.25


@pytest.mark.parametrize("metric", [None, "auc"])
@pytest.mark.parametrize("rows", [30, 600])
def test_a_class_of_two_members(rows, metric):
    X = np.random.default_rng(0).normal(size=(rows, 3))
    fitted = hb.Classifier(metric=metric).fit(X, np.arange(rows) < 2)
    assert fitted.predict_proba(X)[:, 1].mean() == pytest.approx(2 / rows, rel=0.5)


@pytest.mark.parametrize("scale", [1e-40, 1e300])
def test_the_scale_of_the_features_does_not_change_what_is_derived(scale):
    X, y = slanted(2000)
    X = X[[*"abcd"]] * [1, 2, 3, 40]
    plain, scaled = (hb.train(hb.Dataset(X * each, y)) for each in (1, scale))
    assert scaled.schema.derived
    assert scaled.predict(X * scale) == pytest.approx(plain.predict(X))


def test_ctrl_c_between_candidates_keeps_the_first(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "propose_features", interrupt)
    X, y = slanted(1000)
    with pytest.raises(hb.Interrupted) as stop:
        hb.train(hb.Dataset(X, y))
    assert root_mean_squared_error(y, stop.value.model.predict(X)) < 0.5 * y.std()


def test_a_target_too_small_to_sum_is_refused():
    X, y = slanted(100)
    with pytest.raises(hb.DataError, match="too small"):
        hb.train(hb.Dataset(X, y * 1e-300))


def test_a_category_that_acts_only_through_another_column_is_used():
    random = np.random.default_rng(0)
    levels, x = random.integers(0, 8, 1600), random.normal(size=1600)
    X, y = pd.DataFrame({"level": levels.astype(str), "x": x}), x * (-1) ** levels
    model = hb.train(hb.Dataset(X[:800], y[:800]))
    assert root_mean_squared_error(y[800:], model.predict(X[800:])) < 0.4


def test_a_column_behind_a_derived_feature_cannot_be_constrained_later():
    X, y = slanted(2000)
    first = hb.train(hb.Dataset(X, y))
    roots = replace(first, forest=first.forest.head(0))
    with pytest.raises(hb.ParameterError, match="cannot hold"):
        hb.train(hb.Dataset(X, y), init_model=roots, monotone_constraints={"a": 1}, n_estimators=2)
