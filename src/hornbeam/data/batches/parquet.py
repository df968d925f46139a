"""Batches from Parquet files. It needs PyArrow, so it is imported only when asked for."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hornbeam.data.batches.folders import common_names, find_parts
from hornbeam.data.schema import find_column
from hornbeam.errors import DataError, ParameterError

Columns = str | Sequence[str] | None
_CELLS_A_BATCH = 1 << 23


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    # Given a name, PyArrow might take it for an address.
    with pa.OSFile(str(path)) as source:
        try:
            yield pq.ParquetFile(source)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{path} cannot be read as Parquet: {error}") from None


def _stored_names(path: Path) -> list[str]:
    with _opened(path) as file:
        names = file.schema_arrow.names
    if len(set(names)) < len(names):
        raise DataError(f"{path} has duplicate column names")
    return names


class ParquetBatches:
    """Each call is a pass. ``roles`` names the columns for arguments of `Dataset` other than X."""

    def __init__(
        self, path: str | os.PathLike[str], roles: Mapping[str, Columns], ignore: Columns
    ) -> None:
        self._parts = find_parts(Path(path).absolute())
        names = common_names(self._parts, [_stored_names(part.path) for part in self._parts])

        def find(given: Columns, parameter: str) -> list[str]:
            listed = [given] if isinstance(given, str) else list(given or ())
            if not all(isinstance(name, str) for name in listed):
                raise ParameterError(f"{parameter} must be the name of a column")
            return [names[find_column(names, name, parameter)] for name in listed]

        self._roles = {role: find(given, role) for role, given in roles.items()}
        taken = {name for own in (*self._roles.values(), find(ignore, "ignore")) for name in own}
        self._roles["X"] = [name for name in names if name not in taken]
        if not self._roles["X"]:
            raise DataError(f"{path} has no column left to learn from")

    def __call__(self) -> Iterator[dict[str, Any]]:
        wanted = list(dict.fromkeys(name for own in self._roles.values() for name in own))
        for part in self._parts:
            with _opened(part.path) as file:
                stored = set(file.schema_arrow.names)
                size = max(1024, _CELLS_A_BATCH // len(wanted))
                for batch in file.iter_batches(
                    size, columns=[*filter(stored.__contains__, wanted)]
                ):
                    for name in part.constants.keys() - stored:
                        constant = pa.repeat(part.constants[name], len(batch))
                        batch = batch.append_column(name, constant)
                    table = pa.table(batch)
                    yield {role: table.select(own) for role, own in self._roles.items() if own}
