"""The LightGBM module gives the known results on Friedman's first problem."""

import numpy as np
import pytest
from test_known_answers import friedman

from hornbeam.compat import lightgbm as ours


def fit_friedman(**changed):
    features, target = friedman(1, 3000, 10)
    rows = ours.Dataset(features[:2000], target[:2000])
    params = {"num_leaves": 8, "learning_rate": 0.05, "metric": "rmse", "bagging_freq": 1}
    held, stopping = rows.create_valid(features[2000:], target[2000:]), ours.early_stopping(100)
    return ours.train(params | changed, rows, 5000, held, callbacks=[stopping]), features[2000:]


@pytest.mark.parametrize(
    ("name", "table", "allowed"),
    [
        ("learning_rate", {0.3: 1.331, 0.1: 1.223, 0.05: 1.200, 0.03: 1.200, 0.01: 1.213}, 0.04),
        ("num_leaves", {2: 1.786, 4: 1.181, 16: 1.239, 31: 1.289, 64: 1.362, 128: 1.368}, 0.04),
        (
            "subsample colsample_bytree",
            {(0.8, 1): 1.194, (0.8, 0.8): 1.176, (0.5, 0.5): 1.187},
            0.05,
        ),
        ("max_bin", {7: 1.641, 15: 1.310, 63: 1.198}, 0.05),
    ],
    ids=["rate", "leaves", "sampling", "bins"],
)
def test_friedman_tables(name, table, allowed):
    for setting, expected in table.items():
        booster, _ = fit_friedman(**dict(zip(name.split(), np.ravel(setting), strict=True)))
        assert booster.best_score["valid_0"]["rmse"] == pytest.approx(expected, abs=allowed), (
            setting
        )


def test_friedman_importance_and_shap():
    booster, held = fit_friedman()
    gain, shap = booster.feature_importance("gain"), booster.predict(held[:1], pred_contrib=True)[0]
    shares = [0.224, 0.227, 0.084, 0.365, 0.091, *[0.002] * 5]
    assert gain / gain.sum() == pytest.approx(shares, abs=0.005)
    assert shap == pytest.approx([-0.06, 0.87, -1.47, -1.89, -1.87, *[0] * 5, 14.41], abs=0.3)
