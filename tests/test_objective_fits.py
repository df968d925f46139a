"""Each objective, trained on data whose truth is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import hornbeam as hb

ROWS = 6000
RANDOM = np.random.default_rng(0)
X = RANDOM.integers(4, size=(ROWS, 2)).astype(float)
TRUTH = 0.5 * X[:, 0] - (X[:, 1] == 2)
NOISE, CHANCE = RANDOM.normal(size=ROWS), RANDOM.random(ROWS)
GROUPS = RANDOM.integers(300, size=ROWS)
SHARES = special.softmax(np.c_[TRUTH, -TRUTH, 0 * TRUTH], axis=1)
LIFETIMES = np.exp(TRUTH + NOISE)


def fit(y, objective, data=None, **settings):
    settings = {"n_estimators": 60, "learning_rate": 0.2, "max_leaves": 4, **settings}
    return hb.train(hb.Dataset(X, y, **(data or {})), objective=objective, **settings)


def censored(times):
    ends = np.random.default_rng(1).exponential(4, ROWS)
    return np.c_[np.minimum(times, ends), times <= ends]


KNOWN = {
    "absolute_error": ("absolute_error", TRUTH + stats.cauchy.ppf(CHANCE) / 2, TRUTH),
    "absolute_error of two": ("absolute_error", np.c_[TRUTH + NOISE, -TRUTH], np.c_[TRUTH, -TRUTH]),
    "huber": ("huber", TRUTH + stats.cauchy.ppf(CHANCE) / 2, TRUTH),
    "two outputs": ("squared_error", np.c_[TRUTH + NOISE, -TRUTH], np.c_[TRUTH, -TRUTH]),
    "poisson": ("poisson", stats.poisson.ppf(CHANCE, np.exp(TRUTH)), TRUTH),
    "gamma": ("gamma", stats.expon.ppf(CHANCE) * np.exp(TRUTH), TRUTH),
    "tweedie": ("tweedie", (CHANCE < 0.5) * 2 * np.exp(TRUTH), TRUTH),
    "soft labels": ("logistic", special.expit(TRUTH), TRUTH),
    "two labels": (
        "logistic",
        np.c_[special.expit(TRUTH) > CHANCE, special.expit(-TRUTH) > CHANCE],
        np.c_[TRUTH, -TRUTH],
    ),
    "aft": ("aft", censored(LIFETIMES), TRUTH),
    "aft of intervals": (
        "aft",
        np.c_[np.floor(LIFETIMES), np.where(LIFETIMES < 5, np.ceil(LIFETIMES), np.inf)].clip(
            None, [5, np.inf]
        ),
        TRUTH,
    ),
}


@pytest.mark.parametrize(("objective", "y", "margins"), KNOWN.values(), ids=KNOWN)
def test_the_true_margins_are_found(objective, y, margins):
    assert abs(fit(y, objective).predict(X, raw=True) - margins).mean() < 0.09


def test_huber_learns_a_target_on_a_far_larger_scale_than_delta():
    assert abs(fit((TRUTH + NOISE) * 1e6, "huber").predict(X) / 1e6 - TRUTH).mean() < 0.09


def test_soft_classes_are_reproduced():
    assert_allclose(fit(SHARES, "softmax").predict(X), SHARES, atol=0.01)


def test_cox_finds_the_hazard_ratios():
    model = fit(censored(stats.expon.ppf(CHANCE) / np.exp(TRUTH)), "cox")
    assert (np.log(model.predict(X)) - TRUTH).std() < 0.09


def test_an_exposure_is_an_offset():
    exposure = 0.1 + X[:, 1] * 3
    claims = stats.poisson.ppf(CHANCE, exposure * np.exp(TRUTH))
    model = fit(claims, "poisson", {"offset": np.log(exposure)})
    assert np.median(abs(model.predict(X, offset=0) / np.exp(TRUTH) - 1)) < 0.05


def test_quantiles_cover_their_share_and_never_cross():
    levels = [0.1, 0.5, 0.501, 0.9]
    found = fit(LIFETIMES, "quantile", quantiles=levels).predict(X)
    assert (np.diff(found, axis=1) >= 0).all()
    assert_allclose((LIFETIMES[:, None] <= found).mean(axis=0), levels, atol=0.01)
    assert abs(np.log(found) - TRUTH[:, None] - stats.norm.ppf(levels)).mean() < 0.1


@pytest.mark.parametrize("objective", ["lambdarank", "pairwise"])
def test_ranking_ignores_the_level_of_a_query(objective):
    relevance = (TRUTH + NOISE / 2).round() + 4 + GROUPS % 5
    scores = fit(relevance, objective, {"groups": GROUPS}).predict(X)
    assert stats.spearmanr(scores, TRUTH).statistic > 0.95


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "quantile"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e20, 0), (1, 1e9)])
def test_the_fit_follows_the_targets_units(objective, scale, shift):
    y = TRUTH + NOISE
    moved = fit(y * scale + shift, objective, n_estimators=10).predict(X)
    assert_allclose(
        (moved - shift) / scale, fit(y, objective, n_estimators=10).predict(X), atol=1e-4
    )


def test_a_function_gives_the_fit_of_the_loss_that_it_spells_out():
    def logistic(y, margins):
        probability = special.expit(margins)
        return probability - y, probability * (1 - probability)

    y, data = special.expit(TRUTH) > CHANCE, {"sample_weight": 1 + X[:, 0]}
    assert_allclose(
        fit(y, logistic, data).predict(X), fit(y, "logistic", data).predict(X), atol=1e-3
    )
    given = fit(LIFETIMES + 1e6, lambda y, margins: (margins - y, 1), data).predict(X)
    assert_allclose(
        given, fit(LIFETIMES + 1e6, "squared_error", data).predict(X), atol=1e-2, rtol=0
    )


def test_a_rare_huge_count_does_not_overflow():
    y = np.where((X == 3).all(axis=1), 1e9, 0)
    found = fit(y, "poisson", learning_rate=1, reg_lambda=0).predict(X)
    assert_array_equal(found > 1, y > 0)
    assert_allclose(found[y > 0], 1e9, rtol=1e-3)
