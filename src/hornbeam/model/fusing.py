"""Joins a round's trees when they differ only in their leaves, as CatBoost's classes do."""

from dataclasses import replace

import numpy as np

from hornbeam.model.forest import NODE_TYPES, Forest
from hornbeam.model.planes import ragged_range
from hornbeam.runtime.arrays import starts_of

_SHAPE_ARRAYS = ("feature", "threshold", "missing_left", "left", "right")


def fuse_rounds(forest: Forest) -> Forest:
    """A forest of vector leaves with the same margins if there is one, and else ``forest``."""
    width = forest.trees_per_round
    is_in_turn = np.array_equal(forest.tree_output, np.arange(forest.n_trees) % width)
    sizes = np.diff(forest.tree_start).reshape(-1, width)
    if not (is_in_turn and 1 < width == forest.n_outputs and (sizes == sizes[:, :1]).all()):
        return forest
    owner, place = ragged_range(sizes[:, 0])
    twins = forest.tree_start[:-1].reshape(-1, width)[owner] + place[:, None]
    first, list_sizes = twins[:, 0], np.diff(forest.exception_start)
    for array in (list_sizes, *(getattr(forest, name) for name in _SHAPE_ARRAYS)):
        if (array[twins] != array[first, None]).any():
            return forest
    owner, place = ragged_range(list_sizes[first])
    listed = forest.exceptions[forest.exception_start[twins[owner]] + place[:, None]]
    if (listed != listed[:, :1]).any():
        return forest
    nodes = {name: getattr(forest, name)[first] for name in NODE_TYPES}
    return replace(
        forest,
        tree_start=starts_of(sizes[:, 0]),
        tree_output=np.zeros(len(sizes)),
        exception_start=starts_of(list_sizes[first]),
        exceptions=listed[:, 0],
        trees_per_round=1,
        **nodes | {"value": forest.value[twins, 0]},
    )
