"""The plain tree walk: one row, one node at a time. Faster predictors must agree with it."""

import numpy as np

from hornbeam.data.table import Table, read_feature
from hornbeam.model.forest import LEAF, Forest
from hornbeam.rules.routing import goes_left, is_listed
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.jit import kernel

_BLOCK_CELLS = 1 << 20


@kernel
def _walk(
    layout: Array,
    tree_start: Array,
    feature: Array,
    threshold: Array,
    missing_left: Array,
    left: Array,
    right: Array,
    exception_start: Array,
    exceptions: Array,
    cell: Array,
    leaves: Array,
) -> None:
    for tree in range(leaves.shape[1]):
        root = tree_start[tree]
        for row in range(leaves.shape[0]):
            node = root
            while left[node] != LEAF:
                read_feature(layout, feature[node], row, 1, cell)
                listed = is_listed(
                    cell[0], exceptions, exception_start[node], exception_start[node + 1]
                )
                to_left = goes_left(cell[0], threshold[node], missing_left[node], listed)
                node = root + (left[node] if to_left else right[node])
            leaves[row, tree] = node - root


def walk_leaves(forest: Forest, table: Table) -> Array:
    """The node, counted from its root, that each row reaches in each tree."""
    used, position = np.unique(np.maximum(forest.feature, 0), return_inverse=True)
    leaves = np.empty((table.n_rows, forest.n_trees), np.int32)
    step = max(1, _BLOCK_CELLS // max(1, len(used)))
    for start in range(0, table.n_rows, step):
        block = table.block(start, start + step, used)
        _walk(
            block.layout,
            forest.tree_start,
            position,
            forest.threshold,
            forest.missing_left,
            forest.left,
            forest.right,
            forest.exception_start,
            forest.exceptions,
            np.empty(1),
            leaves[start : start + step],
        )
    return leaves


def walk_margins(forest: Forest, table: Table) -> Array:
    """Margins of shape (rows, outputs)."""
    leaves = walk_leaves(forest, table)
    margins = np.tile(forest.base_margin, (table.n_rows, 1))
    for tree, output in enumerate(forest.tree_output):
        values = forest.value[forest.tree_start[tree] + leaves[:, tree]]
        margins[:, output : output + values.shape[1]] += values
    return margins
