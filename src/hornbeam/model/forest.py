"""All the trees of a model as flat arrays, whatever grew or imported them."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from hornbeam.errors import ModelFileError
from hornbeam.runtime.arrays import Array

LEAF = -1

NODE_TYPES: dict[str, Any] = {
    "feature": np.int32,
    "threshold": np.float64,
    "missing_left": np.bool_,
    "left": np.int32,
    "right": np.int32,
    "gain": np.float64,
    "cover": np.float64,
    "value": np.float64,
}
ARRAY_TYPES: dict[str, Any] = NODE_TYPES | {
    "base_margin": np.float64,
    "tree_start": np.int64,
    "tree_output": np.int32,
    "exception_start": np.int64,
    "exceptions": np.float64,
}


@dataclass(frozen=True, eq=False)
class Forest:
    """The margin of a row is ``base_margin`` plus the ``value`` of its leaf in each tree.

    Tree ``t`` is the nodes ``tree_start[t]:tree_start[t + 1]``, root first. ``left`` and ``right``
    count from that root and exceed their parent; in a leaf they and ``feature`` are `LEAF`.
    A split follows `rules.routing.goes_left`, with the sorted values
    ``exceptions[exception_start[node]:exception_start[node + 1]]``.

    ``value`` has shape (nodes, width) and adds to the outputs from ``tree_output[t]`` on: the
    width is 1, or all outputs for vector leaves. Only the values of leaves have a meaning.
    ``cover`` is the weight of the training rows in a node. In an ``averaged`` forest the values are
    already divided by the number of rounds.
    """

    base_margin: Array
    tree_start: Array
    tree_output: Array
    feature: Array
    threshold: Array
    missing_left: Array
    left: Array
    right: Array
    gain: Array
    cover: Array
    value: Array
    exception_start: Array
    exceptions: Array
    trees_per_round: int = 1
    averaged: bool = False

    def __post_init__(self) -> None:
        # Read-only and of one type each, so a kernel is compiled once and a model cannot change.
        for name, dtype in ARRAY_TYPES.items():
            array = np.require(getattr(self, name), dtype, ("C", "A")).view()
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def n_outputs(self) -> int:
        return len(self.base_margin)

    @property
    def n_trees(self) -> int:
        return len(self.tree_output)

    @property
    def n_rounds(self) -> int:
        return self.n_trees // self.trees_per_round

    def tree_of_nodes(self) -> Array:
        return np.repeat(np.arange(self.n_trees), np.diff(self.tree_start))

    def head(self, n_rounds: int) -> "Forest":
        """The forest of the first rounds."""
        n_trees = n_rounds * self.trees_per_round
        n_nodes = self.tree_start[n_trees]
        nodes: dict[str, Any] = {name: getattr(self, name)[:n_nodes] for name in NODE_TYPES}
        if self.averaged and n_rounds:
            nodes["value"] = nodes["value"] * (self.n_rounds / n_rounds)
        return replace(
            self,
            tree_start=self.tree_start[: n_trees + 1],
            tree_output=self.tree_output[:n_trees],
            exception_start=self.exception_start[: n_nodes + 1],
            exceptions=self.exceptions[: self.exception_start[n_nodes]],
            **nodes,
        )

    def followed_by(self, later: "Forest") -> "Forest":
        """These trees and then those of ``later``, on this forest's base margin."""
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(later, name)])
            for name in (*NODE_TYPES, "tree_output", "exceptions")
        }
        return replace(
            self,
            tree_start=_join_starts(self.tree_start, later.tree_start),
            exception_start=_join_starts(self.exception_start, later.exception_start),
            **joined,
        )

    def validate(self, n_features: int) -> None:
        """Check everything that kernels take on trust. Call it on whatever comes from a file."""
        for name in ARRAY_TYPES:
            _require(
                getattr(self, name).ndim == 1 + (name == "value"), f"{name} has the wrong shape"
            )
        n_nodes, width = self.value.shape
        _require(
            all(len(getattr(self, name)) == n_nodes for name in NODE_TYPES),
            "node arrays differ in length",
        )
        _require(
            self.n_outputs > 0 and width in (1, self.n_outputs), "leaves do not match the outputs"
        )
        _require(_are_starts(self.tree_start, self.n_trees, n_nodes, 1), "tree ranges are invalid")
        _require(
            _are_starts(self.exception_start, n_nodes, len(self.exceptions), 0),
            "category ranges are invalid",
        )
        _require(
            self.trees_per_round > 0 and self.n_trees % self.trees_per_round == 0,
            "the last round is incomplete",
        )
        _require(
            (self.tree_output >= 0) & (self.tree_output <= self.n_outputs - width),
            "a tree adds to an unknown output",
        )
        _require(
            (self.feature >= LEAF) & (self.feature < n_features), "a split is on an unknown feature"
        )
        for name in ("base_margin", "value", "cover"):
            _require(np.isfinite(getattr(self, name)), f"a {name} is not finite")
        _require(self.cover >= 0, "a cover is negative")
        _require(~np.isnan(self.threshold), "a threshold is NaN")
        owner = np.repeat(np.arange(n_nodes), np.diff(self.exception_start))
        ascending = (self.exceptions[1:] > self.exceptions[:-1]) | (np.diff(owner) > 0)
        _require(
            ascending.all() and not np.isnan(self.exceptions).any(), "a category list is not sorted"
        )
        self._validate_children()

    def _validate_children(self) -> None:
        tree = self.tree_of_nodes()
        splits = np.flatnonzero(self.feature != LEAF)
        parents = np.zeros(len(tree), np.int64)
        parents[self.tree_start[:-1]] = 1
        for side in (self.left, self.right):
            _require(side[self.feature == LEAF] == LEAF, "a leaf has a child")
            child = self.tree_start[tree[splits]] + side[splits]
            inside = (child > splits) & (child < self.tree_start[tree[splits] + 1])
            _require(inside, "a child is outside its tree or before its parent")
            parents += np.bincount(child, minlength=len(tree))
        _require(parents == 1, "a node does not have exactly one parent")


def _join_starts(first: Array, second: Array) -> Array:
    return np.concatenate([first, second[1:] + first[-1]])


def _are_starts(starts: Array, count: int, total: int, least: int) -> bool:
    if len(starts) != count + 1 or starts[0] != 0 or starts[-1] != total:
        return False
    return bool(((starts >= 0) & (starts <= total)).all() and (np.diff(starts) >= least).all())


def _require(condition: Any, fault: str) -> None:
    if not np.all(condition):
        raise ModelFileError(fault)
