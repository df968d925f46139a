"""A new native model holds no label or target statistic of a category with under five rows."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
from default_fits import draw_labels, make_batches, make_numbers

import hornbeam as hb
from hornbeam import credit

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenLevelsWarning")

RARE_PREFIX = "private_"


def make_employees(seed, row_count=600):
    """100 rows belong to 40 employers of 1 to 4 rows each, and 5 rows to ``exactly_five``."""
    rng = np.random.default_rng(seed)
    rare = np.repeat([f"{RARE_PREFIX}{seed}_{index}" for index in range(40)], [1, 2, 3, 4] * 10)
    common = np.char.add("common_", rng.integers(0, 12, row_count - 105).astype(str))
    employers = rng.permutation(np.r_[rare, ["exactly_five"] * 5, common])
    X = make_numbers(rng, row_count, 2).assign(employer=employers)
    effects = np.random.default_rng(0).normal(0, 2, 60)
    return X, X.x0.to_numpy() + effects[np.unique(employers, return_inverse=True)[1]]


def read_text(path):
    content = path.read_bytes()
    return (gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content).decode("latin-1")


def train_with_zero_weights(X, y):
    """Copies of weight zero do not count towards the five rows."""
    rows = np.tile(np.arange(len(y)), 5)
    return hb.train(hb.Dataset(X.iloc[rows], y[rows], (np.arange(len(rows)) < len(y)) * 1.0))


FITS = {
    "default": lambda X, y: hb.Regressor().fit(X, y),
    "plain": lambda X, y: hb.Regressor(n_estimators=20, min_samples_leaf=1).fit(X, y),
    "target": lambda X, y: hb.Regressor(n_estimators=20, categorical_method="target").fit(X, y),
    "category_dtype": lambda X, y: hb.Classifier().fit(X.astype({"employer": "category"}), y > 0),
    "weights": lambda X, y: hb.Regressor().fit(X, y, np.full(len(y), 10)),
    "zero_weights": train_with_zero_weights,
    "eval_set": lambda X, y: hb.Regressor().fit(X, y, eval_set=[make_employees(2)]),
    "ranker": lambda X, y: hb.Ranker().fit(X, (y > 0) * 1, groups=np.arange(len(y)) // 10),
    "continued": lambda X, y: hb.Regressor().fit(
        X, y, init_model=hb.Regressor(n_estimators=3).fit(*make_employees(2))
    ),
    "batches": lambda X, y: hb.train(make_batches(X, y)),
    "cv": lambda X, y: hb.cv(hb.Dataset(X, y), folds=2, n_estimators=20).models[0],
}


@pytest.mark.parametrize("variant", FITS)
def test_model_files_hold_no_rare_label(variant, tmp_path):
    fitted = FITS[variant](*make_employees(1))
    model = getattr(fitted, "model_", fitted)
    model.save(tmp_path / "model.hbm")
    model.export(tmp_path / "model.sql")
    assert "common_" in read_text(tmp_path / "model.hbm")
    assert RARE_PREFIX.encode() not in pickle.dumps(fitted)
    for path in tmp_path.iterdir():
        assert RARE_PREFIX not in read_text(path), path.name
    assert ("exactly_five" in model.schema.columns[2].categories) == (variant != "cv")


@pytest.mark.parametrize("format", ["onnx", "lightgbm"])
def test_exports_hold_no_rare_label(format, tmp_path):
    FITS["plain"](*make_employees(1)).model_.export(tmp_path / "exported", format)
    assert RARE_PREFIX not in read_text(tmp_path / "exported")


@pytest.mark.parametrize("variant", ["default", "target", "batches", "zero_weights"])
def test_rare_levels_score_as_unseen_and_their_share_is_stored(variant):
    X, y = make_employees(1)
    fitted = FITS[variant](X, y)
    model, rare = getattr(fitted, "model_", fitted), X[X.employer.str.startswith(RARE_PREFIX)]
    np.testing.assert_array_equal(model.predict(rare), model.predict(rare.assign(employer="new")))
    assert model.schema.columns[2].profile.unseen_share == pytest.approx(100 / 600)


def test_scorecard_and_report_hold_no_rare_label(tmp_path):
    X, margins = make_employees(1)
    y = draw_labels(np.random.default_rng(1), margins)
    X_val, validation_margins = make_employees(2)
    scorecard = credit.Scorecard(hb.Classifier().fit(X, y), population=X)
    scorecard.save(tmp_path / "card.hbs")
    scorecard.export(tmp_path / "card.sql")
    scorecard.report(tmp_path / "report.html", (X, y), (X_val, (validation_margins > 0) * 1))
    assert RARE_PREFIX.encode() not in pickle.dumps(scorecard)
    for path in tmp_path.iterdir():
        assert RARE_PREFIX not in read_text(path), path.name


@pytest.mark.parametrize("params", [{}, {"n_estimators": 20, "categorical_method": "target"}])
def test_statistics_of_category_pairs_cover_five_rows(params):
    rng = np.random.default_rng(3)
    first, second = np.minimum(rng.geometric(0.15, (2, 2000)), 20)
    X = pd.DataFrame({"first": first, "second": second}).astype(str)
    y = rng.normal(size=(21, 21))[first, second] + 0.1 * rng.normal(size=2000)
    lookups = hb.Regressor(**params).fit(X, y).model_.schema.derived
    pair_lookups = [lookup for lookup in lookups if len(lookup.columns) == 2]
    assert pair_lookups
    for lookup in pair_lookups:
        assert len(lookup.keys) == (X.value_counts() >= 5).sum()


def test_class_labels_and_ordered_levels_stay():
    X, margins = make_employees(1)
    grades = ["low", "middle", "high"]
    X["grade"] = pd.Categorical(["middle"] + ["low", "high"] * 299 + ["low"], grades, ordered=True)
    classifier = hb.Classifier().fit(X, ["singular", *np.where(margins[1:] > 0, "yes", "no")])
    assert classifier.classes_.tolist() == ["no", "singular", "yes"]
    assert list(classifier.model_.schema.columns[3].categories) == grades
