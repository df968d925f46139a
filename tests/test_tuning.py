import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GroupKFold

import hornbeam as hb
from hornbeam.training import features

N = 300


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(N, 2)), columns=["a", "b"])
    X["shop"] = random.integers(12, size=N).astype(str)
    return X, X.a.to_numpy() + random.normal(size=N)


@pytest.mark.parametrize("rounds", [6, "auto"])
def test_each_fold_is_the_fit_of_its_training_rows_alone(table, rounds):
    X, y = table[0], table[1] > 0.8
    params = {"n_estimators": rounds, "class_weight": "balanced", "categorical_method": "target"}
    result = hb.cv(hb.Dataset(X, y), folds=3, **params)
    for (training, held), score in zip(result.folds, result.scores["log_loss"], strict=True):
        expected = hb.train(hb.Dataset(X.iloc[training], y[training]), **params).predict(
            X.iloc[held]
        )
        np.testing.assert_array_equal(result.predictions[held], expected)
        assert score == pytest.approx(log_loss(y[held], expected))


def test_early_stopping_follows_the_mean(table):
    X, y = table
    result = hb.cv(hb.Dataset(X, y), n_estimators=500, early_stopping_rounds=5, learning_rate=0.3)
    curve = result.history["rmse"]
    assert result.n_rounds == curve.argmin() + 1 == len(curve) - 5
    assert {model.n_rounds for model in result.models} == {result.n_rounds}
    errors = [
        root_mean_squared_error(y[held], result.predictions[held]) for _, held in result.folds
    ]
    assert result.mean["rmse"] == pytest.approx(np.mean(errors)) == curve.min()


def test_folds_are_stratified_and_a_lone_row_of_a_class_always_trains(table):
    y = np.array(["common"] * (N - 11) + ["rare"] * 10 + ["lone"])
    result = hb.cv(hb.Dataset(table[0], y), n_estimators=2)
    assert [(y[held] == "rare").sum() for _, held in result.folds] == [2] * 5
    assert np.isnan(result.predictions).any(axis=1).tolist() == (y == "lone").tolist()


@pytest.mark.parametrize("folds", [4, GroupKFold(4)])
def test_groups_stay_whole(table, folds):
    X, y = table
    splits = hb.cv(hb.Dataset(X, y, groups=X.shop), folds=folds, n_estimators=1).folds
    assert sorted(np.concatenate([held for _, held in splits])) == list(range(N))
    assert not any(set(X.shop[training]) & set(X.shop[held]) for training, held in splits)


@pytest.mark.parametrize("seed", range(20))
def test_time_folds_train_on_the_past_only(table, seed):
    random = np.random.default_rng(seed)
    times = random.geometric(random.uniform(0.02, 0.5), N)
    groups = times * 1000 // 1500 + random.integers(9, size=N) * 1000 if seed % 2 else None
    splits = hb.cv(hb.Dataset(*table, time=times, groups=groups), folds=3, n_estimators=1).folds
    assert len(splits) == 3
    for training, held in splits:
        assert times[training].max() < times[held].min()
        assert groups is None or not set(groups[training]) & set(groups[held])


def test_weights_and_offsets_go_with_their_rows(table):
    X, y = table
    weights, offset, rows = np.arange(N) % 3, np.linspace(-5, 5, N), np.arange(N)
    dataset = hb.Dataset(X, y, weights, offset=offset)
    result = hb.cv(dataset, folds=[(rows[:200], rows[200:])], n_estimators=3)
    model = hb.train(dataset.take(rows[:200]), n_estimators=3)
    expected = model.predict(X[200:], offset=offset[200:])
    np.testing.assert_array_equal(result.predictions, np.r_[np.full(200, np.nan), expected])
    error = root_mean_squared_error(y[200:], expected, sample_weight=weights[200:])
    assert result.mean == pytest.approx({"rmse": error})


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (1, "from 2"),
        (N + 1, "as many rows"),
        ("five", "must be a number"),
        ([([0, 1], [N])], "must be a number"),
        ([([0, 1], [1, 2])], "row 1"),
        ([([0, 1], [2, 3])], "no training row of the class 'c'"),
    ],
)
def test_bad_folds(table, folds, message):
    with pytest.raises(ValueError, match=message):
        hb.cv(hb.Dataset(table[0], ["a", "b", "c"] * (N // 3)), folds=folds, n_estimators=1)


def test_the_score_and_model_are_those_of_the_best_parameters(table):
    dataset = hb.Dataset(table[0], table[1] > 0)
    tuned = hb.tune(dataset, n_trials=6, folds=2, metric="auc", max_leaves=4, sampling="goss")
    assert tuned.score == max(trial.value or 0 for trial in tuned.study.trials)
    assert (tuned.params["max_leaves"], tuned.params["sampling"]) == (4, "goss")
    again = hb.cv(dataset, folds=2, **tuned.params | {"metric": "auc"})
    assert again.mean["auc"] == pytest.approx(tuned.score)
    expected = hb.train(dataset, **tuned.params).predict(table[0])
    np.testing.assert_array_equal(tuned.model.predict(table[0]), expected)


def rate(trial):
    return {"learning_rate": trial.suggest_float("rate", 0.01, 1.9)}


def test_poor_trials_are_pruned_and_bins_are_found_once_a_fold(table, monkeypatch):
    calls, find_bins = [], features.find_bins
    monkeypatch.setattr(features, "find_bins", lambda *given: calls.append(1) or find_bins(*given))
    tuned = hb.tune(hb.Dataset(*table), n_trials=14, folds=2, space=rate, n_jobs=1)
    assert {trial.state.name for trial in tuned.study.trials} == {"COMPLETE", "PRUNED"}
    assert len(calls) == 2 + 1


def test_a_study_resumes_only_on_the_same_problem(table, tmp_path):
    X, y = table
    options = {"folds": 2, "space": rate, "storage": tmp_path / "study", "n_estimators": 3}
    first = [each.params for each in hb.tune(hb.Dataset(X, y), n_trials=2, **options).study.trials]
    both = [each.params for each in hb.tune(hb.Dataset(X, y), n_trials=4, **options).study.trials]
    assert both[:2] == first
    assert len({each["rate"] for each in both}) == 4
    with pytest.raises(hb.ParameterError, match="other data"):
        hb.tune(hb.Dataset(X, -y), n_trials=5, **options)
    (tmp_path / "study").write_text("notes")
    with pytest.raises(hb.ParameterError, match="not the file of a study"):
        hb.tune(hb.Dataset(X, y), **options)


def test_a_spent_budget_still_gives_one_result(table):
    tuned = hb.tune(hb.Dataset(*table), timeout=1e-9, folds=2, n_jobs=1)
    assert sum(trial.state.is_finished() for trial in tuned.study.trials) == 1
    assert tuned.score < table[1].std()


def test_a_failing_trial_ends_the_search(table):
    with pytest.raises(hb.ParameterError, match="max_depth cannot be"):
        hb.tune(hb.Dataset(*table), space=lambda trial: {"max_depth": 0})


@pytest.mark.parametrize("search", [hb.cv, hb.tune])
def test_a_dataset_of_batches_is_refused(search):
    rows = np.arange(40.0).reshape(20, 2)
    with pytest.raises(hb.DataError, match="needs the rows in memory"):
        search(hb.Dataset.from_batches(lambda: [(rows, rows[:, 0])]))
