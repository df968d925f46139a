"""The default fit keeps limits on interactions, resolves tails and scores unseen values soundly."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from default_fits import draw_labels, make_batches, make_numbers, reload_model
from runtimes import run_duckdb, run_sqlite

import hornbeam as hb
from hornbeam import credit

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenLevelsWarning")


def make_interacting_table(rng, row_count=900):
    """The target has a ratio, a product, a three-way term and an effect of a category pair."""
    X = pd.DataFrame(rng.uniform(1, 3, (row_count, 4)), columns=list("abcd"))
    first, second = rng.integers(0, 7, (2, row_count))
    y = 3 * X.a / X.b + X.c * X.d + 2 * (X.a > X.c) * (X.d > 2)
    y += 2 * rng.normal(size=(7, 7))[first, second]
    return X.assign(u=first.astype(str), v=second.astype(str)), y.to_numpy()


def measure_interaction(model, X, columns):
    """The largest mixed difference of the margin over ``columns``: 0 unless they interact."""
    base, other, total = X[:150], X[150:300], 0
    for mask in np.ndindex(*[2] * len(columns)):
        swapped = {name: other[name].array for name, bit in zip(columns, mask, strict=True) if bit}
        total += (-1) ** sum(mask) * model.predict(base.assign(**swapped), raw=True)
    return abs(total).max()


ADDITIVE_FITS = {
    "squared": lambda X, y, limit: hb.Regressor(**limit).fit(X, y).model_,
    "gamma": lambda X, y, limit: hb.train(hb.Dataset(X, np.exp(y / 5)), objective="gamma", **limit),
    "classes": lambda X, y, limit: hb.Classifier(**limit).fit(X, np.digitize(y, [7, 9])).model_,
    "batches": lambda X, y, limit: hb.train(make_batches(X, y), **limit),
    "continued": lambda X, y, limit: hb.train(
        hb.Dataset(X, y), init_model=hb.train(hb.Dataset(X, y), n_estimators=5, **limit)
    ),
}


@pytest.mark.parametrize("limit", [{"max_depth": 1}, {"max_leaves": 2}], ids=str)
@pytest.mark.parametrize("variant", ADDITIVE_FITS)
def test_stumps_are_additive_in_the_users_columns(variant, limit):
    X, y = make_interacting_table(np.random.default_rng(1), 500)
    model = ADDITIVE_FITS[variant](X, y, limit)
    assert measure_interaction(model, X, "a") > 0.01
    for pair in ("ab", "cd", "ac", "uv", "au"):
        assert measure_interaction(model, X, pair) < 1e-9, pair


@pytest.mark.parametrize("limit", [{"max_depth": 2}, {"max_leaves": 3}], ids=str)
def test_two_splits_on_a_path_give_no_three_way_interaction(limit):
    X, y = make_interacting_table(np.random.default_rng(2))
    model = hb.Regressor(**limit).fit(X, y).model_
    assert measure_interaction(model, X, "uv") > 0.01
    for triple in ("acd", "abc", "abd", "uva", "uvd"):
        assert measure_interaction(model, X, triple) < 1e-9, triple


@pytest.mark.parametrize(
    ("allowed", "forbidden"),
    [
        (["abu", "cdv"], ["ac", "ad", "uv", "av"]),
        (["ab", "bc", "uv"], ["ac", "cd", "au", "ad"]),
        (["ab"], ["uv", "cd", "ac"]),
    ],
)
def test_interaction_constraints_cover_derived_features(allowed, forbidden):
    X, y = make_interacting_table(np.random.default_rng(3))
    model = hb.train(hb.Dataset(X, y), interaction_constraints=[list(each) for each in allowed])
    assert measure_interaction(model, X, "ab") > 0.01
    for pair in forbidden:
        assert measure_interaction(model, X, pair) < 1e-9, pair


@pytest.mark.parametrize("variant", ["dense", "sparse"])
def test_wide_table_resolves_both_tails(variant):
    X = np.random.default_rng(4).normal(size=(4000, 220)).astype(np.float32)
    y = (X[:, 17] < -2.07) | (X[:, 201] > 2.03)
    table = scipy.sparse.csr_array(X) if variant == "sparse" else X
    predicted = hb.Classifier().fit(table[:2000], y[:2000]).predict(table[2000:])
    assert np.mean(predicted != y[2000:]) < 0.25 * y.mean()


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize(
    ("level_count", "skew", "single_count"),
    [(2, 0, 0), (4, 1, 0), (12, 0, 0), (12, 1.5, 0), (80, 0.5, 0), (12, 0, 3), (12, 0, 20)],
)
def test_unseen_category_scores_near_the_mean(task, level_count, skew, single_count):
    rng = np.random.default_rng(level_count)
    shares = np.arange(1.0, level_count + 1) ** -skew
    levels = rng.choice(level_count, 1500, p=shares / shares.sum())
    effects = rng.permutation(np.linspace(-2, 2, level_count))[levels]
    names = [f"single_{index}" for index in range(single_count)]
    X = make_numbers(rng, 1500, 2).assign(shop=[*names, *levels[single_count:].astype(str)])
    margins = effects + 0.5 * X.x0
    if task == "regression":
        model = hb.Regressor().fit(X, margins + 0.5 * rng.normal(size=1500)).model_
    else:
        model = hb.Classifier().fit(X, draw_labels(rng, margins)).model_
    difference = model.predict(X.assign(shop="new"), raw=True) - model.predict(X, raw=True)
    assert abs(difference.mean()) < 0.35 * effects.std()


@pytest.fixture(scope="module", params=[("default", 1), ("default", 0), ("plain", 1)], ids=str)
def scorecard_and_rows(request, tmp_path_factory):
    """Training has no blank, no rare level and no -8."""
    (mode, bad_label), rng = request.param, np.random.default_rng(5)
    X, levels = make_numbers(rng, 2500), rng.integers(0, 9, 2500)
    is_bad = draw_labels(rng, X.x0 - X.x1 + X.x2 * 0.7 + 0.3 * levels - 3.5)
    X = X.assign(region=levels.astype(str), x1=X.x1.mask(rng.random(2500) < 0.05, -9))
    classifier = hb.Classifier(
        n_estimators="auto" if mode == "default" else 60,
        special_values={"x1": {-9: "no record", -8: "refused"}},
    ).fit(X, is_bad if bad_label else 1 - is_bad)
    model = reload_model(classifier.model_, tmp_path_factory.mktemp("scorecard"))
    return credit.Scorecard(model, bad_label=bad_label), X


UNLEARNED_VALUES = [
    {"x0": np.nan},
    {"x1": np.nan},
    {"x1": -8.0},
    {"region": "new"},
    {"region": None},
    {"x0": np.nan, "x1": np.nan, "x2": np.nan, "region": None},
]


def test_scorecard_puts_unlearned_values_on_the_riskier_side(scorecard_and_rows):
    scorecard, X = scorecard_and_rows
    for values in UNLEARNED_VALUES:
        assert scorecard.score(X.assign(**values)).mean() < scorecard.score(X).mean() - 5, values


def test_scorecard_scores_learned_values_as_the_model_does(scorecard_and_rows):
    scorecard, X = scorecard_and_rows
    rows = X.assign(x0=X.x0.to_numpy()[::-1], region=np.roll(X.region, 1))
    expected = scorecard.intercept + scorecard.slope * scorecard.model.predict(rows, raw=True)
    np.testing.assert_allclose(scorecard.score(rows), expected, atol=1e-8)


@pytest.mark.parametrize(("dialect", "run"), [("duckdb", run_duckdb), ("sqlite", run_sqlite)])
def test_scorecard_sql_agrees_on_unlearned_values(scorecard_and_rows, dialect, run, tmp_path):
    scorecard, X = scorecard_and_rows
    rows = pd.concat([X[:5].assign(**values) for values in UNLEARNED_VALUES], ignore_index=True)
    scorecard.export(tmp_path / "card.sql", dialect=dialect)
    actual = run((tmp_path / "card.sql").read_text(), rows)["score"]
    np.testing.assert_allclose(actual, scorecard.score(rows), atol=1e-6)
