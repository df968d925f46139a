"""What a search for splits reads and writes, on any engine."""

import math
from typing import Annotated

import numpy as np

from hornbeam.data.bins import Bins
from hornbeam.params import Params
from hornbeam.planner.state import Plan
from hornbeam.runtime.arrays import Array, Floats, Indices, Integers, Integers2D, records
from hornbeam.runtime.jit import helper, view_helper
from hornbeam.runtime.memory import item, part
from hornbeam.runtime.peers import Peers
from hornbeam.runtime.struct import Struct

NUMERIC, ONE_HOT, PARTITION, ONE_HOT_WITH_MISSING = range(4)

# Offsets into a histogram count int64 words, two to a bin. `stride` is the words between bins.
PLACE = records(start=np.int64, stride=np.int64, bins=np.int64, missing=np.int64, common=np.int64)


def split_kinds(params: Params, levels: Integers) -> Integers:
    """How each feature is split, given its number of levels (-1 for a number)."""
    most = {"onehot": math.inf, "partition": 0}.get(
        params.categorical_method, params.max_onehot_categories
    )
    one_hot = ONE_HOT_WITH_MISSING if params.onehot_with_missing else ONE_HOT
    return np.select([levels < 0, levels <= most], [NUMERIC, one_hot], PARTITION)


def varying_features(
    bins: Bins, offered: Array, code_ranges: Integers2D, peers: Peers
) -> tuple[Integers, Integers]:
    """The offered features that are not constant, and every feature's highest code.

    ``code_ranges`` holds the lowest and the highest in this worker's rows.
    """
    lowest, highest = np.stack(peers.gather(code_ranges), axis=1)
    lowest, highest = lowest.min(axis=0), highest.max(axis=0)
    return np.flatnonzero(offered & ((bins.missing > 1) | (lowest < highest))), highest


class Places(Struct):
    """Where each feature lies in one output's histogram of ``size`` words."""

    size: int
    places: Annotated[Array, PLACE, 1]


class Board(Struct):
    """``histograms`` has a row for each slot, with all outputs' histograms end to end."""

    plan: Plan
    layout: Places
    histograms: Integers2D
    slot_step: int
    bin_start: Integers
    bin_values: Floats
    kinds: Integers


class Search(Struct):
    """One worker's search for the split that ``first_search:stop_search`` share, and its scratch.

    ``order`` has a place for each bin and one more; ``pooled`` two for each, and ``running`` two
    for each output.
    """

    shared: Board
    worker: int
    first_search: int
    stop_search: int
    order: Indices
    keys: Floats
    pooled: Floats
    running: Integers
    gains: Floats


@view_helper
def histogram_of(shared: Board, node: int) -> Integers:
    size = shared.histograms.shape[1]
    return part(shared.histograms, shared.plan.tree.nodes[node].slot * shared.slot_step, size)


@view_helper
def searched_histogram(desk: Search, search: int) -> Integers:
    return histogram_of(desk.shared, item(desk.shared.plan.searched, search))


@helper
def finding_of(desk: Search, search: int) -> int:
    plan = desk.shared.plan
    return desk.worker * (len(plan.findings.splits) // plan.n_workers) + search
