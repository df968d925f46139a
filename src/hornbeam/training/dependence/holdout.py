"""Splits a table into training and held-out rows that do not depend on each other."""

from typing import NamedTuple

import numpy as np

from hornbeam.runtime.arrays import Array, Integers
from hornbeam.training.dependence.structure import (
    PERIOD_COUNT,
    RowStructure,
    assign_periods,
    get_start_times,
)

PART_COUNT = 6
_MAX_FORWARD_HOLDOUTS = 3
# Where units span the periods, one in this many units is held out, over that share of the time.
CROSSED_PARTS = 3


class Holdout(NamedTuple):
    """Two disjoint masks of shape (rows,). A row that depends on both sides is in neither."""

    training: Array
    held: Array


def assign_parts(units: Integers, labels: Integers | None, part_count: int, seed: int) -> Integers:
    """Each row's part. Units are drawn class by class, and the first of a class is in part 0."""
    draws = np.random.default_rng(seed).random(units.max() + 1)
    strata = np.zeros(len(draws), np.intp)
    if labels is not None:  # a unit counts as its rarest class
        rarity = (len(units) - np.bincount(labels)[labels]) * (labels.max() + 1) + labels
        np.maximum.at(strata, units, rarity)
    present = np.flatnonzero(np.bincount(units))
    order = present[np.lexsort((draws[present], strata[present]))]
    ranks = np.zeros(len(draws), np.intp)
    ranks[order] = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return ranks[units] % part_count


def _select_latest(times: Array, share: float) -> Array:
    is_late = times > np.quantile(times, 1 - share, method="lower")
    return is_late if is_late.any() else (times == times.max()) & (times > times.min())


def _cross_units_with_time(is_held_unit: Array, is_held_time: Array, is_early: Array) -> Holdout:
    """Hold out some units at some times, and train on the other units at ``is_early`` times."""
    return Holdout(~is_held_unit & is_early, is_held_unit & is_held_time)


def _split_forward(
    units: Integers, times: Array, labels: Integers | None, part_count: int, seed: int
) -> Holdout:
    held = _select_latest(get_start_times(units, times), 1 / part_count)
    training = ~held & (times < times[held].min(initial=times.max()))
    if held.mean() >= 0.5 / part_count and training.mean() >= 1 / CROSSED_PARTS:
        return Holdout(training, held)
    is_late = _select_latest(times, 1 / CROSSED_PARTS)
    is_held_unit = assign_parts(units, labels, CROSSED_PARTS, seed) == 1
    if not is_late.any():  # all times are equal
        return Holdout(~is_held_unit, is_held_unit)
    if not is_held_unit.any():  # there is one unit
        return Holdout(~is_late, is_late)
    return _cross_units_with_time(is_held_unit, is_late, ~is_late)


def merge_periods(
    units: Integers, times: Array, period_count: int = PERIOD_COUNT
) -> Integers | None:
    """Periods in which each unit lies whole, or None if many units span several periods."""
    periods = assign_periods(times, period_count)
    first_periods = get_start_times(units, periods)
    return first_periods if np.mean(periods != first_periods) <= 0.1 else None


def drop_redundant_times(structure: RowStructure, targets: Array) -> RowStructure:
    """Where units span the periods and each has one target, time adds no dependence.

    Splitting by time too would leave each unit fewer rows than it has in the final fit.
    """
    units, times = structure.units, structure.times
    if units is None or times is None or merge_periods(units, times, CROSSED_PARTS) is not None:
        return structure
    unit_targets = np.zeros(units.max() + 1, targets.dtype)
    unit_targets[units] = targets
    return RowStructure(units) if np.array_equal(unit_targets[units], targets) else structure


def split_holdouts(
    structure: RowStructure, labels: Integers | None, row_count: int, max_holdouts: int, seed: int
) -> list[Holdout]:
    """Up to ``max_holdouts`` hold-outs, each of about one in `PART_COUNT` rows.

    With times the first is the latest rows, and each further one comes just before the last.
    """
    units = np.arange(row_count) if structure.units is None else structure.units
    if structure.times is None:
        parts = assign_parts(units, labels, PART_COUNT, seed)
        return [
            Holdout(parts != part, parts == part) for part in range(1, PART_COUNT)[:max_holdouts]
        ]
    times, holdouts = structure.times, []
    rows = np.arange(row_count)
    for index in range(min(max_holdouts, _MAX_FORWARD_HOLDOUTS)):
        own_labels = None if labels is None else labels[rows]
        split = _split_forward(
            units[rows], times[rows], own_labels, PART_COUNT - index, seed + index
        )
        if not split.held.any():
            break
        masks = np.zeros((2, row_count), bool)
        masks[:, rows] = split
        holdouts.append(Holdout(*masks))
        rows = rows[times[rows] < times[rows][split.held].min()]
        if not len(rows):
            break
    return holdouts


def interleave_periods(
    structure: RowStructure, row_count: int, max_holdouts: int, seed: int
) -> list[Holdout]:
    """Hold-outs of whole periods spread over all times, so that none needs extrapolation."""
    units = np.arange(row_count) if structure.units is None else structure.units
    times = np.arange(row_count) if structure.times is None else structure.times
    if (periods := merge_periods(units, times)) is not None:
        parts = periods % PART_COUNT
        return [Holdout(parts != part, parts == part) for part in (2, 4, 1, 3, 0, 5)[:max_holdouts]]
    unit_parts = assign_parts(units, None, CROSSED_PARTS, seed)
    time_parts = assign_periods(times) % CROSSED_PARTS
    return [
        _cross_units_with_time(unit_parts == part, time_parts == part, time_parts != part)
        for part in (1, 0, 2)[:max_holdouts]
    ]
