"""A forest with its schema and link: everything needed to score raw rows."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from hornbeam.data.alignment import check_index_alignment
from hornbeam.data.ingest import is_sparse, open_table
from hornbeam.data.rows import RowEncoder
from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.data.vectors import read_offset
from hornbeam.errors import DataError, ParameterError
from hornbeam.model.chunks import for_each_chunk
from hornbeam.model.forest import Forest
from hornbeam.model.listing import list_nodes
from hornbeam.model.predictor import Predictor
from hornbeam.model.unseen import UnseenMonitor
from hornbeam.objectives.links import INVERSE_LINKS
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.threads import thread_count

# These work cell by cell, and so also on a scalar, which is far quicker than an array of one.
_SCALAR_LINKS = ("logit", "log")


@dataclass(frozen=True, eq=False, repr=False)
class Scorer:
    """What the layers below `hornbeam.Model` know of a model.

    ``link`` is a key of `INVERSE_LINKS`. ``classes`` are a classifier's labels in the order of
    its outputs; with two, the one output is for the second. ``parameters`` are the settings of the
    fit, as JSON values, for the record only. ``file_options`` are the command line's options for
    reading the training file, as JSON values, which it applies again when scoring.
    """

    schema: Schema
    forest: Forest
    objective: str
    link: str
    classes: tuple[Any, ...] | None = None
    needs_offset: bool = False
    parameters: Mapping[str, Any] = field(default_factory=dict)
    file_options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, scorer: "Scorer", **own_fields: Any) -> Self:
        """The same model, as an instance of this class."""
        shared = {each.name: getattr(scorer, each.name) for each in fields(Scorer)}
        return cls(**shared, **own_fields)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy must not keep the cached layouts, which hold addresses.
        return type(self), tuple(getattr(self, each.name) for each in fields(self))

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.forest, self.schema)

    @functools.cached_property
    def _row_encoder(self) -> RowEncoder:
        return RowEncoder(self.schema)

    @functools.cached_property
    def unseen_monitor(self) -> UnseenMonitor:
        return UnseenMonitor(self.schema, self.forest)

    @property
    def n_rounds(self) -> int:
        return self.forest.n_rounds

    def checked_offset(self, offset: Any, n_rows: int) -> Array | None:
        """The offset with shape (rows, outputs)."""
        if offset is None and self.needs_offset:
            raise DataError("the model was fitted with an offset, so it needs offset= to score")
        return None if offset is None else read_offset(offset, n_rows, self.forest.n_outputs).T

    def _checked_rounds(self, n_rounds: Any) -> int:
        if not _is_integer(n_rounds) or not 0 <= n_rounds <= self.n_rounds:
            raise ParameterError(
                f"n_rounds must be an integer between 0 and {self.n_rounds}, not {n_rounds!r}"
            )
        return int(n_rounds)

    def predict(
        self,
        X: Any,
        *,
        raw: bool = False,
        offset: Any = None,
        n_rounds: int | None = None,
        n_jobs: int | None = None,
    ) -> Array:
        """`hornbeam.Model.predict`, with this scorer's predictor."""
        n_rounds = n_rounds if n_rounds is None else self._checked_rounds(n_rounds)
        _check_jobs(n_jobs)
        predictor, link = self._predictor, INVERSE_LINKS["identity" if raw else self.link]
        if (few := self._margins_of_few(X, n_rounds)) is not None:
            shift = self.checked_offset(offset, len(few))
            result = link(few if shift is None else few + shift)
        else:
            source = open_table(X)
            if offset is not None:
                check_index_alignment({"X": X, "offset": offset})
            shift = self.checked_offset(offset, source.n_rows)
            shape = source.n_rows, predictor.n_outputs
            # The offset is a copy of our own, so the result can take its place.
            result = np.empty(shape) if shift is None else shift
            monitor, unseen_counts = self.unseen_monitor, list[list[int]]()
            is_monitored = monitor.is_active(source.n_rows) and not source.is_synthetic

            def score(rows: slice, table: Table, threads: int) -> None:
                if is_monitored:
                    unseen_counts.append(monitor.count_unseen(table.column))
                margins = predictor.margins(table, n_rounds, threads)
                if shift is not None:
                    margins += shift[rows]
                result[rows] = link(margins)

            for_each_chunk(source, self.schema, predictor, shape[1], thread_count(n_jobs), score)
            if is_monitored:
                monitor.warn_if_excessive(unseen_counts, source.n_rows)
        return result[:, 0] if predictor.n_outputs == 1 else result

    def _margins_of_few(self, X: Any, n_rounds: int | None) -> Array | None:
        """None unless ``X`` is a matrix so short that building a table would take most time."""
        predictor = self._predictor
        if type(X) is np.ndarray and X.ndim == 2 and len(X) <= predictor.few_rows:
            rows = self._row_encoder.encode_matrix(X)
            if rows is None:
                return None
            if (monitor := self.unseen_monitor).is_active(len(rows)):
                monitor.warn_if_excessive([monitor.count_unseen(rows.T.__getitem__)], len(rows))
            return predictor.margins_of_rows(rows, n_rounds)
        # Trees on sparse columns are deep, so a block pays sooner.
        if is_sparse(X) and 3 * X.shape[0] <= predictor.few_rows:
            entries = self._row_encoder.encode_sparse(X)
            return None if entries is None else predictor.margins_of_entries(entries, n_rounds)
        return None

    def predict_one(
        self, row: Any, *, raw: bool = False, offset: Any = None, n_rounds: int | None = None
    ) -> float | Array:
        """What `predict` gives for one row: a float, or an array if there are several outputs.

        ``row`` is a dict by column name, or a sequence in the order of the columns. ``offset`` is
        one number for each output.
        """
        n_rounds = n_rounds if n_rounds is None else self._checked_rounds(n_rounds)
        margins = self._predictor.margins_of_rows(self._row_encoder.encode(row), n_rounds)
        if isinstance(offset, (float, int)) and math.isfinite(offset) and margins.size == 1:
            margins[0, 0] += offset
        elif offset is not None or self.needs_offset:
            margins += self.checked_offset(None if offset is None else [offset], 1)
        link = "identity" if raw else self.link
        if margins.size > 1:
            return INVERSE_LINKS[link](margins)[0]
        if link in _SCALAR_LINKS:
            return float(INVERSE_LINKS[link](margins[0, 0]))
        return INVERSE_LINKS[link](margins).item()

    def leaves(self, X: Any, *, n_rounds: int | None = None, n_jobs: int | None = None) -> Array:
        n_rounds = self.n_rounds if n_rounds is None else self._checked_rounds(n_rounds)
        _check_jobs(n_jobs)
        source, predictor = open_table(X), self._predictor
        result = np.empty((source.n_rows, n_rounds * self.forest.trees_per_round), np.int32)

        def score(rows: slice, table: Table, threads: int) -> None:
            result[rows] = predictor.leaves(table, n_rounds, threads)

        for_each_chunk(source, self.schema, predictor, result.shape[1], thread_count(n_jobs), score)
        return result

    def trees(self) -> dict[str, Array]:
        """Every node, as a dict of equally long arrays, which ``pandas.DataFrame`` accepts."""
        return list_nodes(self.forest, self.schema)


def _is_integer(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _check_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and not (_is_integer(n_jobs) and n_jobs != 0):
        raise ParameterError(f"n_jobs must be an integer other than 0, not {n_jobs!r}")
