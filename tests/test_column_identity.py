"""A value of any column type gets one score, whatever the interface that it comes through."""

import datetime
import itertools
import pickle
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from runtimes import postgresql_server
from scoring_paths import (
    EXPORT_PATHS,
    PYTHON_PATHS,
    assert_path_agrees,
    convert_for_database,
    format_bytes,
)
from test_export_raw_rows import stumps_between

import hornbeam as hb
from hornbeam.cli.main import main
from hornbeam.data.ingest import open_table
from hornbeam.data.schema import infer_schema

DAYS = pd.to_datetime(["1969-12-31", "2021-01-01", "2021-03-28", "2040-06-01"])
INSTANTS = DAYS + pd.to_timedelta([1, 0, 3_600_000_000, 86_399_250_000], "us")
ZONED = INSTANTS.tz_localize("UTC").tz_convert("Asia/Kolkata")
SPANS = pd.to_timedelta([-1500, 0, 90_000, 200_000_000], "ms")
CLOCKS = [
    datetime.time(0, 0),
    datetime.time(9, 5),
    datetime.time(9, 5, 7, 250_000),
    datetime.time(23, 59),
]
MONTHS = pd.period_range("2020-11", periods=4, freq="M")
RATES = np.array([0.1, 0.35, 1 / 3, 2.0])
EDGES = np.array([0, 4, 10, 25, 100])
JOBS = ["clerk", "Pilot", "NA", "Zürich"]


@dataclass(frozen=True)
class ColumnType:
    """Four distinct values, the kind inferred for them, and the same values in other types."""

    values: object
    kind: str
    equivalents: tuple = ()
    is_categorical: bool = False

    def build_column(self, indexes, values=None):
        """Index -1 is a missing value."""
        values = self.values if values is None else values
        series = pd.Series(values)
        if series.dtype.kind in "ib":
            series = series.convert_dtypes()
        column = series.reindex(indexes).reset_index(drop=True)
        return (
            column.astype("category") if self.is_categorical and values is self.values else column
        )


def format_bands(edges):
    return [f"({low}, {high}]" for low, high in itertools.pairwise(edges)]


COLUMN_TYPES = {
    "float": ColumnType([28.790991, -1e-9, 0.1, 3e20], "number"),
    "large_integer": ColumnType([2**60, 2**60 + 1, 2**60 + 2, -5], "number"),
    "decimal": ColumnType([Decimal(text) for text in ("0.10", "2.50", "-3.00", "7.25")], "number"),
    "text": ColumnType(JOBS, "category", ([" Clerk\t", "PILOT", "ｎａ", "ZU\u0308RICH"],)),
    "empty_text": ColumnType(["", "a", "b", "None"], "category"),
    "zip_code": ColumnType(
        ["00123", "04567", "98765", "00000"], "category", (["123", "4567", "098765", "0"],)
    ),
    "bytes": ColumnType([job.encode() for job in JOBS], "category", (JOBS,)),
    "binary": ColumnType([b"\xff\xfe", b"\xff\xfd", b"\xc3", b"\xc3\xa9"], "category"),
    "ordered": ColumnType(pd.Categorical(JOBS, JOBS, ordered=True), "category", (JOBS,)),
    "integer_category": ColumnType([3, 1, 70, -2], "category", ([3.0, 1.0, 70.0, -2.0],), True),
    "float32_category": ColumnType(RATES.astype(np.float32), "category", (RATES,), True),
    "float64_category": ColumnType(RATES, "category", (RATES.astype(np.float32),), True),
    "integer_bands": ColumnType(
        pd.cut(EDGES[1:], EDGES),
        "category",
        (pd.cut(EDGES[1:], EDGES * 1.0), format_bands(EDGES * 1.0)),
    ),
    "float_bands": ColumnType(
        pd.cut(EDGES[1:], EDGES * 1.0), "category", (pd.cut(EDGES[1:], EDGES), format_bands(EDGES))
    ),
    "date": ColumnType(DAYS.date, "datetime", (DAYS, DAYS.strftime("%Y-%m-%d"))),
    "zoned": ColumnType(ZONED, "datetime", (INSTANTS, ZONED.astype(str))),
    "duration": ColumnType(SPANS, "duration", (SPANS.as_unit("ns"),)),
    "time_of_day": ColumnType(CLOCKS, "duration", (list(map(str, CLOCKS)),)),
    "period": ColumnType(MONTHS, "datetime", (MONTHS.start_time, MONTHS.astype(str))),
    "iso_date": ColumnType(DAYS.strftime("%Y-%m-%d"), "datetime", (DAYS.date,)),
    "iso_timestamp": ColumnType(
        [
            "2021-01-01T09:00Z",
            "2021-01-01 10:30:00.5+0100",
            "2021-01-01T05:00:00-05",
            "2021-01-01 10:01:00 UTC",
        ],
        "datetime",
        (
            pd.to_datetime(
                ["09:00:00.0", "09:30:00.5", "10:00:00.0", "10:01:00.0"], format="%H:%M:%S.%f"
            )
            + (DAYS[1] - pd.Timestamp("1900-01-01")),
        ),
    ),
    "date_category": ColumnType(DAYS.date, "category", (DAYS, DAYS.strftime("%Y-%m-%d")), True),
    "zoned_category": ColumnType(
        ZONED, "category", (INSTANTS, ZONED.tz_convert("America/Lima"), ZONED.astype(str)), True
    ),
    "duration_category": ColumnType(SPANS, "category", (SPANS.as_unit("ns"),), True),
    "time_category": ColumnType(CLOCKS, "category", (list(map(str, CLOCKS)),), True),
    "period_category": ColumnType(MONTHS, "category", (MONTHS.start_time.date,), True),
}
FIT_COUNT = 3


@pytest.fixture(scope="module")
def postgresql():
    with postgresql_server() as run:
        yield run


@pytest.fixture(scope="module", params=range(FIT_COUNT))
def default_fit(request):
    """A random share of the types, with a target that depends on every value of every column."""
    names = np.random.default_rng(0).permutation(list(COLUMN_TYPES))[request.param :: FIT_COUNT]
    generator = np.random.default_rng(request.param)
    indexes = {name: generator.integers(-1, 4, 400) for name in names.tolist()}
    X = pd.DataFrame(
        {name: COLUMN_TYPES[name].build_column(each) for name, each in indexes.items()}
    )
    y = sum(generator.permutation(5)[each] for each in indexes.values()) * 1.0
    regressor = hb.Regressor(n_jobs=1).fit(X, y)
    assert regressor.score(X, y) > 0.9
    return regressor.model_, X, y


@pytest.mark.parametrize("path", [*PYTHON_PATHS, *EXPORT_PATHS])
def test_default_fit_scores_alike_through_every_path(default_fit, path, postgresql):
    model, X, _ = default_fit
    frame = X[:150]
    assert_path_agrees(path, model, frame, model.predict(frame), postgresql)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_default_fit_scores_alike_on_the_command_line(default_fit, suffix, tmp_path):
    model, X, _ = default_fit
    model.save(tmp_path / "model.hbm")
    table = pd.DataFrame({name: convert_for_database(column) for name, column in X.items()})
    path = tmp_path / f"input.{suffix}"
    if suffix == "csv":
        # Arrow quotes text, so an empty string differs from a missing value.
        texts = table.astype(object).map(lambda cell: str(format_bytes(cell)), na_action="ignore")
        pyarrow.csv.write_csv(pa.Table.from_pandas(texts), path)
    else:
        pyarrow.parquet.write_table(pa.Table.from_pandas(table), path)
    output = tmp_path / "output.parquet"
    assert main(["predict", str(tmp_path / "model.hbm"), str(path), "--output", str(output)]) == 0
    np.testing.assert_array_equal(pd.read_parquet(output)["prediction"], model.predict(X))


def test_batches_of_any_library_give_the_same_columns(default_fit):
    model, X, y = default_fit
    converters = [lambda frame: frame, pa.Table.from_pandas]

    def generate_batches():
        for index, start in enumerate(range(0, len(X), 150)):
            yield converters[index % 2](X[start : start + 150]), y[start : start + 150]

    batched = hb.train(hb.Dataset.from_batches(generate_batches), n_estimators=3)
    in_memory = hb.train(pickle.loads(pickle.dumps(hb.Dataset(X, y))), n_estimators=3)
    assert batched.schema.columns == in_memory.schema.columns == model.schema.columns
    np.testing.assert_array_equal(batched.predict(X), in_memory.predict(X))


@pytest.mark.parametrize("path", [*PYTHON_PATHS, *EXPORT_PATHS])
@pytest.mark.parametrize("variant", range(3))
def test_equivalent_values_of_other_types_score_alike(path, variant, postgresql):
    indexes = [0, 1, 2, 3, -1]
    types = {name: each for name, each in COLUMN_TYPES.items() if len(each.equivalents) > variant}
    original = pd.DataFrame({name: each.build_column(indexes) for name, each in types.items()})
    other = pd.DataFrame(
        {
            name: each.build_column(indexes, each.equivalents[variant])
            for name, each in types.items()
        }
    )
    model = stumps_between(original)
    assert_path_agrees(path, model, other, model.predict(original), postgresql)


@pytest.mark.parametrize("name", COLUMN_TYPES)
def test_inferred_column_keeps_values_and_missing_apart(name):
    frame = COLUMN_TYPES[name].build_column([-1, 0, 1, 2, 3]).to_frame(name)
    schema = infer_schema(open_table(frame))
    missing, *values = schema.encode(frame).column(0)
    assert schema.columns[0].kind == COLUMN_TYPES[name].kind
    assert np.isnan(missing)
    assert len(set(values)) == 4
    assert not np.isnan(values).any()


def test_iso_text_is_parsed_as_pandas_parses_it():
    generator = np.random.default_rng(0)
    instants = pd.to_datetime(generator.integers(-(10**15), 4 * 10**15, 300), unit="us")
    forms = generator.choice(["%Y-%m", "%Y-%m-%d", " %Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f"], 300)
    zones = generator.choice(["", "Z", "+05:30", "-0800", "-03", " UTC"], 300)
    texts = [
        instant.strftime(form) + (zone if "%H" in form else "")
        for instant, form, zone in zip(instants, forms, zones, strict=True)
    ]
    expected = pd.to_datetime(texts, format="mixed", utc=True).as_unit("us").asi8 / 1e6
    frame = pd.DataFrame({"when": [*texts, "", None]})
    model = stumps_between(frame)
    np.testing.assert_allclose(
        model.schema.encode(frame).column(0), [*expected, np.nan, np.nan], 1e-15
    )
    assert_path_agrees("predict_one", model, frame, model.predict(frame))


@pytest.mark.parametrize(
    "values",
    [
        ["2021-01-01", "unknown"],
        ["2021-01-01", "2021-02-30"],
        ["1001-01", "1001-02"],
        ["01/02/2021", "02/03/2021"],
        ["12:30", "3:1"],
        ["", ""],
        pd.Categorical(["2021-01-01", "2021-01-02"]),
    ],
)
def test_text_that_is_not_all_iso_times_stays_a_category(values):
    (column,) = infer_schema(open_table(pd.DataFrame({"a": values}))).columns
    assert column.categories == tuple(sorted(set(values)))


@pytest.mark.parametrize("path", ["pandas", "predict_one", "duckdb", "sqlite", "postgresql"])
@pytest.mark.parametrize("text", ["03/01/2021", "2021-13-01", "2021"])
def test_other_text_in_a_date_column_is_refused(path, text, postgresql):
    model = stumps_between(pd.DataFrame({"day": ["2021-01-01", "2021-06-01"]}))
    with pytest.raises(Exception, match=f"{text}|malformed JSON"):
        assert_path_agrees(path, model, pd.DataFrame({"day": [text]}), [np.nan], postgresql)


@pytest.mark.parametrize(
    "values",
    [
        pd.period_range("2020-01-01", periods=600, freq="D"),
        pd.period_range("1900Q1", periods=600, freq="Q").astype(object),
        pd.date_range("2020-01-01", periods=600).strftime("%Y-%m-%d"),
        pd.date_range("2020-01-01", periods=600, freq="2min").time,
    ],
)
def test_times_generalize_to_values_between_the_training_ones(values):
    X, y = pd.DataFrame({"when": values}), np.arange(600.0)
    assert hb.Regressor(n_estimators=60).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95


def test_format_version_1_keys_levels_by_their_text():
    frame = pd.DataFrame(
        {
            "day": ["2021-01-02", "2021-01-01"],
            "clock": CLOCKS[:2],
            "month": MONTHS[:2],
            "stamp": pd.Categorical(DAYS[1:3]),
            "grade": pd.Categorical(["b", "a"], ["c", "b", "a"], ordered=True),
        }
    )
    schema = infer_schema(open_table(frame), format_version=1)
    assert [column.categories for column in schema.columns] == [
        ("2021-01-01", "2021-01-02"),
        ("00:00:00", "09:05:00"),
        ("2020-11", "2020-12"),
        ("2021-01-01 00:00:00", "2021-03-28 00:00:00"),
        ("a", "b"),
    ]
    assert schema.encode(frame.assign(grade=["A", ""])).column(4).tolist() == [-1, -1]


def test_typed_times_match_text_categories_that_spell_them():
    frame = pd.DataFrame({"day": ["2021-01-01 00:00:00", "2021-03-28", "unknown"]})
    model = stumps_between(frame)
    expected = model.predict(frame[:2])
    assert_path_agrees("predict_one", model, pd.DataFrame({"day": DAYS[1:3].date}), expected)


@pytest.mark.parametrize("labels", [[("a", "x"), ("a", 1)], [0.5, 1.5], DAYS[:2]])
def test_single_row_takes_the_column_labels_of_its_frame(labels):
    frame = pd.DataFrame([[1.0, 5.0], [2.0, 3.0]], columns=pd.Index(labels))
    model = stumps_between(frame)
    expected = model.predict(frame)[1]
    assert (
        model.predict_one(frame.iloc[1]) == model.predict_one(frame.iloc[1].to_dict()) == expected
    )


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
@pytest.mark.parametrize("start", [0, 2**63])
def test_128_bit_integers_work_within_64_bits(dtype, start):
    frame = pl.DataFrame({"id": pl.Series([start + 1, None, start + 2], dtype=dtype)})
    narrow = frame.cast(pl.UInt64)
    np.testing.assert_array_equal(
        stumps_between(frame).predict(frame), stumps_between(narrow).predict(narrow)
    )
    with pytest.raises(hb.DataError, match=r"'id'.*64 bits"):
        stumps_between(pl.DataFrame({"id": pl.Series([1, 2**70], dtype=dtype)}))
