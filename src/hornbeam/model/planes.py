"""Turns every split of a forest into one test on one byte: right if ``byte & mask > cut``.

A *channel* finds the bin of a feature's value among some sorted cuts, and writes bytes, one to each
of its *planes*. Each feature has a channel for its plain thresholds: a plane holds the bin, within
a window of `WINDOW` cuts, and has its top bit set for a missing value. Splits that list values are
answered ahead for every bin, in a table with one bit for each split.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.model.forest import LEAF, Forest
from hornbeam.runtime.arrays import (
    Array,
    Floats,
    Indices,
    Integers,
    aligned_zeros,
    records,
    starts_of,
)
from hornbeam.runtime.jit import helper
from hornbeam.runtime.struct import Struct

WINDOW = 127
MISSING_BIT = 128
FAN_OUT = 16
PLANES_PER_WORD = 4
NO_TABLE = -1
_WORD_BITS = 8 * PLANES_PER_WORD
# A table has a bit for each pair of a list and a bin. This keeps it linear in the size of a model.
_LISTS_PER_CHANNEL = 256

CHANNEL = records(
    feature=np.int64,
    n_cuts=np.int64,
    root=np.int64,
    n_root_cuts=np.int64,
    depth=np.int64,
    first_bin=np.int64,
    first_plane=np.int64,
    n_planes=np.int64,
    table=np.int64,
)
Channels = Annotated[Array, CHANNEL, 1]


class Planes(Struct):
    """Feature ``f`` has the channels ``channel_start[f]:channel_start[f + 1]``.

    A channel's cuts are a search tree that starts at ``cuts[root]``. Node ``n`` holds `FAN_OUT`
    cuts, and a value above ``k`` of them goes on to node ``n * FAN_OUT + 1 + k``. After ``depth``
    steps the node is ``first_bin`` plus the bin.

    From ``words[table]`` on, each `PLANES_PER_WORD` planes have a word for each bin and for NaN.
    """

    channels: Channels
    channel_start: Integers
    cuts: Floats
    words: Indices
    n_planes: int


@dataclass(frozen=True)
class ByteTests:
    """The test of each node. A leaf has zeros."""

    plane: Array
    mask: Array
    cut: Array


@helper
def goes_right(byte: Any, mask: Any, cut: Any) -> Any:
    """For one byte, or a vector of them."""
    return byte & mask > cut


def ragged_range(counts: Array) -> tuple[Array, Array]:
    """For ranges of these lengths laid end to end: each item's range, and its place in it."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - starts_of(counts)[owner]


def place_among_equals(ordered: Array) -> Array:
    """For each item of a sorted array, how many equal ones precede it."""
    return np.arange(len(ordered)) - np.searchsorted(ordered, ordered)


def _distinct_lists(forest: Forest, nodes: Array) -> tuple[Array, Array]:
    """One node for each distinct test, in order of feature, and which of them each node has."""
    listed, seen = forest.exceptions.tobytes(), dict[bytes, int]()
    starts, stops = (8 * forest.exception_start[nodes + step] for step in (0, 1))
    spans = zip(starts.tolist(), stops.tolist(), strict=True)
    lists = [seen.setdefault(listed[start:stop], len(seen)) for start, stop in spans]
    keys = np.array(
        [lists, forest.missing_left[nodes], forest.threshold[nodes], forest.feature[nodes]]
    )
    order = np.lexsort(keys)
    is_new = np.ones(len(nodes), bool)
    is_new[1:] = (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0)
    which = np.empty(len(nodes), np.int64)
    which[order] = np.cumsum(is_new) - 1
    return nodes[order[is_new]], which


def _search_trees(channels: Channels, channel: Array, values: Array) -> Floats:
    """Lay out the cuts, given in order of channel and value, and note where in ``channels``."""
    n_cuts = channels["n_cuts"] = np.bincount(channel, minlength=len(channels))
    spans = FAN_OUT ** np.arange(12)
    first_node = (spans - 1) // (FAN_OUT - 1)
    depth = channels["depth"] = np.searchsorted(spans, n_cuts, "right")
    roots = FAN_OUT * starts_of(first_node[depth - 1] + n_cuts // FAN_OUT + 1)
    channels["root"], channels["first_bin"] = roots[:-1], first_node[depth]
    channels["n_root_cuts"] = n_cuts // spans[depth - 1]
    cuts = aligned_zeros((roots[-1],), np.float64)
    cuts[:] = np.inf
    level, ordinal = depth[channel] - 1, place_among_equals(channel) + 1
    while len(values):
        cuts[roots[channel] + FAN_OUT * first_node[level] + ordinal - 1] = values
        rises = ordinal % FAN_OUT == 0
        channel, values = channel[rises], values[rises]
        level, ordinal = level[rises] - 1, ordinal[rises] // FAN_OUT
    return cuts


def _add_cuts(channels: Channels, *groups: tuple[Array, Array]) -> tuple[Floats, list[Array]]:
    """The search trees over groups of (channel, value), and the bin of each of those values."""
    channel, values = (np.concatenate(each) for each in zip(*groups, strict=True))
    values, rank = np.unique(values, return_inverse=True)
    keys, which = np.unique(channel * len(values) + rank, return_inverse=True)
    channel, rank = np.divmod(keys, len(values))
    bins = np.split(place_among_equals(channel)[which], starts_of([len(g[0]) for g in groups])[1:])
    return _search_trees(channels, channel, values[rank]), bins


def _flip_from(size: int, *changes: tuple[Array, Array]) -> Indices:
    """Words in which each (position, bit) flips that bit from that position on."""
    words = np.zeros(size + 1, np.uint32)
    for positions, bits in changes:
        np.bitwise_xor.at(words, positions, bits)
    return np.bitwise_xor.accumulate(words, out=words)


def _listed_values(forest: Forest, schema: Schema, lists: Array) -> tuple[Array, Array, Array]:
    """Each value that these nodes list: which of them lists it, the value, and a cut just below.

    The two cuts give the value a bin to itself.
    """
    is_category = np.zeros(schema.n_features, bool)
    for index in schema.transformed_indexes:
        is_category[index] = schema.columns[index].kind == "category"
    owner, place = ragged_range(np.diff(forest.exception_start)[lists])
    listed = forest.exceptions[forest.exception_start[lists][owner] + place]
    with np.errstate(over="ignore"):
        below = np.nextafter(listed, -np.inf)
    below = np.where(is_category[forest.feature[lists]][owner], np.floor(below), below)
    return owner, listed, below


def _place_planes(channels: Channels, list_channel: Array) -> tuple[int, int]:
    """Note each channel's planes and table in ``channels``. Returns how many planes and words."""
    n_cuts = channels["n_cuts"]
    n_words = -(-np.bincount(list_channel, minlength=len(channels)) // _WORD_BITS)
    channels["n_planes"] = np.where(n_words, n_words * PLANES_PER_WORD, -(-n_cuts // WINDOW))
    first_plane, table = starts_of(channels["n_planes"]), starts_of(n_words * (n_cuts + 2))
    channels["first_plane"] = first_plane[:-1]
    channels["table"] = np.where(n_words, table[:-1], NO_TABLE)
    return first_plane[-1], table[-1]


def plan_planes(forest: Forest, schema: Schema) -> tuple[Planes, ByteTests]:
    list_sizes, is_split = np.diff(forest.exception_start), forest.feature != LEAF
    plain, listing = (np.flatnonzero(is_split & has) for has in (list_sizes == 0, list_sizes > 0))
    lists, list_of_node = _distinct_lists(forest, listing)
    group, bit = np.divmod(place_among_equals(forest.feature[lists]), _LISTS_PER_CHANNEL)

    features = forest.feature[np.concatenate([plain, lists])].astype(np.int64)
    groups = np.concatenate([np.zeros_like(plain), group + 1])
    keys, channel = np.unique(features << 32 | groups, return_inverse=True)
    plain_channel, list_channel = np.split(channel, [len(plain)])
    channels = np.zeros(len(keys), CHANNEL)
    channels["feature"] = keys >> 32

    owner, listed, below = _listed_values(forest, schema, lists)
    cuts, (plain_bin, list_bin, listed_bin, *_) = _add_cuts(
        channels,
        (plain_channel, forest.threshold[plain]),
        (list_channel, forest.threshold[lists]),
        (list_channel[owner], listed),
        (list_channel[owner], below),
    )
    n_planes, n_words = _place_planes(channels, list_channel)

    missing_bin = channels["n_cuts"][list_channel] + 1
    first_word = channels["table"][list_channel] + bit // _WORD_BITS * (missing_bin + 1)
    flag = (1 << bit % _WORD_BITS).astype(np.uint32)
    words = _flip_from(
        n_words,
        (first_word + list_bin + 1, flag),
        (first_word + missing_bin + ~forest.missing_left[lists], flag),
        (first_word[owner] + listed_bin, flag[owner]),
        (first_word[owner] + listed_bin + 1, flag[owner]),
    )

    first_plane = channels["first_plane"]
    plane, mask, cut = np.zeros((3, len(is_split)), np.int64)
    plane[plain], cut[plain] = first_plane[plain_channel] + plain_bin // WINDOW, plain_bin % WINDOW
    mask[plain] = np.where(forest.missing_left[plain], WINDOW, WINDOW | MISSING_BIT)
    plane[listing] = (first_plane[list_channel] + bit // 8)[list_of_node]
    mask[listing] = (1 << bit % 8)[list_of_node]
    planes = Planes(
        channels=channels,
        channel_start=starts_of(np.bincount(channels["feature"], minlength=schema.n_features)),
        cuts=cuts,
        words=words,
        n_planes=n_planes,
    )
    return planes, ByteTests(plane, mask, cut)
