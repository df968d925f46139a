"""Evaluation sets, continued training, Ctrl-C and changed inputs under the default fit."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from default_fits import draw_labels, make_batches, make_numbers, reload_model
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.metrics import log_loss, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

import hornbeam as hb
from hornbeam import credit


def make_rows(seed, row_count):
    rng = np.random.default_rng(seed)
    X = make_numbers(rng, row_count)
    return X, (X.x0 + X.x1 * X.x2 + rng.normal(size=row_count)).to_numpy()


@pytest.mark.parametrize("params", [{}, {"n_estimators": 150, "early_stopping_rounds": 5}], ids=str)
@pytest.mark.parametrize(
    "kind", ["numbers", "categories", "discrete", "oversampled", "zero_weights", "sparse"]
)
def test_training_rows_never_drive_early_stopping(kind, params):
    X, y = make_rows(1, 900)
    rng, weights = np.random.default_rng(1), None
    if kind == "categories":
        X = X.assign(code=rng.integers(0, 150, 900).astype(str), x0=X.x0.mask(X.x1 > 1))
    elif kind == "discrete":
        X, y = X.round(), (y > 0).astype(int)
    elif kind == "oversampled":
        rows = np.r_[rng.integers(0, 150, 600), np.arange(600, 900)]
        X, y = X.iloc[rows], y[rows]
    elif kind == "zero_weights":
        weights = rng.integers(0, 2, 600) * rng.integers(0, 5, 600)
    table = scipy.sparse.csr_array(X) if kind == "sparse" else X.reset_index(drop=True).iloc

    def train_with(*row_sets):
        dataset = hb.Dataset(table[:600], y[:600], weights)
        return hb.train(dataset, eval_set=[(table[rows], y[rows]) for rows in row_sets], **params)

    validation = np.arange(600, 900)
    expected = train_with(validation).predict(table[:50])
    for training in (rng.permutation(600), np.arange(0, 600, 3)):
        np.testing.assert_array_equal(
            train_with(validation, training).predict(table[:50]), expected
        )


@pytest.mark.parametrize("variant", ["copy", "float32", "batches"])
def test_training_set_alone_leaves_the_default_fit_unchanged(variant):
    X, y = make_rows(2, 600)
    dataset = make_batches(X, y) if variant == "batches" else hb.Dataset(X, y)
    copied = X.astype(np.float32 if variant == "float32" else np.float64)
    actual = hb.train(dataset, eval_set=[(copied, y.copy())])
    np.testing.assert_array_equal(actual.predict(X), hb.train(dataset).predict(X))


def scale_first_columns(scaler, count):
    return make_column_transformer((scaler, list(range(count))), remainder="passthrough")


TRANSFORMERS = {
    "standard": StandardScaler,
    "min_max": MinMaxScaler,
    "log": lambda: FunctionTransformer(np.log),
    "pca": PCA,
    "one_scaled": lambda: scale_first_columns(StandardScaler(), 1),
    "one_log": lambda: scale_first_columns(FunctionTransformer(np.log), 1),
}


@pytest.mark.filterwarnings("ignore:eval_set")
@pytest.mark.parametrize(
    ("name", "distribution"),
    [
        *((name, "positive") for name in TRANSFORMERS),
        ("pca", "centred"),
        ("standard", "centred"),
        ("one_scaled", "mixed"),
    ],
)
def test_eval_set_that_bypassed_a_transformer_is_harmless(name, distribution):
    rng = np.random.default_rng(3)
    latent = rng.normal(size=(1500, 4))
    y = 2 * latent[:, 0] + 0.5 * latent[:, 1] + 0.3 * rng.normal(size=1500)
    X = {
        "positive": 500 + 50 * latent,
        "centred": latent * [2, 3, 4, 5],
        "mixed": latent * [50, 1, 1, 1] + [500, 0, 0, 0],
    }[distribution]
    pipeline = make_pipeline(TRANSFORMERS[name](), hb.Regressor())
    expected = pipeline.fit(X[:600], y[:600]).score(X[900:], y[900:])
    pipeline.fit(X[:600], y[:600], regressor__eval_set=[(X[600:900], y[600:900])])
    assert pipeline.score(X[900:], y[900:]) > expected - 0.02


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("clock", ["dates", "day_number", "share_of_period"])
def test_later_rows_still_decide_when_to_stop(clock):
    X, y = make_rows(4, 900)
    days = np.arange(900)
    X["when"] = {
        "dates": pd.date_range("2020-01-01", periods=900),
        "day_number": days,
        "share_of_period": days / 900,
    }[clock]
    agreeing, opposed = (
        hb.Regressor().fit(X[:600], y[:600], eval_set=[(X[600:], sign * y[600:])])
        for sign in (1, -1)
    )
    assert opposed.best_iteration_ < 0.2 * agreeing.best_iteration_


def test_pipeline_transforms_the_validation_set():
    X, y = make_rows(5, 900)
    X = 300 + 40 * X.to_numpy()
    scaled = StandardScaler().fit(X[:600]).transform(X)
    expected = hb.Regressor().fit(scaled[:600], y[:600], eval_set=[(scaled[600:], y[600:])])
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), hb.Regressor(), transform_input=["X_val"])
        pipeline.fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:])
    np.testing.assert_array_equal(pipeline.predict(X), expected.predict(scaled))


@pytest.mark.parametrize("n_estimators", ["auto", 20])
def test_continued_training_keeps_class_weights_and_constraints(n_estimators, tmp_path):
    rng = np.random.default_rng(6)
    X = make_numbers(rng, 1600)
    y = draw_labels(rng, 2 * np.sin(2 * X.x0) + X.x1 * X.x0 + X.x2 - 2)
    first = model = hb.train(
        hb.Dataset(X[:600], y[:600]),
        n_estimators=3,
        class_weight="balanced",
        monotone_constraints={"x0": 1},
        interaction_constraints=[["x0"], ["x1", "x2"]],
    )
    for rows in (slice(600, 1100), slice(1100, None)):
        dataset, start = hb.Dataset(X[rows], y[rows]), reload_model(model, tmp_path)
        model = hb.train(dataset, init_model=start, n_estimators=n_estimators)
    assert model.n_rounds > first.n_rounds
    assert credit.Scorecard(model).odds_correction == credit.Scorecard(first).odds_correction
    steps = np.diff([model.predict(X.assign(x0=x0), raw=True) for x0 in range(-3, 4)], axis=0)
    assert steps.min() > -1e-12
    assert np.ptp(steps, axis=1).max() < 1e-9


@pytest.mark.filterwarnings("ignore:init_model")
@pytest.mark.parametrize("task", ["squared_error", "poisson", "logistic", "softmax"])
def test_few_new_rows_do_not_degrade_a_model(task):
    X, y = make_rows(7, 8000)
    y = {
        "squared_error": y,
        "poisson": np.random.default_rng(7).poisson(np.exp(np.clip(y, -3, 3) / 2)),
        "logistic": (y > 0.5).astype(int),
        "softmax": np.digitize(y, [-0.7, 0.7]),
    }[task]

    def compute_loss(model):
        predicted = model.predict(X[4000:])
        if task in ("logistic", "softmax"):
            return log_loss(y[4000:], predicted)
        return np.mean((y[4000:] - predicted) ** 2)

    first = hb.train(hb.Dataset(X[:1500], y[:1500]), objective=task)
    for index, row_count in enumerate([20, 20, 30, 50, 50, 100, 100, 200]):
        rows = slice(1500 + 200 * index, 1500 + 200 * index + row_count)
        continued = hb.train(hb.Dataset(X[rows], y[rows]), init_model=first)
        assert compute_loss(continued) < 1.02 * compute_loss(first), row_count


@pytest.mark.parametrize("row_count", [100, 200])
def test_continued_training_learns_drift(row_count):
    X, y = make_rows(8, 3000)
    first, drifted = hb.Regressor().fit(X[:800], y[:800]), y + 2 + 1.5 * X.x2.to_numpy()
    rows = slice(800, 800 + row_count)
    continued = hb.Regressor().fit(X[rows], drifted[rows], init_model=first)
    assert continued.score(X[1000:], drifted[1000:]) > 0.6


@pytest.mark.parametrize("final_round", [1, 10])
def test_ctrl_c_in_the_final_fit_keeps_the_best_candidate(final_round, ctrl_c, tmp_path):
    X, y = make_rows(9, 2000)
    expected = hb.Regressor().fit(X[:800], y[:800]).score(X[800:], y[800:])
    regressor = hb.Regressor()
    callbacks = [lambda progress: ctrl_c() if progress.rounds == final_round else None]
    with pytest.raises(KeyboardInterrupt):
        regressor.fit(X[:800], y[:800], callbacks=callbacks)
    model = reload_model(regressor.model_, tmp_path)
    assert r2_score(y[800:], model.predict(X[800:])) > expected - 0.08


def test_ctrl_c_in_the_first_candidate_keeps_its_rounds(ctrl_c):
    X, y = make_rows(10, 9000)
    calls = []

    def compute_derivatives(y, margins):
        calls.append(None)
        if len(calls) == 30:
            ctrl_c()
        return margins - y, np.ones_like(margins)

    with pytest.raises(hb.Interrupted) as raised:
        hb.train(hb.Dataset(X, y), objective=compute_derivatives, metric="rmse")
    assert r2_score(y, raised.value.model.predict(X)) > 0.3


@pytest.mark.parametrize("index_kind", ["integer", "text", "dates", "multi"])
@pytest.mark.parametrize("argument", ["y", "sample_weight", "offset", "groups", "time", "y_val"])
def test_misordered_pandas_indexes_are_refused(argument, index_kind):
    X, y = make_rows(11, 60)
    X.index = {
        "integer": X.index,
        "text": X.index.astype(str),
        "dates": pd.date_range("2021-01-01", periods=60),
        "multi": pd.MultiIndex.from_product([range(6), range(10)]),
    }[index_kind]
    arguments = {"y": y, "X_val": X, "y_val": y}
    arguments[argument] = pd.Series(np.arange(1.0, 61), X.index)[::-1]
    with pytest.raises(hb.DataError, match="index"):
        hb.Regressor().fit(X, **arguments)


@pytest.mark.parametrize("container", ["array", "frame", "sparse"])
@pytest.mark.parametrize("changed", ["X", "y", "sample_weight"])
def test_dataset_never_trains_on_stale_values(changed, container):
    X, y = make_rows(12, 200)
    X = {"array": np.array, "frame": pd.DataFrame, "sparse": scipy.sparse.csr_array}[container](X)
    vectors = {"y": y.copy(), "sample_weight": np.ones(200)}
    dataset = hb.Dataset(X, **vectors)
    hb.train(dataset, n_estimators=5)
    if changed != "X":
        vectors[changed][7] = 50
    elif container == "sparse":
        X.data[:90] *= -1
    else:
        (X.iloc if container == "frame" else X)[:30, 0] *= -1
    expected = hb.train(hb.Dataset(X, **vectors), n_estimators=5).predict(X)
    np.testing.assert_array_equal(hb.train(dataset, n_estimators=5).predict(X), expected)
