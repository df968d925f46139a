"""A file of rows, whatever its format."""

import abc
import contextlib
import functools
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from hornbeam.cli.database import FAILURES, connect, first_line, one_file, quoted_text
from hornbeam.cli.file_options import DecimalMark
from hornbeam.cli.messages import listed, note, suggestion
from hornbeam.cli.totals import TAIL_ROW_COUNT, has_totals_row
from hornbeam.data.batches.folders import Part, common_names, find_parts
from hornbeam.data.csv_layout import HeaderPredicate
from hornbeam.data.joining import join_columns
from hornbeam.data.raw import RawColumn
from hornbeam.data.series import read_series
from hornbeam.errors import DataError

_BATCH_CELLS = 2**20


def tidy(text: str) -> str:
    """Without the differences that nobody sees: spaces at the ends, and how accents are stored."""
    return unicodedata.normalize("NFC", text.strip())


def loosely(name: str) -> str:
    return tidy(name).casefold()


def fold_name(name: str) -> str:
    """Return a key that ignores letter case and word separators: net_income equals Net Income."""
    return " ".join(loosely(name).replace("_", " ").split())


# From the strictest comparison of column names to the loosest.
_NAME_KEYS: tuple[Callable[[str], str], ...] = (str, loosely, fold_name)


def make_header_predicate(expected_names: Collection[str]) -> HeaderPredicate:
    expected = set(map(fold_name, expected_names))
    return lambda names: expected <= set(map(fold_name, names))


def batch_rows(n_columns: int) -> int:
    """Rows enough to spread the cost of a call, and few enough to keep memory small."""
    return max(2048, min(2**16, _BATCH_CELLS // n_columns))


class TableFile(abc.ABC):
    """``is_text`` means that the format has no types, so every cell arrives as text.

    Attributes:
        delimiter: The delimiter of a CSV file.
        head_rows: The first data rows of a CSV file, from which its conventions are detected.
        fixed_decimal: The decimal mark, if the format determines it.
    """

    is_text = False
    delimiter: str | None = None
    head_rows: Sequence[Sequence[str]] = ()
    fixed_decimal: DecimalMark | None = None

    def __init__(self, path: Path, names: Sequence[str], threads: int) -> None:
        self.path, self.names, self.threads = path, names, threads
        self._positions: dict[tuple[int, str], list[int]] = {}
        for at, name in enumerate(names):
            for level, get_key in enumerate(_NAME_KEYS):
                self._positions.setdefault((level, get_key(name)), []).append(at)

    def matches(self, name: str) -> list[int]:
        """The columns of exactly this name, or else of its closest other spelling."""
        keys = ((level, get_key(name)) for level, get_key in enumerate(_NAME_KEYS))
        return next(filter(None, map(self._positions.get, keys)), [])

    def find(self, name: str) -> int:
        found = self.matches(name)
        if len(found) > 1:
            raise DataError(f"{self.path} has {len(found)} columns named {name!r}")
        if not found:
            raise DataError(
                f"{self.path} has no column {name!r}{suggestion(name, self.names)}. "
                f"Its columns are {listed(self.names)}"
            )
        return found[0]

    def find_each(self, flag: Sequence[str] | str | None) -> list[int]:
        """The columns that a flag names. Commas separate names, unless one has a comma itself."""
        texts = [flag] if isinstance(flag, str) else flag or ()
        return [
            self.find(name)
            for text in texts
            for name in ([text] if self.matches(text) else text.split(","))
        ]

    @abc.abstractmethod
    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Those columns, in the file's order of rows. There is at least one batch."""

    def read_dictionary(self, index: int) -> RawColumn | None:
        """A category without rows, with any declared order. None unless the type is categorical."""
        return None

    def read(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        return list(map(pa.chunked_array, zip(*self.batches(positions), strict=True)))


class TextFile(TableFile):
    """A table of text cells. Empty rows are skipped, and a last row of totals is refused."""

    is_text = True

    @abc.abstractmethod
    def _read_rows(self) -> Iterator[list[pa.Array]]:
        """Yield batches of all columns, after a first one that marks the rows with any value."""

    def _read_columns(self, indexes: Sequence[int]) -> Iterator[list[pa.Array]]:
        for _, *batch in self._read_rows():
            yield [batch[index] for index in indexes]

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        row_count = empty_count = 0
        tail: list[pa.Array] = []
        for is_filled, *batch in self._read_rows():
            if is_filled.false_count:
                empty_count += is_filled.false_count
                batch = [column.filter(is_filled) for column in batch]
            row_count += len(batch[0])
            if tail and len(batch[0]) < TAIL_ROW_COUNT:
                tail = [pa.concat_arrays(pair) for pair in zip(tail, batch, strict=True)]
            else:
                tail = batch
            tail = [column[-TAIL_ROW_COUNT:] for column in tail]
            yield [batch[index] for index in positions]
        if row_count and has_totals_row(tail, row_count, self._read_columns):
            raise DataError(
                f"row {row_count:,} of {self.path}, the last, is a row of totals: remove it"
            )
        if empty_count:
            note(f"Skipped {empty_count:,} row(s) of {self.path} with no value at all")


def each_batch(reader: pa.RecordBatchReader) -> Iterator[list[pa.Array]]:
    """The columns of each batch, or of one empty batch if there is none."""
    is_empty = True
    for batch in reader:
        is_empty = False
        yield batch.columns
    if is_empty:
        yield [pa.nulls(0, kind) for kind in reader.schema.types]


class ParquetFile(TableFile):
    """A file, or a folder of files in which a column's type may vary."""

    def __init__(self, path: Path, threads: int) -> None:
        parts, stored = find_parts(path), []
        with connect(threads) as connection:
            for part in parts:
                with _reading(part) as source:
                    described = connection.sql(f"DESCRIBE FROM {source}").fetchall()
                stored.append([name for name, *_ in described])
        self._parts = list(zip(parts, stored, strict=True))
        super().__init__(path, common_names(parts, stored), threads)
        self._dictionaries: dict[str, RawColumn | None] = {}

    @functools.cached_property
    def _arrow_types(self) -> dict[Path, dict[str, pa.DataType]]:
        return {part.path: _read_arrow_types(part.path) for part, _ in self._parts}

    def read_dictionary(self, index: int) -> RawColumn | None:
        name = self.names[index]
        if name not in self._dictionaries:
            parts = [
                _read_dictionary(path, name, types[name])
                for path, types in self._arrow_types.items()
                if name in types and pa.types.is_dictionary(types[name])
            ]
            self._dictionaries[name] = join_columns(parts, name) if parts else None
        return self._dictionaries[name]

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        with connect(self.threads) as connection:
            for part, stored in self._parts:
                cells = {name: _literal(value) for name, value in part.constants.items()}
                cells |= {name: f"#{at + 1}" for at, name in enumerate(stored)}
                selected = ", ".join(
                    f"{cells[self.names[at]]} AS c{slot}" for slot, at in enumerate(positions)
                )
                with _reading(part) as source:
                    arrow_types = self._arrow_types[part.path]
                    types = [arrow_types.get(self.names[index]) for index in positions]
                    rows = connection.sql(f"SELECT {selected} FROM {source}")
                    for batch in each_batch(rows.to_arrow_reader(batch_rows(len(positions)))):
                        yield [
                            array.view(data_type)
                            if data_type
                            and pa.types.is_duration(data_type)
                            and array.type == pa.int64()
                            else array
                            for array, data_type in zip(batch, types, strict=True)
                        ]


def _read_arrow_types(path: Path) -> dict[str, pa.DataType]:
    """The duration and dictionary types, which are in metadata that DuckDB ignores."""
    import pyarrow.parquet as pq

    with pa.OSFile(str(path)) as source:
        schema = pq.ParquetFile(source).schema_arrow
    return {
        field.name: field.type
        for field in schema
        if pa.types.is_duration(field.type) or pa.types.is_dictionary(field.type)
    }


def _read_dictionary(path: Path, name: str, data_type: pa.DataType) -> RawColumn:
    """Each row group has its own dictionary, and they declare an order only if all are equal."""
    import pyarrow.parquet as pq

    chunks: list[pa.Array] = []
    if data_type.ordered:
        with pa.OSFile(str(path)) as source:
            file = pq.ParquetFile(source)
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(row_groups=[group], columns=[name]):
                    if len(chunks) < 2 and not (
                        chunks and batch[name].dictionary.equals(chunks[0].dictionary)
                    ):
                        chunks.append(batch[name][:0])
    return read_series(pa.chunked_array(chunks, data_type), name)


def _literal(value: str | int | None) -> str:
    if isinstance(value, str):
        return quoted_text(value)
    return f"({'NULL' if value is None else value})::BIGINT"


@contextlib.contextmanager
def _reading(part: Part) -> Iterator[str]:
    try:
        yield f"read_parquet({one_file(part.path)}, hive_partitioning = false)"
    except FAILURES as error:
        raise DataError(f"{part.path} cannot be read as Parquet: {first_line(error)}") from None
