"""Several classes, given as positions or as a probability for each."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hornbeam.errors import DataError
from hornbeam.objectives import constants
from hornbeam.objectives.base import Objective, Target
from hornbeam.objectives.checks import require, require_columns
from hornbeam.objectives.constants import lines_of
from hornbeam.objectives.sweeps import (
    Rows,
    bind_gradients,
    bind_mean,
    put_derivatives,
    stripe_of,
    total_stripe,
)
from hornbeam.rules.elementary import exp, log
from hornbeam.rules.losses import Derivatives, softmax_derivatives
from hornbeam.runtime.arrays import Floats, Floats2D, Floats3D
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.sums import exact_sums, pieces
from hornbeam.runtime.team import STRIPE, Team
from hornbeam.runtime.vectors import maximum, where

# Scratch holds a stripe each of terms to sum, top margins and sums of odds, then each class's odds.
_TOP, _TOTAL, _ODDS = STRIPE, 2 * STRIPE, 3 * STRIPE
# Probabilities that were rounded to float32, or to a few decimals, still pass.
_SUM_TOLERANCE = 1e-3
_MAX_STEPS = 200


@helper
def share_of(value: float, output: int, is_soft: bool) -> float:
    """How much of a row's truth is one class."""
    return where(is_soft, value, where(value == output, 1.0, 0.0))


@helper
def _find_top(rows: Rows, scratch: Floats, start: int) -> None:
    for output in range(rows.scores.shape[0]):
        _, margins, _, count = stripe_of(rows, output, start)
        for row in range(count):
            so_far = where(output == 0, -np.inf, item(scratch, _TOP + row))
            set_item(scratch, _TOP + row, maximum(so_far, item(margins, row)))


@helper
def _sum_odds(rows: Rows, scratch: Floats, start: int) -> None:
    """Fill in each class's odds against the likeliest, and their sum."""
    _find_top(rows, scratch, start)
    for output in range(rows.scores.shape[0]):
        _, margins, _, count = stripe_of(rows, output, start)
        for row in range(count):
            odds = exp(item(margins, row) - item(scratch, _TOP + row))
            so_far = where(output == 0, 0.0, item(scratch, _TOTAL + row))
            set_item(scratch, _ODDS + output * STRIPE + row, odds)
            set_item(scratch, _TOTAL + row, so_far + odds)


@helper
def fill_class_gradients(rows: Rows, index: int, derivatives: Callable[..., Derivatives]) -> None:
    """``derivatives`` takes a class's share of the truth, its probability and the class count."""
    n_classes, n_rows = rows.scores.shape
    is_soft, gradients = rows.values.shape[0] > 1, rows.gradients
    scratch = part(rows.scratch, index * rows.scratch_size, rows.scratch_size)
    for start in range(index * STRIPE, n_rows, rows.team_size * STRIPE):
        _sum_odds(rows, scratch, start)
        for output in range(n_classes):
            y, _, weights, count = stripe_of(rows, output, start)
            for row in range(count):
                odds = item(scratch, _ODDS + output * STRIPE + row)
                share = share_of(item(y, row), output, is_soft)
                pair = derivatives(share, odds / item(scratch, _TOTAL + row), n_classes)
                put_derivatives(gradients, output * n_rows + start + row, pair, item(weights, row))


@Task
def fill_softmax_gradients(rows: Rows, index: int) -> None:
    fill_class_gradients(rows, index, softmax_derivatives)


@Task
def sum_log_loss(rows: Rows, index: int) -> None:
    n_classes, n_rows = rows.scores.shape
    is_soft = rows.values.shape[0] > 1
    scratch = part(rows.scratch, index * rows.scratch_size, rows.scratch_size)
    for start in range(index * STRIPE, n_rows, rows.team_size * STRIPE):
        _sum_odds(rows, scratch, start)
        for output in range(n_classes):
            y, margins, _, count = stripe_of(rows, output, start)
            for row in range(count):
                behind = item(scratch, _TOP + row) - item(margins, row)
                term = share_of(item(y, row), output, is_soft) * behind
                set_item(scratch, row, item(scratch, row) + term)
        _, _, weights, count = stripe_of(rows, 0, start)
        for row in range(count):
            loss = item(scratch, row) + log(item(scratch, _TOTAL + row))
            set_item(scratch, row, loss * item(weights, row))
        total_stripe(rows, scratch, start)


@Task
def sum_errors(rows: Rows, index: int) -> None:
    """The share of the truth outside the first of the likeliest classes."""
    n_classes, n_rows = rows.scores.shape
    is_soft = rows.values.shape[0] > 1
    scratch = part(rows.scratch, index * rows.scratch_size, rows.scratch_size)
    for start in range(index * STRIPE, n_rows, rows.team_size * STRIPE):
        _find_top(rows, scratch, start)
        for output in range(n_classes - 1, -1, -1):
            y, margins, weights, count = stripe_of(rows, output, start)
            for row in range(count):
                missed = (1 - share_of(item(y, row), output, is_soft)) * item(weights, row)
                is_top = item(margins, row) == item(scratch, _TOP + row)
                set_item(scratch, row, where(is_top, missed, item(scratch, row)))
        total_stripe(rows, scratch, start)


def get_scratch_size(class_count: int) -> int:
    return _ODDS + class_count * STRIPE


def bind_log_loss(target: Target, scores: Floats2D, processor: Processor) -> Callable[[], float]:
    return bind_mean(sum_log_loss, target, scores, processor, (), get_scratch_size(len(scores)))


def bind_error(target: Target, scores: Floats2D, processor: Processor) -> Callable[[], float]:
    return bind_mean(sum_errors, target, scores, processor, (), _ODDS)


class Softmax(Objective):
    name, link, default_metric = "softmax", "softmax", "log_loss"

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes

    def check(self, target: Target) -> None:
        user, y, peers = "objective 'softmax'", target.values, target.peers
        if len(y) == 1:
            known = (y >= 0) & (y < self.n_outputs)
            for rows in pieces(target.n_rows):
                known[:, rows] &= y[:, rows] == y[:, rows].round()
            require(known, y, user, f"classes numbered from 0 to {self.n_outputs - 1}", peers)
            return
        require_columns(target, self.n_outputs, user)
        require(y >= 0, y, user, "probabilities of 0 or more", peers)
        sums = y.sum(axis=0)
        ends = np.ravel(peers.gather([sums.min(initial=1), sums.max(initial=1)]))
        worst = ends[abs(ends - 1).argmax()]
        if abs(worst - 1) > _SUM_TOLERANCE:
            raise DataError(f"{user} needs each row of y to sum to 1, but one sums to {worst}")

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        if len(target.values) == 1:
            observed = constants.class_shares(target, self.n_outputs)
        else:
            observed = constants.weighted_mean(target, lines_of(target.values))
        wanted = constants.log_share(observed / observed.sum())
        return wanted if offset is None else self._constant_with(offset, target, wanted)

    def _constant_with(self, offset: Floats2D, target: Target, wanted: Floats) -> Floats:
        """Iterative scaling: move each class by the log of its wanted over its expected share."""
        scores = np.empty((self.n_outputs, target.n_rows))
        gradients = np.empty((*scores.shape, 2))
        # The gradients of a row of no class are its weighted probabilities.
        classless = replace(target, values=np.full((1, target.n_rows), -1.0))
        update = self.bind(classless, scores, gradients, Team(1))
        constant = wanted - constants.weighted_mean(target, lines_of(offset))
        for _ in range(_MAX_STEPS):
            np.add(offset, constant[:, None], out=scores)
            update()
            expected = exact_sums(lines_of(gradients[..., 0]), target.n_rows, target.peers)
            step = wanted - constants.log_share(expected / target.total_weight)
            constant += step
            if abs(step).max() < 1e-9:
                break
        return constant

    def bind(
        self, target: Target, scores: Floats2D, gradients: Floats3D, processor: Processor
    ) -> Callable[[], None]:
        scratch_size = get_scratch_size(self.n_outputs)
        return bind_gradients(
            fill_softmax_gradients, target, scores, gradients, processor, (), scratch_size
        )
