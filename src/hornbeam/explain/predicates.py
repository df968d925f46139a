"""The distinct tests of some splits, each evaluated once for many values."""

from typing import Any

import numpy as np

from hornbeam.data.table import Table
from hornbeam.model.forest import Forest
from hornbeam.rules.routing import goes_left, is_listed
from hornbeam.runtime.arrays import Array, Floats, Floats2D, records
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item
from hornbeam.runtime.vectors import lane_bits, load

BATCH_SIZE = 32  # values that `evaluate_batch` takes

PREDICATE = records(
    feature=np.int64,
    threshold=np.float64,
    missing_left=np.int64,
    first_exception=np.int64,
    last_exception=np.int64,
)


def find_predicates(forest: Forest, nodes: Array) -> tuple[Array, Array]:
    """The distinct predicates of ``nodes`` in order of feature, and the index of each node's."""
    predicates = np.zeros(len(nodes), PREDICATE)
    for name in ("feature", "threshold", "missing_left"):
        predicates[name] = getattr(forest, name)[nodes]
    first, last = forest.exception_start[nodes], forest.exception_start[nodes + 1]
    predicates["first_exception"], predicates["last_exception"] = np.array([first, last]) * (
        first < last
    )
    order = np.lexsort([predicates[name] for name in reversed(PREDICATE.names or ())])
    predicates = predicates[order]
    is_new = np.ones(len(nodes), bool)
    is_new[1:] = predicates[1:] != predicates[:-1]
    indexes = np.empty(len(nodes), np.int64)
    indexes[order] = np.cumsum(is_new) - 1
    return predicates[is_new], indexes


def read_rows(table: Table, start: int, stop: int, features: Array) -> Floats2D:
    """Rows ``start:stop`` as a C-ordered float64 array of shape (rows, features)."""
    columns = table.block(start, stop, features).columns
    return np.ascontiguousarray(np.array(columns, np.float64).T)


@helper
def evaluate_value(predicate: Any, exceptions: Floats, value: float) -> bool:
    """Whether ``value`` goes left."""
    is_exception = is_listed(value, exceptions, predicate.first_exception, predicate.last_exception)
    return goes_left(value, predicate.threshold, predicate.missing_left != 0, is_exception)


@helper
def evaluate_batch(predicate: Any, exceptions: Floats, values: Floats, start: int) -> int:
    """Bit ``i`` is set if ``values[start + i]`` goes left, for ``i < BATCH_SIZE``."""
    bits = 0
    if predicate.first_exception < predicate.last_exception:
        for index in range(BATCH_SIZE):
            bits |= evaluate_value(predicate, exceptions, item(values, start + index)) << index
    elif predicate.missing_left:
        bits = lane_bits(load(values, start, BATCH_SIZE) > predicate.threshold)
        bits ^= (1 << BATCH_SIZE) - 1
    else:
        bits = lane_bits(load(values, start, BATCH_SIZE) <= predicate.threshold)
    return bits
