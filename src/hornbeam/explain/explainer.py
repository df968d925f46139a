"""SHAP values of encoded rows: the layouts that a model keeps, and the choice of method."""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.errors import DataError, ParameterError, blaming
from hornbeam.explain import population, quadrature
from hornbeam.explain.combined_splits import CombinedSplits
from hornbeam.explain.outcomes import BackgroundBatch
from hornbeam.explain.paths import WORD, Paths
from hornbeam.explain.players import Players
from hornbeam.explain.references import PairDivision, plan_division
from hornbeam.model.forest import Forest
from hornbeam.model.scoring import Scorer
from hornbeam.params import parse_params
from hornbeam.runtime.arrays import Array, Floats, Floats2D
from hornbeam.runtime.threads import parallel_for, thread_count

# Adds the values of a table's rows, from a given one on, to zeros of shape (rows, cells).
_Method = Callable[[Table, int, Floats2D], None]
_SEARCH_CHUNK_ROWS = 32


_EXPLAINERS: "weakref.WeakKeyDictionary[Scorer, Explainer]" = weakref.WeakKeyDictionary()


def explainer_of(scorer: Scorer) -> "Explainer":
    """A model's explainer, built on first use and kept for as long as the model lives."""
    if scorer not in _EXPLAINERS:
        _EXPLAINERS[scorer] = Explainer(scorer.schema, scorer.forest)
    return _EXPLAINERS[scorer]


class Background:
    """A population that one model has prepared to explain about ``expected_rows`` rows against."""

    def __init__(self, model: Scorer, rows: Table, mean_margin: Floats, expected_rows: int) -> None:
        self.model, self.rows, self.mean_margin = model, rows, mean_margin
        self._expected_rows = expected_rows
        self.summary = explainer_of(model).summarise(rows, expected_rows)
        self.batches = explainer_of(model).prepare_batches(rows)

    @classmethod
    def of(cls, model: Scorer, X: Any, expected_rows: int) -> "Background":
        with blaming("the background"):
            rows = model.schema.encode(X)
        if not rows.n_rows:
            raise DataError("the background has no rows")
        no_offset = np.zeros((rows.n_rows, model.forest.n_outputs))
        margins = model.predict(X, raw=True, offset=no_offset).reshape(no_offset.shape)
        return cls(model, rows.take(np.arange(rows.n_rows)), margins.mean(axis=0), expected_rows)

    def __reduce__(self) -> tuple[Any, ...]:
        # The summary and the table's layout hold addresses, so a copy builds its own.
        rows = self.rows.take(slice(None))
        return Background, (self.model, rows, self.mean_margin, self._expected_rows)


class Explainer:
    """Safe to share between threads."""

    def __init__(self, schema: Schema, forest: Forest) -> None:
        self._schema, self._paths = schema, Paths(forest, Players(schema))
        self._shares = quadrature.cover_shares(self._paths)
        self._training_margin = quadrature.expected_margin(self._paths, self._shares)
        self._shape = (len(schema.columns), forest.n_outputs)

    @functools.cached_property
    def _division(self) -> PairDivision | None:
        edge_shares = quadrature.edge_shares(self._paths, self._shares)
        return plan_division(self._schema, self._paths, edge_shares)

    @functools.cached_property
    def _value_plan(self) -> quadrature.Plan:
        return quadrature.plan_values(self._paths, self._division)

    @functools.cached_property
    def _interaction_plan(self) -> quadrature.Plan:
        return quadrature.plan_interactions(self._paths, self._division)

    @functools.cached_property
    def _combined_splits(self) -> CombinedSplits | None:
        if not self._paths.players.is_combined(self._paths.player).any():
            return None
        return CombinedSplits(self._schema, self._paths)

    @functools.cached_property
    def _plain_explainer(self) -> "Explainer | None":
        """The explainer of the forest's plain part, if it has combined splits."""
        if self._combined_splits is None:
            return None
        return Explainer(self._schema, self._combined_splits.extract_plain_forest())

    def summarise(self, rows: Table, expected_rows: int) -> population.Population | None:
        """The tables for the plain part. None if a path has too many players for a pattern."""
        paths = (self._plain_explainer or self)._paths
        if paths.n_players.max(initial=0) > population.MAX_PLAYERS:
            return None
        return population.summarise(paths, rows, expected_rows)

    def prepare_batches(self, rows: Table) -> list[BackgroundBatch] | None:
        """What the combined splits keep of a background, if anything."""
        return self._combined_splits.prepare_batches(rows) if self._combined_splits else None

    def base_value(self, background: Background | None = None) -> Floats:
        return (self._training_margin if background is None else background.mean_margin).copy()

    def values(
        self, table: Table, background: Background | None = None, n_jobs: int | None = None
    ) -> Array:
        """Shape (rows, columns, outputs)."""
        self.check(background)
        if background is None:
            return self._solve(self._value_plan, table, self._shape, n_jobs)
        values = (self._plain_explainer or self)._compare(background, table, n_jobs)
        if self._combined_splits is not None:
            values += self._search(self._combined_splits, background, table, self._shape, n_jobs)
        return values

    def interactions(
        self, table: Table, background: Background | None = None, n_jobs: int | None = None
    ) -> Array:
        """Shape (rows, columns, columns, outputs)."""
        self.check(background)
        shape = self._shape[0], *self._shape
        if background is None:
            return self._solve(self._interaction_plan, table, shape, n_jobs)
        if self._combined_splits is not None:
            return self._search(self._combined_splits, background, table, shape, n_jobs)
        method = functools.partial(self._average_over_rows, self._interaction_plan, background)
        return self._run(method, table, shape, n_jobs)

    def check(self, background: Any) -> None:
        """Refuse a background, prepared or not, that this explainer cannot use."""
        if isinstance(background, Background) and background.model.forest is not self._paths.forest:
            raise ParameterError("background was prepared by another model")

    def _solve(
        self, plan: quadrature.Plan, table: Table, shape: tuple[int, ...], n_jobs: int | None
    ) -> Array:
        """Path-dependent values or interactions."""
        return self._run(functools.partial(self._integrate, plan), table, shape, n_jobs)

    def _integrate(self, plan: quadrature.Plan, table: Table, start: int, out: Floats2D) -> None:
        stop = start + len(out)
        masks = self._division.compute_masks(table, start, stop) if self._division else None
        quadrature.integrate(plan, self._shares, self._paths.route(table, start, stop), out, masks)

    def _compare(self, background: Background, table: Table, n_jobs: int | None) -> Array:
        """Interventional values of a forest without combined splits."""
        if (summary := background.summary) is None:
            method = functools.partial(self._average_over_rows, self._value_plan, background)
            return self._run(method, table, self._shape, n_jobs)

        def compare_rows(table: Table, start: int, out: Floats2D) -> None:
            population.compare(summary, self._paths.route(table, start, start + len(out)), out)

        return self._run(compare_rows, table, self._shape, n_jobs)

    def _search(
        self,
        splits: CombinedSplits,
        background: Background,
        table: Table,
        shape: tuple[int, ...],
        n_jobs: int | None,
    ) -> Array:
        interactions = shape != self._shape
        method = functools.partial(
            splits.explain_rows, background.rows, background.batches, interactions
        )
        return self._run(method, table, shape, n_jobs, row_multiple=1, max_rows=_SEARCH_CHUNK_ROWS)

    def _average_over_rows(
        self, plan: quadrature.Plan, background: Background, table: Table, first: int, out: Floats2D
    ) -> None:
        # A single background row is a population whose shares are all 0 or 1.
        agrees = self._paths.route(table, first, first + len(out))
        n_rows, left = background.rows.n_rows, self._paths.splits["left"]
        for start in range(0, n_rows, WORD):
            stop = min(start + WORD, n_rows)
            went_left = self._paths.route(background.rows, start, stop)[0, left]
            for row in range(stop - start):
                quadrature.integrate(plan, ((went_left >> row) & 1).astype(float), agrees, out)
        out /= n_rows

    def _run(
        self,
        method: _Method,
        table: Table,
        shape: tuple[int, ...],
        n_jobs: int | None,
        row_multiple: int = WORD,
        max_rows: int | None = None,
    ) -> Array:
        out = np.empty((table.n_rows, math.prod(shape)))
        threads = thread_count(None if n_jobs is None else parse_params({"n_jobs": n_jobs}).n_jobs)
        # Several chunks for each thread, so that none waits long for the last.
        chunk = row_multiple * max(1, table.n_rows // (4 * threads * row_multiple))
        chunk = min(chunk, max_rows or self._paths.chunk_rows())

        def explain_chunk(index: int) -> None:
            start, stop = index * chunk, min((index + 1) * chunk, table.n_rows)
            # Fresh zeroed pages would fault twice, since the kernels read before they write.
            out[start:stop] = 0
            method(table, start, out[start:stop])

        parallel_for(explain_chunk, -(-table.n_rows // chunk), threads)
        return out.reshape(table.n_rows, *shape)
