"""Compiled loops that apply a formula to every row, shared among a team in stripes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.objectives.base import Target
from hornbeam.runtime.arrays import Floats, Floats2D, Floats3D, aligned_zeros
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.sums import rounder_for
from hornbeam.runtime.team import STRIPE
from hornbeam.runtime.vectors import load, minimum, spread, store

# Below this many margins, waking the team costs more than it saves.
WORTH_SHARING = 4 * STRIPE
LANES = 8

Rule = Callable[[float, float, float], Any]


class Rows(Struct):
    """``values`` has one column for all outputs or one for each.

    Without weights, ``weights`` is a single stripe of ones. ``scratch`` has a block for each index
    of the team, and ``totals`` a vector of sums for each stripe. A ``rounder`` other than zero puts
    each weighted loss on a grid, where sums are exact.
    """

    values: Floats2D
    weights: Floats
    is_weighted: bool
    scores: Floats2D
    settings: Floats
    gradients: Floats3D
    scratch: Floats
    scratch_size: int
    totals: Floats
    rounder: float
    team_size: int


@helper
def stripe_of(rows: Rows, output: int, start: int) -> tuple[Floats, Floats, Floats, int]:
    """One output's targets, margins and weights in the stripe from ``start``, and their count."""
    n_columns, n_rows = rows.values.shape
    count = minimum(STRIPE, n_rows - start)
    return (
        part(rows.values, minimum(output, n_columns - 1) * n_rows + start, count),
        part(rows.scores, output * n_rows + start, count),
        part(rows.weights, start if rows.is_weighted else 0, count),
        count,
    )


@helper
def put_derivatives(
    gradients: Floats3D, row: int, pair: tuple[float, float], weight: float
) -> None:
    set_item(gradients, 2 * row, pair[0] * weight)
    set_item(gradients, 2 * row + 1, pair[1] * weight)


@helper
def total_stripe(rows: Rows, terms: Floats, start: int) -> None:
    """Add up the first stripe of ``terms`` in a fixed order, and leave zeros for the next."""
    zeros = sums = spread(0.0, LANES)
    for row in range(0, STRIPE, LANES):
        sums += load(terms, row, LANES)
        store(terms, row, zeros)
    store(rows.totals, start // STRIPE * LANES, sums)


@helper
def fill_gradients(rows: Rows, index: int, derivatives: Rule) -> None:
    n_outputs, n_rows = rows.scores.shape
    gradients = rows.gradients
    for start in range(index * STRIPE, n_rows, rows.team_size * STRIPE):
        for output in range(n_outputs):
            y, margins, weights, count = stripe_of(rows, output, start)
            setting, first = item(rows.settings, output), output * n_rows + start
            for row in range(count):
                pair = derivatives(item(y, row), item(margins, row), setting)
                put_derivatives(gradients, first + row, pair, item(weights, row))


@helper
def sum_losses(rows: Rows, index: int, loss: Rule) -> None:
    n_outputs, n_rows = rows.scores.shape
    terms, rounder = part(rows.scratch, index * rows.scratch_size, STRIPE), rows.rounder
    for start in range(index * STRIPE, n_rows, rows.team_size * STRIPE):
        for output in range(n_outputs):
            y, margins, weights, count = stripe_of(rows, output, start)
            setting = item(rows.settings, output)
            for row in range(count):
                term = loss(item(y, row), item(margins, row), setting) * item(weights, row)
                set_item(terms, row, item(terms, row) + ((term + rounder) - rounder))
        total_stripe(rows, terms, start)


class RuleTask(Task):
    """A sweep that applies a helper of ``(y, margin, setting)`` to each output of each row."""

    def __init__(self, sweep: Callable[[Rows, int, Rule], None], rule: Rule) -> None:
        def apply(rows: Rows, index: int) -> None:
            sweep(rows, index, rule)

        super().__init__(apply)
        self.sweep, self.rule = sweep, rule


@functools.cache
def gradients_by(derivatives: Rule) -> RuleTask:
    return RuleTask(fill_gradients, derivatives)


@functools.cache
def sum_of(loss: Rule) -> RuleTask:
    return RuleTask(sum_losses, loss)


def make_rows(
    target: Target,
    scores: Floats2D,
    processor: Processor,
    settings: tuple[float, ...],
    scratch_size: int,
) -> Rows:
    weights = np.ones(STRIPE) if target.weights is None else target.weights
    return Rows(
        values=np.ascontiguousarray(target.values, np.float64),
        weights=np.ascontiguousarray(weights, np.float64),
        is_weighted=target.weights is not None,
        scores=scores,
        settings=np.resize(np.array(settings, float), max(len(scores), len(settings))),
        scratch=aligned_zeros((processor.size * scratch_size,), np.float64),
        scratch_size=scratch_size,
        team_size=processor.size,
    )


def bind_gradients(
    task: Task,
    target: Target,
    scores: Floats2D,
    gradients: Floats3D,
    processor: Processor,
    settings: tuple[float, ...] = (),
    scratch_size: int = STRIPE,
) -> Callable[[], None]:
    rows = make_rows(target, scores, processor, settings, scratch_size)
    rows.gradients = gradients
    return processor.bind(task, rows, scores.size < WORTH_SHARING)


def bind_mean(
    task: Task,
    target: Target,
    scores: Floats2D,
    processor: Processor,
    settings: tuple[float, ...] = (),
    scratch_size: int = STRIPE,
    bound: float | None = None,
) -> Callable[[], float]:
    """A function that gives the weighted mean, over all workers' rows, of what the task sums.

    Given a ``bound`` on the size of a row's loss, no bit depends on how the rows are divided.
    """
    rows = make_rows(target, scores, processor, settings, scratch_size)
    rows.totals = aligned_zeros((-(-target.n_rows // STRIPE) * LANES,), np.float64)
    weight, gather = target.total_weight, target.peers.gather
    if bound is not None:
        rows.rounder = rounder_for(bound * weight)
    sweep = processor.bind(task, rows, scores.size < WORTH_SHARING)

    def mean() -> float:
        sweep()
        return sum(gather(float(rows.totals.sum()))) / weight

    return mean
