"""Refusing a target. ``user`` is the objective or metric that cannot use it."""

import numpy as np

from hornbeam.errors import DataError, ParameterError
from hornbeam.objectives.base import Target
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.peers import ALONE, Peers

# Sums of the squares of anything larger overflow.
_LARGEST_TARGET = 1e150


def require(holds: Array, values: Array, user: str, needed: str, peers: Peers = ALONE) -> None:
    """Given ``peers``, one worker's fault is raised on them all, so that they can all catch it."""
    for found in peers.gather(None if holds.all() else values[~holds][0].item()):
        if found is not None:
            raise DataError(f"{user} needs {needed}, but y holds {found!r}")


def require_finite(values: Array, user: str, peers: Peers) -> None:
    ends = np.ravel(peers.gather([values.min(initial=0), values.max(initial=0)]))
    needed = f"finite targets (no NaN or infinity) within ±{_LARGEST_TARGET}"
    require(abs(ends) <= _LARGEST_TARGET, ends, user, needed)
    if 0 < abs(ends).max() < 1 / _LARGEST_TARGET:
        raise DataError(f"y is too small for {user}: scale it to over {1 / _LARGEST_TARGET}")


def require_columns(target: Target, count: int, user: str) -> None:
    if len(target.values) != count:
        columns = "one column" if count == 1 else f"{count} columns"
        raise DataError(f"{user} needs y to have {columns}, not {len(target.values)}")


def require_one_worker(target: Target, user: str, instead: str) -> None:
    if target.peers.size > 1:
        raise ParameterError(
            f"{user} needs all the rows in one place, so it cannot run on several workers: "
            f"{instead}"
        )
