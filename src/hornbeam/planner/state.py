"""The tree being grown, and the batches that the planner and an engine exchange."""

from typing import Annotated

import numpy as np

from hornbeam.runtime.arrays import (
    Array,
    Bytes,
    Bytes2D,
    Floats,
    Floats2D,
    Floats3D,
    Indices2D,
    Integers,
    Integers2D,
    Integers3D,
    records,
)
from hornbeam.runtime.struct import Struct

NONE = -1

# A split sends bins up to `bin` left, and also its first `listed` listed bins. The `absent` bins
# listed after those had no rows here, and follow the heavier child. The right child is `left + 1`.
NODE = records(
    gain=np.float64,
    threshold=np.float64,
    cover=np.float64,
    key=np.int64,
    parent=np.int32,
    left=np.int32,
    depth=np.int32,
    slot=np.int32,
    feature=np.int32,
    bin=np.int32,
    listed=np.int32,
    absent=np.int32,
)
Nodes = Annotated[Array, NODE, 1]

# Fill the histogram of `node` from its rows. If `sibling` is a node, it holds the parent's
# histogram, and gets its own by subtraction. Unless `searched`, `node` serves only that.
BUILD = records(node=np.int64, sibling=np.int64, searched=np.bool_)


TREE_ARRAYS = "nodes", "listed", "values"


class Tree(Struct):
    """``values`` add to the outputs from ``output`` on."""

    size: int
    output: int
    nodes: Nodes
    listed: Indices2D
    values: Floats2D


class Units(Struct):
    """A round's integers are the gradients and hessians times ``scales``.

    The arrays have shape (outputs, 2), and ``width`` outputs share a tree and so a scale.
    ``totals`` are of the absolute floats, and ``sums`` of the integers.
    """

    width: int
    count_bits: int
    totals: Floats2D
    finite: bool
    scales: Floats2D
    sums: Integers2D

    @classmethod
    def blank(cls, n_outputs: int, width: int, count_bits: int) -> "Units":
        return cls(
            width=width,
            count_bits=count_bits,
            totals=np.zeros((n_outputs, 2)),
            scales=np.zeros((n_outputs, 2)),
            sums=np.zeros((n_outputs, 2), np.int64),
        )


class Penalties(Struct):
    """What a split must satisfy, in the user's units or in those of the integer sums."""

    l1: float
    l2: float
    max_step: float
    min_gain: float
    min_hessian: float
    min_count: int
    min_mean_hessians: float
    count_bits: int
    max_categories: int
    category_l2: float
    # The least weight of a level that is set apart, and between two candidate partitions.
    least_category: float
    category_step: float


class Findings(Struct):
    """Each worker's best split for each searched node; the first axis is (worker, search)."""

    splits: Nodes
    listed: Indices2D
    left_sums: Integers3D


class Plan(Struct):
    # Settings
    asked: Penalties
    learning_rate: float
    max_leaves: int
    max_depth: int
    symmetric: bool
    looks_ahead: bool
    depth_order: int
    directions: Integers
    ordered_bins: Integers
    allow_features: int  # the address of that task, or 0 if every feature is always allowed
    interaction_sets: Bytes2D
    column_shares: Floats
    max_thresholds: int  # or 0 for all
    n_slots: int
    keeps_from: int  # a node with fewer rows keeps no histogram for its children
    n_workers: int
    total_weight: float
    weight_unit: float

    # The tree so far. Sums and bounds have shape (nodes, outputs, 2).
    tree: Tree
    key: int
    units: Units
    scaled: Penalties
    value_unit: float
    gain_unit: float
    sums: Integers3D
    left_sums: Integers3D
    bounds: Floats3D
    level: int
    waiting: Integers
    n_waiting: int
    free_slots: Integers
    n_free_slots: int
    tree_features: Bytes
    drawn_features: Bytes
    leaf_weights: Integers
    # With several leaves a step: the nodes that best-first growth splits, in its order.
    split_order: Integers
    n_splits: int

    # Orders for the next step: nodes to partition, histograms to build, nodes to search.
    partitions: Integers
    n_partitions: int
    builds: Annotated[Array, BUILD, 1]
    n_builds: int
    searched: Integers
    n_searched: int
    allowed: Bytes2D
    findings: Findings
