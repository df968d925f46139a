"""One tree at a time: what readers assemble into a `Forest`, and what writers take from one."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hornbeam.errors import ModelFileError
from hornbeam.model.forest import LEAF, NODE_TYPES, Forest
from hornbeam.runtime.arrays import Array, starts_of

NO_EXCEPTIONS = np.empty(0)


@dataclass
class Tree:
    """The node arrays of `Forest` for one tree, with the ``exceptions`` of the nodes that have any.

    Node 0 is the root. The other nodes of a tree being read may be in any order.
    """

    feature: Array
    threshold: Array
    missing_left: Array
    left: Array
    right: Array
    gain: Array
    cover: Array
    value: Array
    output: int = 0
    exceptions: dict[int, Array] = field(default_factory=dict)

    @classmethod
    def of_leaves(cls, count: int, width: int = 1, output: int = 0) -> "Tree":
        """Unconnected leaves of value zero, for a reader to fill in."""
        arrays = {name: np.zeros(count, dtype) for name, dtype in NODE_TYPES.items()}
        arrays |= {name: np.full(count, LEAF) for name in ("feature", "left", "right")}
        arrays["value"] = np.zeros((count, width))
        return cls(**arrays, output=output, exceptions={})

    @property
    def splits(self) -> Array:
        return np.flatnonzero(self.left != LEAF)

    def send_left(self, node: int, codes: Array) -> None:
        """Make a node a category split that sends these codes left, and all others right."""
        self.threshold[node], self.exceptions[node] = -np.inf, np.unique(codes).astype(np.float64)

    def is_category_split(self, node: int) -> bool:
        return node in self.exceptions and self.threshold[node] == -np.inf

    def swap_sides(self, node: int) -> None:
        self.left[node], self.right[node] = self.right[node], self.left[node]
        self.missing_left[node] = not self.missing_left[node]

    def goes_left(self, node: int, values: Array) -> Array:
        """`rules.routing.goes_left` for an array."""
        listed = np.isin(values, self.exceptions.get(node, NO_EXCEPTIONS))
        to_left = (values <= self.threshold[node]) != listed
        return np.where(np.isnan(values), self.missing_left[node], to_left)

    def summed_up(self, amounts: Array) -> Array:
        """For each node, the total of ``amounts`` over its leaves. Children must follow parents."""
        totals, left, right = amounts.tolist(), self.left.tolist(), self.right.tolist()
        for node in self.splits[::-1].tolist():
            totals[node] = totals[left[node]] + totals[right[node]]
        return np.array(totals)

    def mean_values(self) -> Array:
        """The value of each leaf, and for a split the mean over its rows."""
        value, cover = self.value[:, 0], self.summed_up(self.cover)
        means = self.summed_up(value * self.cover) / np.where(cover > 0, cover, 1)
        return np.where(self.left == LEAF, value, means)

    def level_by_level(self) -> "Tree":
        """The nodes that the root reaches, breadth first, so that siblings are adjacent."""
        left, right = self.left.tolist(), self.right.tolist()
        order, seen = [0], {0}
        for node in order:
            if left[node] != LEAF:
                for child in (left[node], right[node]):
                    if child in seen or not 0 <= child < len(left):
                        raise ModelFileError("a tree has a cycle, or a child that does not exist")
                    seen.add(child)
                    order.append(child)
        nodes = {name: getattr(self, name)[order] for name in NODE_TYPES}
        is_split = nodes["left"] != LEAF
        nodes["left"] = np.where(is_split, 2 * np.cumsum(is_split) - 1, LEAF)
        nodes["right"] = np.where(is_split, nodes["left"] + 1, LEAF)
        nodes["feature"] = np.where(is_split, nodes["feature"], LEAF)
        for name in ("threshold", "gain"):
            nodes[name] = np.where(is_split, nodes[name], 0.0)
        listed = self.exceptions
        exceptions = {new: listed[old] for new, old in enumerate(order) if old in listed}
        return Tree(**nodes, output=self.output, exceptions=exceptions)


def assemble(
    trees: Sequence[Tree], base_margin: Array, n_features: int, trees_per_round: int
) -> Forest:
    """A validated forest."""
    trees = [tree.level_by_level() for tree in trees]
    if len({tree.value.shape[1] for tree in trees}) > 1:
        raise ModelFileError("it mixes trees for one output with trees for several")
    joined = trees or [Tree.of_leaves(0)]
    nodes = {name: np.concatenate([getattr(tree, name) for tree in joined]) for name in NODE_TYPES}
    # Checked before they are narrowed to 32 bits.
    features = nodes["feature"][nodes["left"] != LEAF]
    outputs = [tree.output for tree in trees]
    if ((features < 0) | (features >= n_features)).any():
        raise ModelFileError("a split is on an unknown feature")
    if not all(0 <= output < len(base_margin) for output in outputs):
        raise ModelFileError("a tree adds to an unknown output")
    tree_start = starts_of([len(tree.left) for tree in trees])
    counts, lists = np.zeros(tree_start[-1], np.int64), [NO_EXCEPTIONS]
    for root, tree in zip(tree_start, trees, strict=False):
        for node, values in tree.exceptions.items():
            counts[root + node] = len(values)
            lists.append(values)
    forest = Forest(
        base_margin=base_margin,
        tree_start=tree_start,
        tree_output=np.array(outputs),
        exception_start=starts_of(counts),
        exceptions=np.concatenate(lists),
        trees_per_round=trees_per_round,
        averaged=False,
        **nodes,
    )
    forest.validate(n_features)
    return forest


def trees_of(forest: Forest) -> Iterator[Tree]:
    """Copies, which a writer may change."""
    for index, output in enumerate(forest.tree_output.tolist()):
        root, stop = forest.tree_start[index : index + 2]
        starts = forest.exception_start[root : stop + 1]
        exceptions = {
            node: forest.exceptions[starts[node] : starts[node + 1]]
            for node in np.flatnonzero(np.diff(starts)).tolist()
        }
        nodes = {name: getattr(forest, name)[root:stop].copy() for name in NODE_TYPES}
        yield Tree(**nodes, output=output, exceptions=exceptions)


def one_output_each(trees: Iterable[Tree], constants: Array) -> list[Tree]:
    """Trees for outputs 0, 1, ..., 0, 1, ... in turn. The first round also adds ``constants``."""
    columns: list[list[Tree]] = [[] for _ in constants]
    for tree in trees:
        for at in range(tree.value.shape[1]):
            output = tree.output + at
            single = replace(tree, value=tree.value[:, [at]], output=output)
            columns[output].append(copy.deepcopy(single) if at else single)
    n_rounds = max(1, *map(len, columns))
    for output, column in enumerate(columns):
        column += [Tree.of_leaves(1, 1, output) for _ in range(n_rounds - len(column))]
        column[0].value += constants[output]
    return [tree for in_turn in zip(*columns, strict=True) for tree in in_turn]


def thresholds_by_feature(forest: Forest) -> Mapping[int, Array]:
    """The sorted, distinct thresholds of each feature that some split uses."""
    splits = forest.feature != LEAF
    order = np.argsort(forest.feature[splits])
    features, starts = np.unique(forest.feature[splits][order], return_index=True)
    groups = np.split(forest.threshold[splits][order], starts[1:])
    return dict(zip(features.tolist(), map(np.unique, groups), strict=False))
