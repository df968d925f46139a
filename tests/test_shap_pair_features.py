"""SHAP values over the user's columns, for models with features of several columns."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from forests import SHAPES, random_frame
from numpy.testing import assert_allclose, assert_array_equal
from pair_models import add_reference_values, build_pair_model
from shapley_oracle import brute_force
from test_shap_values import KINDS, assert_is_brute_force, assert_sums_to_margin, with_forest

import hornbeam as hb
from hornbeam import credit
from hornbeam.data.arithmetic import Arithmetic
from hornbeam.data.columns import Column
from hornbeam.data.hashed import CombinationLookup, Term
from hornbeam.data.schema import Schema
from hornbeam.errors import ParameterError
from hornbeam.explain import assignment_search, combined_splits
from hornbeam.explain.paths import MAX_DEPTH
from hornbeam.model.forest import LEAF, Forest

FIXTURES = Path(__file__).parent / "fixtures" / "cc75bbf"


def build_chain(features, column_count, derived=()):
    """One tree whose splits, on ``features``, each have a leaf as the left child."""
    rng, node_count = np.random.default_rng(0), 2 * len(features) + 1
    feature, left = np.full((2, node_count), LEAF)
    feature[:-1:2], left[:-1:2] = features, np.arange(1, node_count, 2)
    forest = Forest(
        base_margin=[0.0],
        tree_start=[0, node_count],
        tree_output=[0],
        feature=feature,
        threshold=np.linspace(-3, -1, node_count),
        missing_left=np.zeros(node_count),
        left=left,
        right=np.where(left == LEAF, LEAF, left + 1),
        gain=np.zeros(node_count),
        cover=np.where(left == LEAF, 1, node_count - np.arange(node_count)),
        value=rng.normal(size=(node_count, 1)),
        exception_start=np.zeros(node_count + 1),
        exceptions=[],
    )
    schema = Schema(tuple(map(Column, range(column_count))), False, tuple(derived))
    return hb.Model(schema, forest, "squared_error", "identity")


def compute_relative_gap(model, X):
    """The distance of path-dependent from interventional values, as a share of the latter."""
    expected = model.explain(X[:60], background=X[:500]).values
    return np.abs(model.explain(X[:60]).values - expected).sum() / np.abs(expected).sum()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_interventional_values_equal_brute_force(kind, shape):
    seed = SHAPES.index(shape) + 10 * list(KINDS).index(kind)
    model = build_pair_model(seed, with_combination=True, shape=shape, **KINDS[kind])
    assert_is_brute_force(model, random_frame(model, 20), random_frame(model, 37, 1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", ["leafwise", "chain"])
def test_path_dependent_values_equal_the_documented_game(kind, shape):
    seed = len(kind + shape)
    model = build_pair_model(seed, shape == "chain", shape=shape, n_rounds=1, **KINDS[kind])
    model = add_reference_values(model, random_frame(model, 100, 1))
    # The brute force is slow, so it checks the last rows of several SIMD groups only.
    X = random_frame(model, 35)
    assert_is_brute_force(model, X[-2:])
    assert_array_equal(model.explain(X).values[-2:], model.explain(X[-2:]).values)


@pytest.mark.parametrize("seed", range(2))
def test_reference_values_reach_nodes_without_cover(seed):
    model = build_pair_model(seed, n_rounds=1, max_leaves=20)
    is_empty = np.random.default_rng(seed).random(len(model.forest.cover)) < 0.4
    model = with_forest(model, cover=np.where(is_empty, 0, model.forest.cover))
    model = add_reference_values(model, random_frame(model, 100, 1))
    assert_is_brute_force(model, random_frame(model, 3))


def test_a_pair_without_reference_values_is_divided_equally():
    model = build_chain([2, 2, 2], 2, [Arithmetic((0, 1), "-", (1.0, 1.0))])
    X = np.random.default_rng(0).normal(size=(20, 2))
    explanation = model.explain(X)
    assert_allclose(explanation.values.T, [(model.predict(X) - explanation.base_value) / 2] * 2)


def test_a_column_that_never_changes_an_outcome_gets_no_credit():
    derived = [Arithmetic((0, 1), "+", (1.0, 1e12))]
    X = np.random.default_rng(0).normal(-1, size=(200, 3))
    model = add_reference_values(build_chain([0, 3, 2, 3, 0, 3], 3, derived), X)
    for background in (None, X):
        explanation = model.explain(X, background=background, interactions=True)
        assert_allclose(explanation.values[:, 1], 0, atol=1e-13)
        assert_allclose(explanation.interactions[:, 1], 0, atol=1e-13)
        assert_sums_to_margin(model, X, explanation)


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_background_of_several_batches(is_kept, monkeypatch):
    if not is_kept:
        monkeypatch.setattr(combined_splits, "_MAX_PREPARED_BYTES", 0)
    model = build_pair_model(3, with_combination=True)
    X, rows = random_frame(model, 2), random_frame(model, 7168 if is_kept else 3600, 1)
    background = model.prepare_background(rows)
    assert len(background.batches or ()) == 2 * is_kept
    expected = brute_force(model, X, rows)[1][..., 0]
    assert_allclose(model.explain(X, background=background).values, expected, atol=1e-12)


def test_more_states_than_one_list_holds():
    pairs = [(0, 1), (2, 3), (4, 5), (6, 7), (1, 2), (5, 6)]
    derived = [Arithmetic(pair, "+", (1.0, 1.0)) for pair in pairs]
    model = build_chain([8, 9, 10, 11, 0, 12, 13], 8, derived)
    assert assignment_search.LIST_SIZE < 2**7
    X = np.random.default_rng(0).normal(-0.8, 1.5, (204, 8))
    assert_is_brute_force(model, X[:4], X[4:])


def test_interventional_values_depend_on_neither_threads_nor_input_form():
    model = build_pair_model(4)
    X = random_frame(model, 70).to_numpy(np.float64, na_value=np.nan, copy=True)
    X[np.random.default_rng(0).random(X.shape) < 0.3] = 0
    model = add_reference_values(model, X)
    sparse = scipy.sparse.csr_array(X)
    for background, sparse_background in ((None, None), (X, sparse)):
        expected = model.explain(X, background=background, n_jobs=1).values
        assert_array_equal(model.explain(sparse, background=sparse_background).values, expected)
        row = dict(zip(model.schema.names, X[41], strict=True))
        assert_array_equal(model.explain(row, background=background).values[0], expected[41])


def test_imported_catboost_combinations_equal_brute_force(tmp_path):
    catboost = pytest.importorskip("catboost")
    rng = np.random.default_rng(0)
    codes, number = rng.integers(0, 3, (600, 3)), rng.normal(size=600)
    X = pd.DataFrame(codes.astype(str), columns=["a", "b", "c"]).assign(number=number)
    y = (codes.sum(axis=1) % 3 == 0) ^ (codes[:, 0] == codes[:, 1]) ^ (number > 1)
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    peer = catboost.CatBoostClassifier(10, max_ctr_complexity=4, **options)
    peer.fit(pool := catboost.Pool(X, y.astype(int), cat_features=["a", "b", "c"]))
    peer.save_model(tmp_path / "model.json", format="json", pool=pool)
    model = hb.load(tmp_path / "model.json")
    assert max(len(feature.columns) for feature in model.schema.derived) > 2
    X.loc[[0, 10], "a"] = "unseen"
    assert_is_brute_force(model, X[:8], X[8:20])


def test_a_released_model_equals_brute_force():
    model, rows = hb.load(FIXTURES / "automatic.hbm"), pd.read_parquet(FIXTURES / "scoring.parquet")
    assert any(len(feature.columns) > 1 for feature in model.schema.derived)
    # Two rows that differ in six columns make a game that is small enough to enumerate.
    combined = [index for f in model.schema.derived if len(f.columns) > 1 for index in f.columns]
    players = list(dict.fromkeys(combined))[:6]
    row, other = (
        rows[model.schema.names][:1],
        rows[model.schema.names][1:2].set_axis(rows.index[:1]),
    )
    coalitions = np.arange(2 ** len(players))
    mixes = pd.concat([row] * len(coalitions), ignore_index=True)
    for bit, index in enumerate(players):
        both = pd.concat([other.iloc[:, index], row.iloc[:, index]], ignore_index=True)
        mixes.isetitem(index, both.take(coalitions >> bit & 1).array)
    margins, expected = model.predict(mixes, raw=True), np.zeros(row.shape[1])
    sizes = np.bitwise_count(coalitions)
    for bit, index in enumerate(players):
        absent = coalitions[coalitions >> bit & 1 == 0]
        gains = margins[absent | 1 << bit] - margins[absent]
        expected[index] = (np.bincount(sizes[absent], gains) / np.bincount(sizes[absent])).mean()
    model, background = pickle.loads(pickle.dumps((model, model.prepare_background(mixes[:1]))))
    assert_allclose(model.explain(row, background=background).values[0], expected, atol=1e-10)


def test_reason_codes_of_a_default_fit_equal_brute_force():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (4000, 4))
    model = hb.Classifier().fit(X, (X[:, 0] > X[:, 1]) ^ (X[:, 2] - X[:, 3] > 0.3)).model_
    assert any(len(feature.columns) > 1 for feature in model.schema.derived)
    card = credit.Scorecard(model, population=X[:9])
    losses = -card.slope * brute_force(model, X[20:26], X[:9])[1][..., 0]
    for row, expected, reasons in zip(X[20:], losses, card.reasons(X[20:26]), strict=False):
        assert card.reasons_one(row) == reasons
        assert {reason.column: reason.points for reason in reasons} == pytest.approx(
            {index: loss for index, loss in enumerate(expected) if loss > 1e-9}
        )


def test_path_dependent_values_of_a_default_fit_are_close_to_interventional_ones():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (4000, 4))
    y = X[:, 0] / X[:, 1] + (X[:, 2] - X[:, 3] > 0.3) + rng.normal(0, 0.1, 4000)
    model = add_reference_values(hb.Regressor().fit(X, y).model_, X)
    plain = hb.train(hb.Dataset(X, y), n_estimators=100, learning_rate=0.1)
    assert model.schema.derived
    assert not plain.schema.derived
    assert compute_relative_gap(model, X) < min(0.15, compute_relative_gap(plain, X) + 0.06)


@pytest.mark.parametrize("column_count", [3, 20_000])
def test_a_tree_of_depth_20000_is_refused_with_little_memory(column_count):
    model = build_chain(np.arange(20_000) % column_count, column_count)
    X = np.zeros((1, column_count))
    tracemalloc.start()
    try:
        for options in ({}, {"background": X}, {"interactions": True}):
            with pytest.raises(ParameterError, match=r"depth at most 1024.* depth 20000"):
                model.explain(X, **options)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("column_count", [3, 100])
def test_a_tree_at_the_depth_limit_sums_to_the_margin(column_count):
    derived = [Arithmetic((0, 1), "*", (1.0, 1.0))]
    model = build_chain(np.arange(MAX_DEPTH) % (column_count + 1), column_count, derived)
    X = np.random.default_rng(0).normal(1, size=(10, column_count))
    model = add_reference_values(model, X)
    for background in (None, X - 0.5):
        assert_sums_to_margin(model, X, model.explain(X, background=background))


def test_too_many_combined_columns_are_refused_with_a_background():
    X = np.zeros((1, 26))
    pairs = [Arithmetic((index, index + 1), "+", (1.0, 1.0)) for index in range(0, 26, 2)]
    with pytest.raises(ParameterError, match="at most 24 distinct columns"):
        build_chain(np.arange(26, 39), 26, pairs).explain(X, background=X)
    terms = tuple(Term(index, np.array([1]), 0.0) for index in range(13))
    wide = CombinationLookup(terms, "count", np.arange(2), np.ones(2), 0.0)
    with pytest.raises(ParameterError, match=r"at most 12 columns.* one of 13"):
        build_chain([26], 26, [wide]).explain(X, background=X)
    model = build_chain(np.arange(26, 38), 26, pairs)
    assert_array_equal(model.explain(X, background=X).values, X)
