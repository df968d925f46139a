"""The link of XGBoost's ``reg:squaredlog1perror`` in exports and metrics."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from runtimes import run_duckdb, run_onnx, run_sqlite

from hornbeam.compat import xgboost

ROWS = pd.DataFrame({"x": np.linspace(0, 5, 200)})
TARGET = np.exp(ROWS["x"])


@pytest.fixture(scope="module")
def model():
    estimator = xgboost.XGBRegressor(objective="reg:squaredlog1perror", n_estimators=20, n_jobs=1)
    return estimator.fit(ROWS, TARGET).get_booster().model


@pytest.mark.parametrize(("dialect", "run"), [("duckdb", run_duckdb), ("sqlite", run_sqlite)])
def test_sql_applies_the_link(model, dialect, run, tmp_path):
    model.export(tmp_path / "model.sql", dialect=dialect)
    actual = run((tmp_path / "model.sql").read_text("utf-8"), ROWS)["prediction"]
    assert_allclose(actual, model.predict(ROWS))


def test_onnx_applies_the_link(model, tmp_path):
    pytest.importorskip("onnxruntime")
    model.export(tmp_path / "model.onnx")
    assert_allclose(run_onnx(str(tmp_path / "model.onnx"), ROWS), model.predict(ROWS), rtol=1e-5)


def test_permutation_importance_scores_predictions(model):
    importance = model.importance("permutation", ROWS, TARGET, metric="mse")
    assert importance["x"] == pytest.approx(2 * TARGET.var(), rel=0.3)
