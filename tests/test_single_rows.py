"""A single row, a slice and a whole table are encoded alike, and refused alike."""

import collections
import copy
import datetime
import itertools
import zoneinfo
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from forests import random_frame, random_model

from hornbeam.data.columns import UNSEEN, Column
from hornbeam.data.derived import CategoryLookup, category_keys
from hornbeam.data.ingest import open_table
from hornbeam.data.rows import RowEncoder
from hornbeam.data.schema import Schema
from hornbeam.errors import DataError, DataTypeError
from hornbeam.runtime.objects import DictReader, read_list

COLUMNS = [
    Column("a"),
    Column("a", special_values=(-999, 0.1), special_labels=("x", "y")),
    Column("a", special_values=(-999, 0.1), special_labels=("x", "y"), single_precision=True),
    Column("a", special_values=(-999,), special_labels=("x",), knots=(2**60, 2**60 + 2)),
    Column("a", "category", ("Köln", "NA", "1")),
    Column("a", "category", (0, 1, 0.1, 2**60 + 1)),
    Column("a", "category", ("2024-03-01 00:00:00",)),
    Column("a", "category"),
    Column("a", "datetime"),
    Column("a", "datetime", knots=(1_709_251_200_000_000_001,)),
    Column("a", "duration"),
]
CELLS = [
    *(None, np.nan, pd.NA, pd.NaT, np.float32("nan"), np.datetime64("NaT", "s"), Decimal("NaN")),
    *(0, 1, -999, True, np.True_, 0.1, 1.0, -np.inf, 2**60 + 1, np.int64(2**60 + 1), np.uint8(1)),
    *(np.float32(0.1), float(np.float32(0.1)), np.float16(0.1), Decimal("0.1"), Decimal(1)),
    *("Köln", "NA", "1", "1.5", "", np.str_("Köln"), np.str_("1.5"), b"NA", [1], {"a": 1}),
    datetime.date(2024, 3, 1),
    datetime.date(1, 1, 1),
    datetime.datetime(1969, 12, 31, 23, 59, 58, 123_457),
    datetime.datetime(2024, 7, 1, 12, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin")),
    pd.Timestamp("2024-03-01 00:00:00.000000002"),
    pd.Timestamp("2024-03-01 10:00", tz="Asia/Tokyo"),
    np.datetime64("2024-03"),
    np.datetime64("1960-03-01T00:00:00.123"),
    np.datetime64(5, "ns"),
    datetime.timedelta(days=-2, microseconds=7),
    pd.Timedelta(-1234567891),
    np.timedelta64(3, "h"),
    np.timedelta64(5, "ns"),
]


def outcome(function, *arguments):
    try:
        return repr(float(function(*arguments)))
    except DataError as error:
        return type(error), str(error)


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("cell", CELLS, ids=repr)
def test_a_cell_is_encoded_or_refused_as_in_a_table(column, cell):
    schema = Schema((column,), True)
    is_number = isinstance(cell, np.floating)
    frame = pd.DataFrame({"a": pd.Series([cell] * 200, dtype=type(cell) if is_number else object)})
    expected = outcome(lambda: schema.encode(frame).column(0)[0])
    assert outcome(lambda: schema.encode(frame[:1]).column(0)[0]) == expected
    assert outcome(lambda: RowEncoder(schema).encode({"a": cell}).item()) == expected


def test_the_compiled_reader_leaves_no_error_behind():
    out = np.empty((1, 3))
    assert not read_list([-1, -1.0, 10**400], out)
    assert read_list([-1, None, np.float32(-1)], out)
    np.testing.assert_array_equal(out, [[-1, np.nan, -1]])
    reader = copy.deepcopy(DictReader(["a", 7]))
    assert not reader.read({"a": 1.0}, out)
    assert reader.read({7: 2**60, "b": "text", "a": True}, out)
    np.testing.assert_array_equal(out, [[1, 2**60, -1]])
    for row in ({"a": 1, 7: 2}, {"a": 1, 8: 3, 7: 2}, {pd.NA: 3, "a": 1, 7.0: 2}):
        out[:] = 0
        assert reader.read(row, out)
        np.testing.assert_array_equal(out, [[1, 2, 0]])


def test_every_form_of_a_row():
    model = random_model(0, n_rounds=30)
    frame = random_frame(model, 20)
    shuffled = frame[frame.columns[::-1]].assign(extra="ignored")
    forms = [
        shuffled.to_dict("records"),
        [collections.OrderedDict(row) for row in shuffled.to_dict("records")],
        [row for _, row in shuffled.iterrows()],
        shuffled.itertuples(),
        shuffled.to_records(),
        frame.itertuples(index=False, name=None),
        frame.to_numpy(),
        frame.to_numpy().tolist(),
    ]
    for rows in forms:
        results = [model.predict_one(row) for row in rows]
        assert results == model.predict(frame).tolist()
        assert type(results[0]) is float


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ({"x0": 1, "x1": 1, "x2": 1}, r"lacks columns .*\['x3'\]"),
        (collections.defaultdict(float, x0=1), "lacks columns"),
        ([1, 2, 3], "has 3 features"),
        (np.zeros(5), "has 5 features"),
        (np.zeros((4, 4)), "use predict for a table"),
        (pd.DataFrame(np.zeros((4, 4))), "use predict for a table"),
        ("1234", "dict or a sequence"),
        ({1, 2, 3, 4}, "dict or a sequence"),
        (1.5, "dict or a sequence"),
        ([1, "2", 3, 4], "column 'x1' must hold numbers"),
    ],
)
def test_bad_rows_are_refused(row, fault):
    with pytest.raises(DataError, match=fault):
        random_model(0, plain=True).predict_one(row)


def test_a_model_without_names_takes_no_names():
    encoder = RowEncoder(Schema((Column(0), Column(1)), False))
    assert encoder.encode({1: 5, 0: 4}).tolist() == [[4, 5]]
    assert encoder.encode(pd.Series({"b": 4, "a": 5})).tolist() == [[4, 5]]
    with pytest.raises(DataError, match="without column names"):
        encoder.encode({"a": 4, "b": 5})


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.astype({"city": "category", "grade": "category"}),
        lambda frame: frame.astype({"city": object, "x0": "Float64"}),
        lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
        lambda frame: frame[frame.columns[::-1]].assign(extra=1),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"city": pl.Categorical}),
        pa.Table.from_pandas,
        lambda frame: pa.Table.from_pandas(frame.astype({"city": "category"})),
    ],
)
def test_any_slice_of_any_frame(convert):
    model = random_model(1, n_rounds=30)
    frame = random_frame(model, 5000)
    expected, source = model.predict(frame), open_table(convert(frame))
    for rows in (slice(None), slice(7, 7), slice(7, 8), slice(40, 140), slice(999, 3000)):
        np.testing.assert_array_equal(model.predict(source.take(rows)), expected[rows])


@pytest.mark.parametrize("convert", [pl.from_arrow, lambda table: table, pa.Table.to_pandas])
@pytest.mark.parametrize("gap", [None, 1])
def test_columns_read_together_lose_no_digit(convert, gap):
    extremes = {"float32": 0.5**30, "float64": 0.1, "bool": True}
    for kind in ("int8", "int16", "int32", "int64", "uint8", "uint32", "uint64"):
        extremes[kind] = np.iinfo(kind).max
    schema = Schema((Column("a"), Column("b")), True)
    for pair in itertools.product(extremes, repeat=2):
        a, b = (
            pa.array([extremes[kind]] * 2, kind, np.array([False, gap is None])) for kind in pair
        )
        table = schema.encode(convert(pa.table({"b": b, "a": a})))
        expected = [
            [float(extremes[kind]), float(extremes[kind]) if gap else np.nan] for kind in pair
        ]
        np.testing.assert_array_equal(np.array(table.columns, np.float64), expected)


def test_a_slice_reads_only_its_own_rows():
    source = open_table(pd.DataFrame({"a": [1, 2, "text"]}))
    assert source.take(slice(2)).read(0).values.tolist() == [1, 2]


def test_slices_of_a_long_csc_matrix():
    X = np.random.default_rng(0).integers(2, size=(3000, 4)) * [1, 0, 2, 0]
    source = open_table(scipy.sparse.csc_array(X))
    for rows in (slice(None), slice(5, 5), slice(17, 900), slice(2990, 4000), slice(0, 99, 2)):
        np.testing.assert_array_equal(source.take(rows).matrix.toarray(), X[rows])


def test_two_models_read_one_categorical_column():
    frame = pd.DataFrame({"a": pd.Categorical(["x", "y", None], ["y", "x", 3])})
    for categories, expected in [(("x", "y"), [0, 1, np.nan]), (("y",), [UNSEEN, 0, np.nan])] * 2:
        schema = Schema((Column("a", "category", categories),), True)
        np.testing.assert_array_equal(schema.encode(frame).column(0), expected)
    with pytest.raises(DataTypeError, match="now holds 'x'"):
        Schema((Column("a", "category", (3,)),), True).encode(frame)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u8", "u1"])
@pytest.mark.parametrize("odd", [3, 2.5, 120, np.nan])
def test_numbers_as_categories(dtype, odd):
    values = np.resize([0, 1, 2, 3, odd if dtype[0] == "f" else 9], 300).astype(dtype)
    schema = Schema((Column(0, "category", (1, 2, 2.5)),), False)
    expected = [{1: 0, 2: 1, 2.5: 2}.get(v, UNSEEN if v == v else v) for v in values.tolist()]
    np.testing.assert_array_equal(schema.encode(values[:, None]).column(0), expected)


@pytest.mark.parametrize("n_categories", [5, 100_000])
@pytest.mark.parametrize("columns", [(0,), (0, 1)])
def test_lookups_by_grid_search_and_dict_agree(columns, n_categories):
    rng = np.random.default_rng(0)
    codes = rng.choice([np.nan, UNSEEN, 0, 1, n_categories - 1, n_categories + 3], (2, 300))
    keys = category_keys([codes[at] for at in columns])
    known = np.unique(keys[(keys >= 0) & ~(codes > n_categories).any(axis=0)])[1:]
    lookup = CategoryLookup(columns, "count", known, np.arange(len(known), dtype=float), -7.0)
    expected = [known.tolist().index(key) if key in known else -7 for key in keys]
    assert lookup.compute([codes[at] for at in columns]).tolist() == expected
    assert [lookup.compute_one(row) for row in codes.T] == expected
