"""Partial dependence and individual conditional expectation (ICE)."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.data.columns import Column
from hornbeam.data.raw import Name, RawColumn
from hornbeam.data.schema import find_column
from hornbeam.data.series import read_vector
from hornbeam.errors import ParameterError
from hornbeam.explain.labels import is_on_scale, value_label
from hornbeam.explain.variation import Variations
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Dependence:
    """``individual[row, point]`` is a row's prediction with the column set to ``grid[point]``.

    In ``grid``, a missing value is None. A model with several outputs adds a last axis.
    """

    grid: list[Any]
    individual: Array
    column: Column
    encoded_grid: Array
    model: Scorer
    raw: bool

    @property
    def average(self) -> Array:
        """The partial dependence: the mean over rows at each point."""
        return self.individual.mean(axis=0)

    @property
    def labels(self) -> list[str]:
        return [value_label(self.column, value) for value in self.encoded_grid]

    def __repr__(self) -> str:
        rows, points = self.individual.shape[:2]
        return f"Dependence(column={self.column.name!r}, rows={rows}, points={points})"


def partial_dependence(
    scorer: Scorer, X: Any, name: Name, grid: Any, raw: bool, offset: Any
) -> Dependence:
    at = find_column(scorer.schema.names, name, "column")
    column, variations = scorer.schema.columns[at], Variations(scorer.schema, X)
    if isinstance(grid, numbers.Integral) and int(grid) > 1:
        observed = variations.read(at)
        points = observed.take(_typical_rows(column, column.encode(observed), int(grid)))
    elif np.ndim(grid) == 1 and len(grid):
        points = read_vector(grid, "grid")
    else:
        raise ParameterError(
            f"grid must be a count of 2 or more, or a list of values, not {grid!r}"
        )
    encoded = column.encode(points).astype(np.float64)
    curves = [
        scorer.predict(
            variations.replacing(at, points.take(np.full(variations.n_rows, point))),
            raw=raw,
            offset=offset,
        )
        for point in range(len(encoded))
    ]
    values = _plain_values(points, np.isnan(encoded))
    return Dependence(values, np.stack(curves, axis=1), column, encoded, scorer, raw)


def _typical_rows(column: Column, encoded: Array, size: int) -> Array:
    """Rows that hold the column's quantiles or commonest categories, then each special value,
    infinity and missing value that occurs."""
    distinct, rows, counts = np.unique(encoded, return_index=True, return_counts=True)
    regular = ~np.isnan(distinct) if column.kind == "category" else is_on_scale(column, distinct)
    chosen = np.flatnonzero(regular)
    if column.kind == "category":
        chosen = chosen[np.argsort(-counts[chosen], kind="stable")[:size]]
    elif len(chosen) > size:
        # Half of the weight is spread evenly, so that a column of mostly zeros keeps its points.
        totals = np.cumsum(counts[chosen] + counts[chosen].mean())
        # Midpoints of equal slices, so that one outlier does not stretch the axis.
        ranks = (np.arange(size) + 0.5) / size * totals[-1]
        chosen = chosen[np.unique(np.searchsorted(totals, ranks))]
    return np.append(rows[chosen], rows[~regular])


def _plain_values(points: RawColumn, missing: Array) -> list[Any]:
    values = points.values.tolist() if points.kind in ("number", "category") else points.values
    return [
        None if gap else points.levels[value] if points.kind == "category" else value
        for value, gap in zip(values, missing, strict=True)
    ]
