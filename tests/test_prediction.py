"""Every fast predictor equals the plain walk, bit for bit."""

import copy
import dataclasses
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from forests import SHAPES, numeric_model, random_frame, random_model

from hornbeam.errors import DataError, ParameterError
from hornbeam.formats.trees import assemble, one_output_each, trees_of
from hornbeam.model import chunks
from hornbeam.model.crowns import CROWN, DEEP, TABLE
from hornbeam.model.forest import LEAF
from hornbeam.model.fusing import fuse_rounds
from hornbeam.model.predictor import Predictor
from hornbeam.model.scoring import Scorer
from hornbeam.model.walk import walk_leaves, walk_margins

KINDS = {
    "small": {},
    "multiclass": {"n_outputs": 3},
    "short vectors": {"n_outputs": 2, "vector_leaves": True},
    "long vectors": {"n_outputs": 9, "vector_leaves": True},
    "no trees": {"n_rounds": 0},
    "single leaves": {"max_leaves": 1},
    "stumps": {"max_leaves": 2, "n_rounds": 600},
    "full crown": {"max_leaves": 256, "n_rounds": 2},
    "large": {"max_leaves": 1500, "n_rounds": 2, "decimals": 5},
    "large vectors": {"max_leaves": 400, "n_rounds": 2, "n_outputs": 5, "vector_leaves": True},
    "many thresholds": {
        "max_leaves": 64,
        "n_rounds": 80,
        "decimals": 6,
        "n_numbers": 1,
        "plain": True,
    },
    "many lists": {"max_leaves": 64, "n_rounds": 40, "n_categories": 300, "n_numbers": 1},
}


def walked(model, X, n_rounds=None):
    forest = model.forest if n_rounds is None else model.forest.head(n_rounds)
    margins = walk_margins(forest, model.schema.encode(X))
    return margins[:, 0] if margins.shape[1] == 1 else margins


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def assert_equals_walk(model, frame):
    expected = walked(model, frame)
    for n_rows in (0, 1, 32, 33, 257, len(frame)):
        assert_same(model.predict(frame[:n_rows], raw=True), expected[:n_rows])
    assert_same(model.leaves(frame), walk_leaves(model.forest, model.schema.encode(frame)))
    rows = frame[:60].to_dict("records")
    assert_same(np.array([model.predict_one(row, raw=True) for row in rows]), expected[:60])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", KINDS)
def test_equals_the_walk(shape, kind):
    model = random_model(len(kind), shape=shape, **KINDS[kind])
    assert_equals_walk(model, random_frame(model, 700))


@pytest.mark.parametrize("seed", range(20))
def test_equals_the_walk_with_any_threshold_list_and_cover(seed):
    """Files may hold what no fit gives: lists of any numbers, and covers that do not add up."""
    rng = np.random.default_rng(seed)
    model = random_model(seed, max_leaves=[8, 300][seed % 2], n_rounds=3)
    values = np.array([-np.inf, -1e308, -1, -5e-324, 0, 5e-324, 0.5, 1, 2, 2.5, 1e308, np.inf])
    n_nodes = len(model.forest.left)
    listed = rng.random((n_nodes, len(values))) < 0.3 * rng.integers(2, size=(n_nodes, 1))
    forest = dataclasses.replace(
        model.forest,
        threshold=rng.choice([*values, -0.0], n_nodes),
        cover=rng.integers(3, size=n_nodes),
        exception_start=np.append(0, listed.sum(axis=1).cumsum()),
        exceptions=values[listed.nonzero()[1]],
    )
    forest.validate(model.schema.n_features)
    model = dataclasses.replace(model, forest=forest)
    assert_equals_walk(model, random_frame(model, 400, seed))


@pytest.mark.parametrize("change", [None, "threshold", "missing_left", "exceptions"])
def test_trees_that_differ_only_in_their_leaves_are_taken_as_one(change):
    model = random_model(0, n_outputs=3, vector_leaves=True)
    trees = one_output_each(trees_of(model.forest), np.zeros(3))
    forest = assemble(trees, model.forest.base_margin, model.schema.n_features, 3)
    if change:
        array = getattr(forest, change).copy()
        array[-1] = array[-1] + 0.5 if change == "exceptions" else not array[-1]
        forest = dataclasses.replace(forest, **{change: array})
    assert fuse_rounds(forest).n_trees == (18 if change else 6)
    model = dataclasses.replace(model, forest=forest)
    frame = random_frame(model, 300)
    assert_equals_walk(model, frame)
    assert_same(model.predict(frame, raw=True, n_rounds=2), walked(model, frame, 2))


def test_a_hundred_thousand_categories():
    model = random_model(0, n_categories=100_000, n_numbers=1, n_rounds=4)
    frame = random_frame(model, 3000)
    assert_equals_walk(model, frame)
    assert_same(model.predict(frame.astype({"city": "category"})), model.predict(frame))


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"shape": "symmetric", "max_leaves": 64}, TABLE),
        ({"shape": "symmetric", "max_leaves": 1024}, TABLE),
        ({"max_leaves": 64}, CROWN),
        ({"max_leaves": 257}, DEEP),
    ],
)
def test_each_shape_gets_its_layout(options, kind):
    assert kind in random_model(0, **options)._predictor._crowns.trees["kind"]


@pytest.mark.parametrize("link", ["identity", "logit", "log", "softmax", "sorted"])
def test_batch_size_threads_and_single_rows_change_no_bit(link, monkeypatch):
    model = random_model(1, link=link, n_outputs=11 if link in ("softmax", "sorted") else 1)
    frame = random_frame(model, 3000)
    whole = model.predict(frame, n_jobs=1)
    offset = np.random.default_rng(0).normal(size=whole.shape)
    shifted = model.predict(frame, offset=offset)
    for at, row in enumerate(frame[:200].to_dict("records")):
        assert_same(model.predict_one(row), whole[at])
        assert_same(model.predict_one(row, offset=offset[at].tolist()), shifted[at])
    monkeypatch.setattr("hornbeam.runtime.threads.usable_cores", lambda: 8)
    monkeypatch.setattr("hornbeam.model.predictor._NANOSECONDS_WORTH_A_THREAD", 1)
    leaves = model.leaves(frame)
    for rows in (300, 2000, 4000):
        monkeypatch.setattr(chunks, "_MAX_ROWS", rows)
        for n_jobs in (1, 3, -1):
            assert_same(model.predict(frame, n_jobs=n_jobs), whole)
            assert_same(model.predict(frame, offset=offset, n_jobs=n_jobs), shifted)
            assert_same(model.leaves(frame, n_jobs=n_jobs), leaves)


@pytest.mark.parametrize("averaged", [False, True])
@pytest.mark.parametrize("n_rounds", [0, 1, np.int64(5), 6])
def test_first_rounds(averaged, n_rounds):
    model = random_model(2, n_outputs=2)
    model = dataclasses.replace(model, forest=dataclasses.replace(model.forest, averaged=averaged))
    frame = random_frame(model, 100)
    expected = walked(model, frame, n_rounds)
    assert_same(model.predict(frame, raw=True, n_rounds=n_rounds), expected)
    assert_same(model.predict_one(frame.iloc[3], raw=True, n_rounds=n_rounds), expected[3])
    assert_same(model.leaves(frame, n_rounds=n_rounds), model.leaves(frame)[:, : 2 * n_rounds])


@pytest.mark.parametrize(
    "settings",
    [{"n_rounds": bad} for bad in (-1, 7, 2.5, "2", True)] + [{"n_jobs": bad} for bad in (0, 1.5)],
)
def test_bad_settings_are_named(settings):
    model = random_model(0, plain=True)
    for method in (model.predict, model.leaves):
        with pytest.raises(ParameterError, match=next(iter(settings))):
            method(np.zeros((2, 4)), **settings)


def test_offset_is_needed_checked_and_left_unchanged():
    model = dataclasses.replace(random_model(0, plain=True), needs_offset=True)
    for n_rows in (3, 300):
        X, offset = np.zeros((n_rows, 4)), np.arange(float(n_rows))
        assert_same(model.predict(X, offset=offset), walked(model, X) + offset)
        assert_same(offset, np.arange(float(n_rows)))
        with pytest.raises(DataError, match="needs offset"):
            model.predict(X)
    assert model.predict_one(X[0], offset=2) == walked(model, X)[0] + 2
    for offset, fault in ((None, "needs offset"), (np.nan, "NaN"), ([1, 2], "one column for each")):
        with pytest.raises(DataError, match=fault):
            model.predict_one(X[0], offset=offset)


@pytest.mark.parametrize("n_rows", [5, 333])
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", ">f8", "i8", "u1", "?"])
def test_array_types_and_strides(dtype, n_rows):
    model = random_model(3, plain=True, n_rounds=30)
    X = np.abs(np.random.default_rng(0).normal(size=(2 * n_rows, 8))).astype(dtype)
    X.flags.writeable = False
    for view in (X[:n_rows, :4], X[::-2, ::2], np.asfortranarray(X[:n_rows, 4:])):
        expected = walked(model, np.array(view, np.float64))
        assert_same(model.predict(view), expected)
        assert model.predict_one(view[1]) == expected[1]


@pytest.mark.parametrize("form", ["csr_array", "csc_array", "csc_matrix", "coo_array"])
@pytest.mark.parametrize("options", [{"plain": True}, {"derived": False}, {"max_leaves": 400}])
def test_sparse_equals_dense(form, options, monkeypatch):
    monkeypatch.setattr(chunks, "_MAX_ROWS", 500)
    model = numeric_model(4, **options)
    X = random_frame(model, 1500).to_numpy(np.float64, na_value=np.nan, copy=True)
    X[np.random.default_rng(0).random(X.shape) < 0.6] = 0
    for n_rows in (0, 3, 1500):
        matrix = getattr(scipy.sparse, form)(X[:n_rows])
        assert_same(model.predict(matrix), walked(model, X[:n_rows]))
        assert_same(model.predict(X[:n_rows]), walked(model, X[:n_rows]))
        assert_same(model.leaves(matrix), model.leaves(X[:n_rows]))


@pytest.mark.parametrize("absent_is_missing", [False, True])
def test_a_few_sparse_rows_in_any_order_and_with_repeats(absent_is_missing):
    model = random_model(0, plain=True, n_rounds=40)
    schema = dataclasses.replace(model.schema, absent_is_missing=absent_is_missing)
    model = dataclasses.replace(model, schema=schema)
    for features in ([0, 1, 3], [3, 0, 1], [1, 1, 3]):
        matrix = scipy.sparse.csr_array(([0.5, -1.5, 1.0], features, [0, 0, 3]), shape=(2, 4))
        dense = matrix.toarray()
        dense[dense == 0] = np.nan if absent_is_missing else 0
        assert_same(model.predict(matrix, n_rounds=30), walked(model, dense, 30))


def test_sparse_indices_outside_the_shape_are_refused():
    matrix = scipy.sparse.csr_array(([1.0], [9], [0, 1]), shape=(1, 4))
    with pytest.raises(DataError, match="outside its shape"):
        random_model(0, plain=True).predict(matrix)


def memory_beyond_output(model, X):
    tracemalloc.start()
    result = model.predict(X, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak - result.nbytes


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        lambda X: X.astype(object),
        lambda X: pd.DataFrame(X, columns=random_model(0).schema.names).astype({"x0": "Int64"}),
        scipy.sparse.csr_array,
        scipy.sparse.csc_array,
    ],
)
def test_memory_does_not_grow_with_rows(convert, monkeypatch):
    monkeypatch.setattr(chunks, "_MAX_ROWS", 1024)
    model = numeric_model(0)
    X = np.random.default_rng(0).integers(3, size=(65_536, 7))
    model.predict(convert(X[:4096]))
    small, large = (memory_beyond_output(model, convert(X[:n_rows])) for n_rows in (4096, 65_536))
    assert large < small + 2 * len(X)


def test_ctrl_c_stops_a_long_batch(monkeypatch, ctrl_c):
    monkeypatch.setattr(chunks, "_MAX_ROWS", 256)
    model, margins, calls = random_model(0, plain=True), Predictor.margins, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 3:
            ctrl_c()
        return margins(*arguments)

    X = np.zeros((256 * 5000, 4), np.float32)
    expected = model.predict(X[:300])
    monkeypatch.setattr(Predictor, "margins", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.predict(X)
    assert len(calls) < 2500
    assert_same(model.predict(X[:300]), expected)


def test_threads_share_a_fresh_model():
    model = random_model(5, n_rounds=50)
    frames = [random_frame(model, n_rows, n_rows) for n_rows in (1, 20, 500, 2000) * 4]
    with ThreadPoolExecutor(8) as pool:
        for frame, result in zip(frames, pool.map(model.predict, frames), strict=True):
            assert_same(result, walked(model, frame))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_derives_its_own_layouts(clone):
    model = random_model(6)
    scorer = Scorer(model.schema, model.forest, model.objective, model.link)
    frame = random_frame(model, 100)
    expected, twin = scorer.predict(frame), clone(scorer)
    assert twin._predictor._paths.address != scorer._predictor._paths.address
    assert_same(twin.predict(frame), expected)


def goes_left(node, cell, column):
    if pd.isna(cell):
        return node.missing_left
    if node.categories_left is not None:
        return cell in node.categories_left if cell in column.categories else node.unseen_left
    if cell in column.special_values:
        return column.special_labels[column.special_values.index(cell)] in node.special_left
    return cell <= node.threshold


@pytest.mark.parametrize("options", [{}, {"n_outputs": 2}, {"n_outputs": 2, "vector_leaves": True}])
def test_the_table_of_nodes_is_enough_to_score(options):
    model = random_model(7, derived=False, **options)
    table, frame = pd.DataFrame(model.trees()), random_frame(model, 80)
    nodes = {(node.tree, node.node): node for node in table.itertuples()}
    columns = {column.name: column for column in model.schema.columns}
    expected = zip(model.leaves(frame), model.predict(frame, raw=True), strict=True)
    for row, (leaves, margin) in zip(frame.to_dict("records"), expected, strict=True):
        total = model.forest.base_margin.copy()
        for tree, leaf in enumerate(leaves):
            node, depth = nodes[tree, 0], 0
            while node.left != LEAF:
                left = goes_left(node, row[node.column], columns[node.column])
                node, depth = nodes[tree, node.left if left else node.right], depth + 1
            assert (node.node, node.depth) == (leaf, depth)
            if "value" in table:
                total[node.output] += node.value
            else:
                total += node.value_0, node.value_1
        assert (total == margin).all()


def test_the_table_of_nodes_names_derived_features_and_may_be_empty():
    assert "mean target by city and grade" in random_model(0, n_rounds=20).trees()["column"]
    assert {len(each) for each in random_model(0, n_rounds=0).trees().values()} == {0}
