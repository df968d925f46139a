"""The two passes of `quadrature` as one depth-first tour, for a thread that holds a single row.

A tour goes down into a split, round its subtrees, and up out of it. Only the nodes on the way
there, and their siblings, are in use at any time. So a node's numbers live in a *cell* that it
shares with the others of its depth and side, and a row needs little memory however large a tree is.
"""

from dataclasses import dataclass

import numpy as np

from hornbeam.explain.paths import Paths
from hornbeam.explain.quadrature import Plan, edge_shares, edge_slopes, known_and_rate
from hornbeam.model.planes import ByteTests, ragged_range
from hornbeam.runtime.arrays import Array, Floats, Floats2D, Integers, records, starts_of

LEAF_CELL, ROOT_CELL = 0, 1

# ``here``, ``left``, ``right`` and ``previous`` are cells.
STOP = records(
    share=np.float64,
    first_point=np.int64,
    n_points=np.int32,
    here=np.int32,
    left=np.int32,
    right=np.int32,
    previous=np.int32,
    slot=np.int32,
    plane=np.int32,
    mask=np.uint8,
    cut=np.uint8,
)
MEETING = records(first_point=np.int64, cell=np.int32, slot=np.int32)


@dataclass(frozen=True)
class Tour:
    """A step is a split's number to go down into it, or ``~number`` to go up out of it.

    Each split has a stop. From its ``first_point`` on are its `known_and_rate` at each point, and
    the `edge_slopes` of the edge above it. ``meetings`` are the plan's pairs. A plan with
    ``pair_splits`` also has the ``points`` themselves there, and their ``weights``.
    """

    steps: Array
    tree_steps: Integers
    stops: Array
    known: Floats
    rates: Floats
    points: Floats
    weights: Floats
    slopes: Floats2D
    meeting_start: Integers
    meetings: Array
    n_cells: int


def plan_tour(paths: Paths, plan: Plan, shares: Floats, tests: ByteTests) -> Tour:
    splits, nodes = paths.splits, paths.splits["node"]
    steps, cell = _order_steps(paths)
    stops = np.zeros(len(splits), STOP)
    stops["share"], stops["slot"], stops["here"] = shares, splits["slot"], cell[nodes]
    for name in ("left", "right", "previous"):
        stops[name] = cell[splits[name]]
    for name in ("plane", "mask", "cut"):
        stops[name] = getattr(tests, name)[nodes]
    trees = plan.trees[paths.tree]
    stops["n_points"], stops["first_point"] = trees["n_points"], starts_of(trees["n_points"])[:-1]

    edge_share, kept = edge_shares(paths, shares), np.ones(len(splits))
    for below, above, edge in paths.ancestors():
        kept[below] *= np.where(paths.player[below] == paths.player[above], edge_share[edge], 1)
    split, point = ragged_range(trees["n_points"])
    point += trees["first_point"][split]
    known, rates = known_and_rate(plan.points[point], plan.weights[point], kept[split])

    slopes, starts, meetings = np.zeros((2, 0)), np.zeros(0, np.int64), np.zeros(0, MEETING)
    if plan.has_pairs:
        z = kept[paths.split_above[nodes[split]]]
        slopes = np.array(edge_slopes(plan.points[point], z, z * edge_share[nodes[split]]))
        met = stops[np.searchsorted(nodes, plan.pairs["edge"])]
        meetings = np.zeros(len(met), MEETING)
        meetings["first_point"], meetings["cell"] = met["first_point"], met["here"]
        meetings["slot"], starts = plan.pairs["slot"], plan.pair_start
    tree_of_step = paths.tree[np.maximum(steps, ~steps)]
    tree_steps = starts_of(np.bincount(tree_of_step, minlength=len(plan.trees)))
    n_cells = int(cell.max(initial=ROOT_CELL)) + 1
    point = point if len(plan.pair_splits) else point[:0]
    points, weights = plan.points[point], plan.weights[point]
    return Tour(
        steps, tree_steps, stops, known, rates, points, weights, slopes, starts, meetings, n_cells
    )


def _order_steps(paths: Paths) -> tuple[Array, Integers]:
    """The steps, and the cell of each node."""
    splits, nodes = paths.splits, paths.splits["node"]
    size = np.zeros(len(paths.forest.feature), np.int64)
    size[nodes] = 1
    for _, above, _ in paths.ancestors():
        np.add.at(size, nodes[above], 1)
    down, depth = 2 * paths.split_start[paths.tree], np.zeros(len(splits), np.int64)
    for below, above, edge in paths.ancestors():
        down[below] += 1 + 2 * size[splits["left"][above]] * (edge == splits["right"][above])
        depth[below] += 1
    steps, numbers = np.empty(2 * len(splits), np.int32), np.arange(len(splits))
    steps[down], steps[down + 2 * size[nodes] - 1] = numbers, ~numbers
    # Nothing is handed down to a leaf, so a split above two leaves needs only its step up.
    is_needed = np.ones(len(steps), bool)
    is_needed[down[size[nodes] == 1]] = False
    cell = np.full(len(size), ROOT_CELL)
    cell[splits["left"]], cell[splits["right"]] = 2 * depth + 2, 2 * depth + 3
    return steps[is_needed], np.where(size, cell, LEAF_CELL)
