"""DuckDB, set up to touch nothing but the files that it is given."""

import contextlib
import glob
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
import pyarrow as pa

from hornbeam.formats.sql_dialects import DIALECTS

quoted_text, quoted_name = DIALECTS["duckdb"].text, DIALECTS["duckdb"].name
# An error in the middle of a stream of batches arrives as one of Arrow's.
FAILURES = (duckdb.Error, pa.ArrowException, OSError)


@contextlib.contextmanager
def connect(threads: int) -> Iterator[duckdb.DuckDBPyConnection]:
    with (
        tempfile.TemporaryDirectory(prefix="hornbeam-") as scratch,
        duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "temp_directory": scratch,
                "threads": threads,
            }
        ) as connection,
    ):
        connection.execute(
            "SET TimeZone = 'UTC'; SET enable_progress_bar = false; "
            "SET arrow_large_buffer_size = true; SET enable_external_file_cache = false"
        )
        yield connection


def one_file(path: Path) -> str:
    """A literal that DuckDB cannot take for a pattern or an address."""
    return quoted_text(glob.escape(str(path.absolute())))


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
