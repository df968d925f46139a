"""Exact SHAP against a population, at a cost that stops growing with the population's size.

A tree is a constant plus, for each split, a step taken by the rows that reach its left child.
All that matters of a row for one step is its pattern: which players on the path turn it away.
A mix of our row and a background row arrives only if their patterns are disjoint. It then needs
the a players of the background's pattern from our row, and the c players of our pattern from the
background. Each of the a earns (a - 1)! c! / (a + c)! of the step, and each of the c loses the
same with a and c swapped. So the population is kept as each split's distinct patterns, and a
split on a short path has a table of the answers to every pattern of ours.
"""

import math
from typing import Annotated, Any

import numpy as np

from hornbeam.data.table import Table
from hornbeam.explain.paths import WORD, Paths, Splits
from hornbeam.explain.players import TRANSFER, build_value_transfers
from hornbeam.runtime.arrays import (
    Array,
    Floats,
    Floats2D,
    Integers,
    Integers2D,
    records,
    starts_of,
)
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.memory import item, part, prefetch, set_item
from hornbeam.runtime.struct import Struct

MAX_PLAYERS = 63  # on one path: the bits of a pattern
_TABLE_CELLS = 1 << 24
_ROUTING_CELLS = 1 << 23
_NO_TABLE = -1

# ``place`` is the bit of the split's own player. The slots of all the path's players, in the
# order of their bits, start at ``first_slot``.
STEP = records(table=np.int32, place=np.int16, n_players=np.int16, first_slot=np.int64)
PATTERN = records(bits=np.int64, fraction=np.float64)


class Population(Struct):
    splits: Splits
    steps: Annotated[Array, STEP, 1]
    heights: Floats2D
    tree_start: Integers
    split_start: Integers
    path_slots: Annotated[Array, np.int32, 1]
    pattern_start: Integers
    patterns: Annotated[Array, PATTERN, 1]
    pattern_sizes: Annotated[Array, np.uint8, 1]
    shapley_weights: Floats2D
    tables: Floats
    transfers: Annotated[Array, TRANSFER, 1]
    n_slots: int
    largest_tree: int


def summarise(paths: Paths, background: Table, expected_rows: int) -> Population:
    """A table is worth filling only if it has no more patterns than there are rows to explain."""
    forest = paths.forest
    steps, path_slots = _lay_out_steps(paths)
    population = Population(
        splits=paths.splits,
        steps=steps,
        heights=paths.heights,
        tree_start=forest.tree_start,
        split_start=paths.split_start,
        path_slots=path_slots,
        shapley_weights=_shapley_weights(int(paths.n_players.max(initial=0))),
        transfers=build_value_transfers(
            [paths.players.list_values(paths.slot_player)], paths.slot_output, forest.n_outputs
        ),
        n_slots=len(paths.slot_player),
        largest_tree=paths.largest_tree,
    )
    split, bits, count = _count_patterns(paths, population, background)
    population.pattern_start = np.searchsorted(split, np.arange(len(steps) + 1))
    population.patterns = np.zeros(len(bits), PATTERN)
    population.patterns["bits"], population.patterns["fraction"] = bits, count / background.n_rows
    population.pattern_sizes = np.bitwise_count(bits)

    short = np.flatnonzero(2.0**paths.n_players <= expected_rows)
    short = short[np.argsort(paths.n_players[short], kind="stable")]
    starts = starts_of(paths.n_players[short] << paths.n_players[short])
    n_tables = np.searchsorted(starts, _TABLE_CELLS, "right") - 1
    steps["table"][short[:n_tables]] = starts[:n_tables]
    population.tables = np.empty(starts[n_tables])
    _fill_tables(population)
    return population


def compare(population: Population, agrees: Integers2D, out: Floats2D) -> None:
    """Add to ``out``, of shape (rows, cells), the values of the rows that ``agrees`` describes."""
    rows = min(WORD, len(out))
    patterns = np.zeros((population.largest_tree, rows), np.int64)
    sums = np.empty((rows, population.n_slots))
    _compare(population, agrees, patterns, np.empty(MAX_PLAYERS), sums, out)


def _lay_out_steps(paths: Paths) -> tuple[Array, Array]:
    steps = np.zeros(len(paths.splits), STEP)
    starts, slots, opens = starts_of(paths.n_players), paths.splits["slot"], paths.opens_player
    place = paths.n_players - 1
    path_slots = np.zeros(starts[-1], np.int32)
    path_slots[(starts[:-1] + place)[opens]] = slots[opens]
    for below, above, _ in paths.ancestors():
        below, above = below[opens[above]], above[opens[above]]
        path_slots[starts[below] + place[above]] = slots[above]
        same = paths.player[below] == paths.player[above]
        place[below[same]] = place[above[same]]
    steps["table"], steps["place"] = _NO_TABLE, place
    steps["n_players"], steps["first_slot"] = paths.n_players, starts[:-1]
    return steps, path_slots


def _shapley_weights(most: int) -> Floats2D:
    sizes = range(most + 1)
    return np.array([[1 / (a * math.comb(a + c, a)) if a else 0.0 for c in sizes] for a in sizes])


def _count_patterns(
    paths: Paths, population: Population, background: Table
) -> tuple[Array, Array, Array]:
    """The split, bits and count of each distinct pattern, in order of split."""
    found = np.zeros((3, 0), np.int64)
    chunk = min(paths.chunk_rows(_ROUTING_CELLS), _ROUTING_CELLS // paths.largest_tree + 1)
    for start in range(0, background.n_rows, chunk):
        n_rows = min(chunk, background.n_rows - start)
        agrees = paths.route(background, start, start + n_rows)
        patterns = np.zeros((paths.largest_tree, n_rows), np.int64)
        parts = [found]
        for tree, root in enumerate(paths.forest.tree_start[:-1]):
            first, last = paths.split_start[tree : tree + 2]
            _trace_rows(population, tree, agrees, patterns)
            bits = patterns[paths.splits["left"][first:last] - root]
            bits.sort(axis=1)
            is_new = np.ones(bits.shape, bool)
            is_new[:, 1:] = bits[:, 1:] != bits[:, :-1]
            runs = np.flatnonzero(is_new)
            counts = np.diff(runs, append=bits.size)
            parts.append(np.array([first + runs // n_rows, bits.ravel()[runs], counts]))
        found = _merge_counts(np.hstack(parts)) if start else np.hstack(parts)
    return found[0], found[1], found[2]


def _merge_counts(found: Array) -> Array:
    found = found[:, np.lexsort((found[1], found[0]))]
    runs = np.flatnonzero(np.diff(found[:2], prepend=-1).any(axis=0))
    return np.vstack([found[:2, runs], np.add.reduceat(found[2], runs)])


@helper
def _trace(
    population: Population, tree: int, agrees: Integers, first: int, count: int, patterns: Array
) -> None:
    """Set ``patterns[node, first:first + count]`` for the nodes of a tree, from one word."""
    splits, steps, root = population.splits, population.steps, population.tree_start[tree]
    stride = patterns.shape[1]
    for at in range(population.split_start[tree], population.split_start[tree + 1]):
        split, place = splits[np.uint64(at)], steps[np.uint64(at)].place
        above = (split.node - root) * stride + first
        for child in (split.left, split.right):
            disagrees, below = ~item(agrees, child), (child - root) * stride + first
            for row in range(count):
                bit = ((disagrees >> row) & 1) << place
                set_item(patterns, below + row, item(patterns, above + row) | bit)


@kernel
def _trace_rows(population: Population, tree: int, agrees: Integers2D, patterns: Array) -> None:
    for word in range(len(agrees)):
        count = min(WORD, patterns.shape[1] - word * WORD)
        _trace(population, tree, agrees[word], word * WORD, count, patterns)


@helper
def _share_step(population: Population, split: int, ours: int, credits: Floats) -> None:
    """What each player on the path earns of a step of 1, for a row with the pattern ``ours``."""
    patterns, sizes = population.patterns, population.pattern_sizes
    weights = population.shapley_weights
    our_size = 0
    for place in range(len(credits)):
        our_size += (ours >> place) & 1
        credits[place] = 0.0
    loss = 0.0
    for at in range(population.pattern_start[split], population.pattern_start[split + 1]):
        theirs = patterns[np.uint64(at)]
        bits, size = theirs.bits, item(sizes, at)
        if bits & ours == 0:
            loss += theirs.fraction * weights[our_size, size]
            gain = theirs.fraction * weights[size, our_size]
            for place in range(len(credits)):
                credits[place] += gain * ((bits >> place) & 1)
    for place in range(len(credits)):
        credits[place] -= loss * ((ours >> place) & 1)


@kernel
def _fill_tables(population: Population) -> None:
    for split in range(len(population.steps)):
        step = population.steps[split]
        if step.table != _NO_TABLE:
            for ours in range(1 << step.n_players):
                start = step.table + ours * step.n_players
                _share_step(population, split, ours, part(population.tables, start, step.n_players))


@helper
def _credit_tree(
    population: Population, tree: int, count: int, patterns: Array, spare: Floats, sums: Floats2D
) -> None:
    splits, steps, tables = population.splits, population.steps, population.tables
    heights, root = population.heights, population.tree_start[tree]
    first, last = population.split_start[tree], population.split_start[tree + 1]
    # For a single row, the time goes on waiting for table entries.
    for at in range(first, last):
        step: Any = steps[np.uint64(at)]
        ours = item(patterns, (splits[np.uint64(at)].left - root) * patterns.shape[1])
        prefetch(tables, step.table + ours * step.n_players)
        prefetch(tables, step.table + (ours + 1) * step.n_players - 1)
    for at in range(first, last):
        step = steps[np.uint64(at)]
        table, n_players = step.table, step.n_players
        slots = part(population.path_slots, step.first_slot, n_players)
        left = (splits[np.uint64(at)].left - root) * patterns.shape[1]
        for row in range(count):
            ours = item(patterns, left + row)
            if table == _NO_TABLE:
                credits = part(spare, 0, n_players)
                _share_step(population, at, ours, credits)
            else:
                credits = part(tables, table + ours * n_players, n_players)
            for output in range(heights.shape[1]):
                height = item(heights, at * heights.shape[1] + output)
                for place in range(n_players):
                    slot = row * sums.shape[1] + item(slots, place) + output
                    set_item(sums, slot, item(sums, slot) + height * item(credits, place))


@kernel
def _compare(
    population: Population,
    agrees: Integers2D,
    patterns: Integers2D,
    spare: Floats,
    sums: Floats2D,
    out: Floats2D,
) -> None:
    for word in range(len(agrees)):
        count = min(WORD, len(out) - word * WORD)
        for at in range(sums.size):
            set_item(sums, at, 0.0)
        for tree in range(len(population.tree_start) - 1):
            _trace(population, tree, agrees[word], 0, count, patterns)
            _credit_tree(population, tree, count, patterns, spare, sums)
        for row in range(count):
            for transfer in population.transfers:
                out[word * WORD + row, transfer.cell] += transfer.weight * sums[row, transfer.slot]
