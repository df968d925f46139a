"""Cell formats and file layouts: each gives the clean values, or an error that names the cause."""

import bz2
import csv
import datetime
import gzip
import io
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from test_reading_files import cells as get_cells

import hornbeam as hb
from hornbeam.cli.datasets import population, training_set
from hornbeam.cli.options import Reading, Roles, Scoring
from hornbeam.data.columns import Column
from hornbeam.data.schema import Schema


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_training_file(name="rows.csv", **flags):
    dataset, *_ = training_set(Path(name), Roles(target=("y",)), Reading(**flags), {}, 1)
    return dataset.source


def read_column(texts, delimiter=",", **flags):
    with open("rows.csv", "w", encoding="utf-8", newline="") as file:
        rows = [("x", "y"), *((text, index % 2) for index, text in enumerate(texts))]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return read_training_file(**flags).read(0)


def read_scoring_file(*columns, name="rows.csv", named=True):
    return get_cells(population(Path(name), Schema(columns, named), Scoring(), Reading(), 1))


NUMBER_FORMATS = {
    "grouped": lambda value: f"{value:,.2f}",
    "decimal comma": lambda value: f"{value:.2f}".replace(".", ","),
    "grouped by points": lambda value: f"{value:,.2f}".translate(str.maketrans(",.", ".,")),
    "grouped by spaces": lambda value: f"{value:,.2f}".translate(str.maketrans(",.", "\xa0,")),
    "grouped by apostrophes": lambda value: f"{value:,.2f}".replace(",", "'"),
    "percent": lambda value: f"{value}%",
    "dollars": lambda value: f"{'-' * (value < 0)}${abs(value):,.2f}",
    "euros": lambda value: f"{value:.2f} €".replace(".", ","),
    "currency code": lambda value: f"USD {value}",
    "unit": lambda value: f"{value} m²",
    "attached unit": lambda value: f"{value}kg",
    "typographic minus": lambda value: str(value).replace("-", "−"),
    "accounting": lambda value: f"({-value:,.2f})" if value < 0 else f"{value:,.2f}",
    "trailing minus": lambda value: f"{abs(value)}{'-' * (value < 0)}",
    "full width": lambda value: "".join(chr(ord(digit) + 0xFEE0) for digit in str(value)),
}


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("name", NUMBER_FORMATS)
def test_number_formats_round_trip(name, delimiter):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=80) * 10.0 ** rng.integers(0, 8, 80)).round(2).tolist()
    assert read_column(map(NUMBER_FORMATS[name], values), delimiter).values.tolist() == values
    if name != "percent":
        assert read_scoring_file(Column("x")) == {"x": values}


@pytest.mark.parametrize(
    ("texts", "delimiter", "message"),
    [
        (["2.418", "607"], ";", "'2.418' in row 1, which is ambiguous"),
        (["607", "2,418"], ",", "'2,418' in row 2, which is ambiguous"),
        (["1.5", "2.5", "3,5"], ";", "'3,5' in row 3"),
        (["$1", "$2", "€3"], ",", "'€3' in row 3, but other rows have the unit"),
        ([f"{index}.5 kg" for index in range(30)] + ["3 lb"], ",", "'3 lb' in row 31"),
        (["1:00:00", "2:00:00", "soon"], ",", "'soon' in row 3, which is not a duration"),
        (["2021-01", "2021-02", "2021-31"], ",", "'2021-31' in row 3"),
        (["24-Oct-49", "03-Nov-97"], ",", "--min-year"),
        (["Dec-15", "Jan-99"], ",", "--min-year"),
    ],
)
def test_ambiguous_cells_raise(texts, delimiter, message):
    with pytest.raises(hb.DataError, match=message):
        read_column(texts, delimiter)


@pytest.mark.parametrize(
    "texts", [["1 year", "10+ years", "< 1 year"], ["12A", "14A"], ["Q1", "Q2"], ["1234-05"] * 2]
)
def test_labels_with_digits_stay_categories(texts):
    column = read_column(texts)
    assert [column.levels[index] for index in column.values] == texts


@pytest.mark.parametrize(
    ("texts", "flags", "expected"),
    [
        (["2021-01", "1999-12"], {}, ["2021-01-01", "1999-12-01"]),
        (["Jan 2021", "Dec 1999"], {}, ["2021-01-01", "1999-12-01"]),
        (["2021-01-02 03:04:05.5 UTC"] * 2, {}, ["2021-01-02T03:04:05.5"] * 2),
        (["2021-01-02 03:04:05 -0130"] * 2, {}, ["2021-01-02T04:34:05"] * 2),
        (["31/01/2021 03:04 GMT"] * 2, {}, ["2021-01-31T03:04"] * 2),
        (["24-Oct-30", "03-Nov-29"], {"min_year": 1930}, ["1930-10-24", "2029-11-03"]),
        (["2021-01-02"] * 2, {"date_format": "%Y-%d-%m"}, ["2021-02-01"] * 2),
    ],
)
def test_date_formats(texts, flags, expected):
    np.testing.assert_array_equal(read_column(texts, **flags).values, np.array(expected, "M8[us]"))


def test_explicit_short_year_format_needs_a_century():
    with pytest.raises(hb.DataError, match="--min-year"):
        read_column(["24/10/49"] * 2, date_format="%d/%m/%y")


@pytest.mark.parametrize(
    "format_duration", [str, pd.Timedelta.isoformat, lambda value: str(value.to_pytimedelta())]
)
def test_durations_round_trip(format_duration):
    durations = pd.to_timedelta(np.random.default_rng(0).integers(-(10**9), 10**9, 50), "ms")
    np.testing.assert_array_equal(read_column(map(format_duration, durations)).values, durations)


def test_times_of_day_and_whole_days_are_durations():
    column = read_column(["12:05 AM", "9:30:10 pm", "13:00", "5 days"])
    assert (column.values / np.timedelta64(1, "s")).tolist() == [300, 77_410, 46_800, 432_000]


def test_parquet_durations_keep_their_unit():
    expected = np.array([1, 90_000], "m8[s]")
    columns = {unit: expected.astype(f"m8[{unit}]") for unit in ("s", "ms", "ns")}
    pd.DataFrame(columns | {"y": [0, 1]}).to_parquet("arrow.parquet")
    duckdb.sql(
        "COPY (FROM (VALUES (INTERVAL 1 SECOND, 0), (INTERVAL '1 day 1 hour', 1)) rows(x, y)) "
        "TO 'interval.parquet'"
    )
    for name in ("arrow.parquet", "interval.parquet"):
        source = read_training_file(name)
        for index in range(len(source.names)):
            np.testing.assert_array_equal(source.read(index).values, expected)


def test_typed_codes_reach_a_text_category_as_text():
    pd.DataFrame({"zip": [1067, 10115], "rare": [1.0, np.nan]}).to_parquet("rows.parquet")
    columns = Column("zip", "category", ("01067", "10115")), Column("rare", "category")
    actual = read_scoring_file(*columns, name="rows.parquet")
    assert actual == {"zip": ["1067", "10115"], "rare": ["1", None]}


def test_column_without_stored_categories_accepts_text():
    Path("rows.csv").write_text("email\na@example.org\n007\n")
    assert read_scoring_file(Column("email", "category")) == {"email": ["a@example.org", "007"]}


@pytest.mark.parametrize("seed", range(24))
def test_random_layouts_keep_every_row(seed):
    rng = np.random.default_rng(seed)
    line_ends = ["\n", "\r\n", "\r"]
    titles = ['"Acme" loans', '"Two\nlines"', 'A 5" disk', '"Unclosed', "Loans, 2024", " "]
    text = "".join(title + rng.choice(line_ends) for title in rng.choice(titles, rng.integers(3)))
    text += rng.choice(["a,note", 'a,"note\n(text)"', '"a","note\r\n""x"""'])
    text += rng.choice(line_ends)
    line_end = rng.choice(line_ends)
    notes = rng.choice(["x", '"p,q"', '"p\nq"', ""], 70)
    text += "".join(f"{index},{note}{line_end}" for index, note in enumerate(notes))
    Path("rows.csv").write_bytes(text.encode())
    assert read_scoring_file(Column("a")) == {"a": list(range(70))}


def test_empty_lines_of_a_single_column_are_missing_values():
    Path("rows.csv").write_text('a\n1\n\n3\n""\n\n\n')
    assert read_scoring_file(Column("a")) == {"a": [1, None, 3, None]}


@pytest.mark.parametrize("first_row", ["0.5,nan", "NA,inf", "0.5,red", "2021-01-02,true"])
def test_data_row_is_not_a_header(first_row):
    Path("rows.csv").write_text(f"{first_row}\n1,2\n3,4\n")
    with pytest.raises(hb.DataError, match="no header"):
        read_scoring_file(Column(0), Column(1), named=False)


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_are_complete_or_refused(suffix):
    values = np.random.default_rng(0).integers(10**9, size=60_000).tolist()
    content, path = "\n".join(map(str, ["a", *values])).encode(), Path(f"rows.csv.{suffix}")
    compressed = b"".join(map(COMPRESSORS[suffix], (content[:999], content[999:])))
    path.write_bytes(compressed)
    assert read_scoring_file(Column("a"), name=path) == {"a": values}
    damaged = [compressed[: len(compressed) // 2], compressed[:-2]]
    if suffix == "gz":
        damaged.append(compressed[:-8] + bytes(4) + compressed[-4:])
    for damaged_content in damaged:
        path.write_bytes(damaged_content)
        with pytest.raises(hb.DataError, match=path.name):
            read_scoring_file(Column("a"), name=path)


@pytest.mark.parametrize("row_count", [3, 40, 1000])
@pytest.mark.parametrize(("label", "decimal"), [("Σύνολο", "."), ("", ",")])
def test_totals_row_is_refused_in_any_language(row_count, label, decimal):
    rng = np.random.default_rng(row_count)
    frame = pd.DataFrame({"branch": rng.choice(["a", "b"], row_count)})
    frame[["amount", "y"]] = rng.gamma(2, 100, (row_count, 2)).round(2)
    frame.to_csv("rows.csv", index=False, sep=";", decimal=decimal)
    assert read_training_file().n_rows == row_count
    frame.loc[row_count] = label, *frame[["amount", "y"]].sum().round(2)
    frame.to_csv("rows.csv", index=False, sep=";", decimal=decimal)
    with pytest.raises(hb.DataError, match=f"row {row_count + 1:,} .* row of totals"):
        read_training_file()


def test_totals_row_after_several_batches_is_refused():
    Path("rows.csv").write_text("a\n" + "2.5\n" * 70_000 + "175000\n")
    with pytest.raises(hb.DataError, match="row of totals"):
        read_scoring_file(Column("a"))


@pytest.mark.parametrize("values", [[1, 2, 3], [100, 200, 300], [0, 0, 7, 7], [*range(99), 10**6]])
def test_large_last_value_is_not_a_total(values):
    assert read_column(values).values.tolist() == values


@pytest.mark.parametrize("content", [b"", bytes(500), b"PA"])
@pytest.mark.parametrize("name", ["{}_0", "part-{}.parq", "part-{}.snappy"])
def test_damaged_part_is_refused(name, content):
    Path("parts").mkdir()
    Path("parts/README.md").touch()
    pd.DataFrame({"x": [1, 2], "y": [0, 1]}).to_parquet(Path("parts", name.format(0)))
    assert read_training_file("parts").n_rows == 2
    Path("parts", name.format(1)).write_bytes(content)
    with pytest.raises(hb.DataError, match=name.format(1)):
        read_training_file("parts")
    with pytest.raises(hb.DataError, match=name.format(1)):
        hb.Dataset.from_parquet("parts", "y")


def write_workbook(sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index + 1, 1, row)
    Path("rows.xlsx").write_bytes(buffer.getvalue())


def test_workbook_cells_keep_their_values():
    expected = {
        "zip": ["01067", "10115"],
        "amount": [2.418, None],
        "opened": [datetime.datetime(1949, 10, 24), datetime.datetime(2024, 1, 2, 3, 4)],
        "owner": [True, False],
    }
    rows = [["Loans"], [], [*expected, "y"], *zip(*expected.values(), [0, 1], strict=True)]
    write_workbook({"notes": [["Exported on Monday"]], "loans": rows})
    assert get_cells(read_training_file("rows.xlsx")) == expected
    assert get_cells(read_training_file("rows.xlsx", decimal="comma")) == expected


def test_workbook_text_with_decimal_commas_leaves_numeric_cells_intact():
    write_workbook({"rows": [["a", "b", "y"], ["1.234,5", 2.418, 0], ["7", 3.125, 1]]})
    assert get_cells(read_training_file("rows.xlsx")) == {"a": [1234.5, 7], "b": [2.418, 3.125]}


def test_column_names_match_as_words_but_never_twice():
    Path("rows.csv").write_text('"Net\nIncome",a b\n1,2\n')
    assert read_scoring_file(Column("net_income")) == {"net_income": [1]}
    with pytest.raises(hb.DataError, match="has only 'a b'"):
        read_scoring_file(Column("a b"), Column("a_b"))


def test_ambiguous_or_damaged_workbook_raises():
    write_workbook({"old": [["x", "y"], [1, 0], [2, 1]], "new": [["x", "y"], [3, 0], [4, 1]]})
    with pytest.raises(hb.DataError, match="--sheet"):
        read_training_file("rows.xlsx")
    assert get_cells(read_training_file("rows.xlsx", sheet="new")) == {"x": [3, 4]}
    Path("rows.xlsx").write_bytes(Path("rows.xlsx").read_bytes()[:300])
    with pytest.raises(hb.DataError, match="cannot be read as a workbook"):
        read_training_file("rows.xlsx")
