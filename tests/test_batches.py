"""A dataset of batches against the same rows in memory."""

import errno
import gc
import itertools
import pickle
import stat
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
import scipy.sparse
from tables import FRAMES, named, numbers

import hornbeam as hb
from hornbeam.data import bins, columns
from hornbeam.data.batches import summaries

PLAIN = {"n_estimators": 5, "min_samples_leaf": 2}


def spans(n_rows, size):
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def streamed(size, X, y, cache_dir=None, **vectors):
    vectors |= {"X": X, "y": y}
    batches = [{name: each[rows] for name, each in vectors.items()} for rows in spans(len(y), size)]
    return hb.Dataset.from_batches(lambda: iter(batches), cache_dir)


def assert_same_model(ours, whole, **params):
    model, expected = (hb.train(each, **PLAIN | params) for each in (ours, whole))
    assert model.schema.columns == expected.schema.columns
    assert model.classes == expected.classes
    for field in ("feature", "threshold", "exceptions", "value", "cover", "base_margin"):
        np.testing.assert_array_equal(getattr(model.forest, field), getattr(expected.forest, field))
    return model


def mixed(n_rows=600):
    rng = np.random.default_rng(0)
    row = np.arange(n_rows)
    X = pd.DataFrame(
        {
            "amount": np.where(row < 200, np.nan, rng.normal(size=n_rows)),
            "town": np.where(row < 100, None, np.array([*"zyxwvu"])[row * 6 // n_rows]),
            "late": rng.choice([-1, 0, 1, 2, 999], n_rows),
            "branch": row // 50 % 7,
            "id": 2**60 + rng.permutation(n_rows),
            "seen": pd.to_datetime(1_700_000_000 * 10**9 + rng.permutation(n_rows)),
        }
    )
    y = X["amount"].fillna(1) + (X["town"] == "w") + (X["late"] == 999) + X["branch"] % 2
    return X, (y + (X["id"] > 2**60 + 99) + (X["seen"] > X["seen"].median())).to_numpy()


@pytest.mark.parametrize("size", [7, 100, 599, 600])
def test_any_batch_size_gives_the_model_in_memory(size):
    X, y = mixed()
    ours, whole = streamed(size, X, y), hb.Dataset(X, y)
    assert assert_same_model(ours, whole).schema.columns[4].knots
    assert_same_model(
        ours, whole, special_values={"late": [-1, 999]}, categorical_features=["branch"]
    )
    assert_same_model(ours, whole, max_bins=400, subsample=0.5, grow_policy="symmetric")


@pytest.mark.parametrize(
    "setting",
    [
        {"boosting": "dart"},
        {"boosting": "forest"},
        {"sampling": "goss"},
        {"objective": "absolute_error", "monotone_constraints": {"amount": 1}},
    ],
)
def test_other_techniques_give_the_model_in_memory(setting):
    X, y = mixed()
    assert_same_model(streamed(128, X, y), hb.Dataset(X, y), **setting)


@pytest.mark.parametrize(
    "cells",
    [
        [None, None, True, False, None, True],
        [1, 2, "x", "y", 1.5, None],
        [1, 2, 2**63 + 1, 2**63 + 2, None, None],
        [None, None, *np.array(["2020", "2021"], "M8[D]"), *np.array([1, 2], "M8[ns]")],
        [None] * 6,
    ],
)
@pytest.mark.parametrize("categorical", [[], [0]])
def test_python_objects_whose_type_shows_only_over_all_batches(cells, categorical):
    X, y = np.array(cells, object)[:, None], np.arange(6.0)
    categorical = [0] if "x" in cells else categorical
    settings = {"min_samples_leaf": 1, "categorical_features": categorical}
    assert_same_model(streamed(2, X, y), hb.Dataset(X, y), **settings)


def test_batches_may_differ_in_library_order_and_type():
    X, y = mixed()

    def batches():
        yield pd.DataFrame(), []
        for rows, make in zip(spans(600, 100), itertools.cycle(FRAMES.values())):
            part = pa.table(X[rows].astype({"late": float if rows.start % 200 else "int16"}))
            if rows.start == 0:
                part = part.set_column(0, "amount", pa.nulls(100))
            order = np.roll(X.columns, rows.start // 100).tolist()
            part = part.select(order)
            yield make(part.to_pandas() if make is pd.DataFrame else part), y[rows]
            yield X[:0], y[:0]

    assert_same_model(hb.Dataset.from_batches(batches), hb.Dataset(X, y), categorical_features=[2])


@pytest.mark.parametrize("form", [np.asfortranarray, scipy.sparse.csr_matrix, np.ma.masked_invalid])
def test_matrices(form):
    X, y = numbers()
    X = np.where(X > 2, np.nan, X * (X > 0))
    assert_same_model(streamed(64, form(X), y), hb.Dataset(X, y))


def test_a_batch_may_be_overwritten_by_the_next():
    X, y = numbers()

    def batches():
        buffer = np.empty((100, 5))
        for rows in spans(400, 100):
            buffer[:] = np.column_stack([X[rows], y[rows]])
            yield buffer[:, :4], buffer[:, 4]

    assert_same_model(hb.Dataset.from_batches(batches), hb.Dataset(X, y))


@pytest.mark.parametrize("weighted", [False, True])
def test_sampled_bins_are_those_in_memory_and_keep_rare_values(weighted, monkeypatch):
    monkeypatch.setattr(bins, "_SAMPLE_ROWS", 2_100)
    monkeypatch.setattr(bins, "_CELLS_A_PASS", 4_200)
    rng, n = np.random.default_rng(0), 60_000
    X = np.column_stack([rng.normal(size=n), rng.integers(9, size=n), np.zeros(n), np.arange(n)])
    X[np.arange(5, n, 5_000), 1] = 4.5
    X[::101, 2] = rng.random(595)
    y = X[:, 0] + 1e6 * (X[:, 1] == 4.5) + 9 * X[:, 2] + X[:, 3] / n
    weights = {"sample_weight": rng.integers(1, 4, n)} if weighted else {}
    for size in (999, 25_000):
        model = assert_same_model(streamed(size, X, y, **weights), hb.Dataset(X, y, **weights))
    assert {4.25, 4.75} <= set(model.forest.threshold)


def test_a_sketch_that_is_pruned_still_gives_even_bins(monkeypatch):
    monkeypatch.setattr(summaries, "_MOST_VALUES", 400)
    values = np.random.default_rng(0).random(50_000)
    tally = summaries.Tally(columns.Column("a"), 10, is_sampled=True)
    for rows in spans(len(values), 1000):
        tally.add(values[rows], None, np.arange(0))
    sketch = tally.of_all_rows()
    assert len(sketch.values) <= 400
    for value in np.linspace(0, 1, 11):
        assert 0 <= (values <= value).sum() - sketch.rank(value) <= sketch.error < 5_000


def test_thinned_knots_do_not_depend_on_batches(monkeypatch):
    monkeypatch.setattr(columns, "_MOST_KNOTTED_VALUES", 50)
    X, y = mixed(9000)
    model = assert_same_model(streamed(1000, X, y), hb.Dataset(X, y))
    assert len(model.schema.columns[4].knots) == 49


def test_weights_offsets_groups_and_late_classes():
    X, amount = mixed()
    rng, row = np.random.default_rng(1), np.arange(600)
    y = np.where(row >= 500, "a", np.where(amount > 2, "b", "c"))
    # Two whole batches have no weight, and with them goes a category.
    weights = rng.random(600) * (row // 100 != 2) * (row % 9 > 0)
    ours, whole = streamed(50, X, y, sample_weight=weights), hb.Dataset(X, y, weights)
    assert "x" not in assert_same_model(ours, whole).schema.columns[1].categories
    assert_same_model(ours, whole, class_weight="balanced")
    assert_same_model(ours, whole, class_weight={"a": 0})

    groups, offset = np.array([f"q{each}" for each in row // 7 % 40]), rng.normal(size=600)
    whole = hb.Dataset(X, amount > 2, weights + 1, offset=offset, groups=groups, time=X["seen"])
    ours = hb.Dataset.from_batches(lambda: map(whole.take, spans(600, 100)))
    assert_same_model(ours, whole, objective="lambdarank")
    np.testing.assert_array_equal(ours.time, whole.time)


def test_several_targets_are_matched_by_name():
    X, y = numbers()
    Y = pd.DataFrame({"up": y, "down": -2 * y})
    batches = [(X[:100], Y[:100]), (X[100:], Y[100:][["down", "up"]])]
    assert_same_model(hb.Dataset.from_batches(lambda: batches), hb.Dataset(X, Y))


def test_as_an_evaluation_set():
    X, y = mixed()
    later = X[::-1][X.columns[::-1]]
    fits = [
        hb.Regressor(**PLAIN, categorical_method="target").fit(X, y, eval_set=[rows])
        for rows in (streamed(64, later, y[::-1]), (later, y[::-1]))
    ]
    assert fits[0].history_ == fits[1].history_
    with pytest.raises(hb.DataError, match=r"in eval_set.*lacks.*town"):
        hb.train(hb.Dataset(X, y), **PLAIN, eval_set=streamed(64, X.drop(columns="town"), y))


def test_continuing_a_model_with_new_categories():
    X, y = mixed()
    start = hb.train(hb.Dataset(X[:300], y[:300]), **PLAIN, categorical_features=["branch"])
    model = assert_same_model(streamed(64, X, y), hb.Dataset(X, y), init_model=start)
    assert len(model.schema.columns[3].categories) == 7


def test_the_automatic_mode_with_derived_features():
    rng = np.random.default_rng(0)
    X = named(rng.normal(size=(2500, 4))).assign(level=rng.choice([*"abcdefghijklmnop"], 2500))
    y = (X["a"] * X["b"] + (X["level"] < "h") + rng.normal(0, 0.1, 2500)).to_numpy()
    settings = {"max_leaves": 8, "learning_rate": 0.3}
    model = hb.train(streamed(300, X, y), **settings)
    expected = hb.train(hb.Dataset(X, y), **settings, categorical_method="auto")
    assert model.schema.derived
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))


def test_three_passes_serve_any_number_of_fits():
    X, y = numbers()
    passes = []
    dataset = hb.Dataset.from_batches(lambda: passes.append(1) or [(X, y)])
    for rate in (0.1, 0.2):
        hb.train(dataset, **PLAIN, learning_rate=rate)
    assert len(passes) == 3


@pytest.mark.parametrize(
    "setting",
    [
        {"tree_method": "exact"},
        {"tree_method": "approx"},
        {"categorical_method": "target"},
        {"boosting": "ordered"},
    ],
)
def test_what_needs_all_values_is_refused_by_name(setting):
    with pytest.raises(hb.ParameterError, match=f"{next(iter(setting))}=.*batches"):
        hb.train(streamed(100, *numbers()), **PLAIN, **setting)


def test_cross_validation_is_refused():
    with pytest.raises(hb.DataError, match=r"cv needs.*batches"):
        hb.cv(streamed(100, *numbers()), **PLAIN)


A = pd.DataFrame({"a": [1, 2], "b": [2**60, 2**60 + 1]})


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ((A.rename(columns={"b": "c"}), [0, 1]), r"batch 2.*lacks \['b'\] and adds \['c'\]"),
        ((np.zeros((2, 3)), [0, 1]), "batch 2, X has 3 columns, but 2"),
        ((A, [0]), "batch 2.*lengths"),
        ((A, [0, 1], [1, 1]), "batch 2, sample_weight has 1 column"),
        ((A, [0, 1], [1, -1]), "batch 2, sample_weight is negative"),
        ((A, [0, None]), "y contains NaN.*row 3"),
        ((A, ["no", "yes"]), "y mixes numbers"),
        (A, "batch 2, expected .* but got a DataFrame"),
        ({"X": A, "y": [0, 1], "weight": [1, 1]}, "batch 2, the keys"),
        ((A.assign(a=["x", "y"]), [0, 1]), "'a' mixes numbers"),
        ((A.assign(a=pd.Timestamp(0)), [0, 1]), "'a' has different types"),
        ((A.assign(b=[0.5, 1.5]), [0, 1]), "'b' holds integers too large"),
    ],
)
def test_batches_that_disagree_are_refused(second, message):
    with pytest.raises(hb.DataError, match=message):
        hb.train(hb.Dataset.from_batches(lambda: [(A, [0, 1]), second]), **PLAIN)


def test_no_rows_and_no_function_are_refused():
    for batches in ([], [(A[:0], [])], [(A, [0, 1], [0, 0])]):
        with pytest.raises(hb.DataError, match="no rows"):
            hb.Dataset.from_batches(batches.copy)
    with pytest.raises(hb.DataError, match="pass a function"):
        hb.Dataset.from_batches(iter([(A, [0, 1])]))


def cache_files(folder):
    """They have no names, so they are found among this process's maps."""
    gc.collect()
    return [each for each in psutil.Process().memory_maps(False) if str(folder) in each.path]


def interrupt(batches):
    yield batches[0]
    raise KeyboardInterrupt


CHANGES = {
    "fewer": lambda batches: batches[:-1],
    "exhausted": lambda batches: [],
    "more": lambda batches: batches + batches[:1],
    "shuffled": lambda batches: batches[::-1],
    "a number": lambda batches: [(X.replace({"late": {999: 998}}), y) for X, y in batches],
    "a category": lambda batches: [(X.replace({"town": {"u": "v"}}), y) for X, y in batches],
    "the target": lambda batches: [(X, -y) for X, y in batches],
    "interrupted": interrupt,
}


@pytest.mark.skipif(sys.platform != "linux", reason="looks at the process's maps")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("bad_pass", [2, 3])
def test_a_pass_that_fails_leaves_nothing_and_spoils_nothing(change, bad_pass, tmp_path):
    X, y = mixed()
    X = X.iloc[:, :4]
    batches, passes = [(X[rows], y[rows]) for rows in spans(600, 200)], itertools.count(1)
    (tmp_path / "mine").write_text("kept")
    dataset = hb.Dataset.from_batches(
        lambda: CHANGES[change](batches) if next(passes) == bad_pass else batches, tmp_path
    )
    before = len(cache_files(tmp_path))
    expected = (
        pytest.raises(KeyboardInterrupt)
        if change == "interrupted"
        else pytest.raises(hb.DataError, match="differs between passes")
    )
    with expected:
        hb.train(dataset, **PLAIN)
    assert len(cache_files(tmp_path)) == before
    assert not [each for each in psutil.Process().open_files() if str(tmp_path) in each.path]
    assert_same_model(dataset, hb.Dataset(X, y))
    assert [each.read_text() for each in tmp_path.iterdir()] == ["kept"]


@pytest.mark.skipif(sys.platform != "linux", reason="looks at the process's maps")
def test_the_cache_is_private_and_goes_with_the_dataset(tmp_path):
    folder = tmp_path / "new" / "cache"
    dataset = streamed(100, *numbers(), folder)
    before = len(cache_files(folder))
    model = hb.train(dataset, **PLAIN)
    assert len(cache_files(folder)) > before
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    del dataset
    assert not cache_files(folder)
    assert model.n_rounds == 5


FULL_DISK = """
import resource, signal, sys, numpy as np, hornbeam as hb
X = np.random.default_rng(0).random((4000, 100))
dataset = hb.Dataset.from_batches(lambda: [(X, X[:, 0])], sys.argv[1])
hb.train(hb.Dataset(X, X[:, 0]), n_estimators=1)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, -1))
try:
    hb.train(dataset, n_estimators=1)
except OSError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
print(hb.train(dataset, n_estimators=1).n_rounds)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
def test_a_disk_that_takes_no_more_is_a_clear_error(tmp_path):
    command = [sys.executable, "-c", FULL_DISK, tmp_path]
    message, rounds = subprocess.check_output(command, text=True).splitlines()
    assert f"[Errno {errno.EFBIG}]" in message
    assert f"bytes to the cache folder: '{tmp_path}'" in message
    assert (rounds, list(tmp_path.iterdir())) == ("1", [])


def test_a_copy_of_the_dataset_trains_alike():
    X, y = mixed()
    dataset = hb.Dataset.from_batches([(X[:99], y[:99]), (X[99:], y[99:])].copy)
    hb.train(dataset, **PLAIN)
    assert_same_model(pickle.loads(pickle.dumps(dataset)), dataset)
