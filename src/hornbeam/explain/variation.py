"""A user's table with one column changed, for asking a model "what if?"."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.data.ingest import Source, is_sparse, open_table
from hornbeam.data.raw import RawColumn, as_numbers
from hornbeam.data.schema import Schema
from hornbeam.errors import DataError


class Variations:
    """Columns change before they are encoded, so the features derived from them follow."""

    def __init__(self, schema: Schema, X: Any) -> None:
        source = open_table(X)
        self._positions = schema.positions_in(source)
        if not source.n_rows:
            raise DataError("X has no rows")
        if is_sparse(source.matrix):
            source = open_table(source.matrix.tocsc())
        else:
            source = replace(source, read=functools.cache(source.read))
        self.source, self.n_rows = source, source.n_rows
        self._absent_is_missing = schema.absent_is_missing and is_sparse(source.matrix)

    def read(self, column: int) -> RawColumn:
        found = self.source.read(self._positions[column])
        if not self._absent_is_missing:
            return found
        missing = np.ones(self.n_rows, bool)
        missing[self.source.matrix[:, [column]].indices] = False
        return replace(found, missing=missing)

    def replacing(self, column: int, new: RawColumn) -> Source:
        source, position = self.source, self._positions[column]
        if not is_sparse(source.matrix):
            return replace(
                source,
                matrix=None,
                is_synthetic=True,
                read=lambda at: new if at == position else source.read(at),
            )
        import scipy.sparse

        new = as_numbers(new, column) if new.kind == "category" else new
        values = new.values if new.missing is None else np.where(new.missing, np.nan, new.values)
        # Zeros are stored too, since to some models an absent entry is a missing one.
        middle = scipy.sparse.csc_array((values, np.arange(self.n_rows), [0, self.n_rows]))
        parts = [source.matrix[:, :position], middle, source.matrix[:, position + 1 :]]
        return replace(open_table(scipy.sparse.hstack(parts, "csc")), is_synthetic=True)
