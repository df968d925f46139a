"""Finds the numbers in a table that look more like codes than like amounts."""

import re
from typing import Any

import numpy as np

from hornbeam.data.ingest import open_table
from hornbeam.data.raw import Name
from hornbeam.runtime.arrays import Array

_MOST_CODES = 10
_LEAST_ROWS = 5
_NEIGHBOURS = 10
# A code stands out by this factor: in its count over its neighbours', or in the gap below it.
_PROMINENCE = 3
# 96, 999, 9998, 99.99, -9999 and the like.
_NINES = re.compile(r"9+[5-9]")


def suggest_special_values(X: Any) -> dict[Name, list[int | float]]:
    """``{column: [likely codes]}``, to check against the data dictionary. Nothing is applied.

    It finds a few negative integers in a column of amounts, repeated values far beyond all the
    others, and runs of nines that are much commoner than the values around them.
    """
    source, suggestions = open_table(X), {}
    for at, name in enumerate(source.names):
        column = source.read(at)
        if column.kind != "number" or column.values.dtype == bool:
            continue
        present = column.present()
        distinct, counts = np.unique(present[np.isfinite(present)], return_counts=True)
        values = distinct.astype(np.float64)
        likely = _negative_codes(values, counts) | _spikes_of_nines(distinct, counts)
        likely[~likely] = _far_above(values[~likely], counts[~likely])
        likely[~likely] = _far_above(-values[~likely][::-1], counts[~likely][::-1])[::-1]
        if likely.any():
            suggestions[name] = [_as_written(value) for value in distinct[likely]]
    return suggestions


def _negative_codes(values: Array, counts: Array) -> Array:
    negative = values < 0
    few = negative.sum() <= min(_MOST_CODES, (~negative).sum() / _PROMINENCE)
    return negative & (counts >= _LEAST_ROWS) & (few and not (values[negative] % 1).any())


def _spikes_of_nines(distinct: Array, counts: Array) -> Array:
    spikes = np.zeros(len(distinct), bool)
    for at in np.flatnonzero(counts >= _LEAST_ROWS):
        if _NINES.fullmatch(re.sub(r"\D", "", str(_as_written(distinct[at])))):
            around = np.append(counts[:at][-_NEIGHBOURS:], counts[at + 1 :][:_NEIGHBOURS])
            spikes[at] = len(around) and counts[at] > _PROMINENCE * around.max()
    return spikes


def _far_above(values: Array, counts: Array) -> Array:
    """The top few values, if they repeat and the gap below them dwarfs the range of the rest."""
    for first in range(max(2, len(values) - _MOST_CODES), len(values)):
        gap, rest = values[first] - values[first - 1], values[first - 1] - values[0]
        if gap > _PROMINENCE * rest and counts[first:].mean() >= _LEAST_ROWS:
            return np.arange(len(values)) >= first
    return np.zeros(len(values), bool)


def _as_written(value: np.number[Any]) -> int | float:
    """The number that a person would have typed: float32 rounds 9999999999 up to 1e10."""
    if isinstance(value, np.integer):
        return int(value)
    number = float(str(value))
    if number % 1:
        return number
    nines = int(number) - (1 if number > 0 else -1)
    is_rounded = set(str(abs(nines))) == {"9"} and type(value)(nines) == value
    return nines if is_rounded else int(number)
