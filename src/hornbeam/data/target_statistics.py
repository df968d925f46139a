"""Ordered target statistics: categories as numbers, without a row ever seeing its own target.

A level's statistic is the Newton step ``-G / (H + prior)`` of its rows from the first gradients.
Under squared or logistic loss that is its smoothed mean target, up to a linear map, and it serves
every other loss, weights and offsets alike. A training row's value comes only from the rows before
it in a random order that are independent of it; a model's comes from them all.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hornbeam.data.derived import CategoryLookup, category_keys
from hornbeam.data.profile import MIN_LEARNED_ROWS
from hornbeam.data.table import Table
from hornbeam.runtime.arrays import Array, Floats, Floats2D, Floats3D, Integers
from hornbeam.runtime.jit import kernel
from hornbeam.runtime.threads import parallel_for

_PRIOR_ROWS = 1.5
_MAX_PAIRED_COLUMNS = 12
_MAX_PAIRS = 36
_MANY_LEVELS = 100
_CLIPPED_ROWS = 30
# A column or pair is encoded only if its effect is this many standard errors from none.
_MIN_EVIDENCE = 2.5
_POOLED_KEY = -1
_NO_IDS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Dependence:
    """Ids of shape (rows,), or None. Rows that share either do not see each other's targets."""

    units: Integers | None = None
    periods: Integers | None = None


@kernel
def _compute_running_steps(
    levels: Integers,
    cells: Integers,
    periods: Integers,
    order: Integers,
    gradients: Floats2D,
    prior: float,
    sums: Floats2D,
    cell_sums: Floats2D,
    out: Array,
) -> None:
    """Set ``out[row]`` from the rows of its level in earlier ``periods``, less those of its cell.

    Empty ``periods`` make each row a period, and empty ``cells`` exclude nothing more. ``sums`` and
    ``cell_sums`` are zeros of shape (levels, 2) and (cells, 2), and end as the totals.
    """
    first_pending = 0
    for index in range(len(order)):
        row = order[index]
        gradient, hessian = sums[levels[row], 0], sums[levels[row], 1]
        if len(cells):
            gradient -= cell_sums[cells[row], 0]
            hessian -= cell_sums[cells[row], 1]
        out[row] = -gradient / (hessian + prior)
        if len(periods) and index + 1 < len(order) and periods[order[index + 1]] == periods[row]:
            continue
        for pending in range(first_pending, index + 1):
            row = order[pending]
            for derivative in range(2):
                sums[levels[row], derivative] += gradients[row, derivative]
                if len(cells):
                    cell_sums[cells[row], derivative] += gradients[row, derivative]
        first_pending = index + 1


def _number_cells(levels: Integers, ids: Integers) -> Integers:
    """Number from 0 the combinations of a level and an id."""
    return np.unique(levels * (ids.max() + 1) + ids, return_inverse=True)[1]


class _Grouping:
    """The rows by their levels of one column or a pair.

    Attributes:
        keys: The sorted `category_keys`. Unseen and rare ones are `_POOLED_KEY`, which is first.
        levels: Shape (rows,). Indexes into ``keys``.
        key_count: The number of keys before pooling.
        cells: Shape (rows,), or None. Rows of a level that depend on each other share a cell.
    """

    def __init__(
        self, table: Table, columns: tuple[int, ...], dependence: Dependence, min_rows: int
    ) -> None:
        keys = category_keys([table.column(column) for column in columns])
        keys, levels, counts = np.unique(keys, return_inverse=True, return_counts=True)
        self.columns, self.key_count = columns, len(keys)
        if counts.min() < min_rows:
            keys, merged = np.unique(
                np.where(counts < min_rows, _POOLED_KEY, keys), return_inverse=True
            )
            levels = merged[levels]
        self.keys, self.levels = keys, levels
        ids = dependence.periods if dependence.units is None else dependence.units
        self.cells = None if ids is None else _number_cells(levels, ids)
        # Evidence is counted in observations: units of a level, or else rows.
        self._observed_cells = None if dependence.units is None else self.cells
        self._observed_levels = levels
        if self._observed_cells is not None:
            self._observed_levels = np.empty(self._observed_cells.max() + 1, np.intp)
            self._observed_levels[self._observed_cells] = levels

    @property
    def is_pooled(self) -> Array:
        """Shape (levels,)."""
        return self.keys == _POOLED_KEY

    def sum_by_level(self, values: Floats | None = None) -> Floats:
        return np.bincount(self.levels, values, len(self.keys))

    def count_observations(self) -> Integers:
        """Shape (levels,)."""
        return np.bincount(self._observed_levels)

    def _observe(self, residuals: Floats) -> Floats:
        if (cells := self._observed_cells) is None:
            return residuals
        means = np.bincount(cells, residuals) / np.bincount(cells)
        return means - means.mean()

    def compute_evidence(self, residuals: Floats) -> float:
        """How far the products of residuals within a level are above zero, in standard errors."""
        residuals = self._observe(residuals)
        squared = np.square(residuals)
        sums, squares, fourths, counts = (
            np.bincount(self._observed_levels, values, len(self.keys))
            for values in (residuals, squared, np.square(squared), None)
        )
        variance = 2 * ((squares**2 - fourths) / (counts + 1) ** 2).sum()
        excess = ((sums**2 - squares) / (counts + 1)).sum()
        return float(excess / np.sqrt(variance)) if variance > 0 else 0.0

    def compute_effect(self, signals: list[Floats]) -> float:
        return float(sum(map(self.compute_evidence, signals)) / np.sqrt(len(signals)))

    def compute_size_evidence(self, signal: Floats) -> float:
        """How clearly common and rare levels differ, in standard errors."""
        counts = np.where(self.is_pooled, 1, self.count_observations())
        sizes = np.log(counts)[self._observed_levels]
        terms = (sizes - sizes.mean()) * self._observe(signal)
        spread = np.sqrt((terms**2).sum())
        return float(abs(terms.sum()) / spread) if np.ptp(sizes) and spread else 0.0


def _standardize(values: Floats) -> Floats:
    """Centred, with the few largest clipped, since an outlier would hide any evidence."""
    values = values - np.median(values)
    rank = len(values) - 1 - min(_CLIPPED_ROWS, len(values) // 100)
    limit = np.partition(np.abs(values), rank)[rank] or np.abs(values).max() or 1.0
    clipped = np.clip(values, -limit, limit) / limit
    return clipped - clipped.mean()


class TargetEncoder:
    """``gradients`` has shape (outputs, rows, 2).

    A level or pair with under ``min_rows`` rows gets no statistic. It is then NaN, like an unseen
    one, unless ``min_rows`` is 1, where an unseen one is 0.
    """

    def __init__(
        self, table: Table, gradients: Floats3D, dependence: Dependence, min_rows: int
    ) -> None:
        self._table, self._gradients = table, gradients
        self._dependence, self._min_rows = dependence, min_rows
        self._signals = [_standardize(output[:, 0]) for output in gradients]

    def _group(self, *columns: int) -> _Grouping:
        return _Grouping(self._table, columns, self._dependence, self._min_rows)

    def _is_informative(self, single: _Grouping) -> bool:
        size = max(map(single.compute_size_evidence, self._signals))
        return single.compute_effect(self._signals) > _MIN_EVIDENCE or size > _MIN_EVIDENCE + 1

    def _find_pairs(self, singles: list[_Grouping], threads: int) -> list[_Grouping]:
        """Pairs whose levels still explain the gradients without each column's own effect."""
        signals = self._signals[:4]
        ranked = sorted(singles, key=lambda single: -single.compute_effect(signals))
        candidates = list(itertools.combinations(ranked[:_MAX_PAIRED_COLUMNS], 2))
        found: list[tuple[float, int, _Grouping]] = []

        def evaluate_pair(index: int) -> None:
            first, second = candidates[index]
            pair = self._group(*sorted(first.columns + second.columns))
            level_count = max(len(first.keys), len(second.keys))
            if pair.key_count <= level_count:
                return
            evidence = 0.0
            for residuals in signals:
                for single in (first, second):
                    means = single.sum_by_level(residuals) / (
                        single.sum_by_level() + 2 * _PRIOR_ROWS
                    )
                    residuals = residuals - means[single.levels]
                evidence += pair.compute_evidence(residuals) / np.sqrt(len(signals))
            # Trees cannot rebuild a pair of many levels from its columns, so any effect is of use.
            effect = pair.compute_effect(signals) if level_count >= _MANY_LEVELS else 0.0
            if max(evidence, effect) > 2 * _MIN_EVIDENCE:
                found.append((-evidence, index, pair))

        parallel_for(evaluate_pair, len(candidates), threads)
        return [pair for *_, pair in sorted(found, key=lambda entry: entry[:2])[:_MAX_PAIRS]]

    def _compute_steps(
        self, grouping: _Grouping, gradients: Floats2D, orders: Sequence[Integers]
    ) -> tuple[Floats, list[Array]]:
        """Each level's statistic from all rows, and each row's under each order."""
        units, periods, cells = self._dependence.units, self._dependence.periods, _NO_IDS
        prior = _PRIOR_ROWS * gradients[:, 1].mean() or 1.0
        if units is not None and grouping.cells is not None:
            prior *= len(units) / (grouping.cells.max() + 1)
            # An order keeps a unit's rows adjacent, unless periods separate them.
            periods, cells = (units, cells) if periods is None else (periods, grouping.cells)
        by_order = [np.empty(self._table.n_rows) for _ in orders]
        for order, out in zip(orders, by_order, strict=True):
            sums, cell_sums = np.zeros((len(grouping.keys), 2)), np.zeros((len(cells), 2))
            _compute_running_steps(
                grouping.levels, cells, _NO_IDS if periods is None else periods, order, gradients,
                prior, sums, cell_sums, out,
            )  # fmt: skip
        return -sums[:, 0] / (sums[:, 1] + prior), by_order

    def _encode_grouping(
        self, grouping: _Grouping, orders: Sequence[Integers]
    ) -> list[tuple[CategoryLookup, list[Array]]]:
        statistics = []
        for output, gradients in enumerate(self._gradients):
            label = "target effect" + f" {output}" * (len(self._gradients) > 1)
            statistics.append((label, *self._compute_steps(grouping, gradients, orders)))
        # A new row is not among those counted, so a training row does not count itself either.
        # Units are counted and not rows, since the rows taken off would tell which were copied.
        counts = grouping.count_observations().astype(np.float64)
        statistics.append(("count", counts, [counts[grouping.levels] - 1] * len(orders)))

        # For the same reason a row is pooled by the rows that are independent of it.
        own_rows = 1 if grouping.cells is None else np.bincount(grouping.cells)[grouping.cells]
        other_rows = grouping.sum_by_level()[grouping.levels] - own_rows
        is_kept, is_rare = ~grouping.is_pooled, (other_rows < self._min_rows) & (self._min_rows > 1)
        pooled_rows = np.flatnonzero(is_rare | grouping.is_pooled[grouping.levels])
        default = np.nan if self._min_rows > 1 else 0.0
        has_missing = self._min_rows == 1 or len(pooled_rows) >= MIN_LEARNED_ROWS
        keys, encoded = grouping.keys[is_kept], []
        for label, values, by_order in statistics:
            for row_values in by_order:
                row_values[pooled_rows] = default
            lookup = CategoryLookup(
                grouping.columns, label, keys, values[is_kept], default, has_missing
            )
            encoded.append((lookup, by_order))
        return encoded

    def encode(
        self,
        encoded: Sequence[int],
        paired: Sequence[int],
        orders: Sequence[Integers],
        threads: int,
    ) -> tuple[list[CategoryLookup], list[list[Array]]]:
        """Lookups for the informative ``encoded`` columns and pairs of ``paired`` ones.

        With them come their training values, by order of the rows and then by lookup.
        """
        singles = {column: self._group(column) for column in sorted({*encoded, *paired})}
        groupings = [singles[column] for column in encoded if self._is_informative(singles[column])]
        groupings += self._find_pairs([singles[column] for column in paired], threads)
        features = [
            feature
            for grouping in groupings
            if not grouping.is_pooled.all()
            for feature in self._encode_grouping(grouping, orders)
        ]
        values = [[by_order[index] for _, by_order in features] for index in range(len(orders))]
        return [lookup for lookup, _ in features], values
