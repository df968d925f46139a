"""A forest's nodes as a table, in the user's own terms."""

from typing import Any

import numpy as np

from hornbeam.data.columns import UNSEEN, Column
from hornbeam.data.schema import Schema
from hornbeam.model.forest import LEAF, Forest
from hornbeam.runtime.arrays import Array


def _depths(forest: Forest, root: Array) -> Array:
    depth, nodes = np.zeros(len(root), np.int32), forest.tree_start[:-1]
    while len(nodes := nodes[forest.left[nodes] != LEAF]):
        children = np.stack([forest.left[nodes], forest.right[nodes]]) + root[nodes]
        depth[children] = depth[nodes] + 1
        nodes = children.ravel()
    return depth


def _sent_left(forest: Forest, node: int, values: Array) -> Array:
    listed = forest.exceptions[forest.exception_start[node] : forest.exception_start[node + 1]]
    return (values <= forest.threshold[node]) != np.isin(values, listed)


def _codes_sent_left(forest: Forest, node: int, column: Column) -> list[int]:
    """In order, so `UNSEEN` comes first. The work is in proportion to the answer."""
    listed = forest.exceptions[forest.exception_start[node] : forest.exception_start[node + 1]]
    n_codes = len(column.categories)
    below = range(int(UNSEEN), int(np.clip(np.floor(forest.threshold[node]) + 1, UNSEEN, n_codes)))
    codes = listed[(listed >= UNSEEN) & (listed < n_codes) & (listed == np.floor(listed))]
    return sorted(set(below).symmetric_difference(codes.astype(int).tolist()))


def _in_own_units(column: Column, ranks: Array) -> Array:
    """Rank ``k`` or less means knot ``k`` or less."""
    edges = np.array([-np.inf, *column.knots, np.inf], np.float64)
    limits = edges[np.clip(np.floor(ranks) + 1, 0, len(edges) - 1).astype(int)]
    return limits if column.kind == "number" else limits / 1e9


def _describe_splits(forest: Forest, schema: Schema) -> dict[str, Array]:
    is_leaf = forest.feature == LEAF
    threshold, unseen_left = np.where(is_leaf, np.nan, forest.threshold), np.zeros_like(is_leaf)
    categories, special = np.full((2, len(is_leaf)), None)
    for feature in schema.transformed_indexes:
        column = schema.columns[feature]
        nodes = np.flatnonzero(forest.feature == feature).tolist()
        if column.kind == "category":
            threshold[nodes] = np.nan
            for node in nodes:
                codes = _codes_sent_left(forest, node, column)
                unseen_left[node] = UNSEEN in codes[:1]
                categories[node] = tuple(column.categories[code] for code in codes if code >= 0)
        if column.knots:
            threshold[nodes] = _in_own_units(column, threshold[nodes])
        if column.special_values:
            for node in nodes:
                left = np.flatnonzero(_sent_left(forest, node, column.encoded_special_values))
                special[node] = tuple(column.special_labels[index] for index in left)
    features, name_indexes = np.unique(forest.feature, return_inverse=True)
    names: list[Any] = [
        None if feature == LEAF else schema.feature_name(feature) for feature in features.tolist()
    ]
    return {
        "column": np.array(names, object)[name_indexes],
        "threshold": threshold,
        "missing_left": forest.missing_left & ~is_leaf,
        "categories_left": categories,
        "unseen_left": unseen_left,
        "special_left": special,
    }


def list_nodes(forest: Forest, schema: Schema) -> dict[str, Array]:
    tree = forest.tree_of_nodes()
    root, is_leaf = forest.tree_start[tree], forest.feature == LEAF
    values = np.where(is_leaf, forest.value.T, np.nan)
    if len(values) == 1:
        leaves = {"output": forest.tree_output[tree], "value": values[0]}
    else:
        leaves = {f"value_{output}": each for output, each in enumerate(values)}
    return {
        "round": tree // forest.trees_per_round,
        "tree": tree,
        "node": np.arange(len(tree)) - root,
        "depth": _depths(forest, root),
        "left": forest.left.copy(),
        "right": forest.right.copy(),
        **_describe_splits(forest, schema),
        "gain": np.where(is_leaf, np.nan, forest.gain),
        "cover": forest.cover.copy(),
        **leaves,
    }
