"""The splits of a forest with what lies above each, and the rows that agree with them."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from hornbeam.data.columns import UNSEEN
from hornbeam.data.table import SparseTable, Table, read_feature
from hornbeam.errors import ParameterError
from hornbeam.explain.players import Players
from hornbeam.model.forest import LEAF, Forest
from hornbeam.rules.routing import goes_left
from hornbeam.runtime.arrays import Array, Floats, Integers, Integers2D, records, starts_of
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.memory import item, part
from hornbeam.runtime.vectors import lane_bits, load, maximum, minimum

WORD = 64  # rows whose answers share one integer
# Plans and scratch memory grow with the number of splits times the depth.
MAX_DEPTH = 1024
_CHUNK_CELLS = 1 << 18
_SHORT_LIST = 12
_MOST_WORDS_A_CODE = 16

# Nodes count from the start of the forest. ``previous`` is the node just below the nearest split
# above on the same player, or the root. ``slot`` is where the player's value is summed.
SPLIT = records(node=np.int32, left=np.int32, right=np.int32, previous=np.int32, slot=np.int32)
# A long list of category codes is also kept as ``n_words`` of bits, bit 0 standing for `UNSEEN`.
TEST = records(
    threshold=np.float64,
    first_exception=np.int64,
    first_word=np.int64,
    n_exceptions=np.int32,
    n_words=np.int32,
    feature=np.int32,
    missing_left=np.bool_,
)
Splits = Annotated[Array, SPLIT, 1]


class Paths:
    """Tree ``t`` has the splits ``split_start[t]:split_start[t + 1]``, parents first.

    ``n_players`` counts the distinct players from the root to each split, its own included.
    ``heights`` are the values of the rightmost leaf on a split's left, less those on its right:
    a tree is its own rightmost leaf plus the height of every split at which a row turns left.
    """

    def __init__(self, forest: Forest, players: Players) -> None:
        self.forest, self.players = forest, players
        nodes = np.flatnonzero(forest.feature != LEAF)
        self.split_start = np.searchsorted(nodes, forest.tree_start)
        self.tree = forest.tree_of_nodes()[nodes]
        self.player = players.of_feature[forest.feature[nodes]]
        self.largest_tree = int(np.diff(forest.tree_start).max(initial=1))

        root = forest.tree_start[self.tree]
        self.splits = splits = np.zeros(len(nodes), SPLIT)
        splits["node"], splits["previous"] = nodes, root
        splits["left"], splits["right"] = root + forest.left[nodes], root + forest.right[nodes]
        self.split_above = np.full(len(forest.feature), -1)
        for side in ("left", "right"):
            self.split_above[splits[side]] = np.arange(len(nodes))
        self.depth = _compute_depth(self.split_above[nodes])
        if self.depth > MAX_DEPTH:
            raise ParameterError(
                f"SHAP values support trees of depth at most {MAX_DEPTH}, "
                f"but the model has a tree of depth {self.depth}"
            )
        for below, above, edge in self.ancestors():
            nearest = self.player[below] == self.player[above]
            nearest &= splits["previous"][below] == root[below]
            splits["previous"][below[nearest]] = edge[nearest]
        self.opens_player = splits["previous"] == root
        self.n_players = self.opens_player.astype(np.int64)
        for below, above, _ in self.ancestors():
            self.n_players[below] += self.opens_player[above]
        splits["slot"], self.slot_player, self.slot_output = self.slots(self.player, self.tree)
        self.heights = _heights(splits, forest.value)

        self.tests = tests = np.zeros(len(nodes), TEST)
        used, tests["feature"] = np.unique(forest.feature[nodes], return_inverse=True)
        self.used_features = used.astype(np.int64)
        tests["threshold"] = forest.threshold[nodes]
        tests["missing_left"] = forest.missing_left[nodes]
        tests["first_exception"] = forest.exception_start[nodes]
        tests["n_exceptions"] = np.diff(forest.exception_start)[nodes]
        self._code_bits, word_start = _pack_codes(forest)
        tests["first_word"], tests["n_words"] = word_start[nodes], np.diff(word_start)[nodes]

    def ancestors(self) -> Iterator[tuple[Array, Array, Array]]:
        """One level up at a time: splits, the split above each, and its child on the way down."""
        nodes = self.splits["node"]
        below, edge = np.arange(len(nodes)), nodes
        while (inside := self.split_above[edge] >= 0).any():
            below, edge = below[inside], edge[inside]
            above = self.split_above[edge]
            yield below, above, edge
            edge = nodes[above]

    def slots(self, keys: Array, trees: Array) -> tuple[Array, Array, Array]:
        """Give each distinct key a slot for every output that its trees add to.

        Returns the first slot of each entry, and the key and output of each slot.
        """
        n_outputs, width = self.forest.n_outputs, self.forest.value.shape[1]
        distinct, position = np.unique(
            keys * n_outputs + self.forest.tree_output[trees], return_inverse=True
        )
        key, output = np.divmod((distinct[:, None] + np.arange(width)).ravel(), n_outputs)
        return position * width, key, output

    def chunk_rows(self, cells: int = _CHUNK_CELLS) -> int:
        """How many rows to route at once, so that no array much exceeds ``cells`` items."""
        per_word = max(len(self.forest.feature), WORD * len(self.used_features), WORD * WORD)
        return WORD * max(1, cells // per_word)

    def route(self, table: Table, start: int, stop: int) -> Integers2D:
        """Bit ``row % WORD`` of ``agrees[row // WORD, node]`` says whether a row passes every test
        that the player of the node's parent sets on the way to the node."""
        features = self.used_features
        if isinstance(table, SparseTable):
            table = table.block(start, stop, features)
            features, start, stop = np.arange(len(features)), 0, stop - start
        agrees = np.full((-((start - stop) // WORD), len(self.forest.feature)), -1, np.int64)
        cells = np.zeros(len(features) * WORD)
        model = self.splits, self.tests, self.forest.exceptions, self._code_bits
        _route(*model, table.layout, features, start, stop, cells, agrees)
        return agrees


def _compute_depth(parents: Integers) -> int:
    """The most splits on one path, by pointer jumping. A root's entry of ``parents`` is -1."""
    ancestors, depths = np.append(parents, -1), np.append(np.ones(len(parents), np.int64), 0)
    while (ancestors >= 0).any():
        ancestors, depths = ancestors[ancestors], depths + depths[ancestors]
    return int(depths.max())


def _heights(splits: Splits, values: Array) -> Array:
    leaf = np.arange(len(values))
    leaf[splits["node"]] = splits["right"]
    while (leaf[leaf] != leaf).any():
        leaf = leaf[leaf]
    return values[leaf[splits["left"]]] - values[leaf[splits["right"]]]


def _pack_codes(forest: Forest) -> tuple[Integers, Integers]:
    """Words of bits, and where each node's begin. Short or thinly spread lists get none."""
    counts, codes = np.diff(forest.exception_start), forest.exceptions
    owner = np.repeat(np.arange(len(counts)), counts)
    fits = (codes == np.floor(codes)) & (codes >= UNSEEN)
    fits &= codes < counts[owner] * _MOST_WORDS_A_CODE * WORD
    is_packed = counts > _SHORT_LIST
    is_packed[owner[~fits]] = False
    packed = is_packed[owner]
    word, bit = np.divmod((codes[packed] - UNSEEN).astype(np.int64), WORD)
    n_words = np.zeros(len(counts), np.int64)
    np.maximum.at(n_words, owner[packed], word + 1)
    starts = starts_of(n_words)
    bits = np.zeros(starts[-1], np.int64)
    np.bitwise_or.at(bits, starts[owner[packed]] + word, 1 << bit)
    return bits, starts


@helper
def _listed_rows(
    test: Any, values: Floats, count: int, exceptions: Floats, code_bits: Integers
) -> int:
    listed = 0
    if test.n_words:
        first, last_code = test.first_word, test.n_words * WORD - 1 + UNSEEN
        for row in range(count):
            value = item(values, row)
            code = int(minimum(maximum(value, UNSEEN), last_code))
            word, bit = (code - int(UNSEEN)) // WORD, (code - int(UNSEEN)) % WORD
            listed |= ((item(code_bits, first + word) >> bit) & (code == value)) << row
    else:
        for at in range(test.first_exception, test.first_exception + test.n_exceptions):
            listed |= lane_bits(load(values, 0, WORD) == item(exceptions, at))
    return listed


@kernel
def _route(
    splits: Splits,
    tests: Array,
    exceptions: Floats,
    code_bits: Integers,
    layout: Integers2D,
    features: Integers,
    start: int,
    stop: int,
    cells: Floats,
    agrees: Integers2D,
) -> None:
    for word in range(len(agrees)):
        first = start + word * WORD
        count = min(WORD, stop - first)
        for at in range(len(features)):
            read_feature(layout, features[at], first, count, part(cells, at * WORD, WORD))
        for at in range(len(splits)):
            split, test = splits[at], tests[at]
            values = part(cells, test.feature * WORD, WORD)
            listed = _listed_rows(test, values, count, exceptions, code_bits)
            threshold, missing_left = test.threshold, test.missing_left
            to_left = 0
            for row in range(count):
                is_exception = (listed >> row) & 1 == 1
                to_left |= (
                    goes_left(item(values, row), threshold, missing_left, is_exception) << row
                )
            so_far = agrees[word, split.previous]
            agrees[word, split.left] = so_far & to_left
            agrees[word, split.right] = so_far & ~to_left
