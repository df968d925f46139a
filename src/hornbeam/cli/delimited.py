"""CSV files. DuckDB splits them into cells of text, and no row is ever dropped in silence."""

import contextlib
import io
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa

from hornbeam.cli.arrow import from_numpy, to_numpy
from hornbeam.cli.database import FAILURES, connect, first_line, one_file, quoted_text
from hornbeam.cli.files import TextFile, batch_rows, each_batch, make_header_predicate, tidy
from hornbeam.cli.options import Reading
from hornbeam.data.csv_layout import DELIMITERS, HEAD_LINE_COUNT, detect_layout, iterate_records
from hornbeam.errors import DataError, ParameterError

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
_HEAD_CHARACTERS = 2**22
_CHUNK_SIZE = 2**20
_CODE_FENCE = "```"
_FAULTS = {
    "MISSING COLUMNS": "has fewer fields than the header",
    "TOO MANY COLUMNS": "has more fields than the header",
    "UNQUOTED VALUE": "has a quote that is not closed, or text after one",
}
_ENCODING_ADVICE = "name its encoding, such as --encoding cp1252, cp949, shift_jis or utf-16"


@contextlib.contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Decompressed and decoded, with every kind of line end as a line feed."""
    try:
        with pa.input_stream(str(path), COMPRESSIONS.get(path.suffix.lower())) as stream:
            yield io.TextIOWrapper(stream, encoding or "utf-8-sig")
    except UnicodeError:
        raise DataError(f"{path} is not {encoding or 'UTF-8'} text: {_ENCODING_ADVICE}") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {first_line(error)}") from None


def check_saved_encoding(path: Path, encoding: str) -> None:
    """Refuse UTF-8 text, which the model's ``encoding`` may decode to other characters."""
    with open_text(path, "utf-8") as text, contextlib.suppress(UnicodeError):
        while chunk := text.read(_CHUNK_SIZE):
            if not chunk.isascii():
                raise DataError(
                    f"{path} is valid UTF-8, but the model was trained with --encoding {encoding}: "
                    f"pass --encoding utf-8 or --encoding {encoding}"
                )


def _verify_compressed_stream(path: Path) -> None:
    """DuckDB checks neither the checksum of a compressed file nor that it is complete."""
    try:
        with pa.input_stream(str(path), COMPRESSIONS[path.suffix.lower()]) as stream:
            while stream.read_buffer(_CHUNK_SIZE).size:
                pass
    except OSError as error:
        raise DataError(f"{path} is truncated or corrupt: {first_line(error)}") from None


def _keep_missing_rows(batches: Iterable[list[pa.Array]]) -> Iterator[list[pa.Array]]:
    """In a file of one column an empty line is a missing value, unless only empty lines follow."""
    pending_count = 0
    for _, cells in batches:
        cells = pa.concat_arrays([pa.nulls(pending_count, cells.type), cells])
        end = int(np.flatnonzero(to_numpy(cells.is_valid())).max(initial=-1)) + 1
        pending_count = len(cells) - end
        yield [from_numpy(np.ones(end, bool)), cells[:end]]
    if pending_count:
        yield [from_numpy(np.zeros(pending_count, bool)), pa.nulls(pending_count, cells.type)]


class DelimitedFile(TextFile):
    """With ``keeps_empty_text``, a quoted empty cell is text. Otherwise it is null."""

    def __init__(
        self,
        path: Path,
        reading: Reading,
        expected_names: Collection[str],
        threads: int,
        keeps_empty_text: bool,
    ) -> None:
        self._keeps_empty_text = keeps_empty_text
        given = {"tab": "\t", "\\t": "\t"}.get(reading.delimiter or "", reading.delimiter)
        if given is not None and (len(given) != 1 or given in '"\r\n'):
            raise ParameterError(f"--delimiter takes one character or 'tab', not {given!r}")
        self._encoding = reading.get_encoding()
        with open_text(path, self._encoding) as text:
            lines = [text.readline(_HEAD_CHARACTERS) for _ in range(HEAD_LINE_COUNT)]
        lines[0] = lines[0].removeprefix("\ufeff")
        if "\0" in lines[0]:
            raise DataError(f"{path} is not UTF-8 text: {_ENCODING_ADVICE}")
        if not any(map(str.strip, lines)):
            raise DataError(f"{path} is empty")
        delimiters = dict.fromkeys(filter(None, (reading.saved.delimiter, *DELIMITERS)))
        self._layout = detect_layout(
            lines, [given] if given else [*delimiters], make_header_predicate(expected_names)
        )
        self.delimiter = self._layout.delimiter
        self._is_fenced = lines[0].startswith(_CODE_FENCE)
        super().__init__(path, list(map(tidy, self._layout.names)), threads)
        self._read_head(lines[self._layout.line_count :])

    def _read_head(self, lines: list[str]) -> None:
        """DuckDB reports its rejects only at the end, and is slow if every row is one."""
        delimiter, width = self._layout.delimiter, len(self.names)
        # The last record may continue past these lines.
        records = list(iterate_records(lines, delimiter))[:-1]
        for line_count, record in records:
            if len(record) < width or any(record[width:]):
                fault = "MISSING COLUMNS" if len(record) < width else "TOO MANY COLUMNS"
                line = self._layout.line_count + line_count
                self._refuse_rejects([(line, fault, delimiter.join(record))])
        self.head_rows = [record for _, record in records if len(record) >= width]

    def _read_rows(self) -> Iterator[list[pa.Array]]:
        batches = self._scan_original_or_copy()
        return _keep_missing_rows(batches) if len(self.names) == 1 else batches

    def _scan_original_or_copy(self) -> Iterator[list[pa.Array]]:
        """DuckDB reads UTF-8 with one kind of line end, and miscounts the lines that it skips.

        Other files, and those with a title, it gets as a copy of only their data rows.
        """
        done, suffix = 0, self.path.suffix.lower()
        if self._encoding is None and suffix != ".bz2" and self._layout.line_count == 1:
            if suffix in COMPRESSIONS:
                _verify_compressed_stream(self.path)
            with contextlib.suppress(_MixedLineEnds):
                for batch in self._scan(self.path, 0):
                    done += len(batch[0])
                    yield batch
                return
        with tempfile.TemporaryDirectory(prefix="hornbeam-") as directory:
            copy = Path(directory, "copy.csv")
            with open_text(self.path, self._encoding) as text, copy.open("w", -1, "utf-8") as out:
                for _ in range(self._layout.line_count):
                    text.readline(_HEAD_CHARACTERS)
                out.write(self._layout.delimiter.join(["c"] * len(self.names)) + "\n")
                shutil.copyfileobj(text, out)
            yield from self._scan(copy, done)

    def _scan(self, path: Path, rows_done: int) -> Iterator[list[pa.Array]]:
        """Each batch starts with a column that tells which rows have any value."""
        columns = [f"c{at}" for at in range(len(self.names))]
        compression = COMPRESSIONS.get(path.suffix.lower(), "none")
        has_quoted_nulls = len(columns) > 1 and not self._keeps_empty_text
        # CASE stops at a row's first value. Trimming every cell takes as long as reading it.
        cases = " ".join(f"WHEN trim({at}) <> '' THEN true" for at in columns)
        query = f"""
            SELECT CASE {cases} ELSE false END, *
            FROM read_csv(
                {one_file(path)}, auto_detect = false, hive_partitioning = false,
                columns = {dict.fromkeys(columns, "VARCHAR")}, compression = '{compression}',
                delim = {quoted_text(self._layout.delimiter)}, quote = '"', escape = '"',
                header = true, store_rejects = true, allow_quoted_nulls = {has_quoted_nulls}
            )
            {f"OFFSET {rows_done}" if rows_done else ""}
        """
        try:
            with connect(self.threads) as connection:
                reader = connection.sql(query).to_arrow_reader(batch_rows(len(columns)))
                yield from each_batch(reader)
                rejects = connection.sql(
                    "SELECT DISTINCT line, error_type::TEXT, csv_line FROM reject_errors ORDER BY 1"
                ).fetchall()
        except FAILURES as error:
            if "state machine reached an invalid state" in str(error) and path == self.path:
                raise _MixedLineEnds from None
            raise DataError(f"{self.path} cannot be read as CSV: {first_line(error)}") from None
        skipped_count = self._layout.line_count - 1
        self._refuse_rejects([(line + skipped_count, *rest) for line, *rest in rejects])

    def _refuse_rejects(self, rejects: list[tuple[int, str, str]]) -> None:
        for line, fault, text in rejects:
            if fault == "INVALID ENCODING":
                raise DataError(f"line {line:,} of {self.path} is not UTF-8: {_ENCODING_ADVICE}")
            content = text.replace(self._layout.delimiter, "").strip()
            if content and not (self._is_fenced and content == _CODE_FENCE):
                problem = _FAULTS.get(fault, f"cannot be read ({fault.lower()})")
                raise DataError(f"line {line:,} of {self.path} {problem}: {text.strip()[:100]!r}")


class _MixedLineEnds(Exception):
    pass
