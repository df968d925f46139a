import numpy as np
import pytest
from tables import EXACT, FRAMES, assert_same, exact_fit, named, numbers

import hornbeam as hb

X, y = numbers()
TABLE = named(X).assign(d=np.array(list("pqrstuvw"))[np.digitize(X[:, 0], np.arange(-3, 4) / 2)])
THIRDS = np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])]


def train(target=y, table=TABLE, **params):
    return hb.train(hb.Dataset(table, target), **{"n_estimators": 4} | params)


@pytest.mark.parametrize(
    ("target", "params"),
    [
        (y, {}),
        (y > 0, {}),
        (THIRDS, {}),
        (np.column_stack([y, X[:, 1]]), {}),
        (y, {"subsample": 0.5, "colsample_bynode": 0.5, "random_state": 3}),
        (y, {"grow_policy": "symmetric"}),
        (y, {"monotone_constraints": {"a": 1}, "interaction_constraints": [["a", "c"]]}),
    ],
)
def test_two_fits_equal_one(target, params):
    continued = train(target, n_estimators=6, init_model=train(target, **params), **params)
    assert continued.n_rounds == 10
    assert_same(continued.predict(TABLE), train(target, n_estimators=10, **params).predict(TABLE))


@pytest.mark.parametrize(
    "loss",
    [
        {"objective": "quantile", "quantiles": 0.9},
        {"objective": "quantile", "quantiles": [0.2, 0.8]},
        {"objective": "tweedie", "tweedie_power": 1.1},
        {"objective": "huber", "huber_delta": 0.3},
    ],
    ids=str,
)
def test_the_loss_and_its_settings_carry_over(loss):
    start = train(np.abs(y), **loss)
    expected = train(np.abs(y), init_model=start, **loss).predict(TABLE)
    np.testing.assert_array_equal(train(np.abs(y), init_model=start).predict(TABLE), expected)


def test_a_model_an_estimator_and_a_path_are_the_same_start_and_stay_unchanged(tmp_path):
    first = hb.Classifier(n_estimators=4).fit(TABLE, THIRDS)
    before = first.predict_proba(TABLE)
    first.model_.save(tmp_path / "first.hbm")
    expected = train(THIRDS, n_estimators=8).predict(TABLE)
    for start in (first, first.model_, tmp_path / "first.hbm", str(tmp_path / "first.hbm")):
        fitted = hb.Classifier(n_estimators=4).fit(TABLE[list("dcba")], THIRDS, init_model=start)
        assert_same(fitted.predict_proba(TABLE), expected)
    np.testing.assert_array_equal(first.predict_proba(TABLE), before)


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize("counts", [(60, 20), (20, 60)])
def test_new_categories_are_learnt_and_stay_unseen_to_the_old_trees(make, counts):
    first = exact_fit(make({"x": np.repeat(["m", "n"], counts)}), np.repeat([1, 2], counts))
    later, target = make({"x": ["a", "m", "n", "z"] * 20}), [7, 1, 2, -4] * 20
    second = hb.Regressor(**EXACT).fit(later, target, init_model=first)
    assert_same(second.predict(later), target)
    np.testing.assert_array_equal(second.model_.predict(later, n_rounds=1), first.predict(later))


def test_later_rows_may_lack_a_class():
    kept = THIRDS != "low"
    assert train(THIRDS[kept], TABLE[kept], init_model=train(THIRDS)).classes == tuple(
        np.unique(THIRDS)
    )


def test_history_and_early_stopping_start_from_the_model():
    start, (X_later, y_later) = train(table=X, n_estimators=20), numbers(200, seed=1)
    fitted = hb.Regressor(n_estimators=500, learning_rate=0.5, early_stopping_rounds=3)
    losses = fitted.fit(X, y, init_model=start, eval_set=[(X_later, y_later)]).history_["valid_0"]
    assert fitted.best_iteration_ == 20 + np.argmin(losses["rmse"]) + 1
    error = np.mean((fitted.predict(X_later) - y_later) ** 2) ** 0.5
    assert min(losses["rmse"]) == pytest.approx(error)


def test_an_automatic_fit_continues_too():
    start = train()
    continued = train(n_estimators="auto", init_model=start)
    assert_same(continued.predict(TABLE, n_rounds=4), start.predict(TABLE))
    assert np.std(continued.predict(TABLE) - y) < 0.7 * np.std(start.predict(TABLE) - y)


def test_a_model_with_an_offset_needs_one_again():
    dataset = hb.Dataset(X, y, offset=X[:, 3])
    start, whole = (hb.train(dataset, n_estimators=rounds) for rounds in (3, 6))
    continued = hb.train(dataset, n_estimators=3, init_model=start)
    assert_same(continued.predict(X, offset=1.0), whole.predict(X, offset=1.0))
    with pytest.raises(hb.DataError, match="offset"):
        train(table=X, init_model=start)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({}, {"target": y**2, "objective": "poisson"}, "cannot be continued as 'poisson'"),
        ({}, {"target": X[:, :2]}, "cannot be continued"),
        ({}, {"table": TABLE[list("abc")]}, "lacks columns"),
        ({"target": THIRDS}, {"target": ["new"] * 400}, "the label 'new'"),
        ({"target": y > 0}, {"target": X > 0}, "y has several"),
        ({"objective": lambda y, margins: (margins - y, 1)}, {}, "needs objective="),
        ({"boosting": "forest"}, {}, "forest"),
        ({}, {"boosting": "forest"}, "forest"),
        ({}, {"categorical_features": ["a"]}, "a number in init_model"),
        ({}, {"special_values": {"a": [0]}}, "differ from those of init_model"),
        ({}, {"monotone_constraints": {"a": 1}}, "'a' cannot hold"),
        ({"monotone_constraints": {0: 1}}, {"monotone_constraints": {"a": -1}}, "cannot hold"),
        ({}, {"interaction_constraints": [["a", "b"]]}, "interaction_constraints cannot hold"),
    ],
)
def test_what_cannot_be_continued(first, second, cause):
    with pytest.raises(ValueError, match=cause):
        train(init_model=train(**first), **second)
