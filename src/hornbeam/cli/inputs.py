"""Opens an input file, and gives its columns the types that a model needs."""

from __future__ import annotations

import codecs
import dataclasses
import functools
import io
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hornbeam.cli import libsvm
from hornbeam.cli.arrow import from_texts, match_cells
from hornbeam.cli.cells import MISSING_MARKERS
from hornbeam.cli.conventions import ReaderFactory
from hornbeam.cli.dates import DATE_SHAPE
from hornbeam.cli.delimited import COMPRESSIONS, DelimitedFile, check_saved_encoding
from hornbeam.cli.file_options import MIN_YEAR_RANGE
from hornbeam.cli.files import ParquetFile, TableFile
from hornbeam.cli.messages import listed
from hornbeam.cli.options import Reading, Scoring
from hornbeam.cli.workbook import WorkbookFile
from hornbeam.data.columns import Column
from hornbeam.data.ingest import Source, open_table, source_of
from hornbeam.data.raw import RawColumn
from hornbeam.data.spellings import BLANK_FORM, normalize_text
from hornbeam.data.vectors import finite_numbers
from hornbeam.errors import DataError, ParameterError
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.threads import parallel_map

if TYPE_CHECKING:
    from hornbeam.data.schema import Schema
    from hornbeam.model.scoring import Scorer

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_VALUE_SHAPE = rf"(?i)^([-+]?([\d.,]+(e[-+]?\d+)?|inf)|true|false)$|{DATE_SHAPE}"
_REFUSED = {
    b"PK\x03\x04": "a ZIP archive, or a workbook whose name does not end in .xlsx",
    b"\xd0\xcf\x11\xe0": "an encrypted workbook, or one whose name does not end in .xls",
    b"\xfd7zX": "compressed with xz: decompress it, or use gzip, zstd or bzip2",
}


def open_file(
    path: Path, reading: Reading, wanted: Collection[str], threads: int, schema: Schema | None
) -> TableFile | None:
    """None stands for a LibSVM file. ``wanted`` are names that the header should have.

    ``schema`` is that of the model that reads the file, or None in training.
    """
    if reading.min_year is not None and reading.min_year not in MIN_YEAR_RANGE:
        raise ParameterError(f"--min-year takes a year of four digits, not {reading.min_year}")
    if path.is_dir():
        return ParquetFile(path, threads)
    if path.exists() and not path.is_file():
        raise DataError(f"{path} is not a regular file")
    with path.open("rb") as file:
        magic = file.read(4)
    if path.suffix.lower() in _WORKBOOK_SUFFIXES and magic.startswith((b"PK", b"\xd0\xcf")):
        return _check_header(WorkbookFile(path, reading, wanted, threads), wanted)
    if magic in _REFUSED:
        raise DataError(f"{path} is {_REFUSED[magic]}")
    encoding = reading.get_encoding()
    try:
        io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
    except LookupError:
        raise ParameterError(f"--encoding {encoding!r} is not a text encoding") from None
    plain = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    if magic == b"PAR1" or plain.suffix.lower() == ".parquet":
        return ParquetFile(path, threads)
    if encoding and not reading.encoding and not codecs.lookup(encoding).name.startswith("utf-8"):
        check_saved_encoding(path, encoding)
    if plain.suffix.lower() in libsvm.SUFFIXES or libsvm.looks_like_libsvm(path, encoding):
        return None
    keeps_empty_text = schema is not None and _has_blank_category(schema)
    return _check_header(DelimitedFile(path, reading, wanted, threads, keeps_empty_text), wanted)


def _has_blank_category(schema: Schema) -> bool:
    columns = (schema.columns[index] for index in schema.transformed_indexes)
    return any(
        isinstance(category, str) and normalize_text(category) == BLANK_FORM
        for column in columns
        if column.key_version > 1
        for category in column.categories
    )


def _find_value_names(file: TableFile) -> list[str]:
    """Return the column names that look like data: numbers, dates and missing-value markers."""
    is_value = match_cells(from_texts(file.names), _VALUE_SHAPE)
    pairs = zip(file.names, is_value, strict=True)
    return [name for name, flag in pairs if flag or name in MISSING_MARKERS]


def _create_header_error(file: TableFile) -> DataError:
    return DataError(
        f"{file.path} has no header: its first row must name the columns, but holds "
        f"{listed(file.names)}"
    )


def _check_header(file: TableFile, expected_names: Collection[str]) -> TableFile:
    is_recognized = expected_names and all(map(file.matches, expected_names))
    if not is_recognized and len(_find_value_names(file)) == sum(map(bool, file.names)):
        raise _create_header_error(file)
    return file


def refuse_columns(flags: Any, path: Path) -> None:
    for name, value in dataclasses.asdict(flags).items():
        if value and not isinstance(value, bool):
            raise ParameterError(f"--{name} names a column, but {path} is LibSVM, which has none")


def feature_positions(file: TableFile, schema: Schema, others: Collection[int]) -> list[int]:
    """A model that was fitted without names takes the columns that have no other role, in order."""
    aliases = schema.with_aliases({name: name for name in file.names if name})
    names = [aliases.get(str(name), str(name)) for name in schema.names]
    absent = [name for name in names if not file.matches(name)]
    if schema.named and len(absent) > 1:
        raise DataError(
            f"{file.path} lacks the model's columns {listed(absent)}. "
            f"Its columns are {listed(file.names)}"
        )
    if schema.named or not absent:
        indexes = list(map(file.find, names))
        index, count = Counter(indexes).most_common(1)[0]
        if count > 1:
            colliding = [name for name in names if file.find(name) == index]
            raise DataError(
                f"{file.path} has only {file.names[index]!r} for the model's columns "
                f"{listed(colliding)}"
            )
        return indexes
    positions = [at for at, name in enumerate(file.names) if name and at not in others]
    if len(positions) != len(names):
        raise DataError(
            f"the model takes {len(names)} columns by position, but {file.path} has "
            f"{len(positions)} that no flag names"
        )
    if file.is_text:
        # No name is compared here, so a data row could pass for the header and be lost.
        values = _find_value_names(file)
        is_numbering = len(values) > 1 and values == list(map(str, range(1, len(values) + 1)))
        pairs = zip(positions, schema.columns, strict=True)
        has_level = any(file.names[index] in column.codes for index, column in pairs)
        if has_level or (values and not is_numbering):
            raise _create_header_error(file)
    return positions


class ModelColumns:
    """Reads some columns of a file as the ``columns`` of a model, batch after batch."""

    def __init__(
        self, file: TableFile, positions: list[int], columns: Sequence[Column], reading: Reading
    ) -> None:
        self._file, self._columns = file, columns
        pairs = zip(positions, columns, strict=True)
        factory = ReaderFactory(
            file, reading, [index for index, column in pairs if True not in column.has_text]
        )
        self._readers = list(map(factory.create_reader, positions))

    def read(self, arrays: Sequence[pa.Array]) -> list[RawColumn]:
        def read_one(at: int) -> RawColumn:
            return self._readers[at].like(self._columns[at], arrays[at])

        return parallel_map(read_one, range(len(self._columns)), self._file.threads)


@dataclass(frozen=True)
class Batch:
    X: Any
    offset: Array | None
    ids: list[tuple[str, pa.Array]]


def offset_values(columns: list[RawColumn]) -> Array | None:
    return finite_numbers(columns, "the offset").T if columns else None


def check_offset(model: Scorer, offset: Sequence[str]) -> None:
    if model.needs_offset and not offset:
        raise ParameterError("the model was fitted with an offset: name its column with --offset")


def scoring_batches(
    path: Path, model: Scorer, scoring: Scoring, reading: Reading, threads: int
) -> Iterator[Batch]:
    """Yield the file's rows, then warn once if too many of them all have unseen levels."""
    check_offset(model, scoring.offset)
    monitor, unseen_counts, row_count = model.unseen_monitor, [], 0
    for batch in _read_batches(path, model.schema, scoring, reading, threads):
        source = open_table(batch.X)
        unseen_counts.append(
            monitor.count_unseen(functools.partial(_encode_column, model.schema, source))
        )
        row_count += source.n_rows
        yield dataclasses.replace(batch, X=dataclasses.replace(source, is_synthetic=True))
    if monitor.is_active(row_count):
        monitor.warn_if_excessive(unseen_counts, row_count)


def _encode_column(schema: Schema, source: Source, index: int) -> Array:
    return schema.columns[index].encode(source.read(index))


def _read_batches(
    path: Path, schema: Schema, scoring: Scoring, reading: Reading, threads: int
) -> Iterator[Batch]:
    file = open_file(path, reading, list(map(str, schema.names)), threads, schema)
    if file is None:
        refuse_columns(scoring, path)
        for rows in libsvm.sparse_batches(path, reading.get_encoding()):
            yield Batch(libsvm.align_columns(rows.matrix, schema.names, reading.saved), None, [])
        return
    ids, offsets = file.find_each(scoring.id), file.find_each(scoring.offset)
    positions = feature_positions(file, schema, ids + offsets) + offsets
    width = len(schema.columns)
    reader = ModelColumns(file, positions, [*schema.columns, *map(Column, offsets)], reading)
    for arrays in file.batches(positions + ids):
        columns = reader.read(arrays)
        yield Batch(
            source_of(schema.names, columns[:width]),
            offset_values(columns[width:]),
            [
                (file.names[at], each)
                for at, each in zip(ids, arrays[len(positions) :], strict=True)
            ],
        )
