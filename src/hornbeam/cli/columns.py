"""Parses the columns of a file, whole or a batch at a time."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hornbeam.cli.cells import CellReader
from hornbeam.cli.conventions import ReaderFactory
from hornbeam.cli.files import TableFile
from hornbeam.cli.options import Reading
from hornbeam.cli.typed import is_text
from hornbeam.data.joining import join_columns
from hornbeam.data.raw import RawColumn
from hornbeam.errors import DataError
from hornbeam.runtime.threads import parallel_for

Parse = Callable[[CellReader, pa.Array], RawColumn]


class Columns:
    """The columns of a file at the keys of ``parsers``.

    ``typed_indexes`` are those whose parser also takes arrays that are not text, and
    ``text_indexes`` those known to hold categories. At ``target_indexes`` are targets that may be
    fractions. ``readers`` has each column's latest reader.
    """

    def __init__(
        self,
        file: TableFile,
        parsers: Mapping[int, Parse],
        reading: Reading,
        typed_indexes: Collection[int] = (),
        text_indexes: Collection[int] = (),
        target_indexes: Collection[int] = (),
    ) -> None:
        self.file, self.parsers, self._typed_indexes = file, parsers, set(typed_indexes)
        self._factory = ReaderFactory(file, reading, parsers.keys() - set(text_indexes))
        self._target_indexes = target_indexes
        self.readers: dict[int, CellReader] = {}

    def _create_reader(self, index: int) -> CellReader:
        self.readers[index] = self._factory.create_reader(index)
        return self.readers[index]

    def _parse(self, arrays: dict[int, pa.Array]) -> dict[int, RawColumn]:
        """Every column that is in doubt is reported at once."""
        file, parsers, positions = self.file, self.parsers, list(arrays)
        columns: dict[int, RawColumn] = {}
        doubts: dict[int, str] = {}

        def read_one(index: int) -> None:
            at = positions[index]
            array, reader = arrays.pop(at), self._create_reader(at)
            is_parsed = is_text(array.type) and (
                file.is_text or parsers[at] is not CellReader.infer
            )
            try:
                if is_parsed or at in self._typed_indexes:
                    columns[at] = parsers[at](reader, array)
                else:
                    columns[at] = reader.apply_dictionary(
                        reader.read_typed(array), file.read_dictionary(at)
                    )
            except DataError as error:
                doubts[at] = str(error)

        parallel_for(read_one, len(positions), file.threads)
        if doubts:
            raise DataError("\n".join(doubts[at] for at in sorted(doubts)[:10]))
        return columns

    def batches(self) -> Iterator[dict[int, RawColumn]]:
        for arrays in self.file.batches(list(self.parsers)):
            yield self._parse(dict(zip(self.parsers, arrays, strict=True)))

    def _read_text(self) -> tuple[dict[int, RawColumn], dict[int, pa.ChunkedArray]]:
        """The columns of fractions as numbers, and the others as text.

        Fractions are parsed as they arrive, since their text would take most of the memory and
        much of the time. A column that goes on with something else is left out of both.
        """
        file, positions = self.file, list(self.parsers)
        readers = {
            at: self._create_reader(at)
            for at, parse in self.parsers.items()
            if parse in (CellReader.infer, CellReader.numbers) or at in self._target_indexes
        }
        parts: dict[int, list[Any]] = {at: [] for at in positions}

        def keep(arrays: list[pa.Array], index: int) -> None:
            at, cells = positions[index], arrays[index]
            if at not in parts:
                return
            if at in readers and not parts[at] and not readers[at].starts_with_fractions(cells):
                del readers[at]
            # A copy, since one column would keep the whole batch alive.
            parts[at].append(
                readers[at].floats(cells) if at in readers else pa.concat_arrays([cells])
            )
            # A missing target is read again as text, so that the error can name its marker.
            is_target = at in readers and at in self._target_indexes
            if parts[at][-1] is None or (is_target and np.isnan(parts[at][-1]).any()):
                del parts[at], readers[at]

        for arrays in file.batches(positions):
            parallel_for(functools.partial(keep, arrays), len(positions), file.threads)
        numbers = {at: RawColumn("number", np.concatenate(parts.pop(at))) for at in readers}
        return numbers, {at: pa.chunked_array(each) for at, each in parts.items()}

    def whole(self) -> dict[int, RawColumn]:
        file, positions = self.file, list(self.parsers)
        if file.path.is_dir():
            parts = list(self.batches())
            columns = {
                at: join_columns([part.pop(at) for part in parts], file.names[at])
                for at in positions
            }
        else:
            columns, arrays = self._read_text() if file.is_text else ({}, {})
            if left := [at for at in positions if at not in columns and at not in arrays]:
                arrays |= zip(left, file.read(left), strict=True)
            columns |= self._parse(arrays)
        if not len(columns[positions[0]].values):
            raise DataError(f"{file.path} has no rows")
        return columns
