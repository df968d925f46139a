"""Moves bin edges to the quantiles of new weights, for ``tree_method="approx"``."""

from dataclasses import replace

import numpy as np

from hornbeam.data.bins import Bins
from hornbeam.data.edges import choose_edges
from hornbeam.data.sketch import Sketch
from hornbeam.data.table import SparseTable, Table
from hornbeam.runtime.arrays import Array, Floats, Indices
from hornbeam.runtime.threads import parallel_for

# A block's weights stay in cache while they are read in each feature's order.
_BLOCK_ROWS = 1 << 17
# The sketch's rank error is this many times smaller than a bin.
_OVERSAMPLING = 8


class Resketcher:
    """Sorts each feature once, block by block, so that a round only sweeps and merges."""

    def __init__(self, bins: Bins, table: Table, features: Array, threads: int) -> None:
        self._bins, self._table, self._threads = bins, table, threads
        self._features = features.tolist()
        self._blocks: dict[int, list[tuple[Floats, Indices]]] = {}
        parallel_for(self._sort, len(features), threads)

    def _is_ordered(self, feature: int, values: Array) -> Array:
        return (values == values) & ~np.isin(
            values, self._bins.of(feature)[self._bins.missing[feature] :]
        )

    def _sort(self, index: int) -> None:
        feature, table = self._features[index], self._table
        if isinstance(table, SparseTable):
            rows, values = table.stored(feature)
        else:
            rows, values = np.arange(table.n_rows), table.column(feature)
        ordered = self._is_ordered(feature, values)
        rows, values = rows[ordered].astype(np.uint32), values[ordered].astype(np.float64)
        starts = range(0, max(1, len(rows)), _BLOCK_ROWS)
        orders = [start + np.argsort(values[start : start + _BLOCK_ROWS]) for start in starts]
        self._blocks[feature] = [(values[order], rows[order]) for order in orders]

    def bins_for(self, weights: Floats) -> Bins:
        """Every feature keeps its number of bins, so that histograms keep their layout."""
        bins, table, total = self._bins, self._table, float(weights.sum())
        values = bins.values.copy()

        def move(index: int) -> None:
            feature = self._features[index]
            budget, blocks = int(bins.missing[feature]), self._blocks[feature]
            size, own, sketches = _OVERSAMPLING * budget, total, []
            if isinstance(table, SparseTable):
                own = float(weights[table.stored(feature)[0]].sum())
                absent = table.absent[feature : feature + 1]
                if len(table.stored(feature)[0]) < table.n_rows and self._is_ordered(
                    feature, absent
                ):
                    sketches.append(Sketch(absent, np.array([max(total - own, 0.0)])))
            sketches += [
                Sketch.of_sorted(*block, weights, own, size * len(blocks)) for block in blocks
            ]
            merged = Sketch.merge(sketches)
            edges, _ = choose_edges(merged.values, merged.weights, budget)
            if len(edges):
                start = bins.start[feature]
                values[start : start + budget - 1] = edges[-1]
                values[start : start + len(edges)] = edges

        parallel_for(move, len(self._features), self._threads if table.n_rows > 20_000 else 1)
        return replace(bins, values=values)
