"""An ordered categorical keeps its declared order, and accepts a monotone constraint in it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from runtimes import postgresql_server
from scoring_paths import EXPORT_PATHS, PYTHON_PATHS, assert_path_agrees

import hornbeam as hb

GRADES = ["low", "fair", "absent", "good", "high", "best"]
SCORING_FRAME = pd.DataFrame({"grade": [*GRADES, "new", None, "GOOD "], "shop": "b"})


def build_training_data(grades=GRADES):
    """The true effect is not monotone, and no row has the declared level "absent"."""
    generator = np.random.default_rng(0)
    codes = generator.choice([index for index in range(-1, len(grades)) if index != 2], 500)
    shops = generator.integers(0, 3, 500)
    X = pd.DataFrame(
        {
            "grade": pd.Categorical.from_codes(codes, grades, ordered=True),
            "shop": np.array(list("abc"))[shops],
        }
    )
    return X, codes - 3.0 * (codes == 4) + shops + generator.normal(size=500)


def assert_increasing(model, grades=GRADES):
    for shop in "abc":
        scores = model.predict(pd.DataFrame({"grade": grades, "shop": shop}))
        assert (np.diff(scores) >= 0).all()
        assert scores[-1] > scores[0] + 1


@pytest.fixture(scope="module")
def postgresql():
    with postgresql_server() as run:
        yield run


@pytest.fixture(scope="module")
def default_model():
    regressor = hb.Regressor(monotone_constraints={"grade": 1}, n_jobs=1)
    return regressor.fit(*build_training_data()).model_


def test_default_fit_is_monotone_in_the_declared_order(default_model):
    assert_increasing(default_model)
    assert [column.ordered for column in default_model.schema.columns] == [True, False]


@pytest.mark.parametrize("path", [*PYTHON_PATHS, *EXPORT_PATHS])
def test_plain_text_scores_alike_through_every_path(default_model, path, postgresql):
    expected = default_model.predict(SCORING_FRAME)
    assert expected[-1] == expected[GRADES.index("good")]
    assert_path_agrees(path, default_model, SCORING_FRAME, expected, postgresql)


@pytest.mark.parametrize("suffix", ["json", "txt"])
def test_exports_to_other_libraries_keep_the_scores(suffix, tmp_path):
    X, y = build_training_data()
    model = hb.train(hb.Dataset(X, y), n_estimators=10, monotone_constraints={"grade": 1})
    model.export(
        tmp_path / f"model.{suffix}", **({"unseen_as_missing": True} if suffix == "txt" else {})
    )
    np.testing.assert_allclose(
        hb.load(tmp_path / f"model.{suffix}").predict(X), model.predict(X), atol=1e-5
    )


@pytest.mark.parametrize("source", ["polars", "arrow", "arrow_backed", "batches"])
def test_every_library_declares_the_order(source):
    X, y = build_training_data()
    table = pa.Table.from_pandas(X)
    if source == "batches":
        dataset = hb.Dataset.from_batches(lambda: [(X[:3], y[:3]), (table[3:], y[3:])])
    elif source == "polars":
        dataset = hb.Dataset(pl.from_pandas(X).cast({"grade": pl.Enum(GRADES)}), y)
    else:
        dataset = hb.Dataset(
            table if source == "arrow" else table.to_pandas(types_mapper=pd.ArrowDtype), y
        )
    model = hb.train(dataset, n_estimators=20, monotone_constraints={"grade": 1})
    assert model.schema.columns[0].categories == tuple(GRADES)
    assert_increasing(model)


@pytest.mark.parametrize(
    "settings",
    [
        {"categorical_method": "target"},
        {"tree_method": "exact"},
        {"tree_method": "approx", "max_bins": 3},
    ],
)
def test_constraint_holds_after_an_unconstrained_fit_on_the_dataset(settings):
    dataset = hb.Dataset(*build_training_data())
    hb.train(dataset, n_estimators=1, **settings)
    assert_increasing(
        hb.train(dataset, n_estimators=20, monotone_constraints={"grade": 1}, **settings)
    )


def test_conflicting_orders_in_batches_are_no_order():
    X, y = build_training_data()
    reordered = X.assign(grade=X["grade"].cat.reorder_categories(GRADES[::-1]))
    dataset = hb.Dataset.from_batches(lambda: [(X, y), (reordered, y)])
    with pytest.raises(hb.ParameterError, match="has no order"):
        hb.train(dataset, n_estimators=1, monotone_constraints={"grade": 1})


def test_continuation_keeps_the_order_unless_a_level_is_new():
    settings = {"n_estimators": 10, "monotone_constraints": {"grade": 1}}
    X, y = build_training_data()
    start = hb.train(hb.Dataset(X, y), **settings)
    as_text = hb.Dataset(X.astype({"grade": object}), y)
    assert_increasing(hb.train(as_text, init_model=start, **settings))
    extended = hb.Dataset(*build_training_data([*GRADES, "new"]))
    with pytest.raises(hb.ParameterError, match="has no order"):
        hb.train(extended, init_model=start, **settings)
    with pytest.raises(hb.ParameterError, match="has no order"):  # the constraint is inherited
        hb.train(extended, init_model=start, n_estimators=1)
    start = hb.train(hb.Dataset(X, y), n_estimators=10)
    model = hb.train(extended, init_model=start, n_estimators=1)
    expected = start.predict(SCORING_FRAME)
    np.testing.assert_array_equal(model.predict(SCORING_FRAME, n_rounds=10), expected)
