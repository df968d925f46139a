"""What the CPU's kernels share while a tree grows."""

from typing import Annotated

import numpy as np

from hornbeam.data.bins import Bins
from hornbeam.engines.board import Board, Search
from hornbeam.engines.cpu.layout import GROUP, LANE, LANES, Layout
from hornbeam.engines.cpu.rows import RowSet
from hornbeam.runtime.arrays import (
    Array,
    Bytes,
    Floats,
    Floats2D,
    Indices2D,
    Integers,
    Integers2D,
    Integers3D,
    aligned_zeros,
)
from hornbeam.runtime.team import Crew

# What a search job does. On a cluster the workers' histograms are added between the two.
FILL, SCAN = 1, 2


class Shared(Board):
    layout: Layout
    drawn: RowSet
    integers: Integers3D
    row_codes: Bytes
    # For each lane of each panel: its number of ordered bins, and its monotone direction.
    lane_limits: Integers2D
    lane_directions: Floats2D
    # If each tree draws its columns: the layout's groups and lanes before that.
    every_group: Annotated[Array, GROUP, 1]
    every_lane: Annotated[Array, LANE, 1]
    # With no L1 and no bounds on leaves.
    free: bool
    stages: int

    # When `by_rows`, each worker fills all groups from its own shards: worker 0 into the slot, the
    # others into spare histograms. Otherwise each fills its own groups from every shard.
    by_rows: bool
    spares: Integers2D
    by_rows_from: int

    # If not empty, workers that are done take others' groups: each one's next, first and stop.
    claims: Integers2D
    crew: Crew
    desks: int
    desk_spacing: int
    alone_below: int
    # Addresses of tasks. Those that a fit does not need are never compiled.
    advance: int
    sweep: int
    fills: Integers  # by a group's form
    choose_lanes: int
    search: int
    scan_panel: int
    rank_outside: int
    scan_category: int
    search_exact: int
    columns: int
    column_spacing: int


class Desk(Search):
    """One worker's groups, its scratch space, and the arguments of its current call."""

    shared: Shared
    first_group: int
    stop_group: int

    # To fill: a band of groups, into the slot of `node` or, unless it is NONE, into `spare`.
    node: int
    output: int
    band_start: int
    band_stop: int
    spare: int

    outside: Indices2D
    outside_counts: Integers
    lanes: Integers
    grids: Integers
    outputs: Floats


def make_scratch(bins: Bins, height: int, width: int) -> dict[str, Array]:
    """A desk's scratch space, for up to ``height`` bins of ``width`` outputs."""
    outside = int((bins.counts - bins.missing).max())
    return {
        "outside": aligned_zeros((LANES, outside + 1), np.uint32),
        "outside_counts": aligned_zeros((LANES,), np.int64),
        "order": aligned_zeros((height + 1,), np.uint32),
        "keys": aligned_zeros((height,), np.float64),
        "pooled": aligned_zeros((2 * height + LANES,), np.float64),
        "lanes": aligned_zeros((2 * LANES,), np.int64),
        "outputs": aligned_zeros((2 * LANES * height,), np.float64),
        "grids": aligned_zeros((2 * LANES,), np.int64),
        "running": aligned_zeros((width * 2 * LANES,), np.int64),
        "gains": aligned_zeros((LANES * (height + 1),), np.float64),
    }
