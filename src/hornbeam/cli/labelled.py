"""Makes a `Dataset` of the columns of a file, by their roles."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hornbeam.cli.columns import Columns
from hornbeam.cli.inputs import offset_values
from hornbeam.data.ingest import source_of
from hornbeam.data.raw import Name, RawColumn
from hornbeam.errors import DataError
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.threads import start

if TYPE_CHECKING:
    from hornbeam.training.dataset import Dataset


def _import_training() -> None:
    # Numba goes first. Deep among other imports, its calls can straddle two blocks of Python's
    # stack, one of which is then mapped and unmapped 15,000 times.
    for module in ("numba", "hornbeam.training.fitting"):
        importlib.import_module(module)


def _complete(column: RawColumn, what: str, rows_before: int) -> Array:
    """The values of a column that may have no gaps."""
    if column.kind == "category":
        levels = np.array([*column.levels, None], object)
        values, gaps = levels[column.values], np.equal(levels, None)[column.values]  # type: ignore[call-overload]
    else:
        values = column.values
        gaps = (values != values) | (column.missing is not None and column.missing)
    if gaps.any():
        first = rows_before + gaps.argmax() + 1
        raise DataError(f"{what} is missing in {gaps.sum():,} row(s), first in row {first:,}")
    return values


@dataclass(frozen=True)
class Labelled:
    """``features`` and ``roles`` give positions in the file, and ``names`` those of the former."""

    columns: Columns
    names: Sequence[Name]
    features: Sequence[int]
    roles: Mapping[str, list[int]]

    def _arguments(self, columns: Mapping[int, RawColumn], rows_before: int) -> dict[str, Any]:
        file = self.columns.file

        def values(role: str) -> Array | None:
            parts = [
                _complete(columns[at], f"the {role} {file.names[at]!r} of {file.path}", rows_before)
                for at in self.roles[role]
            ]
            return np.column_stack(parts) if len(parts) > 1 else next(iter(parts), None)

        return {
            "X": source_of(self.names, [columns[at] for at in self.features]),
            "y": values("target"),
            "sample_weight": values("weight"),
            "offset": offset_values([columns[at] for at in self.roles["offset"]]),
            "groups": values("groups"),
            "time": values("time"),
        }

    def _batches(self) -> Iterator[dict[str, Any]]:
        rows_before = 0
        for columns in self.columns.batches():
            yield (batch := self._arguments(columns, rows_before))
            rows_before += batch["X"].n_rows

    def dataset(self, cache_dir: Path | None) -> "Dataset":
        """Streamed if there is a ``cache_dir``."""
        # Importing Numba takes as long as reading a small file, and needs only one core. So nothing
        # on the way here imports it.
        importing = start(_import_training)
        try:
            arguments = None if cache_dir else self._arguments(self.columns.whole(), 0)
        finally:
            importing.result()
        from hornbeam.training.dataset import Dataset

        return Dataset(**arguments) if arguments else Dataset.from_batches(self._batches, cache_dir)
