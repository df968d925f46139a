"""A fit records where float32 would move its rows, and exports that round their input refuse."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from scipy import sparse

import hornbeam as hb

HOURS = np.random.default_rng(0).integers(24, size=2000)
TARGET = np.random.default_rng(1).normal(size=24)[HOURS]
WAVES = np.column_stack([np.sin(HOURS * np.pi / 12), np.cos(HOURS * np.pi / 12)])


def fit_model(X, y):
    return hb.train(hb.Dataset(X, y), n_estimators=30)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, sparse.csr_matrix])
def test_split_between_merged_values_is_refused_for_xgboost(convert, tmp_path):
    model = fit_model(convert(WAVES), TARGET)
    model.save(tmp_path / "model.hbm")
    for candidate in (model, hb.load(tmp_path / "model.hbm")):
        with pytest.raises(hb.ExportError, match=r"float32 cannot tell the values of column \d"):
            candidate.export(tmp_path / "model.json")


@pytest.mark.parametrize(
    "X",
    [WAVES.astype(np.float32), WAVES.round(3), np.random.default_rng(2).normal(size=(2000, 2))],
    ids=["float32", "rounded", "continuous"],
)
def test_other_values_export_exactly(X, tmp_path):
    model = fit_model(X, TARGET)
    model.export(tmp_path / "model.json")
    actual = xgboost.Booster(model_file=tmp_path / "model.json").inplace_predict(X)
    assert_allclose(actual, model.predict(X), atol=1e-5)


def test_default_fit_records_conflicts():
    model = hb.Regressor().fit(WAVES, TARGET).model_
    assert any(
        column.profile and column.profile.float32_conflict for column in model.schema.columns
    )


def test_large_integer_array_is_refused_for_lightgbm(tmp_path):
    dates, path = 20240101 + HOURS[:, None], tmp_path / "model.txt"
    with pytest.raises(hb.ExportError, match="casts an array of integers to float32"):
        fit_model(dates, TARGET).export(path)
    for X in (dates.astype(float), pd.DataFrame({"date": dates[:, 0]}), HOURS[:, None]):
        model = fit_model(X, TARGET)
        model.export(path)
        assert_allclose(lightgbm.Booster(model_file=path).predict(X), model.predict(X))
