"""From trees on bins to a `Forest` on values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hornbeam.data.bins import Bins
from hornbeam.model.forest import LEAF, Forest
from hornbeam.planner.state import NODE, Tree
from hornbeam.runtime.arrays import Array, Floats, starts_of


class GrownTree(NamedTuple):
    """A copy of a finished tree. Bytes are far quicker to copy and join than arrays of records."""

    nodes: bytes
    listed: bytes
    values: bytes
    output: int

    @classmethod
    def of(cls, tree: Tree) -> "GrownTree":
        size = tree.size
        return cls(
            tree.nodes[:size].tobytes(),
            tree.listed[:size].tobytes(),
            tree.values[:size].tobytes(),
            tree.output,
        )

    def as_tree(self) -> Tree:
        nodes = np.frombuffer(self.nodes, NODE)
        listed = np.frombuffer(self.listed, np.uint32).reshape(len(nodes), -1)
        values = np.frombuffer(self.values).reshape(len(nodes), -1)
        return Tree(size=len(nodes), output=self.output, nodes=nodes, listed=listed, values=values)


def _spans(counts: Array) -> tuple[Array, Array]:
    """For ranges of these lengths: each entry's range, and its place in that range."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - starts_of(counts)[owner]


def _routing(nodes: Array, listed: Array, bins: Bins) -> dict[str, Array]:
    """A tree lists bins that go left. A forest lists values that go against their threshold."""
    feature, n_bins = nodes["feature"], len(bins.values)
    threshold = np.where(bins.levels[feature] >= 0, -np.inf, nodes["threshold"])
    threshold[feature == LEAF] = 0
    node, place = _spans(nodes["listed"])
    bin_ = listed[node, place]
    is_missing = bin_ == bins.missing[feature[node]]
    missing_left = np.zeros(len(nodes), bool)
    missing_left[node[is_missing]] = True
    sent_left = (node * n_bins + bins.start[feature[node]] + bin_)[~is_missing]

    specials = np.where(bins.levels < 0, bins.counts - bins.missing - 1, 0)
    node, place = _spans(np.where(feature == LEAF, 0, specials[feature]))
    special = (bins.start[:-1] + bins.missing + 1)[feature[node]] + place
    below = (node * n_bins + special)[bins.values[special] <= threshold[node]]

    node, bin_ = np.divmod(np.setxor1d(sent_left, below, assume_unique=True), n_bins)
    values, rank = np.unique(bins.values[bin_], return_inverse=True)
    return {
        "threshold": threshold,
        "missing_left": missing_left,
        "exceptions": values[np.sort(node * len(values) + rank) % max(1, len(values))],
        "exception_start": starts_of(np.bincount(node, minlength=len(nodes))),
    }


def assemble(
    trees: Sequence[GrownTree], scales: Floats, bins: Bins, base_margin: Floats, width: int
) -> Forest:
    """``scales`` multiply the trees' values, and ``width`` is the number of outputs in a leaf."""
    nodes = np.frombuffer(b"".join(tree.nodes for tree in trees), NODE)
    listed = np.frombuffer(b"".join(tree.listed for tree in trees), np.uint32)
    values = np.frombuffer(b"".join(tree.values for tree in trees)).reshape(-1, width)
    sizes = [len(tree.nodes) // NODE.itemsize for tree in trees]
    return Forest(
        base_margin=base_margin,
        tree_start=starts_of(sizes),
        tree_output=np.array([tree.output for tree in trees]),
        feature=nodes["feature"],
        left=nodes["left"],
        right=np.where(nodes["left"] == LEAF, LEAF, nodes["left"] + 1),
        gain=nodes["gain"],
        cover=nodes["cover"],
        value=values * np.repeat(scales, sizes)[:, None],
        trees_per_round=len(base_margin) // width,
        **_routing(nodes, listed.reshape(len(nodes), -1 if len(nodes) else 0), bins),  # type: ignore[arg-type]
    )
