from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from forests import random_frame, random_model
from numpy.testing import assert_allclose

import hornbeam as hb


@pytest.mark.parametrize("column", ["x0", "score", "city", "grade"])
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_each_curve_is_the_prediction_with_the_column_replaced(column, n_outputs):
    model = random_model(0, n_outputs=n_outputs, n_rounds=10)
    X = random_frame(model, 300)
    found = model.partial_dependence(X[X.columns[::-1]], column, grid=8)
    expected = np.stack([model.predict(X.assign(**{column: value})) for value in found.grid], 1)
    assert_allclose(found.individual, expected)
    assert_allclose(found.average, expected.mean(axis=0))
    assert (found.grid[-1], found.labels[-1]) == (None, "(missing)")


def test_special_values_stand_apart_from_the_quantiles():
    model = random_model(0)
    X = random_frame(model, 1000).assign(score=np.r_[np.arange(1.0, 601), np.full(400, -999)])
    found = model.partial_dependence(X, "score", grid=3)
    assert found.grid == [100, 300, 500, -999]
    assert found.labels == ["100", "300", "500", "no record"]


def test_a_column_of_mostly_zeros_keeps_its_points():
    model = random_model(0)
    X = random_frame(model, 1000).assign(x0=np.r_[np.zeros(970), np.arange(1.0, 31)])
    assert len(model.partial_dependence(X, "x0").grid) > 10


def test_the_commonest_categories_are_chosen():
    model = random_model(0)
    X = random_frame(model, 6).assign(grade=[9, 9, 9, 1, 5, 5])
    assert model.partial_dependence(X, "grade", grid=2).grid == [9, 5]


def test_a_chosen_grid_margins_and_offsets():
    model = replace(random_model(1, link="log"), needs_offset=True)
    X, offset = random_frame(model, 20), np.linspace(0, 1, 20)
    grid = ["Köln 000002", "elsewhere", None]
    found = model.partial_dependence(X, "city", grid=grid, raw=True, offset=offset)
    assert (found.grid, found.labels) == (grid, [grid[0], "(unseen)", "(missing)"])
    expected = model.predict(X.assign(city=grid[0]), raw=True, offset=offset)
    assert_allclose(found.individual[:, 0], expected)
    with pytest.raises(hb.DataError, match="offset"):
        model.partial_dependence(X, "city")


def test_sparse_rows_give_the_curves_of_dense_ones():
    model = random_model(2, plain=True)
    X = np.random.default_rng(0).integers(-1, 2, size=(50, 4))
    for column in (0, 3):
        sparse, dense = (
            model.partial_dependence(each, column, grid=[-0.5, 0, None]).individual
            for each in (scipy.sparse.csr_matrix(X), X)
        )
        assert_allclose(sparse, dense)


def test_dates_and_large_integers_stay_exact():
    steps = np.arange(200) % 4
    X = pd.DataFrame({"id": 2**60 + steps, "day": np.datetime64("2024-01-01") + steps[::-1] // 2})
    model = hb.train(hb.Dataset(X, steps), n_estimators=5, n_jobs=1)
    ids = model.partial_dependence(X, "id")
    assert ids.grid == [2**60 + step for step in range(4)]
    assert (np.diff(ids.average) > 0).all()
    assert model.partial_dependence(X, "day").labels == ["2024-01-01", "2024-01-02"]


@pytest.mark.parametrize(
    ("n_rows", "column", "grid", "message"),
    [
        (5, "scor", 5, "did you mean 'score'"),
        (5, "score", 1, "grid must be"),
        (5, "score", [], "grid must be"),
        (5, "score", ["high"], "must hold numbers"),
        (0, "score", 5, "no rows"),
    ],
)
def test_bad_requests_name_their_cause(n_rows, column, grid, message):
    model = random_model(0)
    with pytest.raises(ValueError, match=message):
        model.partial_dependence(random_frame(model, n_rows), column, grid=grid)
