"""What release cc75bbf saved opens, and gives the results that it gave."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from released_cases import CHECKPOINTS, NUMERIC_COLUMNS, fit_checkpoint_case, split_targets
from sklearn.base import clone

import hornbeam as hb
from hornbeam import credit
from hornbeam.compat import xgboost as xgb

DIRECTORY = Path(__file__).parent / "fixtures" / "cc75bbf"
EXPECTED = dict(np.load(DIRECTORY / "predictions.npz"))
X, TARGETS = split_targets(DIRECTORY / "training.parquet")
ROWS, _ = split_targets(DIRECTORY / "scoring.parquet")


def load_pickle(name):
    return pickle.loads((DIRECTORY / f"{name}.pickle").read_bytes())


def assert_as_released(actual, name):
    """The tolerance is for `exp`, whose last digit depends on the processor."""
    np.testing.assert_allclose(actual, EXPECTED[name], rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(".hbm")])
def test_model_file_predicts_as_released(name, tmp_path):
    model = hb.load(DIRECTORY / name)
    offset = 0.0 if model.needs_offset else None
    assert_as_released(model.predict(ROWS, offset=offset), name)
    rows = ROWS.to_dict("records")
    assert_as_released([model.predict_one(row, offset=offset) for row in rows], name)
    model.save(tmp_path / name)
    assert_as_released(hb.load(tmp_path / name).predict(ROWS, offset=offset), name)


@pytest.mark.parametrize("name", ["regressor", "classifier", "ranker"])
def test_pickled_estimator_predicts_as_released(name):
    estimator = load_pickle(name)
    assert_as_released(estimator.model_.predict(ROWS), f"{name}.pickle")
    assert len(estimator.predict(ROWS)) == len(ROWS)
    assert estimator.get_params().keys() == type(estimator)().get_params().keys()
    assert clone(estimator).n_estimators == 10


def test_pickled_estimator_fits_again():
    assert load_pickle("unfitted").fit(X, TARGETS.bad).score(X, TARGETS.bad) > 0.8


def test_released_model_continues_with_its_trees_intact():
    model = hb.train(
        hb.Dataset(X, TARGETS.amount), n_estimators=5, init_model=DIRECTORY / "automatic.hbm"
    )
    assert_as_released(model.predict(ROWS, n_rounds=model.n_rounds - 5), "automatic.hbm")


def test_pickled_background_explains_as_released():
    model, background = load_pickle("model_and_background")
    assert_as_released(model.explain(ROWS, background=background).values, "background.pickle")


def test_scorecard_scores_as_released(tmp_path):
    loaded = credit.Scorecard.load(DIRECTORY / "scorecard.hbs")
    loaded.save(tmp_path / "card.hbs")
    for card in (loaded, load_pickle("scorecard"), credit.Scorecard.load(tmp_path / "card.hbs")):
        assert_as_released(card.score(ROWS), "scorecard")
        assert card.population.rows.n_rows == 20
        assert len(card.reasons(ROWS)) == len(ROWS)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("kind", ["booster", "regressor", "classifier", "ranker"])
def test_pickled_drop_in_predicts_as_released(library, kind):
    model, rows = load_pickle(f"{library}_{kind}"), ROWS[NUMERIC_COLUMNS].to_numpy()
    rows = xgb.DMatrix(rows) if (library, kind) == ("xgboost", "booster") else rows
    actual = getattr(model, "predict_proba", model.predict)(rows)
    np.testing.assert_allclose(actual, EXPECTED[f"{library}_{kind}.pickle"], rtol=1e-6)


@pytest.mark.parametrize("kind", ["frame", "array"])
def test_pickled_dataset_trains_as_a_new_one(kind):
    table = X[:200] if kind == "frame" else X[NUMERIC_COLUMNS][:200].to_numpy()
    order = np.arange(200)
    vectors = {"offset": order / 200, "groups": order // 4, "time": order}
    fresh = hb.Dataset(table, TARGETS.amount[:200].to_numpy(), 1 + order % 2, **vectors)
    actual, expected = (
        hb.train(dataset).predict(table, offset=0.0)
        for dataset in (load_pickle(f"dataset_{kind}"), fresh)
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint_resumes_with_its_trees_intact(name, tmp_path):
    path = shutil.copy(DIRECTORY / f"{name}.checkpoint", tmp_path)
    for round_count in (15, 20):  # the second call resumes from what the first one wrote
        model = fit_checkpoint_case(name, X, TARGETS, path, round_count)
        assert model.n_rounds == round_count
        assert_as_released(model.predict(ROWS, raw=True, n_rounds=10), f"{name}.checkpoint")
