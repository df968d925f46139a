"""Parts of a table's rows, chosen so that it does not matter which worker holds which."""

import math
from dataclasses import replace

import numpy as np

from hornbeam.data.batches.table import in_memory
from hornbeam.data.joining import renumbered
from hornbeam.objectives.base import Target
from hornbeam.runtime.arrays import Array, Floats, Integers
from hornbeam.training.problem import Examples
from hornbeam.training.row_hashes import stirred

# Groups are drawn whole if a sample would then have this many.
_LEAST_GROUPS = 1_000
# Rare classes may add this share to a sample.
_RARE_SHARE = 0.2


def positions_of(target: Target) -> Integers:
    """Each row's number in the whole table."""
    return np.arange(target.n_rows) if target.positions is None else target.positions


def units_of(target: Target) -> Integers:
    """The position of the first row in each row's group, or else its own."""
    positions = positions_of(target)
    if target.groups is None:
        return positions
    first = np.full(target.groups.max(initial=0) + 1, positions.max(initial=0))
    np.minimum.at(first, target.groups, positions)
    return first[target.groups]


def gathered(target: Target, values: Array) -> Array:
    """A number for each of a worker's rows becomes one for each row of the whole table."""
    positions, parts = zip(*target.peers.gather((positions_of(target), values)), strict=True)
    whole = np.concatenate(parts)
    whole[np.concatenate(positions)] = whole.copy()
    return whole


def for_training(target: Target, chosen: Array) -> Array:
    """The mask, or else the first row and its group, since every worker must train on something."""
    if chosen.any() or not target.n_rows:
        return chosen
    units = units_of(target)
    return units == units[0]


def subset(examples: Examples, chosen: Array) -> Examples:
    """The rows of a mask, in memory and numbered as a table of their own."""
    part = examples.take(np.flatnonzero(chosen))
    target = part.target
    if target.positions is None:
        return part
    positions = renumbered(target.positions, target.peers)
    return replace(part, target=replace(target, positions=positions))


def _class_rates(target: Target, n_classes: int, size: int) -> tuple[Floats, float]:
    """Each class's chance of being drawn, and their mean by the classes' shares of the log loss."""
    labels = target.values[0].astype(np.intp)
    totals = np.array([np.bincount(labels, each, n_classes) for each in (None, target.weights)])
    target.peers.add(totals)
    counts, masses = np.maximum(totals[0], 1), totals[1] / totals[1].sum()
    rates = np.clip(_RARE_SHARE * size / n_classes / counts, size / target.total_rows, 1)
    losses = masses * np.log(1 / np.where(masses > 0, masses, 1))
    return rates, math.exp(np.average(np.log(rates), weights=losses if losses.any() else masses))


def sample(examples: Examples, size: int, n_classes: int, seed: int) -> tuple[Examples, float]:
    """About ``size`` rows in memory, and how many times more the whole table tells.

    Rare classes, if ``n_classes`` is given, are drawn more often and weigh that much less.
    """
    target = examples.target
    if target.total_rows <= size:
        return replace(examples, table=in_memory(examples.table)), 1.0
    keys, rate = units_of(target), size / target.total_rows
    n_units = sum(target.peers.gather(np.count_nonzero(keys == positions_of(target))))
    if n_units * rate < _LEAST_GROUPS:
        keys = positions_of(target)
    draws = stirred(np.full(target.n_rows, seed, np.uint64), keys)
    if not n_classes:
        chosen = for_training(target, draws < rate * 2.0**64)
        return subset(examples, chosen), 1 / rate
    rates, rate = _class_rates(target, n_classes, size)
    chosen = for_training(target, draws < (rates * 2.0**64)[target.values[0].astype(np.intp)])
    part = subset(examples, chosen)
    if np.ptp(rates):
        weights = (rate / rates)[part.target.values[0].astype(np.intp)]
        weights *= 1.0 if part.target.weights is None else part.target.weights
        part = replace(part, target=replace(part.target, weights=weights))
    return part, 1 / rate
