import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from forests import SHAPES, random_frame, random_model
from numpy.testing import assert_allclose, assert_array_equal
from shapley_oracle import brute_force

import hornbeam as hb
from hornbeam.data.columns import Column
from hornbeam.data.schema import Schema
from hornbeam.errors import DataError, ParameterError
from hornbeam.explain import population
from hornbeam.model.forest import Forest

KINDS = {
    "one output": {},
    "multiclass": {"n_outputs": 3},
    "vector leaves": {"n_outputs": 2, "vector_leaves": True},
}


def small_model(seed, **options):
    return random_model(seed, **{"n_rounds": 2, "n_numbers": 2, "max_leaves": 14} | options)


def with_forest(model, **changes):
    return replace(model, forest=replace(model.forest, **changes))


def assert_is_brute_force(model, X, background=None):
    base, values, pairs = brute_force(model, X, background)
    plain = model.explain(X, background=background)
    full = model.explain(X, background=background, interactions=True)
    assert plain.interactions is None
    for found in (plain, full):
        assert_allclose(np.atleast_1d(found.base_value), base, atol=1e-12)
        assert_allclose(found.values.reshape(values.shape), values, atol=1e-12)
    assert_allclose(full.interactions.reshape(pairs.shape), pairs, atol=1e-12)


def assert_sums_to_margin(model, X, explanation, offset=None):
    margins = model.predict(X, raw=True, offset=offset)
    total = explanation.base_value + explanation.values.sum(axis=1)
    assert_allclose(total, margins, rtol=0, atol=1e-12 * np.abs(margins).max())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("n_background", [0, 7])
def test_values_and_interactions_equal_brute_force(kind, shape, n_background):
    seed = SHAPES.index(shape) + 10 * list(KINDS).index(kind)
    model = small_model(seed, shape=shape, **KINDS[kind])
    background = random_frame(model, n_background, 1) if n_background else None
    assert_is_brute_force(model, random_frame(model, 75), background)


@pytest.mark.parametrize("n_rows", [1, 200])
def test_long_category_lists(n_rows):
    model = small_model(3, n_categories=400)
    assert_is_brute_force(model, random_frame(model, n_rows), random_frame(model, 70, 1))


@pytest.mark.parametrize("listed", [np.arange(-1, 63), np.arange(-3, 20), np.arange(20) / 2])
def test_a_long_list_of_exceptions_matches_only_its_own_values(listed):
    model = random_model(0, n_rounds=1, max_leaves=2, n_numbers=1, plain=True)
    model = with_forest(model, exception_start=[0, *[len(listed)] * 3], exceptions=listed)
    X = np.r_[np.arange(-5, 70, 0.25), 1e-20, 1e300, np.inf, -np.inf, np.nan][:, None]
    assert_is_brute_force(model, X)


@pytest.mark.parametrize("seed", range(4))
def test_nodes_that_no_training_row_reached(seed):
    model = small_model(seed, max_leaves=20)
    empty = np.random.default_rng(seed).random(len(model.forest.cover)) < 0.4
    model = with_forest(model, cover=np.where(empty, 0, model.forest.cover))
    assert_is_brute_force(model, random_frame(model, 40))


def test_a_chain_40_deep_equals_brute_force():
    model = small_model(5, shape="chain", max_leaves=41, n_rounds=1, n_numbers=4)
    assert_is_brute_force(model, random_frame(model, 30))


def test_the_worked_game_of_two_players():
    forest = Forest(
        base_margin=[0.0],
        tree_start=[0, 7],
        tree_output=[0],
        feature=[0, 1, 1, -1, -1, -1, -1],
        threshold=np.full(7, 0.5),
        missing_left=np.zeros(7),
        left=[1, 3, 5, -1, -1, -1, -1],
        right=[2, 4, 6, -1, -1, -1, -1],
        gain=np.zeros(7),
        cover=np.ones(7),
        value=np.array([[0, 0, 0, 2, 3, 6, 9]]).T,
        exception_start=np.zeros(8),
        exceptions=[],
    )
    model = hb.Model(Schema((Column(0), Column(1)), False), forest, "squared_error", "identity")
    explanation = model.explain([[1, 1]], background=[[0, 0]])
    assert explanation.base_value == 2
    assert_allclose(explanation.values, [[5, 2]])


def every_row_reaches_the_bottom(model):
    """Rows of NaN follow a chain to its end, so that all of its columns matter."""
    forest = model.forest
    left = forest.tree_start[forest.tree_of_nodes()] + forest.left
    return with_forest(model, missing_left=forest.feature[left] >= 0)


@pytest.mark.parametrize("depth", [40, 150])
@pytest.mark.parametrize("n_background", [0, 5])
def test_deep_trees_sum_to_the_margin(depth, n_background):
    options = {"shape": "chain", "max_leaves": depth + 1, "n_numbers": 300, "plain": True}
    model = every_row_reaches_the_bottom(random_model(depth, n_rounds=2, **options))
    X = random_frame(model, 20)
    X.iloc[:10] = X.iloc[:10].mask(np.random.default_rng(0).random((10, 300)) < 0.99)
    background = random_frame(model, n_background, 1) if n_background else None
    assert_sums_to_margin(model, X, model.explain(X, background=background))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_scale_of_covers_changes_nothing(scale):
    model = small_model(1)
    X = random_frame(model, 10)
    scaled = with_forest(model, cover=model.forest.cover * scale)
    assert_allclose(scaled.explain(X).values, model.explain(X).values, atol=1e-14)


def test_a_prepared_background_gives_the_same_values_with_tables_or_without(monkeypatch):
    model = random_model(2, max_leaves=40, n_outputs=2)
    X, rows = random_frame(model, 3), random_frame(model, 500, 1)
    expected = model.explain(X, background=rows, interactions=True).interactions.sum(axis=2)
    for table_cells, routing_cells in [(2**24, 2**23), (3000, 2**13), (0, 2**12)]:
        monkeypatch.setattr(population, "_TABLE_CELLS", table_cells)
        monkeypatch.setattr(population, "_ROUTING_CELLS", routing_cells)
        found = model.explain(X, background=model.prepare_background(rows))
        assert_allclose(found.values, expected, atol=1e-12)
        assert_sums_to_margin(model, X, found)


def test_a_background_survives_pickling_and_changes_to_its_source():
    model = small_model(0, plain=True)
    X, rows = np.random.default_rng(0).normal(size=(2, 20, 2))
    prepared = model.prepare_background(rows)
    expected = model.explain(X, background=prepared, interactions=True)
    rows[:] = 0
    for twin, background in (
        pickle.loads(pickle.dumps((model, prepared))),
        copy.deepcopy((model, prepared)),
    ):
        found = twin.explain(X, background=background, interactions=True)
        assert_array_equal(found.interactions, expected.interactions)
        assert_allclose(twin.explain(X, background=background).values, expected.values, atol=1e-13)
    assert_array_equal(pickle.loads(pickle.dumps(expected)).values, expected.values)


def test_unusable_backgrounds_are_refused():
    model = small_model(0)
    X = random_frame(model, 4)
    with pytest.raises(DataError, match="background has no rows"):
        model.explain(X, background=X[:0])
    with pytest.raises(DataError, match=r"background.*lacks.*city"):
        model.explain(X, background=X.drop(columns="city"))
    with pytest.raises(ParameterError, match="another model"):
        model.explain(X, background=small_model(1).prepare_background(X))


@pytest.mark.parametrize("layout", [scipy.sparse.csr_matrix, scipy.sparse.csc_array])
def test_sparse_rows_are_explained_like_dense_ones(layout):
    model = random_model(4, plain=True, n_numbers=60)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 60)) * (rng.random((700, 60)) < 0.2)
    assert_array_equal(model.explain(layout(X)).values, model.explain(X).values)
    assert_array_equal(
        model.explain(layout(X), background=layout(X[:90])).values,
        model.explain(X, background=X[:90]).values,
    )


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_an_offset_is_part_of_the_base_value(n_outputs):
    model = replace(small_model(0, n_outputs=n_outputs), needs_offset=True)
    X, offset = random_frame(model, 6), np.random.default_rng(0).normal(size=(6, n_outputs))
    for background in (None, X[:3]):
        explanation = model.explain(X, offset=offset, background=background)
        assert_sums_to_margin(model, X, explanation, offset)
    with pytest.raises(DataError, match="offset"):
        model.explain(X)


@pytest.mark.parametrize("options", [{"n_rounds": 0}, {"max_leaves": 1}])
@pytest.mark.parametrize("n_rows", [0, 3])
def test_models_without_splits_and_tables_without_rows(options, n_rows):
    model = small_model(0, **options)
    rows = random_frame(model, 3)
    for background in (None, rows):
        for interactions in (False, True):
            found = model.explain(rows[:n_rows], background=background, interactions=interactions)
            assert_array_equal(found.values, np.zeros((n_rows, 5)))
            assert found.base_value == pytest.approx(model.predict(rows)[0])


def test_values_depend_on_neither_threads_nor_batches():
    model = random_model(6)
    X = random_frame(model, 1500)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n_jobs: model.explain(X, n_jobs=n_jobs).values, [1, 2] * 2))
    for values in results:
        assert_array_equal(values, results[0])
    assert_array_equal(model.explain(X[777:778]).values, results[0][777:778])


def test_explaining_does_not_keep_a_model_alive():
    model = small_model(0)
    model.explain(random_frame(model, 1))
    forest = weakref.ref(model.forest)
    del model
    gc.collect()
    assert forest() is None


@pytest.mark.parametrize("policy", ["depthwise", "lossguide"])
def test_values_and_interactions_agree_with_xgboost(policy, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 8)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] > rng.normal(size=600)
    X[rng.random(X.shape) < 0.1] = np.nan
    settings = {"objective": "binary:logistic", "grow_policy": policy, "nthread": 1}
    booster = xgboost.train(settings, xgboost.DMatrix(X, y), 10)
    booster.save_model(tmp_path / "model.json")
    found = hb.load(tmp_path / "model.json").explain(X, interactions=True)
    expected = booster.predict(xgboost.DMatrix(X), pred_interactions=True)
    assert_allclose(found.interactions, expected[:, :-1, :-1], atol=1e-5)
    assert_allclose(found.base_value, expected[:, -1, -1], atol=1e-5)


def test_a_feature_of_three_columns_is_shared_among_all_three():
    class Sum:
        columns = (2, 0, 1)

        def compute(self, columns):
            return sum(columns)

    model = small_model(1, n_numbers=5, plain=True, n_rounds=4)
    model = replace(model, schema=Schema(model.schema.columns[:4], False, (Sum(),)))
    X = np.random.default_rng(0).normal(size=(20, 4))
    assert_is_brute_force(model, X)
    splits = np.bincount(model.forest.feature + 1)[1:]
    assert_allclose(
        list(model.importance("split").values()), splits[:4] + splits[4] / 3 * np.r_[1, 1, 1, 0]
    )


def test_a_dict_is_explained_as_one_row():
    model = random_model(7)
    X = random_frame(model, 20)
    rows = [model.explain(row).values for row in X.to_dict("records")]
    assert_array_equal(np.concatenate(rows), model.explain(X).values)
