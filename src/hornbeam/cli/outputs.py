"""Writes results: whole or not at all, and never over an input."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.arrow import from_texts
from hornbeam.cli.database import FAILURES, connect, first_line, quoted_name, quoted_text
from hornbeam.cli.files import loosely
from hornbeam.cli.messages import note
from hornbeam.cli.typed import is_text
from hornbeam.data.batches.folders import find_parts
from hornbeam.errors import ParameterError
from hornbeam.formats.files import replacing

Columns = list[tuple[str, pa.Array]]
_FORMATS = {".parquet": "FORMAT parquet"} | {
    suffix + packed: f"FORMAT csv, DELIMITER '{delimiter}', COMPRESSION {compression}"
    for suffix, delimiter in ((".csv", ","), (".tsv", "\t"))
    for packed, compression in (("", "none"), (".gz", "gzip"), (".zst", "zstd"))
}
# A sign starts a formula too, unless the cell is only that sign or a number such as +4930123.
_FORMULA_START = r"^\s*([=＝]|[-+@＋－＠]\s*\S)"
_SIGNED_NUMBER = r"^\s*[-+][0-9.,]*[0-9]([eE][-+]?[0-9]+)?\s*$"


def check_output(output: Path, *inputs: Path | None) -> None:
    """Done before the work, so that none is lost to a slip in the path."""
    if not output.resolve().parent.is_dir():
        raise ParameterError(f"cannot write {output}: its folder does not exist")
    if output.exists() and not output.is_file():
        raise ParameterError(f"cannot write {output}: it is not a regular file")
    for path in filter(None, inputs):
        # Links can lead from an input directory to files and directories elsewhere.
        files = [part.path for part in find_parts(path)] if path.is_dir() else [path]
        # There it would replace some of the rows, or be read as more of them next time.
        if path.is_dir() and output.suffix.lower() == ".parquet":
            directories = {
                path.resolve(),
                *(parent.resolve() for parent in {file.parent for file in files}),
            }
            if directories & {*output.resolve().parents, output.parent.resolve()}:
                raise ParameterError(f"cannot write {output}: it is inside the input {path}")
        for file in files if output.exists() else ():
            if file.exists() and output.samefile(file):
                raise ParameterError(f"cannot write {output}: it is the input {file}")


def _format_of(path: Path) -> str:
    for suffix, options in _FORMATS.items():
        if path.name.lower().endswith(suffix):
            return options
    raise ParameterError(f"the name of {path} must end in one of {', '.join(_FORMATS)}")


class _Stream:
    """Batches for DuckDB to pull. It would swallow an exception, so that is kept for later."""

    def __init__(self, batches: Iterator[Columns], escapes: bool) -> None:
        self._escapes, first = escapes, next(batches)
        self.n_rows = self.n_escaped = 0
        self.error: BaseException | None = None
        self.names = self._inert(from_texts([name for name, _ in first])).to_pylist()
        self._schema = pa.schema((f"c{at}", array.type) for at, (_, array) in enumerate(first))
        self._batches = itertools.chain([first], batches)

    def _inert(self, array: pa.Array) -> pa.Array:
        if not (self._escapes and is_text(array.type)):
            return array
        is_formula = pc.match_substring_regex(array, _FORMULA_START)
        if not is_formula.true_count:
            return array
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(array, _SIGNED_NUMBER))
        self.n_escaped += is_formula.true_count
        return pc.if_else(is_formula, pc.utf8_replace_slice(array, 0, 0, "'"), array)

    def _pull(self) -> Iterator[pa.RecordBatch]:
        try:
            for columns in self._batches:
                self.n_rows += len(columns[0][1])
                yield pa.record_batch([self._inert(each) for _, each in columns], self._schema)
        except BaseException as error:
            self.error = error

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._pull()).__arrow_c_stream__()

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()


def write_table(path: Path, batches: Iterable[Columns], verbatim: bool) -> None:
    options = _format_of(path)
    stream = _Stream(iter(batches), escapes="csv" in options and not verbatim)
    name, count = Counter(map(loosely, stream.names)).most_common(1)[0]
    if count > 1:
        raise ParameterError(f"{path} would have {count} columns named {name!r}")
    selected = ", ".join(f"c{at} AS {quoted_name(name)}" for at, name in enumerate(stream.names))
    with replacing(path) as draft, connect(threads=1) as connection:
        connection.register("results", stream)
        try:
            connection.execute(
                f"COPY (SELECT {selected} FROM results) TO {quoted_text(str(draft))} "
                f"({options}, USE_TMP_FILE false)"
            )
        except FAILURES as error:
            raise OSError(f"cannot write {path}: {first_line(error)}") from None
        if stream.error is not None:
            raise stream.error
    if stream.n_escaped:
        note(
            f"{stream.n_escaped:,} cell(s) would run as a formula in a spreadsheet, so each now "
            "starts with '. To keep them as they were, pass --verbatim or write Parquet"
        )
    note(f"Wrote {stream.n_rows:,} rows to {path}")
