"""The real other side of each export: databases and ONNX Runtime, fed with a pandas frame."""

import contextlib
import datetime
import glob
import os
import shutil
import sqlite3
import subprocess
import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


def _quoted(name):
    return '"' + str(name).replace('"', '""') + '"'


def _rows(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


def _result(cursor):
    return pd.DataFrame(cursor.fetchall(), columns=[each[0] for each in cursor.description])


def run_duckdb(query, frame, table="data"):
    duckdb, arrow = pytest.importorskip("duckdb"), pytest.importorskip("pyarrow")
    # Floats keep their NaN, which is not NULL to DuckDB.
    columns = {
        str(name): arrow.array(each, from_pandas=each.dtype.kind != "f")
        for name, each in frame.items()
    }
    with duckdb.connect(config={"threads": 2}) as connection:
        connection.register(table, arrow.table(columns))
        return _result(connection.execute(query))


def _format_for_sqlite(cell):
    return str(cell) if isinstance(cell, datetime.date | datetime.time | Decimal) else cell


def run_sqlite(query, frame, table="data"):
    frame = frame.copy()
    for name, column in frame.items():
        if column.dtype.kind == "M":
            frame[name] = column.map(lambda time: time.isoformat(" "), na_action="ignore")
        elif column.dtype.kind == "m":
            frame[name] = column / pd.Timedelta(seconds=1)
        elif column.dtype == object:
            frame[name] = pd.Series(map(_format_for_sqlite, column), frame.index, object)
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE {_quoted(table)} ({', '.join(map(_quoted, frame))})")
        marks = ", ".join("?" * frame.shape[1])
        connection.executemany(f"INSERT INTO {_quoted(table)} VALUES ({marks})", _rows(frame))
        return _result(connection.execute(query))


def _postgresql_type(column):
    if column.dtype == np.float32:
        return "real"
    values = column.dropna().astype(object) if column.dtype.kind == "O" else column
    types = {"floating": "float8", "integer": "bigint", "boolean": "boolean"}
    types |= {"datetime64": "timestamptz", "timedelta64": "interval", "date": "date"}
    types |= {"time": "time", "bytes": "bytea"}
    return types.get(pd.api.types.infer_dtype(values), "text")


@contextlib.contextmanager
def postgresql_server():
    """Starts a server on a private socket, and yields a function like `run_duckdb`."""
    psycopg = pytest.importorskip("psycopg")
    # Debian keeps the server's programs off the path.
    folders = [os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")]
    initdb = shutil.which("initdb", path=os.pathsep.join(folders))
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None

    def run(query, frame, table="data"):
        with (
            psycopg.connect(host=folder, user="test", dbname="postgres") as connection,
            connection.transaction(force_rollback=True),
        ):
            connection.execute("SET TimeZone = 'UTC'")
            types = (f"{_quoted(name)} {_postgresql_type(each)}" for name, each in frame.items())
            connection.execute(f"CREATE TABLE {_quoted(table)} ({', '.join(types)})")
            with connection.cursor().copy(f"COPY {_quoted(table)} FROM STDIN") as copy:
                for row in _rows(frame):
                    copy.write_row(row)
            return _result(connection.execute(query))

    def call(program, *arguments):
        command = [Path(initdb).with_name(program), "-D", f"{folder}/data", *arguments]
        subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        call("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        options = f"-c listen_addresses= -c fsync=off -k {folder}"
        call("pg_ctl", "start", "-l", f"{folder}/log", "-t", "600", "-o", options)
        try:
            yield run
        finally:
            call("pg_ctl", "stop", "-m", "immediate", "-t", "600")


def run_onnx(content, frame, missing_text=""):
    """Feeds each input as docs/deploying.md says."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    frame, feed = frame.rename(columns=str), {}
    for each in session.get_inputs():
        column = frame.get(each.name, frame)
        is_time = column.ndim == 1 and column.dtype.kind in "Mm"
        if is_time and column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
        if each.type == "tensor(string)":
            feed[each.name] = (
                column.astype(object).fillna(missing_text).astype(str).to_numpy(object)
            )
        elif each.type == "tensor(double)":
            column = column / pd.Timedelta(seconds=1) if is_time else column
            feed[each.name] = column.to_numpy(np.float64, na_value=np.nan)
        elif is_time:
            feed[each.name] = column.to_numpy("m8[ns]").view(np.int64)
        else:
            feed[each.name] = column.to_numpy(np.int64, na_value=np.iinfo(np.int64).min)
    return session.run(None, feed)[0]
