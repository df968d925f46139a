"""Ordinary tables that must simply work, each checked for the right value."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from awkward import STEPS, X, each_frame, each_table, predictions, y
from tables import EXACT, FRAMES, assert_same, exact_fit, named

import hornbeam as hb
from hornbeam.cli.main import main


@each_frame
@pytest.mark.parametrize("make_later", [*FRAMES.values(), pa.record_batch], ids=[*FRAMES, "batch"])
def test_columns_are_matched_by_name(make, make_later):
    later = named(np.column_stack([y, X[:, ::-1]]), make_later, ["extra", *"dcba"])
    fitted = hb.Regressor(n_estimators=15).fit(named(X, make), y, eval_set=[(later, y)])
    expected = predictions(X, y)
    np.testing.assert_array_equal(fitted.predict(later), expected)
    assert fitted.history_["valid_0"]["rmse"][-1] == pytest.approx(
        np.mean((y - expected) ** 2) ** 0.5
    )


@each_frame
def test_column_names_are_kept(make, tmp_path):
    names = ["조회[6M]:건", "a b", "a_b", 'it\'s "^x$", *']
    hb.Regressor(n_estimators=15).fit(named(X, make, names), y).model_.save(tmp_path / "m.hbm")
    model = hb.load(tmp_path / "m.hbm")
    assert list(model.importance()) == names
    backwards = named(X[:, ::-1], make, names[::-1])
    np.testing.assert_array_equal(model.predict(backwards), predictions(X, y))


TEXT = ["Zürich", "Köln", "NA"]
DECIMALS = [Decimal("0.10"), Decimal("0.11"), Decimal("7.00")]
DATES = [dt.date(1900, 1, 1), dt.date(2024, 1, 1), dt.date(2024, 1, 2)]
TIMES = [dt.datetime(2024, 1, 1, 12, 0, second) for second in range(3)]
SPANS = [dt.timedelta(milliseconds=each) for each in (-1, 1, 2)]
IDS = [2**60, 2**60 + 1, 2**60 + 2]
COLUMN_TYPES = [
    *[("pandas", TEXT, kind) for kind in (object, "string", "category", "string[pyarrow]")],
    *[("pandas", [0, 1, 2], kind) for kind in ("Int8", "UInt64", "Float32", "int64[pyarrow]")],
    *[("pandas", [0, 1, 2], kind) for kind in (object, "category", "Sparse[float]", "float16")],
    *[("pandas", TIMES, kind) for kind in (object, "datetime64[s]", "datetime64[ns, Asia/Seoul]")],
    *[("pandas", DATES, kind) for kind in (object, "date32[pyarrow]", "period[D]", "category")],
    *[("pandas", SPANS, kind) for kind in (object, "timedelta64[ns]", "duration[ms][pyarrow]")],
    *[("pandas", DECIMALS, kind) for kind in (object, pd.ArrowDtype(pa.decimal128(9, 2)))],
    *[("pandas", IDS, kind) for kind in (object, "Int64")],
    *[("polars", TEXT, kind) for kind in (pl.String, pl.Categorical, pl.Enum([*TEXT, "unused"]))],
    *[("polars", [0, 1, 2], kind) for kind in (pl.UInt8, pl.Int64, pl.Float32)],
    *[("polars", TIMES, kind) for kind in (pl.Datetime("ms"), pl.Datetime("ns", "Asia/Seoul"))],
    *[("arrow", TEXT, kind) for kind in (pa.large_string(), pa.dictionary(pa.int8(), pa.utf8()))],
    *[("arrow", [0, 1, 2], kind) for kind in (pa.uint8(), pa.dictionary(pa.int8(), pa.int64()))],
    *[("arrow", TIMES, kind) for kind in (pa.timestamp("s"), pa.timestamp("ns", "Asia/Seoul"))],
    ("arrow", TEXT, pa.string_view()),
    ("arrow", DATES, pa.date64()),
    *[
        (library, values, None)
        for library in ("polars", "arrow", "numpy")
        for values in (TEXT, DECIMALS, DATES, TIMES, SPANS, IDS)
    ],
]


def one_column(library, cells, kind=None):
    if library == "pandas":
        return pd.DataFrame({"x": pd.Series(cells, dtype=kind)})
    if library == "polars":
        return pl.DataFrame({"x": pl.Series(cells, dtype=kind)})
    if library == "arrow":
        whole = pa.array(cells, kind)
        return pa.table({"x": pa.chunked_array([whole[:2], whole[2:]])})
    return np.array(cells, object)[:, None]


@pytest.mark.parametrize(("library", "values", "kind"), COLUMN_TYPES, ids=str)
def test_column_types_are_used_as_they_are(library, values, kind):
    table = one_column(library, [*values, None] * 50, kind)
    fitted = exact_fit(table, STEPS)
    assert_same(fitted.predict(table), STEPS)
    assert_same(fitted.predict(one_column(library, [*values[::-1], None], kind)), [9, -2, 5, 1])


@pytest.mark.parametrize(
    ("library", "kind"),
    [("pandas", "boolean"), ("pandas", object), ("polars", None), ("arrow", None), ("numpy", None)],
)
def test_booleans_with_gaps(library, kind):
    table = one_column(library, [True, False, None] * 60, kind)
    assert_same(exact_fit(table, [3, 1, 2] * 60).predict(table), [3, 1, 2] * 60)


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_a_time_in_another_unit_or_zone_is_the_same_instant(unit, zone):
    times = pd.Series(pd.date_range("2024-03-10", periods=48, freq="h", tz="Asia/Seoul", unit="s"))
    fitted = exact_fit(pd.DataFrame({"t": times}), np.arange(48))
    later = pd.DataFrame({"t": times.dt.tz_convert(zone).dt.as_unit(unit)})
    for table in (later, pl.from_pandas(later), pa.table(later), later.astype(object)):
        assert_same(fitted.predict(table), np.arange(48))


@each_frame
def test_categories_are_matched_by_value(make):
    means = {"Zürich": 1, "Köln": 7, "NA": 3, "None": 5, "nan": 2, "": 6, None: 4}
    cells = [*means] * 60
    fitted = exact_fit(make({"x": cells}), [means[cell] for cell in cells], category_smoothing=0)
    some = ["None", None, "Köln", "", "NA", "nan"]
    reordered = pd.Categorical(some, ["unused", "nan", "NA", "", "None", "Köln"])
    for table in (make({"x": some}), pd.DataFrame({"x": reordered})):
        assert_same(fitted.predict(table), [means[cell] for cell in some])


@each_frame
def test_a_hundred_thousand_categories(make):
    cells = [f"id{each}" for each in range(100_000)] + ["id7", "id99999"] * 500
    target = np.isin(cells, ["id7", "id99999"]) * 1.0
    fitted = exact_fit(make({"x": cells}), target)
    assert_same(fitted.predict(make({"x": ["id99999", "id8", "id7", "new"]})), [1, 0, 1, 0])


@pytest.mark.parametrize("rare", [-7.0, 2.5, 1e6])
def test_a_rare_value_among_millions_gets_its_own_bin(rare):
    rng = np.random.default_rng(0)
    column = rng.integers(0, 6, (2_000_000, 1)).astype(np.float32)
    column[rng.choice(len(column), 24, replace=False)] = rare
    fitted = exact_fit(column, column[:, 0] == rare, max_leaves=4)
    assert_same(fitted.predict([[rare], [0], [2], [3], [5]]), [1, 0, 0, 0, 0])


def test_integer_categories_are_matched_by_value():
    fitted = exact_fit(pd.DataFrame({"x": pd.Categorical([30, 10, 20, 2] * 50)}), STEPS)
    tables = [make({"x": [2, 10, 30]}) for make in FRAMES.values()]
    for table in (*tables, [[2], [10], [30]], np.array([[2.0], [10], [30]])):
        assert_same(fitted.predict(table), [1, -2, 5])
    assert fitted.model_.predict_one({"x": 10}) == pytest.approx(-2, abs=1e-4)


@each_frame
@pytest.mark.parametrize("heavy", [0, 1])
def test_what_a_split_never_saw_follows_the_heavier_child(make, heavy):
    side = np.array([0, 1] * 50)
    weights, target = np.where(side == heavy, 3.0, 1.0), 10.0 * side + 1
    expected = [10 * heavy + 1] * 2
    fitted = exact_fit(make({"x": side * 1.0}), target, weights, special_values={"x": [-9]})
    assert_same(fitted.predict(make({"x": [np.nan, -9.0]})), expected)
    for method in ("onehot", "partition"):
        table = make({"x": np.array(["a", "b"])[side]})
        fitted = exact_fit(table, target, weights, categorical_method=method)
        assert_same(fitted.predict(make({"x": ["new", None]})), expected)


@each_table
def test_special_values_stand_outside_the_order(make):
    column = np.tile([-1.0, -5.0, 0.0, 999.0, 2000.0], 40)
    target = np.tile([1, 0, 0, 0, 1], 40)
    fitted = exact_fit(make({"x": column}), target, max_leaves=2, special_values={0: [-1, 999]})
    assert_same(fitted.predict(make({"x": column})), target)
    assert_same(fitted.predict(make({"x": np.array([-2.0, 5000.0])})), [0, 1])


@each_table
@pytest.mark.parametrize("first", [1_700_000_000, 20240101, 2**60, -(2**63), 2**64 - 60])
def test_close_large_integers_are_told_apart(make, first):
    table = make({"x": np.array([first + step for step in range(60)])})
    target = np.arange(60) % 7
    assert_same(exact_fit(table, target).predict(table), target)


@each_frame
@pytest.mark.parametrize("scale", [1e-40, 1e300])
def test_the_scale_of_features_does_not_matter(make, scale):
    np.testing.assert_array_equal(predictions(named(X * scale, make), y), predictions(X, y))


@each_table
def test_infinities_sort_at_the_ends(make):
    table = make({"x": np.tile([-np.inf, 0, np.inf, np.nan], 50)})
    assert_same(exact_fit(table, STEPS).predict(table), STEPS)
    fitted = exact_fit(make({"x": np.array([1.0, 2.0])}), [3, 4])
    assert_same(fitted.predict(make({"x": np.array([-np.inf, np.inf])})), [3, 4])


@each_table
def test_useless_columns_change_nothing(make):
    useless = {"same": np.ones(len(y)), "gaps": np.full(len(y), np.nan)}
    table = make(useless | dict(zip("abcd", X.T.copy(), strict=True)))
    np.testing.assert_array_equal(predictions(table, y), predictions(X, y))
    assert_same(hb.Regressor().fit(make(useless), 0 * y + 2).predict(make(useless)), 0 * y + 2)
    assert_same(predictions(make(useless), y), np.full(len(y), y.mean()))


@each_frame
@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("later", [TEXT, DATES, SPANS, IDS], ids=["text", "dates", "spans", "ids"])
def test_a_column_with_no_value_at_fit_may_hold_anything_later(make, gap, later):
    before, after = (make({"x": X[:399, 0].copy(), "note": n * 133}) for n in ([gap] * 3, later))
    fitted = hb.Regressor(n_estimators=5).fit(before, y[:399], eval_set=[(after, y[:399])])
    model, expected = pickle.loads(pickle.dumps(fitted.model_)), fitted.predict(before)
    np.testing.assert_array_equal(model.predict(after), expected)
    assert model.predict_one({"x": X[0, 0], "note": later[0]}) == pytest.approx(expected[0])


def test_a_column_with_no_value_at_fit_is_checked_once_a_continued_fit_has_used_it():
    first = hb.Regressor(n_estimators=2).fit(named(X).assign(a=np.nan), y)
    continued = hb.Regressor(n_estimators=2).fit(named(X), y, init_model=first)
    assert continued.feature_importances_[0] > 0.3
    with pytest.raises(hb.DataError, match="'a' must hold numbers"):
        continued.predict(named(X).assign(a="text"))


def test_a_column_with_no_value_at_fit_may_hold_text_in_a_later_file(tmp_path):
    paths = model, table, scores = [str(tmp_path / each) for each in ("m.hbm", "t.csv", "s.csv")]
    named(X).assign(d=np.nan, y=y).to_csv(table, index=False)
    assert not main(["train", table, "--target", "y", "--n-estimators", "3", "--output", model])
    named(X).assign(d="text").to_csv(table, index=False)
    assert not main(["predict", *paths[:2], "--output", scores])
    assert_same(pd.read_csv(scores)["prediction"], hb.load(model).predict(named(X)))


@pytest.mark.parametrize("rounds", ["auto", 100])
def test_tiny_and_constant_problems(rounds):
    regressor = hb.Regressor(n_estimators=rounds)
    assert_same(regressor.fit(X, np.full(len(X), 0.1)).predict(X), np.full(len(X), 0.1), 1e-12)
    assert regressor.feature_importances_.tolist() == [0, 0, 0, 0]
    assert regressor.fit(X[:1], [4.5]).predict(X[:2]).tolist() == [4.5, 4.5]
    assert regressor.fit(X[:30], y[:30]).score(X[30:], y[30:]) > 0.3


@each_frame
def test_no_rows_at_predict(make):
    table = make({"x": X[:, 0].copy(), "city": ["a", "b"] * 200})
    fitted = hb.Classifier(n_estimators=2).fit(table, ["p", "q", "r", "s"] * 100)
    for empty in (table[:0], make({"x": [], "city": []}), np.empty((0, 2))):
        assert fitted.predict(empty).shape == (0,)
        assert fitted.predict_proba(empty).shape == (0, 4)
        assert fitted.model_.leaves(empty).shape == (0, 8)
        assert fitted.model_.explain(empty).values.shape == (0, 2, 4)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = {
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_matrix,
    "coo": scipy.sparse.coo_array,
    "big-endian": lambda array: array.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "read-only": read_only,
    "masked": lambda array: np.ma.array(np.nan_to_num(array, nan=1e6), mask=np.isnan(array)),
    "objects": lambda array: array.astype(object),
    "lists": np.ndarray.tolist,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_the_layout_of_an_array_does_not_matter(layout):
    table = np.where(np.abs(X) < 0.6, 0, np.where(X > 1.5, np.nan, X))
    expected = predictions(table, y)
    np.testing.assert_array_equal(predictions(layout(table), y, X_new=table), expected)
    np.testing.assert_array_equal(predictions(table, y, X_new=layout(table)), expected)


@pytest.mark.parametrize("layout", [read_only, LAYOUTS["big-endian"], LAYOUTS["reversed"]])
def test_the_layout_of_a_target_does_not_matter(layout):
    weights, labels = np.arange(len(y)) % 3 + 1.0, (y > 0) * 1.0
    fits = [
        hb.Classifier(n_estimators=3).fit(X, wrap(labels), wrap(weights), offset=wrap(X[:, 3]))
        for wrap in (layout, np.array)
    ]
    np.testing.assert_array_equal(*(fit.predict_proba(X, offset=0.0) for fit in fits))


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "absolute_error"},
        {"objective": "quantile", "quantiles": [0.2, 0.9]},
        {"subsample": 0.5},
        {"sampling": "goss"},
        {"categorical_method": "target"},
        {"n_estimators": "auto"},
    ],
    ids=str,
)
def test_a_monotone_constraint_holds_on_every_row(params):
    table = named(X).assign(d=np.array(list("pqrstuvw"))[np.arange(len(y)) % 8])
    params = {"n_estimators": 30, "monotone_constraints": {"a": 1, "b": -1}} | params
    fitted = hb.Regressor(**params).fit(table, y)
    for column, sign in params["monotone_constraints"].items():
        curves = [fitted.predict(table.assign(**{column: at})) for at in np.linspace(-3, 3, 25)]
        assert (sign * np.diff(curves, axis=0) >= 0).all()
    assert np.corrcoef(fitted.predict(table).reshape(len(y), -1)[:, 0], y)[0, 1] > 0.6


@each_frame
def test_an_interaction_constraint_applies_to_the_named_columns(make):
    a, b, city = np.random.default_rng(0).integers(0, 2, (3, 400))
    table = make({"a": a, "b": b, "city": np.array(["p", "q"])[city]})
    params = EXACT | {"n_estimators": 30, "interaction_constraints": [["a", "city"], ["b"]]}
    fitted = hb.Regressor(**params).fit(table, 4.0 * a * city + 3 * a * b)

    def interaction(other, values):
        corners = {"a": [1, 1, 0, 0], "b": [0] * 4, "city": ["p"] * 4, other: values * 2}
        return fitted.predict(make(corners)) @ [1, -1, -1, 1]

    assert interaction("b", [1, 0]) == pytest.approx(0, abs=1e-9)
    assert interaction("city", ["q", "p"]) == pytest.approx(4, abs=0.5)
