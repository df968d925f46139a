"""Chooses the side of each split for values from which training could not learn one.

Training sends such a value to the heavier child. Over many trees that drifts to the commonest
kind of row, which is neither the mean nor the cautious answer.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np

from hornbeam.data.columns import UNSEEN
from hornbeam.data.derived import CategoryLookup
from hornbeam.data.schema import Schema
from hornbeam.model.forest import LEAF, Forest
from hornbeam.runtime.arrays import Array, Bytes, Floats, Floats2D, Integers, starts_of
from hornbeam.runtime.jit import kernel

Nodes = Annotated[Array, np.int64, 1]
# What a split does with a row whose category in one column is unseen.
_OTHER_COLUMN, _GOES_RIGHT, _GOES_LEFT, _UNDECIDED = range(4)


@kernel
def _average_children(left: Nodes, right: Nodes, left_shares: Floats, means: Floats2D) -> None:
    for node in range(len(left) - 1, -1, -1):
        if left[node] != LEAF:
            share = left_shares[node]
            for output in range(means.shape[1]):
                on_left, on_right = means[left[node], output], means[right[node], output]
                means[node, output] = share * on_left + (1 - share) * on_right


@kernel
def _diffuse_errors(
    left: Nodes,
    right: Nodes,
    left_shares: Floats,
    means: Floats2D,
    first_outputs: Integers,
    routes: Bytes,
    reach: Floats,
    errors: Floats,
) -> None:
    """Decide each undecided route so that ``errors`` stays least.

    ``errors`` has shape (outputs,): the mean margin of rows with the unseen category, less that of
    all rows, over the nodes so far. ``reach`` is the share of such rows in each node; 1 at a root.
    """
    for node in range(len(left)):
        if left[node] == LEAF:
            continue
        share, first = left_shares[node], first_outputs[node]
        if routes[node] == _UNDECIDED:
            preference = 0.0
            for output in range(means.shape[1]):
                error = errors[first + output] - reach[node] * means[node, output]
                preference += (error + reach[node] * means[right[node], output]) ** 2
                preference -= (error + reach[node] * means[left[node], output]) ** 2
            goes_left = preference > 0 if preference else share > 0.5
            routes[node] = _GOES_LEFT if goes_left else _GOES_RIGHT
        if routes[node] != _OTHER_COLUMN:
            share = 1.0 if routes[node] == _GOES_LEFT else 0.0
            child = left[node] if share else right[node]
            for output in range(means.shape[1]):
                errors[first + output] += reach[node] * (means[child, output] - means[node, output])
        reach[left[node]], reach[right[node]] = reach[node] * share, reach[node] * (1 - share)


class _Subtrees:
    """A forest's children as indexes of its nodes, and the cover-weighted mean below each node."""

    def __init__(self, forest: Forest) -> None:
        self.trees = forest.tree_of_nodes()
        roots, is_split = forest.tree_start[self.trees], forest.feature != LEAF
        self.left = np.where(is_split, roots + forest.left, LEAF)
        self.right = np.where(is_split, roots + forest.right, LEAF)
        left_cover, total = (
            forest.cover[self.left],
            forest.cover[self.left] + forest.cover[self.right],
        )
        self.left_shares = np.divide(left_cover, total, np.full(len(total), 0.5), where=total > 0)
        self.means = forest.value.copy()
        _average_children(self.left, self.right, self.left_shares, self.means)


def _get_exception_nodes(forest: Forest) -> Integers:
    return np.repeat(np.arange(len(forest.feature)), np.diff(forest.exception_start))


def _route_values(forest: Forest, nodes: Integers, values: Floats, goes_left: Array) -> Forest:
    """Send ``values[i]``, which may be NaN, to the left of ``nodes[i]`` if ``goes_left[i]``."""
    is_missing, missing_left = np.isnan(values), forest.missing_left.copy()
    missing_left[nodes[is_missing]] = goes_left[is_missing]
    nodes, values, goes_left = nodes[~is_missing], values[~is_missing], goes_left[~is_missing]
    is_exception = goes_left != (values <= forest.threshold[nodes])
    # Complex numbers sort by node and then by value.
    existing, given = (np.empty(count, complex) for count in (len(forest.exceptions), len(nodes)))
    existing.real, existing.imag = _get_exception_nodes(forest), forest.exceptions
    given.real, given.imag = nodes, values
    candidates = np.flatnonzero(np.isin(forest.exceptions, np.unique(values)))
    kept = np.delete(existing, candidates[np.isin(existing[candidates], given)])
    added = np.sort(given[is_exception])
    merged = np.insert(kept, np.searchsorted(kept, added), added)
    starts = starts_of(np.bincount(merged.real.astype(np.intp), minlength=len(forest.feature)))
    return replace(
        forest, missing_left=missing_left, exceptions=merged.imag, exception_start=starts
    )


def balance_unseen_categories(forest: Forest, schema: Schema, first_tree: int) -> Forest:
    """Route each column's unseen categories so that they score near the mean of the training rows.

    Successive splits take turns, so that their errors cancel. Trees before ``first_tree`` stay,
    and so do routes that training learnt from pooled levels.
    """
    columns = [
        index
        for index, column in enumerate(schema.columns)
        if column.kind == "category" and column.profile and not column.profile.has_unseen
    ]
    if not columns:
        return forest
    subtrees, node_count = _Subtrees(forest), len(forest.feature)
    first_outputs = forest.tree_output[subtrees.trees].astype(np.int64)
    is_lookup = forest.feature >= len(schema.columns)
    goes_left = np.where(is_lookup, forest.missing_left, forest.threshold >= UNSEEN)
    goes_left[_get_exception_nodes(forest)[forest.exceptions == UNSEEN]] ^= True
    # A leaf's feature is -1, which indexes the extra last entry.
    is_learned = np.zeros(schema.n_features + 1, bool)
    is_learned[len(schema.columns) : -1] = [each.has_missing for each in schema.derived]
    is_new = subtrees.trees >= first_tree
    is_undecided = is_new & ~is_learned[forest.feature]
    was_undecided = is_undecided.copy()
    for index in columns:
        uses_column = np.zeros(schema.n_features + 1, bool)
        uses_column[index] = True
        uses_column[len(schema.columns) : -1] = [
            isinstance(each, CategoryLookup) and index in each.columns for each in schema.derived
        ]
        nodes = np.flatnonzero(uses_column[forest.feature] & is_new)
        if len(nodes):
            routes = np.zeros(node_count, np.uint8)
            routes[nodes] = np.where(
                is_undecided[nodes], _UNDECIDED, _GOES_RIGHT + goes_left[nodes]
            )
            _diffuse_errors(
                subtrees.left, subtrees.right, subtrees.left_shares, subtrees.means,
                first_outputs, routes, np.ones(node_count), np.zeros(forest.n_outputs),
            )  # fmt: skip
            goes_left[nodes], is_undecided[nodes] = routes[nodes] == _GOES_LEFT, False
    nodes = np.flatnonzero(was_undecided & ~is_undecided)
    return _route_values(
        forest, nodes, np.where(is_lookup[nodes], np.nan, UNSEEN), goes_left[nodes]
    )


def _get_unlearned_values(schema: Schema, feature: int) -> list[float]:
    """The encoded values of a feature that training did not see."""
    if feature >= len(schema.columns):
        return [] if schema.derived[feature - len(schema.columns)].has_missing else [np.nan]
    column = schema.columns[feature]
    if column.profile is None:
        return []
    values = column.encoded_special_values[list(column.profile.absent_special_values)].tolist()
    is_unseen_unlearned = column.kind == "category" and not column.profile.has_unseen
    return values + [UNSEEN] * is_unseen_unlearned + [np.nan] * (not column.profile.has_missing)


def route_unlearned_values(forest: Forest, schema: Schema, direction: int) -> Forest:
    """Send each value that training did not see to the child with the higher mean margin.

    ``direction`` is 1, or -1 for the lower. The forest has one output.
    """
    order = np.argsort(forest.feature, kind="stable")
    features, starts = np.unique(forest.feature[order], return_index=True)
    routed = [
        (nodes, np.full(len(nodes), value))
        for feature, nodes in zip(features.tolist(), np.split(order, starts[1:]), strict=False)
        if feature != LEAF
        for value in _get_unlearned_values(schema, feature)
    ]
    if not routed:
        return forest
    nodes, values = map(np.concatenate, zip(*routed, strict=True))
    subtrees = _Subtrees(forest)
    advantage = subtrees.means[subtrees.left[nodes], 0] - subtrees.means[subtrees.right[nodes], 0]
    return _route_values(forest, nodes, values, direction * advantage > 0)
