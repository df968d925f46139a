"""Rows that are not independent: copies, snapshots of an account, and rows in time order."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from workers import on_workers

import hornbeam as hb
from hornbeam.data.table import DenseTable
from hornbeam.data.target_statistics import Dependence, TargetEncoder
from hornbeam.formats.native import to_bytes
from hornbeam.training.batched import BatchedDataset
from hornbeam.training.dependence.holdout import split_holdouts
from hornbeam.training.dependence.interpolation import link_interpolated_rows
from hornbeam.training.dependence.links import link_rows
from hornbeam.training.dependence.structure import RowStructure, assign_periods

each_seed = pytest.mark.parametrize("seed", range(2))


def make_accounts(rng, row_count, intercept=-1.0):
    """Six numbers, a category of few levels, and one of many that is noise."""
    X = pd.DataFrame(rng.normal(size=(row_count, 6))).add_prefix("x")
    region = rng.integers(0, 8, row_count)
    margins = X.x0 - X.x1 * X.x2 / 2 + (region % 2) / 2 + intercept
    X = X.assign(region=region.astype(str), branch=rng.integers(0, 400, row_count).astype(str))
    return X, (margins > rng.logistic(size=row_count)).to_numpy()


def make_snapshots(rng, account_count=400):
    """Training rows, targets and account ids, and then the rows and targets of new accounts."""
    X, y = make_accounts(rng, account_count + 3000)
    accounts = rng.permutation(
        np.repeat(np.arange(account_count), rng.integers(3, 15, account_count))
    )

    def add_drift(rows):
        noise = 0.3 * rng.normal(size=len(rows))
        return rows.assign(x3=rows.x3 + noise, month=rng.integers(0, 12, len(rows)))

    new = slice(account_count, None)
    return add_drift(X.iloc[accounts]), y[accounts], accounts, add_drift(X[new]), y[new]


def make_series(rng, row_count=2400):
    """One informative column. The noise and the other columns are moving averages."""

    def draw_average(window):
        values = rng.normal(size=row_count + window - 1)
        return np.convolve(values, np.full(window, window**-0.5), "valid")

    X = pd.DataFrame(
        {"x": rng.normal(size=row_count)} | {f"slow{k}": draw_average(40) for k in range(3)}
    )
    return X, (X.x + draw_average(15)).to_numpy()


def compute_auc(classifier, X, y):
    return roc_auc_score(y, classifier.predict_proba(X)[:, 1])


@each_seed
@pytest.mark.filterwarnings("ignore:many rows agree")
@pytest.mark.parametrize("variant", ["appended", "shuffled", "numbered", "jittered"])
def test_oversampling_keeps_the_auc(variant, seed):
    rng = np.random.default_rng(seed)
    X, y = make_accounts(rng, 7000, intercept=-2.7)
    X = X.assign(serial=rng.permutation(7000)) if variant == "numbered" else X
    expected = compute_auc(hb.Classifier().fit(X[:2500], y[:2500]), X[2500:], y[2500:])
    rows = np.r_[np.arange(2500), rng.choice(np.flatnonzero(y[:2500]), 1800)]
    rows = rows if variant == "appended" else rng.permutation(rows)
    copies = X.iloc[rows].copy()
    if variant == "numbered":
        copies["serial"] = rng.permutation(7000)[: len(rows)]
    if variant == "jittered":
        copies[list(X)[:6]] += 0.01 * rng.normal(size=(len(rows), 6))
    assert compute_auc(hb.Classifier().fit(copies, y[rows]), X[2500:], y[2500:]) > expected - 0.035


@each_seed
def test_snapshots_score_new_accounts_as_well_as_with_groups(seed):
    X, y, accounts, new_X, new_y = make_snapshots(np.random.default_rng(seed))
    with pytest.warns(UserWarning, match="groups="):
        detected = hb.Classifier().fit(X, y)
    with warnings.catch_warnings(action="error"):
        declared = hb.Classifier().fit(X, y, groups=accounts)
    losses = [log_loss(new_y, each.predict_proba(new_X)) for each in (detected, declared)]
    assert losses[0] < 1.01 * losses[1]
    assert losses[1] < 0.97 * log_loss(new_y, np.full(len(new_y), new_y.mean()))


def test_row_numbers_as_groups_declare_independent_rows():
    X, y, *_ = make_snapshots(np.random.default_rng(0))
    with warnings.catch_warnings(action="error"):
        classifier = hb.Classifier().fit(X[:-500], y[:-500], groups=np.arange(len(y) - 500))
    assert compute_auc(classifier, X[-500:], y[-500:]) > 0.99


@pytest.mark.filterwarnings("ignore:many rows agree")
@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("boosting", ["plain", "ordered"])
def test_plain_target_statistics_do_not_leak_between_snapshots(boosting, has_groups):
    X, y, accounts, new_X, new_y = make_snapshots(np.random.default_rng(0))
    settings = {
        "n_estimators": 30,
        "max_leaves": 4,
        "categorical_method": "target",
        "boosting": boosting,
    }
    groups = accounts if has_groups else None
    with_branch, without = (
        compute_auc(hb.Classifier(**settings).fit(table, y, groups=groups), new_X, new_y)
        for table in (X, X.drop(columns="branch"))
    )
    assert with_branch > without - 0.02


@each_seed
@pytest.mark.parametrize("source", ["row order", "shuffled dates", "time"])
def test_time_order_generalizes_to_later_rows(source, seed):
    rng = np.random.default_rng(seed)
    X, y = make_series(rng)
    rows, days = np.arange(1600), pd.date_range("2020-01-01", periods=len(y))
    if source != "row order":
        X, rows = X.assign(day=days), rng.permutation(rows)
    with warnings.catch_warnings(record=True, action="always") as caught:
        time = days[rows] if source == "time" else None
        regressor = hb.Regressor().fit(X.iloc[rows], y[rows], time=time)
    assert ["time=" in str(each.message) for each in caught] == [True] * (source != "time")
    best_error = root_mean_squared_error(y[1600:], X.x[1600:])
    assert root_mean_squared_error(y[1600:], regressor.predict(X[1600:])) < 1.1 * best_error


@pytest.mark.parametrize("load_table", [load_breast_cancer, load_digits])
def test_a_weak_row_order_gives_no_notice(load_table):
    with warnings.catch_warnings(record=True, action="always") as caught:
        hb.cv(hb.Dataset(*load_table(return_X_y=True)), n_estimators=2)
    assert not caught


@pytest.mark.parametrize("key", ["target", "feature", "category"])
def test_sorting_independent_rows_costs_nothing(key):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(5000, 3))).add_prefix("x")
    X["shop"] = rng.integers(0, 40, 5000).astype(str)
    y = (np.sin(3 * X.x0) + X.x1 + X.shop.astype(int) % 3 + 0.5 * rng.normal(size=5000)).to_numpy()
    order = np.argsort({"target": y, "feature": X.x0, "category": X.shop}[key][:2500].tolist())
    with warnings.catch_warnings(action="error"):
        shuffled, ordered = (
            root_mean_squared_error(
                y[2500:], hb.Regressor().fit(X.iloc[rows], y[rows]).predict(X[2500:])
            )
            for rows in (np.arange(2500), order)
        )
    assert ordered < 1.03 * shuffled


@pytest.mark.filterwarnings("ignore:many rows agree")
@pytest.mark.parametrize("drift", [0, 0.5])
def test_cv_and_tune_keep_linked_rows_in_one_fold(drift):
    rng = np.random.default_rng(0)
    accounts = rng.permutation(np.repeat(np.arange(400), 3))
    X, y = rng.normal(size=(400, 6))[accounts], (rng.random(400) < 0.5)[accounts]
    X[:, 0] += drift * rng.normal(size=len(X))
    for training, held in hb.cv(hb.Dataset(X, y), n_estimators=2).folds:
        assert len(set(accounts[training]) & set(accounts[held])) <= 1
    tuned = hb.tune(hb.Dataset(X, y), n_trials=1, n_estimators=40, metric="auc", n_jobs=1)
    assert tuned.score < 0.6


def test_cv_keeps_detected_periods_in_one_fold():
    X, y = make_series(np.random.default_rng(0))
    with pytest.warns(UserWarning, match="time="):
        result = hb.cv(hb.Dataset(X, y), n_estimators=100)
    assert root_mean_squared_error(y, result.predictions) > root_mean_squared_error(y, X.x)


def test_cv_with_groups_that_span_all_times_holds_out_later_rows_of_other_groups():
    rng = np.random.default_rng(0)
    groups, time = np.divmod(rng.permutation(1200), 40)
    dataset = hb.Dataset(
        rng.normal(size=(1200, 2)), rng.normal(size=1200), groups=groups, time=time
    )
    for training, held in hb.cv(dataset, n_estimators=1, folds=3).folds:
        assert not set(groups[training]) & set(groups[held])
        assert time[training].max() < time[held].min()


@pytest.mark.filterwarnings("ignore:many rows agree")
def test_workers_link_rows_as_one_process_does():
    X, y, *_ = make_snapshots(np.random.default_rng(0), 150)
    settings, cuts = {"categorical_method": "auto", "max_leaves": 8, "n_jobs": 1}, [0, 500, len(y)]

    def train_share(peers):
        rows = slice(*cuts[peers.rank : peers.rank + 2])
        return hb.train(BatchedDataset.shared({peers.rank: (X[rows], y[rows])}, peers), **settings)

    expected = hb.train(hb.Dataset(X, y), **settings)
    assert expected.parameters["plan"]["structure"]["links"]
    assert {to_bytes(model) for model in on_workers(2, train_share)} == {to_bytes(expected)}


@each_seed
@pytest.mark.parametrize(
    ("static_count", "varying_count", "level_count", "noise"),
    [(3, 10, None, 0), (12, 3, 8, 0), (10, 0, None, 0.03)],
)
def test_links_recover_the_accounts(static_count, varying_count, level_count, noise, seed):
    rng = np.random.default_rng(seed)
    accounts, shape = rng.permutation(np.repeat(np.arange(300), 8)), (300, static_count)
    static = rng.normal(size=shape) if level_count is None else rng.integers(0, level_count, shape)
    static = static[accounts] + noise * rng.normal(size=(2400, static_count))
    columns = [*static.T, *rng.normal(size=(varying_count, 2400))]
    units = link_rows(columns, np.ones(len(columns), bool))
    assert len(set(units)) >= 295
    assert len(set(zip(units, accounts, strict=True))) <= 310


@pytest.mark.parametrize("seed", range(5))
def test_independent_rows_have_no_links(seed):
    rng = np.random.default_rng(seed)
    correlated = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 10)) + 0.3 * rng.normal(
        size=(3000, 10)
    )
    assert link_rows([*correlated.round(seed).T], np.ones(10, bool)) is None


def test_holdouts_are_disjoint_stratified_and_leave_every_class_in_training():
    labels = np.repeat(np.arange(4), [600, 60, 2, 1])
    holdouts = split_holdouts(RowStructure(), labels, len(labels), 4, 0)
    assert np.sum([held for _, held in holdouts], axis=0).max() == 1
    for training, held in holdouts:
        assert np.bincount(labels[held])[:2].tolist() == [100, 10]
        assert set(labels[training]) == set(range(4))


@each_seed
@pytest.mark.parametrize("times", [None, "independent", "by unit", "constant"])
@pytest.mark.parametrize("unit_count", [1200, 100, 4])
def test_holdouts_separate_units_and_times(unit_count, times, seed):
    rng = np.random.default_rng(seed)
    units = rng.permutation(1200) % unit_count
    times = {"independent": rng.integers(0, 50, 1200), "by unit": units, "constant": 0 * units}.get(
        times
    )
    holdouts = split_holdouts(RowStructure(units, times), None, 1200, 3, seed)
    assert holdouts[0].held.mean() > 0.05
    assert holdouts[0].training.mean() > 0.25
    for training, held in holdouts:
        assert not set(units[training]) & set(units[held])
        if times is not None and np.ptp(times) and training.any():
            assert times[training].max() < times[held].min()


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize("has_units", [False, True])
def test_statistics_equal_a_direct_sum_over_independent_earlier_rows(has_units, has_times):
    rng = np.random.default_rng(0)
    levels, units, times = (rng.integers(0, count, 300) for count in (4, 40, 1000))
    gradients = np.column_stack([levels + rng.normal(size=300), np.ones(300)])
    structure = RowStructure(units if has_units else None, times if has_times else None)
    order, periods = structure.draw_order(300, rng), assign_periods(times)
    dependence = Dependence(structure.units, periods if has_times else None)
    encoder = TargetEncoder(DenseTable([levels * 1.0], 300), gradients[None], dependence, 5)
    _, ((actual, _),) = encoder.encode([0], [], [order], 1)

    ranks = periods if has_times else np.argsort(order)
    is_used = (levels == levels[:, None]) & (ranks < ranks[:, None])
    is_used &= (units != units[:, None]) | (not has_units)
    prior = 1.5 * (300 / len(set(zip(levels, units, strict=True))) if has_units else 1)
    np.testing.assert_allclose(
        actual, -(is_used @ gradients[:, 0]) / (is_used.sum(1) + prior), atol=1e-12
    )


def make_weakly_linked_snapshots(rng, variant):
    """Six rows for each of 300 accounts, with too few static columns for record linkage."""
    accounts = rng.permutation(np.repeat(np.arange(300), 6))
    static = {
        "one number": rng.normal(size=(300, 1)),
        "id": np.column_stack([rng.permutation(300), rng.integers(0, 8, 300)]),
        "categories": rng.integers(0, 7, (300, 5)),
        "drift": rng.normal(size=(300, 4)),
    }[variant][accounts]
    if variant == "drift":
        static = static + 0.04 * rng.normal(size=static.shape)
    X = np.column_stack([static, rng.normal(size=(len(accounts), 2))])
    return X, (rng.random(300) < 0.5)[accounts], accounts


@each_seed
@pytest.mark.parametrize("variant", ["one number", "id", "categories", "drift"])
def test_few_or_drifting_static_columns_do_not_leak_the_target(variant, seed):
    rng = np.random.default_rng(seed)
    X, y, _ = make_weakly_linked_snapshots(rng, variant)
    with pytest.warns(UserWarning, match="groups="):
        classifier = hb.Classifier(n_jobs=1).fit(X, y)
    new_X, new_y, _ = make_weakly_linked_snapshots(rng, variant)
    assert log_loss(new_y, classifier.predict_proba(new_X)) < 1.08 * np.log(2)


def test_time_alone_keeps_accounts_with_one_target_in_one_fold():
    rng = np.random.default_rng(0)
    X, y, accounts = make_weakly_linked_snapshots(rng, "id")
    with pytest.warns(UserWarning, match="groups="):
        result = hb.cv(hb.Dataset(X, y, time=rng.integers(0, 12, len(y))), n_estimators=1, folds=3)
    for training, held in result.folds:
        assert not set(accounts[training]) & set(accounts[held])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_interpolated_rows_are_linked_to_their_nearer_source(dtype):
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(1000, 5)), np.arange(1600) >= 800
    first, shares = rng.integers(800, 900, 600), rng.random((600, 1))
    second = rng.integers(900, 1000, 600)
    X = np.vstack([X, X[first] + shares * (X[second] - X[first])]).astype(dtype).astype(float)
    units = link_interpolated_rows([*X.T], labels)
    assert np.array_equal(units[:1000], np.arange(1000))
    assert np.mean(units[1000:] == np.where(shares[:, 0] < 0.5, first, second)) > 0.9


@pytest.mark.parametrize("variant", ["correlated", "lookup", "parity", "smooth"])
def test_independent_rows_with_a_predictable_target_get_no_notice(variant):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, [60, 6, 6, 6], (1500, 4))
    correlated = rng.normal(size=(400, 2)) @ rng.normal(size=(2, 30))
    X, y = {
        "correlated": (correlated + 0.05 * rng.normal(size=(400, 30)), correlated[:, 0]),
        "lookup": (codes, rng.normal(size=60)[codes[:, 0]]),
        "parity": (codes, codes[:, 1:].sum(axis=1) % 2),
        "smooth": (codes / 7, np.sin(codes[:, 0] / 7)),
    }[variant]
    with warnings.catch_warnings(record=True, action="always") as caught:
        hb.cv(hb.Dataset(X, y), n_estimators=1)
    assert not caught
