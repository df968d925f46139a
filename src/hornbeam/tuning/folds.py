"""Which rows each fold trains on, and which it is judged by."""

import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.data.raw import RawColumn
from hornbeam.errors import DataError, ParameterError
from hornbeam.params import Params
from hornbeam.runtime.arrays import Array
from hornbeam.training.dataset import Dataset
from hornbeam.training.dependence.detection import StructureDetector, describe_choice
from hornbeam.training.dependence.holdout import CROSSED_PARTS, assign_parts, merge_periods
from hornbeam.training.dependence.structure import PERIOD_COUNT, get_start_times
from hornbeam.training.problem import Problem, pose

Split = tuple[Array, Array]
MAX_FOLDS = 1_000


def _split_by_structure(problem: Problem, count: int) -> tuple[list[Split], tuple[str, ...]]:
    """Masks of the problem's rows, and notices about any structure that was found in them."""
    detector, target = StructureDetector(problem.examples, problem.schema), problem.examples.target
    choice = detector.detect()
    structure, seed = detector.build_structure(choice), problem.params.random_state
    units, times = structure.units, structure.times
    units = np.arange(target.n_rows) if units is None else np.unique(units, return_inverse=True)[1]
    labels = (
        np.zeros(target.n_rows, np.intp)
        if problem.classes is None
        else target.values[0].astype(np.intp)
    )
    if times is not None and problem.dataset.time is not None:
        notices = describe_choice(choice, problem.schema, "the folds")
        return _forward_in_time(times, units, count, seed), notices
    if times is not None:
        periods = merge_periods(units, times, max(PERIOD_COUNT, 2 * count))
        if periods is None or len(np.unique(periods)) < count:
            choice = replace(choice, time_column=None)
        else:
            units = np.unique(periods, return_inverse=True)[1]
    return _at_random(labels, units, count, seed), describe_choice(
        choice, problem.schema, "the folds"
    )


def make_splits(
    dataset: Dataset, params: Params, folds: Any
) -> tuple[list[Split], tuple[str, ...]]:
    """The indexes of each fold's training rows and held-out rows, and notices for the user.

    ``folds`` is as `cv` takes it.
    """
    if isinstance(folds, numbers.Integral) and not isinstance(folds, bool):
        if not 2 <= int(folds) <= MAX_FOLDS:
            raise ParameterError(f"folds must be from 2 to {MAX_FOLDS:,}, not {folds}")
        counted = np.arange(dataset.n_rows)
        if dataset.weights is not None:
            counted = np.flatnonzero(dataset.weights)
        # A class weight of zero would drop further rows.
        problem = pose(dataset, replace(params, class_weight=None), None, None)
        masks, notices = _split_by_structure(problem, int(folds))
        return [(counted[training], counted[held]) for training, held in masks], notices
    if hasattr(folds, "get_n_splits"):
        y = dataset.y[0].values
        folds = folds.split(np.empty((dataset.n_rows, 0)), y, dataset.groups)
    if isinstance(folds, str) or not isinstance(folds, Iterable):
        raise _bad_folds()
    splits = [_checked(pair, dataset.n_rows, number) for number, pair in enumerate(folds)]
    if not splits:
        raise _bad_folds()
    return splits, ()


def _bad_folds() -> ParameterError:
    return ParameterError(
        "folds must be a number, a scikit-learn splitter, or a list of pairs: the positions of "
        "the training rows, and of the held-out rows"
    )


def _checked(pair: Any, n_rows: int, number: int) -> Split:
    try:
        training, held = (np.arange(n_rows)[np.asarray(rows)] for rows in pair)
    except (IndexError, TypeError, ValueError):
        raise _bad_folds() from None
    if training.ndim != 1 or held.ndim != 1:
        raise _bad_folds()
    if len(shared := held[np.isin(held, training)]):
        raise ParameterError(f"fold {number} both trains on row {shared[0]} and holds it out")
    return training, held


def _at_random(labels: Array, units: Array, count: int, seed: int) -> list[Split]:
    """Units are dealt out class by class, each under its rarest class, and the largest first."""
    n_units = int(units.max()) + 1
    rarity = np.argsort(np.argsort(-np.bincount(labels)))[labels]
    strata = np.zeros(n_units, np.intp)
    np.maximum.at(strata, units, rarity)
    # No fold could predict a class that it never saw, so a class's only unit always trains.
    is_dealt = np.ones(n_units, bool)
    pairs = RawColumn("number", labels * n_units + units).distinct()
    pair_classes, pair_units = np.divmod(pairs, n_units)
    is_dealt[pair_units[np.bincount(pair_classes)[pair_classes] == 1]] = False
    if is_dealt.sum() < count:
        raise DataError(
            f"{count} folds need as many rows or groups to hold out, but there are {is_dealt.sum()}"
        )
    draws = np.random.default_rng(seed).random(n_units)
    order = np.lexsort((draws, -np.bincount(units), strata))
    order = order[is_dealt[order]]
    folds = np.full(n_units, -1)
    folds[order] = np.arange(len(order)) % count
    return [(folds[units] != fold, folds[units] == fold) for fold in range(count)]


def _cut_periods(times: Array, count: int) -> Array | None:
    """The first time of each of ``count`` periods that follow a first one. None if too few."""
    distinct, sizes = np.unique(times, return_counts=True)
    if len(distinct) <= count:
        return None
    steps = np.arange(1, count + 1)
    cuts = np.searchsorted(sizes.cumsum() - sizes, steps * len(times) / (count + 1))
    # Every period gets a time of its own, however many rows share one.
    cuts = np.maximum.accumulate(np.clip(cuts - steps, 0, len(distinct) - 1 - count)) + steps
    return distinct[cuts]


def _forward_in_time(times: Array, units: Array, count: int, seed: int) -> list[Split]:
    """Each period but the first is held out, and all that came before it is trained on.

    A unit belongs to the period that it starts in. Where nearly all start in the first, each fold
    holds out a third of the units in its period, and trains on the earlier rows of the others.
    """
    starts = get_start_times(units, times)
    if (cuts := _cut_periods(starts, count)) is not None:
        periods = np.searchsorted(cuts, starts, side="right")
        if np.mean(periods > 0) >= 1 / CROSSED_PARTS or np.array_equal(starts, times):
            return [(times < cut, periods == step) for step, cut in enumerate(cuts, 1)]
    if (cuts := _cut_periods(times, count)) is None:
        raise DataError(
            f"{count} folds need {count + 1} distinct times, but there are only "
            f"{len(np.unique(times))}"
        )
    periods, parts = (
        np.searchsorted(cuts, times, side="right"),
        assign_parts(units, None, CROSSED_PARTS, seed),
    )
    is_held_unit = [parts == step % (parts.max() + 1) for step in range(count)]
    return [
        (~is_held & (periods <= step), is_held & (periods == step + 1))
        for step, is_held in enumerate(is_held_unit)
    ]
