"""What must hold for any combination of settings, on a table with every kind of column."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import hornbeam as hb
from hornbeam.data.bins import find_bins
from hornbeam.data.codes import assign_bins
from hornbeam.data.edges import choose_edges
from hornbeam.data.ingest import open_table
from hornbeam.data.schema import infer_schema
from hornbeam.engines.cpu import column_copies
from hornbeam.formats.native import to_bytes
from hornbeam.planner import setup
from hornbeam.runtime import threads


def mixed_table(seed, rows=3000):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 3)), columns=["up", "down", "free"])
    X["small"] = random.integers(0, 3, rows)
    X["flag"] = random.random(rows) < 0.3
    X["few"] = random.choice(["a", "b", "c", None], rows)
    levels = random.zipf(1.2, rows) % 400
    X["many"] = pd.Categorical(levels)
    signal = (
        X.up
        + np.sin(3 * X.up)
        - X.down * X.small
        + X.free * X.flag
        + np.sin(levels)
        + (X.few == "a")
    )
    X.loc[random.random(rows) < 0.1, "up"] = np.nan
    X.loc[random.random(rows) < 0.1, "up"] = 0.25
    X.loc[random.random(rows) < 0.1, "down"] = -99
    return X, signal.to_numpy() + random.normal(size=rows)


def random_fit(seed):
    """A table, a target, weights, and settings that may be combined."""
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    X, signal = mixed_table(seed)
    objective = pick(
        "squared_error", "logistic", "softmax", "absolute_error", "quantile", "poisson", "vector"
    )
    y = {
        "logistic": signal > 0,
        "softmax": np.digitize(signal, [-1, 1]),
        "poisson": random.poisson(np.exp(np.clip(signal, -9, 9) / 4)),
        "vector": np.column_stack([signal, X.free - signal]),
    }.get(objective, signal)
    settings = {
        "objective": "squared_error" if objective == "vector" else objective,
        "n_estimators": 6,
        "grow_policy": pick("leafwise", "depthwise", "symmetric"),
        "boosting": pick("plain", "plain", "dart", "forest", "ordered"),
        "categorical_method": pick("auto", "onehot", "partition", "target"),
        "tree_method": pick("hist", "hist", "approx", "exact"),
        "newton": pick(True, True, False),
        "special_values": {"up": [0.25], "down": [-99, -98]},
        "random_state": seed,
    }
    settings |= pick({}, {"subsample": 0.6}, {"sampling": "goss"}, {"sampling": "mvs"})
    settings |= pick({}, {"colsample_bytree": 0.8, "colsample_bylevel": 0.7})
    if settings["grow_policy"] == "symmetric" and settings["tree_method"] == "exact":
        settings["tree_method"] = "hist"
    if settings["tree_method"] != "exact":
        settings["max_bins"] = pick(16, 255, 2000)
    if settings["grow_policy"] != "symmetric":
        settings["colsample_bynode"] = pick(1.0, 0.6)
    if settings["boosting"] == "ordered" and objective in ("absolute_error", "quantile"):
        settings["boosting"] = "plain"
    if settings["boosting"] == "dart":
        settings |= {"drop_rate": 0.5, "skip_drop": 0.2}
    if objective == "quantile":
        settings["quantiles"] = [0.2, 0.7]
    return X, y, pick(None, random.uniform(0.5, 3, len(X))), settings


@pytest.mark.parametrize("seed", range(40))
def test_threads_and_bundles_do_not_change_the_model(seed, monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 8)
    X, y, weights, settings = random_fit(seed)
    one = hb.train(hb.Dataset(X, y, weights), n_jobs=1, bundle_features=False, **settings)
    one.forest.validate(one.schema.n_features)
    several = hb.train(hb.Dataset(X, y, weights), n_jobs=2 + seed % 4, **settings)
    assert to_bytes(several) == to_bytes(one)


@pytest.mark.parametrize("seed", range(40, 70))
def test_evaluation_scores_and_covers_are_those_of_the_model(seed):
    X, y, weights, settings = random_fit(seed)
    other, _ = mixed_table(seed + 1)
    other.loc[::7, "free"], other.loc[::9, "down"], other.loc[::5, "few"] = np.nan, -98, "new"
    seen = []
    metric = hb.Metric("spy", lambda y, predicted: seen.append(predicted.copy()) or 0.0, False)
    model = hb.train(hb.Dataset(X, y, weights), eval_set=[(other, y)], metric=metric, **settings)
    np.testing.assert_allclose(seen[-1], model.predict(other), atol=1e-10)
    if not model.schema.derived:
        forest, leaves = model.forest, model.leaves(X)
        covers = sum(
            np.bincount(start + reached, weights, len(forest.cover))
            for start, reached in zip(forest.tree_start[:-1], leaves.T, strict=True)
        )
        np.testing.assert_allclose(covers[forest.left < 0], forest.cover[forest.left < 0])
        assert np.unique(leaves[:, -1], return_counts=True)[1].min() >= 20


@pytest.mark.parametrize("seed", range(70, 110))
def test_monotone_constraints_hold_on_every_row(seed):
    X, y, weights, settings = random_fit(seed)
    if settings["objective"] == "softmax":
        settings["objective"], y = "logistic", y > 0
    model = hb.train(
        hb.Dataset(X, y, weights), monotone_constraints={"up": 1, "down": -1}, **settings
    )
    for column, sign in (("up", 1), ("down", -1)):
        grid = np.linspace(-3, 3, 40)
        rows = X.loc[np.repeat(np.arange(100), 40)].assign(**{column: np.tile(grid, 100)})
        steps = sign * np.diff(model.predict(rows).reshape(100, 40, -1), axis=1)
        assert steps.min() >= -1e-12
    assert np.ptp(model.predict(X)) > 0


@pytest.mark.parametrize("seed", range(110, 125))
def test_paths_stay_within_one_interaction_set(seed):
    X, y, weights, settings = random_fit(seed)
    sets = [{"up", "down"}, {"down", "small", "many"}, {"few", "many"}]
    model = hb.train(hb.Dataset(X, y, weights), interaction_constraints=sets, **settings)
    forest, schema = model.forest, model.schema
    sources = [(at,) for at in range(X.shape[1])] + [lookup.columns for lookup in schema.derived]
    paths, roots = {}, forest.tree_start[forest.tree_of_nodes()]
    for node in np.flatnonzero(forest.left >= 0):
        path = paths.get(node, set()) | {schema.names[at] for at in sources[forest.feature[node]]}
        paths[roots[node] + forest.left[node]] = paths[roots[node] + forest.right[node]] = path
    assert paths
    assert all(len(path) == 1 or any(path <= each for each in sets) for path in paths.values())


@pytest.mark.parametrize("method", ["hist", "exact", "approx"])
def test_sparse_input_gives_the_dense_model(method):
    random = np.random.default_rng(0)
    density = np.r_[0.9, 0.5, np.full(48, 0.05)]
    X = random.normal(size=(4000, 50)).round(1) * (random.random((4000, 50)) < density)
    X = np.column_stack([X, np.eye(12)[random.integers(0, 12, 4000)]])
    X[random.random(X.shape) < 0.002] = np.nan
    y = np.nan_to_num(X) @ random.normal(size=62) > 0
    settings = {"n_estimators": 8, "tree_method": method, "subsample": 0.8}
    dense = hb.train(hb.Dataset(X, y), **settings)
    for kind in (scipy.sparse.csr_array, scipy.sparse.csc_matrix):
        np.testing.assert_array_equal(
            hb.train(hb.Dataset(kind(X), y), **settings).predict(X), dense.predict(X)
        )


def test_a_sparse_table_too_large_to_be_dense():
    random = np.random.default_rng(0)
    rows, columns = np.repeat(np.arange(300_000), 2), random.integers(1, 30_000, 600_000)
    y = random.random(300_000) < 0.1
    columns[::2][y] = 0
    X = scipy.sparse.csr_array((np.ones(600_000), (rows, columns)))
    model = hb.train(hb.Dataset(X, y), n_estimators=2, learning_rate=0.5)
    assert ((model.predict(X[:2000]) > 0.5) == y[:2000]).all()


def test_saving_memory_changes_nothing(monkeypatch):
    table, settings = mixed_table(0), {"n_estimators": 5, "max_leaves": 60, "subsample": 0.9}
    roomy = hb.train(hb.Dataset(*table), **settings)
    monkeypatch.setattr(setup, "_HISTOGRAM_BUDGET", 1)
    monkeypatch.setattr(column_copies, "_LARGE_BYTES", 1)
    assert to_bytes(hb.train(hb.Dataset(*table), **settings)) == to_bytes(roomy)


@pytest.mark.parametrize("stage", ["tree", "level", "node"])
def test_column_sampling_draws_at_its_own_stage(stage):
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 10))
    settings = {"n_estimators": 60, "grow_policy": "depthwise", "max_depth": 2, "reg_lambda": 0}
    forest = hb.train(
        hb.Dataset(X, X.sum(axis=1)), **settings, **{f"colsample_by{stage}": 0.1}
    ).forest
    roots = forest.tree_start[:-1]
    root, left, right = (forest.feature[roots + step] for step in range(3))
    split = (left >= 0) & (right >= 0)
    assert len(set(root)) == 10
    assert (root == left)[split].all() == (stage == "tree")
    assert (left == right)[split].all() == (stage != "node")


@pytest.mark.parametrize("max_bins", [2, 17, 255, 256, 5000, 65_535])
def test_bins_are_as_many_as_allowed_and_equally_full(max_bins):
    x = np.random.default_rng(0).permutation(70_000).astype(float) ** 2
    source = open_table(x[:, None])
    schema = infer_schema(source)
    table = schema.encode(source)
    bins, _ = find_bins(schema, table, None, np.array([max_bins]), np.zeros(1), 1)
    codes = assign_bins(bins, table, 1).of(0)
    np.testing.assert_array_equal(codes, np.searchsorted(bins.of(0)[:max_bins], x))
    assert len(np.bincount(codes)) == max_bins
    assert np.ptp(np.bincount(codes)) <= 1


@pytest.mark.parametrize("seed", range(20))
def test_no_bin_lumps_values_however_rounded_and_exact_ones_mix(seed):
    random = np.random.default_rng(seed)
    x = random.lognormal(7, 0.5, 20_000)
    x = np.where(
        random.random(len(x)) < random.random(), x.round(-random.integers(1, 3)), x.round()
    )
    x[random.random(len(x)) < 0.4 * (seed % 2)] = 1000
    edges, _ = choose_edges(np.sort(x), np.ones(len(x)), 255)
    values, counts = np.unique(x, return_counts=True)
    bins, heaviest = np.searchsorted(edges, values), np.zeros(255)
    np.maximum.at(heaviest, bins, counts)
    assert len(edges) == 254
    assert (np.bincount(bins, counts) - heaviest).max() < 2 * len(x) / 255
