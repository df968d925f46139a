"""A round's trees as bytes. Kernels check no bounds, so every index is checked on the way back."""

from collections.abc import Sequence

import numpy as np

from hornbeam.data.bins import Bins
from hornbeam.errors import ModelFileError
from hornbeam.formats.native import Arrays
from hornbeam.planner.state import NODE, NONE
from hornbeam.runtime.arrays import Array
from hornbeam.training.assembly import GrownTree
from hornbeam.training.booster import Booster

_FAULT = "it holds a tree that this fit could not have grown"


def _require(*conditions: Array | bool) -> None:
    if not all(map(np.all, conditions)):
        raise ModelFileError(_FAULT)


def _in_use(nodes: Array, width: int) -> Array:
    return np.arange(width) < nodes["listed"][:, None]


def pack(trees: Sequence[GrownTree]) -> bytes:
    parts = []
    for tree in trees:
        nodes = np.frombuffer(tree.nodes, NODE)
        listed = np.frombuffer(tree.listed, np.uint32).reshape(len(nodes), -1)
        used = listed[_in_use(nodes, listed.shape[1])]
        parts += [np.int64(len(nodes)).tobytes(), tree.nodes, tree.values, used.tobytes()]
    return b"".join(parts)


def _check_nodes(nodes: Array, bins: Bins, most_listed: int) -> None:
    is_split = nodes["left"] != NONE
    splits, leaves = nodes[is_split], nodes[~is_split]
    children = (splits["left"][:, None] + np.arange(2)).ravel()
    _require(
        np.array_equal(np.sort(children), np.arange(1, len(nodes))),
        splits["left"] > np.flatnonzero(is_split),
        (splits["feature"] >= 0) & (splits["feature"] < len(bins.missing)),
        (splits["listed"] >= 0) & (splits["listed"] <= most_listed),
        (leaves["feature"] == NONE) & (leaves["listed"] == 0),
        np.isfinite(nodes["gain"]) & np.isfinite(nodes["cover"]) & (nodes["cover"] >= 0),
    )
    _require(
        (nodes["depth"][0], nodes["parent"][0]) == (0, NONE),
        nodes["depth"][children] == splits["depth"].repeat(2) + 1,
        nodes["parent"][children] == np.flatnonzero(is_split).repeat(2),
        (splits["bin"] >= NONE) & (splits["bin"] < bins.counts[splits["feature"]]),
    )


def unpack(content: memoryview, booster: Booster) -> list[GrownTree]:
    """The trees of the round that ``booster`` is about to take."""
    arrays, trees = Arrays(content), []
    bins, (most_nodes, most_listed) = booster.engine.bins, booster.engine.tree.listed.shape
    for output in booster.outputs:
        size = int(arrays.next(np.int64, [1])[0])
        _require(0 < size <= most_nodes)
        nodes, values = arrays.next(NODE, [size]), arrays.next(np.float64, [size, booster.width])
        _check_nodes(nodes, bins, most_listed)
        used = arrays.next(np.uint32, [int(nodes["listed"].sum())])
        _require(used < bins.counts[nodes["feature"]].repeat(nodes["listed"]), np.isfinite(values))
        listed = np.zeros((size, most_listed), np.uint32)
        listed[_in_use(nodes, most_listed)] = used
        trees.append(GrownTree(nodes.tobytes(), listed.tobytes(), values.tobytes(), output))
    _require(not arrays.rest)
    return trees
