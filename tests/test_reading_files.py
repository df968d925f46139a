"""Files as people save them give the clean file's values, or a message that says what to do."""

import datetime
import decimal
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hornbeam import DataError
from hornbeam.cli.datasets import population, training_set
from hornbeam.cli.options import Reading, Roles, Scoring
from hornbeam.data.columns import Column
from hornbeam.data.schema import Schema, infer_schema

CLEAN = """code,income,region,opened,owner,y
00123,1234.5,Köln,2024-01-25,true,0.5
00124,,NA,2023-11-03,false,1.5
00007,800,Bern,2022-02-03,true,2.5
"""
EXPECTED = {
    "code": ["00123", "00124", "00007"],
    "income": [1234.5, None, 800],
    "region": ["Köln", "NA", "Bern"],
    "opened": [datetime.datetime(*day) for day in ((2024, 1, 25), (2023, 11, 3), (2022, 2, 3))],
    "owner": [True, False, True],
}
SEMICOLONS = CLEAN.replace(",", ";")


def with_dates(form):
    text = CLEAN
    for day in EXPECTED["opened"]:
        text = text.replace(day.date().isoformat(), day.strftime(form))
    return text


def cells(source):
    def values(column):
        if column.kind == "category":
            return [[*column.levels, None][at] for at in column.values]
        gaps = np.ma.mask_or(column.values != column.values, np.ma.make_mask(column.missing))
        return np.ma.array(column.values, mask=gaps).tolist()

    return {name: values(source.read(at)) for at, name in enumerate(source.names)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.csv"


def read(path, content, settings=None, numeric=(), **flags):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    roles = Roles(target=("y",), numeric=numeric)
    return training_set(path, roles, Reading(**flags), settings or {}, 1)[0].source


VARIANTS = {
    "clean": (CLEAN, {}),
    "semicolons": (SEMICOLONS, {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "carets": (CLEAN.replace(",", "^"), {"delimiter": "^"}),
    "mark and crlf": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "cr": (CLEAN.replace("\n", "\r"), {}),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 2), {}),
    "title": ("Loans, 2024\n\n" + CLEAN, {}),
    "title after mark": ("\ufeffLoans\r\n\r\n\r\n" + CLEAN.replace("\n", "\r\n"), {}),
    "title on two lines": ('"Loans\n2024",,,,,\n,,,,,\n' + CLEAN, {}),
    "title with a quote": ('The 5" disk\n' + CLEAN, {}),
    "blank lines first": ("\n\n" + CLEAN, {}),
    "details": ("target,y\nsep=,\n" + CLEAN, {}),
    "empty rows": (CLEAN.replace("\n00007", "\n\n  \n,,,,,\n00007") + ",,,,,\n\n", {}),
    "spaces": (CLEAN.replace(",", " , "), {}),
    "trailing separator": (CLEAN.replace("\n", ",\n"), {}),
    "decomposed accents": (unicodedata.normalize("NFD", CLEAN), {}),
    "marker": (CLEAN.replace(",,", ",#N/A,"), {}),
    "own marker": (CLEAN.replace(",,", ",-,"), {"na_values": ("-",)}),
    "capital booleans": (CLEAN.replace("true", "TRUE"), {}),
    "decimal comma": (SEMICOLONS.replace(".", ",").replace("1234", "1.234"), {"decimal": "comma"}),
    "thousands": (CLEAN.replace("1234.5", '"1,234.5"'), {"decimal": "point"}),
    "detected decimal comma": (SEMICOLONS.replace(".", ","), {}),
    "detected thousands": (CLEAN.replace("1234.5", '"1,234.5"'), {}),
    "code fence": (f"```csv\n{CLEAN}```\n", {}),
    "title with an unclosed quote": ('"Loans\n' + CLEAN, {}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "own date form": (with_dates("%Y_%j"), {"date_format": "%Y_%j"}),
} | {
    form: (with_dates(form), {})
    for form in ("%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y", "%d %b %Y", "%Y-%m-%dT01:00:00+01:00")
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_give_the_clean_values(path, name):
    content, flags = VARIANTS[name]
    source = read(path, content, **flags)
    assert cells(source) == EXPECTED
    schema = infer_schema(source)
    again = population(path, schema, Scoring(), Reading(**flags), 1)
    # When scoring, text is passed on unchanged and the model matches it.
    np.testing.assert_array_equal(schema.encode(again).columns, schema.encode(source).columns)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1234.5", '"1234,5"'), "'1234,5' in row 1.* Pass --decimal comma"),
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        ((CLEAN.replace("ö", "o") * 2000 + CLEAN).encode("cp1252"), "--encoding"),
        (with_dates("%d/%m/%Y").replace("25/", "05/"), "--date-format %d/%m/%Y or"),
        (CLEAN.replace("2022-02-03", "2022-02-31"), "'2022-02-31' in row 3"),
        (CLEAN.replace(",,", ",n.v.,"), "'n.v.' in row 2.*--na-values"),
        (CLEAN.replace("800", "$800"), r"'\$800' in row 3"),
        (CLEAN.replace("Bern", "Bern, BE"), "line 4 .* more fields"),
        (CLEAN[:-10], "line 4 .* fewer fields"),
        (CLEAN.replace("NA", '"NA'), "line 3 .* quote"),
        (CLEAN + "Total,2034.5,,,,4.5\n", "row of totals"),
        (CLEAN.replace("owner", "region"), "2 columns named 'region'"),
        (CLEAN.partition("\n")[0], "has no rows"),
        ("1,2\n3,4\n", "no header"),
        ("\n", "is empty"),
        (b"PK\x03\x04", "workbook"),
        (b"PAR1", "as Parquet"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_doubt_is_reported(path, content, message):
    with pytest.raises(DataError, match=message):
        read(path, content)


def test_a_point_is_not_dropped_from_a_number_that_it_does_not_group(path):
    with pytest.raises(DataError, match="not a number with a decimal comma"):
        read(path, SEMICOLONS, decimal="comma")


def test_flags_settle_a_column_either_way(path):
    settings = {"categorical_features": ["income"]}
    found = cells(read(path, CLEAN.replace("800", "high"), settings, numeric=("code",)))
    assert found["income"] == ["1234.5", None, "high"]
    assert found["code"] == [123, 124, 7]


def test_long_integers_keep_every_digit(path):
    found = cells(read(path, f"a,b,y\n{2**60},{10**25},0.5\nNA,1,1.5\n{2**60 + 1},2,2.5\n"))
    assert found == {"a": [2**60, None, 2**60 + 1], "b": [str(10**25), "1", "2"]}


def test_line_ends_that_change_late_lose_and_repeat_no_row(path):
    rows = [f"{row},0.5" for row in range(200_000)]
    content = "a,y\n" + "\n".join(rows[:150_000]) + "\n" + "\r\n".join(rows[150_000:])
    assert cells(read(path, content))["a"] == list(range(200_000))


def test_the_model_sets_the_types(path):
    columns = Column("code", "category", ("123", "A")), Column("job", "category", (" Private",))
    path.write_text("JOB,code\nPrivate,123\n,0123\n")
    found = population(path, Schema(columns, True), Scoring(), Reading(), 1)
    assert cells(found) == {"code": ["123", "0123"], "job": [" Private", None]}


def test_parquet_types(tmp_path):
    instant = datetime.datetime(2024, 1, 1, 12)
    table = {
        "price": [decimal.Decimal("99.99"), None, decimal.Decimal("0.07")],
        "count": pa.array([None, 2, 3], pa.int8()),
        "flag": [True, None, False],
        "text": pa.array(["1", None, "NA"]).dictionary_encode(),
        "day": [instant.date(), None, instant.date()],
        "seen": pa.array([instant, instant, None], pa.timestamp("us", "Asia/Seoul")),
        "y": [0.5, 1.5, 2.5],
        "__index_level_0__": [7, 3, 5],
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    assert cells(read(tmp_path / "a.parquet", None)) == {
        "price": [99.99, None, 0.07],
        "count": [None, 2, 3],
        "flag": [True, None, False],
        "text": ["1", None, "NA"],
        "day": [instant.replace(hour=0), None, instant.replace(hour=0)],
        "seen": [instant, instant, None],
    }


def long_file(last):
    """Several batches of two kinds of column that take short cuts, and then a ``last`` row."""
    rows = (f"{row / 4},{('a', ' b', '')[row % 3]},{row % 5},{row % 2}\n" for row in range(70_000))
    return "x,word,count,y\n" + "".join(rows) + last


def test_the_last_batch_may_spell_things_differently(path):
    found = cells(read(path, long_file("NA,NA, 2.5,1\n 7,b,?,1\n")))
    assert found["x"] == [*(np.arange(70_000) / 4), None, 7]
    assert found["word"][-6:] == ["a", "b", None, "a", "NA", "b"]
    assert found["count"][-4:] == [3, 4, 2.5, None]


@pytest.mark.parametrize("last", ["ten,a,1,1", "1.5,a,ten,1"])
def test_a_late_word_among_numbers_is_named_with_its_row(path, last):
    with pytest.raises(DataError, match="'ten' in row 70,001"):
        read(path, long_file(last))


def test_a_column_that_only_starts_with_fractions_keeps_its_spelling(path):
    words = ["1.50"] * 70 + [f"kind {row % 99}" for row in range(200)]
    assert cells(read(path, "x,y\n" + "".join(f"{word},0.5\n" for word in words))) == {"x": words}
