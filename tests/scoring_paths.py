"""Scores one pandas frame through every interface, converting it as a user of each would."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from runtimes import run_duckdb, run_onnx, run_sqlite

from hornbeam.data.times import TIME_KINDS
from hornbeam.formats import native
from hornbeam.formats.sql_writer import write_sql

PYTHON_PATHS = ("pandas", "predict_one", "objects", "polars", "arrow", "chunks", "reloaded")
EXPORT_PATHS = ("duckdb", "sqlite", "postgresql", "onnx")
MISSING_TEXT = "<missing>"


def convert_for_database(column):
    """Databases have no categorical, period or interval type."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        dtype = column.cat.categories.dtype
        is_interval = isinstance(dtype, pd.IntervalDtype)
        column = column.astype(object if is_interval else "Int64" if dtype.kind == "i" else dtype)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    if column.dtype != object:
        return column
    cells = [None if pd.isna(cell) else cell for cell in column]
    cells = [str(cell) if isinstance(cell, pd.Interval) else cell for cell in cells]
    return pd.Series(cells, column.index, object)


def format_bytes(cell):
    try:
        return cell.decode() if isinstance(cell, bytes) else cell
    except UnicodeDecodeError:
        return "\\x" + cell.hex()


def convert_for_onnx(column, kind):
    """ONNX takes times as numbers, which `run_onnx` makes from pandas' types, and bytes as text."""
    if column.dtype.kind in "Mm":
        return column
    if kind not in TIME_KINDS:
        return column.map(format_bytes) if column.dtype == object else column
    texts = column.map(lambda cell: str(cell).strip() or None, na_action="ignore")
    if kind == "datetime":
        return pd.to_datetime(texts, format="mixed", utc=True)
    return pd.to_timedelta(texts.str.replace(r"^(\d\d:\d\d)$", r"\1:00", regex=True))


def score_through(path, model, frame, run_postgresql=None):
    if path == "pandas":
        return model.predict(frame)
    if path == "predict_one":
        return np.array([model.predict_one(row) for row in frame.to_dict("records")])
    if path == "objects":
        return model.predict(frame.astype(object))
    if path == "arrow":
        return model.predict(pa.Table.from_pandas(frame))
    if path == "polars":
        return model.predict(pl.from_arrow(pa.Table.from_pandas(frame)))
    if path == "chunks":
        starts = range(0, len(frame), 7)
        return np.concatenate([model.predict(frame[start : start + 7]) for start in starts])
    if path == "reloaded":
        return native.from_bytes(native.to_bytes(model)).predict(frame)
    table = pd.DataFrame({name: convert_for_database(column) for name, column in frame.items()})
    if path == "onnx":
        pytest.importorskip("onnx")
        from hornbeam.formats.onnx_writer import write_onnx

        for column in model.schema.columns:
            kind = column.level_kind or column.kind
            table[column.name] = convert_for_onnx(table[column.name], kind)
        return run_onnx(write_onnx(model, MISSING_TEXT), table, MISSING_TEXT)
    run = {"duckdb": run_duckdb, "sqlite": run_sqlite, "postgresql": run_postgresql}[path]
    return run(write_sql(model, path), table)["prediction"].to_numpy(float)


def assert_path_agrees(path, model, frame, expected, run_postgresql=None):
    """ONNX sums the trees in float32."""
    tolerance = {"onnx": 1e-5}.get(path, 1e-11 if path in EXPORT_PATHS else 0)
    actual = score_through(path, model, frame, run_postgresql)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=path)
