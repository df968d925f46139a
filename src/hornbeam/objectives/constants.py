"""The margins that a fit starts from, the same to the last bit on any number of workers."""

from collections.abc import Callable

import numpy as np

from hornbeam.objectives.base import Objective, Target
from hornbeam.rules.selection import BUCKETS, TIE, bucket_of, select
from hornbeam.runtime.arrays import Array, Floats, Floats2D, Integers
from hornbeam.runtime.jit import kernel
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.sums import as_floats, exact_sums, pieces, rounder_for
from hornbeam.runtime.team import Team

# Gives some lines of numbers for a range of rows, so that none need exist for all rows at once.
Lines = Callable[[slice], Array]

# The rate given to something that never happens, whose margin would otherwise be infinite.
RAREST = 1e-12
# Under a log link, a Newton step towards a rare, large target can overshoot by any amount.
LOG_LINK_STEP = 1.0

_MAX_STEPS = 100
_TOLERANCE = 1e-12
# A root lies within the range of the data, or this near to it if the margin is a logarithm.
_LOG_SPAN = 50


def log_share(share: Floats) -> Floats:
    return np.log(np.maximum(share, RAREST))


def lines_of(values: Floats2D) -> Lines:
    return lambda rows: values[:, rows]


def residuals_of(target: Target, offset: Floats2D | None) -> Lines:
    y = lines_of(target.values)
    return y if offset is None else lambda rows: y(rows) - offset[:, rows]


def weighted_mean(target: Target, lines: Lines) -> Floats:
    """Taking it again about the first result makes the mean of a constant exact."""
    rough = target.weighted_sums(lines) / target.total_weight
    rest = target.weighted_sums(lambda rows: lines(rows) - rough[:, None])
    return rough + rest / target.total_weight


def _summable_weights(target: Target) -> Lines:
    """Weights whose plain sums are exact."""
    weights = target.weights
    if weights is None:
        return lambda rows: np.ones_like(target.values[0, rows])
    rounder = rounder_for(target.total_weight)
    return lambda rows: (weights[rows] + rounder) - rounder


def class_shares(target: Target, n_classes: int) -> Floats:
    totals, weights = np.zeros(n_classes), _summable_weights(target)
    for rows in pieces(target.n_rows):
        totals += np.bincount(target.values[0, rows].astype(int), weights(rows), n_classes)
    target.peers.add(totals)
    return totals / totals.sum()


@kernel
def _weigh(values: Floats, weights: Floats, first: int, shift: int, buckets: Floats) -> None:
    for row in range(values.size):
        bucket = bucket_of(item(values, row), first, shift)
        if 0 <= bucket < BUCKETS:
            set_item(buckets, bucket, item(buckets, bucket) + item(weights, row))


def weighted_quantiles(target: Target, lines: Lines, levels: tuple[float, ...]) -> Floats:
    """The least values with at least each level's share of the weight up to them.

    There is one line for all the levels, or one for each.
    """
    weights = _summable_weights(target)

    def weigh(firsts: Integers, shift: int) -> Floats2D:
        buckets = np.zeros((len(levels), BUCKETS))
        for rows in pieces(target.n_rows):
            values, masses = as_floats(lines(rows)), as_floats(weights(rows))
            for search, first in enumerate(firsts):
                _weigh(values[search % len(values)], masses, first, shift, buckets[search])
        target.peers.add(buckets)
        return buckets

    return select(np.multiply(levels, 1 - TIE), weigh)


def _largest(values: Floats2D) -> float:
    return float(max(-values.min(), values.max(where=np.isfinite(values), initial=0)))


def solve(objective: Objective, target: Target, offset: Floats2D | None, start: Floats) -> Floats:
    """The constants at which each output's gradients sum to zero, or ``start`` if there are none.

    A Newton step, then secant steps that may each go four times as far as the last could. One
    that leaves the bracket of the root is replaced by bisection.
    """
    offset = np.zeros((1, 1)) if offset is None else offset
    scores = np.empty((objective.n_outputs, target.n_rows))
    gradients = np.empty((*scores.shape, 2))
    update = objective.bind(target, scores, gradients, Team(1))
    sizes = target.peers.gather([_largest(target.values), _largest(offset)])
    span = 2 * np.max(sizes, axis=0).sum() + _LOG_SPAN
    # Processors may round a logarithm differently, yet all workers must take the same steps.
    start = target.peers.gather(start)[0]

    def terms(rows: slice) -> Floats2D:
        slopes = gradients[:, rows, 0]
        return np.concatenate([slopes, abs(slopes), gradients[:, rows, 1]])

    low, high = np.full_like(start, -np.inf), np.full_like(start, np.inf)
    constant = last_constant = start
    last_slope, reach = np.zeros_like(start), np.maximum(abs(start), 4.0)
    for _ in range(_MAX_STEPS):
        np.add(constant[:, None], offset, out=scores)
        update()
        slope, size, curvature = exact_sums(terms, target.n_rows, target.peers).reshape(3, -1)
        is_root = abs(slope) <= _TOLERANCE * size
        low, high = np.where(slope < 0, constant, low), np.where(slope > 0, constant, high)
        with np.errstate(all="ignore"):
            secant = (slope - last_slope) / (constant - last_constant)
            curvature = np.where(np.isfinite(secant), abs(secant), curvature)
            guess = constant - np.clip(slope / curvature, -reach, reach)
            guess = np.where((low < guess) & (guess < high), guess, (low + high) / 2)
        is_root |= ~np.isfinite(guess)  # a step too short to change the constant
        guess = np.where(is_root, constant, np.clip(guess, start - span, start + span))
        if (guess == constant).all():
            break
        last_constant, last_slope, constant, reach = constant, slope, guess, reach * 4
    return np.where(is_root | np.isfinite(high - low), constant, start)
