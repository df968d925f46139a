"""The card that a caller names is the one that does the work."""

import re
import threading
from pathlib import Path

import numpy as np
import pytest
from sizes import size

import hornbeam as hb
from hornbeam.compat import lightgbm, xgboost
from hornbeam.runtime import cuda
from hornbeam.tuning import search

X = np.random.default_rng(0).random((size(40, 100_000), 2))
y = X[:, 0] + X[:, 1] ** 2
SMALL = {"n_estimators": 2, "max_depth": 2, "min_samples_leaf": 2}


@pytest.fixture
def cards_used(monkeypatch):
    if cuda.count_cards() < 2:
        pytest.skip("needs two cards")
    used, launch = set(), cuda.DeviceKernel.launch

    def record(*arguments, **keywords):
        used.add(cuda.current_card())
        launch(*arguments, **keywords)

    monkeypatch.setattr(cuda.DeviceKernel, "launch", record)
    return used


def test_tune_runs_a_trial_on_each_card(cards_used, monkeypatch):
    monkeypatch.setattr(search, "thread_count", lambda n_jobs: 2)
    both_began = threading.Barrier(2, timeout=600)

    def space(trial):
        if hasattr(trial, "study"):  # and not the record of the best trial, read at the end
            both_began.wait()
        return {"reg_lambda": trial.suggest_categorical("reg_lambda", [1.0])}

    dataset = hb.Dataset(cuda.to_device(X), y)
    tuned = hb.tune(dataset, n_trials=2, folds=2, space=space, device="cuda", **SMALL)
    assert cards_used == {0, 1}
    assert [trial.value for trial in tuned.study.trials] == [tuned.score] * 2
    assert tuned.params["device"] == "cuda"


def test_tune_keeps_to_a_numbered_card(cards_used):
    hb.tune(hb.Dataset(X, y), n_trials=2, folds=2, device="cuda:1", **SMALL)
    assert cards_used == {1}


def test_the_example_in_the_guide_runs():
    guide = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```py\n(.*?)```", guide, re.DOTALL)[1], names)
    assert names["model"].predict(names["X"]).std() > 0


def test_the_device_is_not_a_thing_to_search():
    with pytest.raises(hb.ParameterError, match="device cannot be searched"):
        hb.tune(hb.Dataset(X, y), n_trials=1, space=lambda trial: {"device": "cuda"})


@pytest.mark.parametrize(
    "estimator",
    [
        xgboost.XGBRegressor(n_estimators=1, max_depth=1, device="gpu:1"),
        lightgbm.LGBMRegressor(n_estimators=1, num_leaves=2, device="gpu", gpu_device_id=1),
    ],
    ids=["xgboost", "lightgbm"],
)
def test_drop_in_modules_pass_the_card_on(estimator, cards_used):
    estimator.fit(X, y)
    assert cards_used == {1}
