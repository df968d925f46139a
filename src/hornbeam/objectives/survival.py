"""Censored times: Cox's proportional hazards, and accelerated failure time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hornbeam.errors import DataError
from hornbeam.objectives import constants
from hornbeam.objectives.base import Objective, Target
from hornbeam.objectives.checks import require, require_finite, require_one_worker
from hornbeam.objectives.sweeps import (
    WORTH_SHARING,
    Rows,
    bind_gradients,
    bind_mean,
    put_derivatives,
    stripe_of,
    total_stripe,
)
from hornbeam.rules.elementary import exp
from hornbeam.rules.lifetimes import DISTRIBUTIONS, Expansion, lifetime_loss
from hornbeam.runtime.arrays import Floats, Floats2D, Floats3D, Integers
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.team import STRIPE
from hornbeam.runtime.vectors import minimum


def time_bounds(target: Target) -> Floats2D:
    """The earliest and latest that each time can be, from (time, event) or from such bounds."""
    times, second = target.values
    bounds = target.values.astype(np.float64)
    if not target.anywhere((second != 0) & (second != 1)):
        bounds[1] = np.inf
        np.copyto(bounds[1], times, where=second == 1)
    return bounds


def _check_times(target: Target, user: str, columns: str) -> None:
    if len(target.values) != 2:
        raise DataError(f"{user} needs y to have two columns, {columns}, not {len(target.values)}")
    times = target.values[0]
    require_finite(times, user, target.peers)
    require(times >= 0, times, user, "times of 0 or more", target.peers)


def _require_an_event(target: Target, user: str) -> None:
    if not target.anywhere(np.isfinite(time_bounds(target)[1])):
        raise DataError(f"{user} needs at least one event, but every time in y is censored")


class RiskSets(Struct):
    """``moments`` numbers the last time of an event that each row lived to see, from the earliest.

    ``events`` (weighted), ``at_risk`` and ``hazard`` (cumulative) have an item for each of those.
    Risks are relative to that of the highest margin, which is the one item of ``top``.
    """

    scores: Floats2D
    weights: Floats
    row_events: Floats
    moments: Integers
    events: Floats
    risks: Floats
    at_risk: Floats
    hazard: Floats
    top: Floats
    gradients: Floats3D
    team_size: int


def _risk_sets(target: Target, scores: Floats2D, processor: Processor) -> RiskSets:
    ranks = np.unique(target.values[0], return_inverse=True)[1]
    # Moment 0 is the earliest time, with or without an event.
    moments = np.append(0, (np.bincount(ranks, target.values[1])[1:] > 0).cumsum())[ranks]
    weights = np.ones(target.n_rows) if target.weights is None else target.weights.astype(float)
    row_events = target.values[1] * weights
    events = np.bincount(moments, row_events)
    return RiskSets(
        scores=scores,
        weights=weights,
        row_events=row_events,
        moments=moments.astype(np.int64),
        events=events,
        risks=np.empty(target.n_rows),
        at_risk=np.empty(len(events)),
        hazard=np.empty(len(events)),
        top=np.empty(1),
        team_size=processor.size,
    )


@helper
def relative_risk(margin: float, top: float, weight: float) -> float:
    return exp(margin - top) * weight


@helper
def cox_derivatives(events: float, risk: float, hazard: float) -> tuple[float, float]:
    """Given Breslow's baseline hazard, each row's event is a Poisson count."""
    return risk * hazard - events, risk * hazard


@Task
def fill_risks(sets: RiskSets, index: int) -> None:
    scores, weights, risks, top = sets.scores, sets.weights, sets.risks, item(sets.top, 0)
    for start in range(index * STRIPE, risks.size, sets.team_size * STRIPE):
        for row in range(start, minimum(start + STRIPE, risks.size)):
            set_item(risks, row, relative_risk(item(scores, row), top, item(weights, row)))


@Task
def sum_risks(sets: RiskSets, index: int) -> None:
    """Running sums, which one thread takes in a fixed order."""
    if index > 0:
        return
    moments, risks, events = sets.moments, sets.risks, sets.events
    at_risk, hazard = sets.at_risk, sets.hazard
    for moment in range(at_risk.size):
        set_item(at_risk, moment, 0.0)
    for row in range(risks.size):
        moment = item(moments, row)
        set_item(at_risk, moment, item(at_risk, moment) + item(risks, row))
    later = so_far = 0.0
    for moment in range(at_risk.size - 1, -1, -1):
        later += item(at_risk, moment)
        set_item(at_risk, moment, later)
    for moment in range(hazard.size):
        so_far += item(events, moment) / item(at_risk, moment)
        set_item(hazard, moment, so_far)


@Task
def fill_cox_gradients(sets: RiskSets, index: int) -> None:
    hazard, risks, moments, gradients = sets.hazard, sets.risks, sets.moments, sets.gradients
    row_events = sets.row_events
    for start in range(index * STRIPE, risks.size, sets.team_size * STRIPE):
        for row in range(start, minimum(start + STRIPE, risks.size)):
            so_far = item(hazard, item(moments, row))
            pair = cox_derivatives(item(row_events, row), item(risks, row), so_far)
            put_derivatives(gradients, row, pair, 1.0)


def _bind_risks(sets: RiskSets, processor: Processor, *then: Task) -> Callable[[], None]:
    alone = sets.risks.size < WORTH_SHARING
    steps = [
        processor.bind(task, sets, alone or task is sum_risks)
        for task in (fill_risks, sum_risks, *then)
    ]

    def run() -> None:
        sets.top[:] = sets.scores.max()
        for step in steps:
            step()

    return run


class Cox(Objective):
    name, link, default_metric = "cox", "log", "cox_loss"
    max_delta_step = constants.LOG_LINK_STEP

    def check(self, target: Target) -> None:
        require_one_worker(target, "objective 'cox'", "use 'aft'")
        _check_times(target, "objective 'cox'", "time and event")
        events = target.values[1]
        require((events == 0) | (events == 1), events, "objective 'cox'", "events of 0 or 1")

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        _require_an_event(target, "objective 'cox'")
        return np.zeros(1)

    def bind(
        self, target: Target, scores: Floats2D, gradients: Floats3D, processor: Processor
    ) -> Callable[[], None]:
        sets = _risk_sets(target, scores, processor)
        sets.gradients = gradients
        return _bind_risks(sets, processor, fill_cox_gradients)

    def bind_loss(
        self, target: Target, scores: Floats2D, processor: Processor
    ) -> Callable[[], float]:
        """Minus the log partial likelihood, per event."""
        _require_an_event(target, "metric 'cox_loss'")
        sets = _risk_sets(target, scores, processor)
        n_events = float(sets.events.sum())
        update = _bind_risks(sets, processor)

        def loss() -> float:
            update()
            own = (sets.row_events * (sets.top - scores[0])).sum()
            return float((own + (sets.events * np.log(sets.at_risk)).sum()) / n_events)

        return loss


@helper
def lifetime_of(rows: Rows, row: int) -> Expansion:
    lower, upper = item(rows.values, row), item(rows.values, rows.scores.size + row)
    scale, distribution = item(rows.settings, 0), int(item(rows.settings, 1))
    return lifetime_loss(lower, upper, item(rows.scores, row), scale, distribution)


@Task
def fill_lifetime_gradients(rows: Rows, index: int) -> None:
    for start in range(index * STRIPE, rows.scores.size, rows.team_size * STRIPE):
        _, _, weights, count = stripe_of(rows, 0, start)
        for row in range(count):
            _, gradient, hessian = lifetime_of(rows, start + row)
            put_derivatives(rows.gradients, start + row, (gradient, hessian), item(weights, row))


@Task
def sum_lifetime_losses(rows: Rows, index: int) -> None:
    terms = part(rows.scratch, index * rows.scratch_size, STRIPE)
    for start in range(index * STRIPE, rows.scores.size, rows.team_size * STRIPE):
        _, _, weights, count = stripe_of(rows, 0, start)
        for row in range(count):
            set_item(terms, row, lifetime_of(rows, start + row)[0] * item(weights, row))
        total_stripe(rows, terms, start)


def _log_bounds(target: Target) -> Target:
    bounds = time_bounds(target)
    with np.errstate(divide="ignore"):
        return replace(target, values=np.log(bounds, out=bounds))


def _typical_log_time(target: Target, offset: Floats2D | None) -> Floats:
    """The mean of the upper bounds that are finite."""
    residuals = constants.residuals_of(_log_bounds(target), offset)

    def terms(rows: slice) -> Floats2D:
        latest = residuals(rows)[1]
        return np.array([np.nan_to_num(latest, posinf=0), np.isfinite(latest)])

    total, weight = target.weighted_sums(terms)
    return np.array([total / weight])


class AcceleratedFailure(Objective):
    name, link, default_metric = "aft", "log", "aft_loss"
    max_delta_step = constants.LOG_LINK_STEP

    def __init__(self, distribution: str, scale: float) -> None:
        self.settings = (scale, DISTRIBUTIONS.index(distribution))

    def check(self, target: Target) -> None:
        user = "objective 'aft'"
        _check_times(target, user, "time and event or lower and upper bound")
        lower, upper = time_bounds(target)
        needed = "a second column of events (0 or 1), or of upper bounds no less than the first"
        require(upper >= lower, upper, user, needed, target.peers)
        require(upper > 0, upper, user, "events to come at times above 0", target.peers)

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        _require_an_event(target, "objective 'aft'")
        return constants.solve(self, target, offset, _typical_log_time(target, offset))

    def bind(
        self, target: Target, scores: Floats2D, gradients: Floats3D, processor: Processor
    ) -> Callable[[], None]:
        bounds = _log_bounds(target)
        return bind_gradients(
            fill_lifetime_gradients, bounds, scores, gradients, processor, self.settings
        )

    def bind_loss(
        self, target: Target, scores: Floats2D, processor: Processor
    ) -> Callable[[], float]:
        return bind_mean(sum_lifetime_losses, _log_bounds(target), scores, processor, self.settings)
