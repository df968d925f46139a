"""On a device, predictions and leaves are the CPU's to the bit, and SHAP values to rounding."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from forests import SHAPES, numeric_model, random_frame, random_model
from pair_models import add_reference_values, build_pair_model
from sizes import size

import hornbeam as hb
from hornbeam.data.device_arrays import DeviceMatrix
from hornbeam.engines.cuda import planes, prediction
from hornbeam.errors import DataError, DeviceError, ParameterError
from hornbeam.model import chunks
from hornbeam.model.walk import walk_leaves
from hornbeam.runtime.cuda import count_cards, on_card, to_device

ROWS, EXPLAINED_ROWS, ROUNDS = size(21, 300_000), size(5, 3000), size(3, 100)
KINDS = {
    **{shape: {"shape": shape} for shape in SHAPES},
    "multiclass": {"n_outputs": 3},
    "vector leaves": {"n_outputs": 2, "vector_leaves": True, "link": "sorted"},
    "no trees": {"n_rounds": 0},
    "single leaves": {"max_leaves": 1},
    "stumps": {"max_leaves": 2, "n_rounds": size(30, 600), "link": "logit"},
    "many players": {"shape": "chain", "max_leaves": 25, "n_numbers": 30, "n_rounds": 1},
}
LARGE_KINDS = {
    "many planes": {"n_numbers": 150, "max_leaves": 40, "n_rounds": size(8, 100)},
    "many cuts": {"n_numbers": 1, "plain": True, "decimals": 6, "max_leaves": 120},
    "many lists": {"n_numbers": 1, "n_categories": 300, "max_leaves": 120},
}

assert_same = partial(np.testing.assert_array_equal, strict=True)
assert_close = partial(np.testing.assert_allclose, rtol=0, atol=1e-11, strict=True)


def model_of(kind):
    return random_model(len(kind), **{"n_rounds": ROUNDS} | (KINDS | LARGE_KINDS)[kind])


def numbers(model, n_rows):
    return random_frame(model, n_rows).to_numpy(np.float64, na_value=np.nan, copy=True)


def assert_scores_as_the_cpu(model, X, on_host=None, device="cuda"):
    on_host = X if on_host is None else on_host
    assert_same(model.predict(X, device=device), model.predict(on_host))
    few, expected = X[:EXPLAINED_ROWS], model.explain(on_host[:EXPLAINED_ROWS])
    assert_close(model.explain(few, device=device).values, expected.values)


@pytest.mark.parametrize("kind", KINDS | LARGE_KINDS)
def test_predictions_and_leaves(kind):
    model = model_of(kind)
    frame = random_frame(model, ROWS)
    assert_same(model.predict(frame, device="cuda"), model.predict(frame))
    walked = walk_leaves(model.forest, model.schema.encode(frame))
    assert_same(model.leaves(frame, device="cuda"), walked)


@pytest.mark.parametrize("kind", KINDS)
def test_values_and_interactions(kind):
    model = model_of(kind)
    frame = random_frame(model, EXPLAINED_ROWS)
    found, expected = (model.explain(frame, interactions=True, device=d) for d in ("cuda", "cpu"))
    assert_close(found.values, expected.values)
    assert_close(found.interactions, expected.interactions)
    assert_same(found.base_value, expected.base_value)


@pytest.mark.parametrize("kind", ["leafwise", "vector leaves"])
def test_pair_features_are_divided_as_on_the_cpu(kind, monkeypatch):
    model = build_pair_model(1, n_rounds=ROUNDS, **KINDS[kind])
    model = add_reference_values(model, random_frame(model, 200, 1))
    cover = model.forest.cover * (np.random.default_rng(0).random(len(model.forest.cover)) < 0.9)
    model = replace(model, forest=replace(model.forest, cover=cover))
    frame = random_frame(model, EXPLAINED_ROWS)
    monkeypatch.setattr(planes, "CHUNK_BYTES", size(20_000, 1 << 24))
    found, expected = (model.explain(frame, interactions=True, device=d) for d in ("cuda", "cpu"))
    assert_close(found.values, expected.values)
    assert_close(found.interactions, expected.interactions)


def test_nodes_that_no_training_row_reached():
    model = model_of("leafwise")
    cover = model.forest.cover * (np.random.default_rng(0).random(len(model.forest.cover)) < 0.6)
    model = replace(model, forest=replace(model.forest, cover=cover))
    assert_scores_as_the_cpu(model, random_frame(model, ROWS))


@pytest.mark.parametrize("averaged", [False, True])
def test_offsets_and_first_rounds(averaged):
    model = model_of("multiclass")
    model = replace(model, forest=replace(model.forest, averaged=averaged), needs_offset=True)
    frame, offset = random_frame(model, ROWS), np.random.default_rng(0).normal(size=(ROWS, 3))
    for n_rounds in (0, 2):
        for method in (partial(model.predict, raw=True, offset=offset), model.leaves):
            call = partial(method, frame, n_rounds=n_rounds)
            assert_same(call(device="cuda"), call())
    with pytest.raises(DataError, match="needs offset"):
        model.predict(frame, device="cuda")


def test_trees_that_are_fused_into_vector_leaves():
    one = model_of("symmetric")
    trees = one.forest.head(1).followed_by(one.forest.head(1))
    value = np.random.default_rng(0).normal(size=trees.value.shape)
    forest = replace(trees, base_margin=[0, 1], tree_output=[0, 1], trees_per_round=2, value=value)
    model, frame = replace(one, forest=forest), random_frame(one, ROWS)
    assert_scores_as_the_cpu(model, frame)
    assert_same(model.leaves(frame, device="cuda"), model.leaves(frame))


@pytest.mark.parametrize("options", [{"plain": True}, {}])
@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: X.astype(np.float32),
        scipy.sparse.csr_array,
        scipy.sparse.csc_matrix,
        lambda X: X[:0],
        lambda X: scipy.sparse.csr_array(X[:0]),
    ],
)
def test_forms_of_input(convert, options):
    model = numeric_model(1, n_rounds=ROUNDS, **options)
    X = numbers(model, ROWS)
    X[np.random.default_rng(0).random(X.shape) < 0.5] = 0
    assert_scores_as_the_cpu(model, convert(X))


def test_an_imported_model_whose_absent_entries_are_missing(tmp_path):
    random_model(2, plain=True, n_rounds=ROUNDS).export(tmp_path / "model.json", "xgboost")
    model = hb.load(tmp_path / "model.json")
    assert model.schema.absent_is_missing
    X = scipy.sparse.random_array((ROWS, 4), density=0.5, format="csr", rng=0)
    assert_scores_as_the_cpu(model, X)


@pytest.mark.parametrize("plain", [True, False])
def test_arrays_on_the_card_are_read_in_place(plain, monkeypatch):
    model = numeric_model(1, n_rounds=ROUNDS, plain=plain)
    X = numbers(model, 2 * ROWS)
    if plain:
        monkeypatch.delattr(DeviceMatrix, "fetch")
    assert_scores_as_the_cpu(model, to_device(X)[::2], X[::2])


def test_results_depend_on_neither_chunks_nor_threads(monkeypatch):
    model = model_of("stumps")
    frame = random_frame(model, size(600, ROWS))
    whole = model.explain(frame[:EXPLAINED_ROWS], device="cuda").values
    (tour,) = model._on_cards["cuda:0"].explainer._tours.values()
    assert len(tour.part_start) > 3
    monkeypatch.setattr(planes, "CHUNK_BYTES", size(1500, 1 << 20))
    monkeypatch.setattr(chunks, "_MAX_ROWS", size(32, 4096))
    assert_same(model.explain(frame[:EXPLAINED_ROWS], device="cuda").values, whole)
    assert_same(model.explain(frame.iloc[3].to_dict(), device="cuda").values, whole[3:4])
    call = partial(model.predict, frame, n_rounds=2, n_jobs=2)
    assert_same(call(device="cuda"), call())


def test_each_card_in_turn(monkeypatch):
    monkeypatch.setattr(chunks, "_MAX_ROWS", size(32, 4096))
    model = random_model(0, plain=True, n_rounds=1)
    X = numbers(model, size(300, ROWS))
    on_first = to_device(X)
    for card in range(count_cards()):
        assert_scores_as_the_cpu(model, on_first, X, f"cuda:{card}")
        with on_card(f"cuda:{card}"):
            assert_same(model.predict(X, device="cuda"), model.predict(X))
    assert len(model._on_cards) == count_cards()


def test_refusals(monkeypatch):
    model = model_of("leafwise")
    frame = random_frame(model, 2)
    with pytest.raises(ParameterError, match="background= is not available on a GPU"):
        model.explain(frame, background=frame, device="cuda")
    for method in (model.predict, model.leaves, model.explain):
        with pytest.raises(ParameterError, match="device"):
            method(frame, device="gpu")
        with pytest.raises(DeviceError, match="there is no cuda:999"):
            method(frame, device="cuda:999")
    monkeypatch.setattr(prediction, "_MOST_NODES", 5)
    with pytest.raises(ParameterError, match="too large for a GPU"):
        model.predict(frame, device="cuda")


def test_an_estimator_predicts_on_its_device_and_its_model_needs_none():
    X = np.random.default_rng(0).normal(size=(ROWS, 2))
    estimator = hb.Classifier(device="cuda")
    estimator.model_ = model = random_model(0, plain=True, n_numbers=2, link="logit")
    assert_same(estimator.predict_proba(to_device(X))[:, 1], model.predict(X))
    assert list(model._on_cards) == ["cuda:0"]
    program = (
        "import pickle, sys; model = pickle.load(sys.stdin.buffer).model_; "
        "print(model.predict_one([1, 2]), 'hornbeam.runtime.cuda' in sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program],
        input=pickle.dumps(estimator),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"},
    )
    assert printed.decode().split() == [repr(model.predict_one([1, 2])), "False"]
