"""Odd data under random settings gives a valid model or a clear refusal, never anything else.

`make test-bounds` runs this with every index checked. HORNBEAM_SEEDS=5000 tries more problems.
"""

import os
import pickle
from collections import Counter

import numpy as np
import pytest
from odd_problems import odd_problem

import hornbeam as hb
from hornbeam.model.forest import LEAF

SEEDS, AT_A_TIME = int(os.environ.get("HORNBEAM_SEEDS", 300)), 30
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:a leaf moves the log odds")


def margins_of(model, problem, X=None):
    X, offset = problem.X if X is None else X, problem.extras.get("offset")
    return model.predict(X, raw=True, offset=offset).reshape(X.shape[0], -1)


def assert_close(actual, expected, model):
    """To within the rounding of a sum of the model's leaves."""
    scale = 1 + abs(model.forest.base_margin).max() + abs(model.forest.value).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-8 * scale)


def check_scoring(model, problem, comparison_counts):
    """A saved copy, single rows and SHAP values all give the model's margins."""
    margins, offset = margins_of(model, problem), problem.extras.get("offset")
    assert np.isfinite(margins).all()
    np.testing.assert_array_equal(margins_of(pickle.loads(pickle.dumps(model)), problem), margins)
    if model.link == "sorted":
        return
    found = model.explain(problem.X[:20], offset=offset if np.ndim(offset) == 0 else offset[:20])
    sums = found.values.sum(axis=1) + found.row_base_values()
    assert_close(sums.reshape(margins[:20].shape), margins[:20], model)
    if problem.numbers is not None and offset is None:
        assert_close(np.ravel(model.predict_one(problem.numbers[-1], raw=True)), margins[-1], model)
        comparison_counts["predict_one"] += 1


def check_settings_hold(model, problem, comparison_counts):
    forest, settings = model.forest, problem.settings
    leaves = np.bincount(forest.tree_of_nodes(), forest.feature == LEAF).max(initial=0)
    assert leaves <= min(settings.get("max_leaves", np.inf), 2 ** settings.get("max_depth", 99))
    if "monotone_constraints" in settings and problem.numbers is not None:
        values = problem.numbers[:, 0]
        values = np.unique(values[~np.isnan(values) & ~np.isin(values, [-7, 0])])
        curve = []
        for value in values[:: 1 + len(values) // 6]:
            table = problem.numbers.copy()
            table[:, 0] = value
            curve.append(settings["monotone_constraints"][0] * margins_of(model, problem, table))
        assert (np.diff(curve, axis=0) >= 0).all()
        comparison_counts["monotone_constraints"] += len(curve) > 1


def check_repeats(model, problem, comparison_counts):
    """One thread gives the same model, and an evaluation set sees that model's predictions."""
    seen, watching = [], {}

    def remember(y, prediction, sample_weight=None):
        seen.append(prediction.copy())
        return 0.0

    if problem.settings["n_estimators"] != "auto":
        metric = hb.Metric("remember", remember, higher_is_better=False)
        extras = {name: each for name, each in problem.extras.items() if name != "sample_weight"}
        rows = np.flatnonzero(
            np.broadcast_to(problem.extras.get("sample_weight", 1), len(problem.y))
        )
        watched = hb.Dataset(problem.X, problem.y, **extras).take(rows)
        watching = {"eval_set": [watched], "metric": metric}
    again = hb.train(problem.dataset(), **problem.settings, **watching, n_jobs=1)
    np.testing.assert_array_equal(margins_of(again, problem), margins_of(model, problem))
    if watching and model.link in ("identity", "sorted"):
        predictions = model.predict(problem.X, offset=problem.extras.get("offset"))
        assert_close(seen[-1], predictions[rows], model)
        comparison_counts["eval_set"] += 1


def check_batches(model, problem, comparison_counts):
    """Rows that arrive in batches give the same plain fit, or a refusal of its settings."""
    if problem.settings["n_estimators"] == "auto" or model.objective in ("lambdarank", "pairwise"):
        return
    whole, size = {"X": problem.X, "y": problem.y} | problem.extras, len(problem.y) // 3 + 1
    del whole["groups"]
    batches = [
        {name: each[at : at + size] if np.ndim(each) else each for name, each in whole.items()}
        for at in range(0, len(problem.y), size)
    ]
    try:
        streamed = hb.train(hb.Dataset.from_batches(lambda: iter(batches)), **problem.settings)
    except hb.ParameterError as error:
        refused_setting, _, reason = str(error).partition(" ")
        given_settings = {f"{name}={value!r}" for name, value in problem.settings.items()}
        if refused_setting not in given_settings or "cannot be used on batches" not in reason:
            raise
        return
    assert_close(margins_of(streamed, problem), margins_of(model, problem), model)
    comparison_counts["batches"] += 1


def is_fitted_soundly(seed, comparison_counts):
    """False if the problem is refused."""
    problem = odd_problem(seed)
    try:
        model = hb.train(problem.dataset(), **problem.settings)
    except (hb.DataError, hb.ParameterError):
        return False
    model.forest.validate(model.schema.n_features)
    for check in (check_scoring, check_settings_hold, check_repeats, check_batches):
        check(model, problem, comparison_counts)
    return True


@pytest.mark.parametrize("first", range(0, SEEDS, AT_A_TIME))
def test_a_fit_is_valid_or_refused(first):
    fitted, comparison_counts = 0, Counter()
    for seed in range(first, first + AT_A_TIME):
        print("seed", seed)  # shown on a failure
        fitted += is_fitted_soundly(seed, comparison_counts)
    assert fitted >= AT_A_TIME / 4
    for comparison in ("predict_one", "eval_set", "batches"):
        assert comparison_counts[comparison] > 0, f"no seed ran the {comparison} comparison"


def test_the_seeds_exercise_monotone_constraints():
    """Too few seeds reach that comparison to require it in each batch of `AT_A_TIME`."""
    comparison_counts = Counter()
    for seed in range(SEEDS):
        if "monotone_constraints" in odd_problem(seed).settings:
            is_fitted_soundly(seed, comparison_counts)
        if comparison_counts["monotone_constraints"]:
            break
    assert comparison_counts["monotone_constraints"] > 0
