"""A mergeable summary of weighted values, with a known bound on its rank error."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from hornbeam.runtime.arrays import Array, Floats, Indices
from hornbeam.runtime.jit import kernel


@kernel
def _prune(
    values: Floats, order: Indices, weights: Floats, step: float, kept: Floats, kept_weights: Floats
) -> int:
    """Keep the ends, and each value at which ``step`` of weight has gathered, with that weight."""
    count, gathered = 0, 0.0
    for index in range(len(values)):
        gathered += weights[order[index]]
        last = index == len(values) - 1
        if last or ((gathered > step or count == 0) and values[index] < values[index + 1]):
            kept[count], kept_weights[count] = values[index], gathered
            count, gathered = count + 1, 0.0
    return count


@dataclass(frozen=True)
class Sketch:
    """Sorted values with weights. Dropping a value hands its weight to the next one kept, so the
    weight up to any point is never overstated, and is understated by at most ``error``.
    """

    values: Array
    weights: Array
    error: float = 0.0

    @classmethod
    def exact(cls, values: Array, weights: Floats | None) -> "Sketch":
        """Of values in any order, NaN aside. It keeps to narrow types, since it may travel."""
        distinct, counts = np.unique(values, return_counts=True)
        if weights is None:
            totals = counts.astype(np.min_scalar_type(counts.max(initial=0)))
        else:
            totals = np.bincount(distinct.searchsorted(values), weights, len(distinct))
        present = distinct.searchsorted(np.inf, "right")
        return cls(distinct[:present], totals[:present])

    @classmethod
    def of_sorted(
        cls, values: Floats, order: Indices, weights: Floats, total: float, size: int
    ) -> "Sketch":
        """``values[i]`` weighs ``weights[order[i]]``, and ``total`` is the sum of those."""
        kept, kept_weights = np.empty(size + 3), np.empty(size + 3)
        count = _prune(values, order, weights, total / size, kept, kept_weights)
        return cls(kept[:count], kept_weights[:count], total / size)

    @classmethod
    def merge(cls, sketches: Iterable["Sketch"]) -> "Sketch":
        """Errors add, so the error as a share of all the weight does not grow, in any order."""
        values, weights, errors = zip(
            *((s.values, s.weights, s.error) for s in sketches), strict=True
        )
        joined = np.concatenate(values, dtype=np.float64)
        order = np.argsort(joined, kind="stable")
        return cls(joined[order], np.concatenate(weights, dtype=np.float64)[order], sum(errors))

    def without_repeats(self) -> "Sketch":
        return replace(self.exact(self.values, self.weights), error=self.error)

    def without(self, values: Floats) -> "Sketch":
        kept = ~np.isin(self.values, values)
        return Sketch(self.values[kept], self.weights[kept], self.error)

    def pruned(self, size: int) -> "Sketch":
        """About ``size`` values, for a further error of 1/size of the weight."""
        order = np.arange(len(self.values), dtype=np.uint32)
        smaller = self.of_sorted(self.values, order, self.weights, float(self.weights.sum()), size)
        return Sketch(smaller.values, smaller.weights, smaller.error + self.error)

    def rank(self, value: float) -> float:
        """The weight of the values up to and including ``value``."""
        return float(self.weights[: np.searchsorted(self.values, value, "right")].sum())
