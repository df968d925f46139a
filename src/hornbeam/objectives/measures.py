"""Measures of how well scores order rows, as plain functions of arrays of finite numbers.

Each is exact under ties, counts a row of weight 2 as two rows, and is NaN where it is undefined.
``positives`` and ``negatives`` are those of `Masses`: the weight at each score or above.
"""

import math

import numpy as np

from hornbeam.runtime.arrays import Array, Floats, Integers
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.struct import Struct


def auc(positives: Floats, negatives: Floats) -> float:
    """The chance that a positive outscores a negative, with a tie counting half."""
    pairs, tied = float(positives[-1] * negatives[-1]), np.diff(positives, prepend=0)
    won = (np.diff(negatives, prepend=0) * (positives - tied / 2)).sum()
    return float(won) / pairs if pairs else math.nan


def average_precision(positives: Floats, negatives: Floats) -> float:
    """The mean, over positives, of the precision among all rows that score as much or more."""
    precision = positives / np.where(positives > 0, positives + negatives, 1)
    found, total = (np.diff(positives, prepend=0) * precision).sum(), float(positives[-1])
    return float(found) / total if total else math.nan


class Outlasting(Struct):
    """Each of ``rows`` outlasts the first ``n_ended`` of ``ended``.

    ``ranks`` numbers the rows' scores from 0 to below ``n_ranks``. The one item of ``concordant``
    is the weight of the pairs in which the later row ranks higher, and half that of the tied ones.
    """

    ended: Integers
    rows: Integers
    n_ended: Integers
    weights: Floats
    ranks: Integers
    n_ranks: int
    tree: Floats
    concordant: Floats


@helper
def _weight_below(tree: Floats, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank]
        rank &= rank - 1
    return total


@Task
def sum_concordant_weight(pairs: Outlasting, index: int) -> None:
    """The rows that have ended are held by rank in a Fenwick tree."""
    if index > 0:
        return
    ended, rows, ranks, weights, tree = (
        pairs.ended,
        pairs.rows,
        pairs.ranks,
        pairs.weights,
        pairs.tree,
    )
    for node in range(pairs.n_ranks + 1):
        tree[node] = 0.0
    total, added = 0.0, 0
    for place in range(rows.size):
        while added < pairs.n_ended[place]:
            node = ranks[ended[added]] + 1
            while node <= pairs.n_ranks:
                tree[node] += weights[ended[added]]
                node += node & -node
            added += 1
        rank = ranks[rows[place]]
        total += weights[rows[place]] * (_weight_below(tree, rank) + _weight_below(tree, rank + 1))
    pairs.concordant[0] = total / 2


class Concordance:
    """Harrell's index of scores that rise with time, for times known to lie within bounds.

    A known time has equal bounds. Any other comes after its lower bound, and no later than its
    upper one. Only pairs whose order is certain count.
    """

    def __init__(
        self, lower: Array, upper: Array, weights: Array | None, processor: Processor
    ) -> None:
        weights = np.ones(len(lower)) if weights is None else weights.astype(np.float64)
        ended = upper.argsort()
        ends = upper[ended]
        n_ended = np.where(
            lower < upper, ends.searchsorted(lower, "right"), ends.searchsorted(lower, "left")
        )
        rows = n_ended.argsort()
        outlasted = np.append(0, weights[ended].cumsum())[n_ended]
        self.comparable = float((weights * outlasted).sum())
        self._pairs = Outlasting(
            ended=ended,
            rows=rows,
            n_ended=n_ended[rows],
            weights=weights,
            tree=np.empty(len(rows) + 1),
            concordant=np.empty(1),
        )
        self._count = processor.bind(sum_concordant_weight, self._pairs, alone=True)

    def __call__(self, score: Array) -> float:
        distinct, ranks = np.unique(score, return_inverse=True)
        self._pairs.update(ranks=ranks, n_ranks=len(distinct))
        self._count()
        return float(self._pairs.concordant[0]) / self.comparable if self.comparable else math.nan
