"""Links rows that agree on many columns far more often than chance: one account's snapshots.

This is record linkage (Fellegi and Sunter, 1969). Suppose that a linked row repeats its partner's
value in column j with probability m[j], and otherwise draws a value at random. Then a pair of rows
has the likelihood ratio

    product over j of (1 - m[j] + m[j] * agrees[j] / frequency of that value)

against independent rows and columns. An independent pair exceeds T with probability under 1 / T.

Real columns are correlated, so a high ratio alone proves little. A few probe rows are therefore
compared with all rows first. The table has links only if many probes have a few partners that are
separated from all other rows by a gap in the score. Those partners give m. The remaining pairs are
then proposed by hashing random subsets of columns.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from hornbeam.rules.elementary import mix
from hornbeam.runtime.arrays import Array, Integers
from hornbeam.runtime.jit import helper, kernel

Ranks = Annotated[Array, np.int32, 2]
Weights = Annotated[Array, np.float32, 2]

MAX_UNIT_ROWS = 200
# Numbers agree if their ranks differ by at most this share of the rows. Above 0, it finds copies
# to which noise was added.
_RANK_TOLERANCES = (0.0, 0.01, 0.04)
_SCREENING_ROWS = 50_000
_PROBE_COUNT = 80
_MIN_SCORE_GAP = 4.0
_LINKING_PASSES = 16
_COMPARED_PREDECESSORS = 3
_FALSE_LINKS_PER_ROW = 0.01
MIN_LINKED_SHARE = 0.12
_MIN_UNIT_COUNT = 30


@dataclass(frozen=True)
class RankedTable:
    """A table as ranks, so that the scale of a column does not matter.

    Attributes:
        ranks: Shape (columns, rows). Twice the mean rank of the cell's value in its column.
        frequencies: Shape (columns, rows). The probability that another row has the same value.
        is_ordered: Shape (columns,). Whether close ranks mean close values.
    """

    ranks: Ranks
    frequencies: Weights
    is_ordered: Array

    @classmethod
    def from_columns(cls, columns: Sequence[Array], is_ordered: Array) -> "RankedTable":
        row_count = len(columns[0])
        ranks = np.empty((len(columns), row_count), np.int32)
        frequencies = np.empty(ranks.shape, np.float32)
        for index, values in enumerate(columns):
            _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
            ranks[index] = (2 * counts.cumsum() - counts)[inverse]
            frequencies[index] = (np.maximum(counts - 1, 1) / max(row_count - 1, 1))[inverse]
        return cls(ranks, frequencies, is_ordered)

    def get_tolerances(self, tolerance: float) -> tuple[Array, Array]:
        """For each column, the largest difference of agreeing ranks, and its least probability."""
        shares = (2 * tolerance * self.is_ordered).astype(np.float32)
        return (self.ranks.shape[1] * shares).astype(np.int32), shares


@dataclass(frozen=True)
class _Links:
    """``pairs`` has shape (2, links) and holds rows. ``scores`` are log likelihood ratios."""

    pairs: Integers
    scores: Array


@helper
def _score_pair(ranks: Ranks, gains: Weights, tolerances: Array, row: int, other: int) -> float:
    score = np.float32(0)
    for column in range(ranks.shape[1]):
        agrees = abs(ranks[row, column] - ranks[other, column]) <= tolerances[column]
        score += gains[row, column] * agrees
    return float(score)


@kernel
def _find_partners(
    ranks: Ranks,
    gains: Weights,
    information: Weights,
    tolerances: Array,
    column_order: Integers,
    key_information: float,
    seed: int,
    last_rows: Integers,
    predecessors: Integers,
    partners: Integers,
    scores: Array,
) -> None:
    """Find for each row the most similar of the last few rows with the same hash key.

    The key takes columns in ``column_order`` until their ``information`` reaches
    ``key_information``. ``last_rows`` is the hash table: a power of two of entries, all -1.
    """
    for row in range(len(ranks)):
        key, total = seed, 0.0
        for column in column_order:
            value = int(ranks[row, column])
            if tolerances[column]:
                width = 4 * tolerances[column]
                value = (value + (mix(seed, column) & 0xFFFFFFFF)) // width
            key = mix(key, value)
            total += information[row, column]
            if total >= key_information:
                break
        slot = key & (len(last_rows) - 1)
        other = predecessors[row] = last_rows[slot]
        last_rows[slot] = row
        partners[row], scores[row] = -1, 0
        for _ in range(_COMPARED_PREDECESSORS):
            if other < 0:
                break
            score = _score_pair(ranks, gains, tolerances, row, other)
            if score > scores[row]:
                partners[row], scores[row] = other, score
            other = predecessors[other]


@kernel
def _score_probes(
    ranks: Ranks, gains: Weights, tolerances: Array, probes: Integers, scores: Weights
) -> None:
    """Add to ``scores[probe, row]`` the ``gains[column, probe]`` of the columns that agree."""
    for probe in range(len(probes)):
        for column in range(len(ranks)):
            low = np.int32(ranks[column, probes[probe]] - tolerances[column])
            high = np.int32(ranks[column, probes[probe]] + tolerances[column])
            gain = gains[column, probe]
            for row in range(ranks.shape[1]):
                agrees = (ranks[column, row] >= low) & (ranks[column, row] <= high)
                scores[probe, row] += gain if agrees else np.float32(0)


def _find_links(table: RankedTable, tolerance: float, repeat_rates: Array) -> _Links:
    """``repeat_rates`` is m, shape (columns,). Columns with a high one lead the hash keys."""
    ranks, frequencies = table.ranks.T.copy(), table.frequencies.T.copy()
    row_count, (tolerances, shares) = len(ranks), table.get_tolerances(tolerance)
    odds = (repeat_rates / (1 - repeat_rates)).astype(np.float32)
    gains = np.log1p(odds / np.maximum(frequencies, shares))
    information = -np.log(np.maximum(frequencies, 2 * shares))
    base_score, generator = np.log1p(-repeat_rates).sum(), np.random.default_rng(0)
    last_rows = np.empty(4 << row_count.bit_length(), np.int64)
    predecessors, partners = np.empty((2, row_count), np.int64)
    scores, pairs, pair_scores = np.empty(row_count, np.float32), [], []
    for index in range(_LINKING_PASSES):
        order = np.argsort(generator.exponential(size=len(odds)) / odds)
        key_information = math.log(row_count / (3, 40)[index % 2])
        last_rows[:] = -1
        _find_partners(
            ranks, gains, information, tolerances, order, key_information, index,
            last_rows, predecessors, partners, scores,
        )  # fmt: skip
        rows = np.flatnonzero(scores + base_score >= _get_min_score(row_count))
        pairs.append(np.array([rows, partners[rows]]))
        pair_scores.append(scores[rows] + base_score)
    return _Links(np.hstack(pairs), np.concatenate(pair_scores))


def _get_min_score(row_count: int) -> float:
    return math.log(row_count / _FALSE_LINKS_PER_ROW)


def get_max_unit_rows(row_count: int) -> int:
    return min(MAX_UNIT_ROWS, row_count // _MIN_UNIT_COUNT)


def _screen(sample: RankedTable, tolerance: float) -> Array | None:
    """Estimate m from the partners of probe rows. None if too few probes have any."""
    row_count, (tolerances, shares) = sample.ranks.shape[1], sample.get_tolerances(tolerance)
    probes = np.random.default_rng(0).choice(row_count, _PROBE_COUNT, replace=False)
    frequencies = np.maximum(sample.frequencies[:, probes], shares[:, None])
    scores = np.zeros((_PROBE_COUNT, row_count), np.float32)
    _score_probes(sample.ranks, np.log1p(1 / frequencies, order="C"), tolerances, probes, scores)
    scores[np.arange(_PROBE_COUNT), probes] = 0
    best_count = 2 * get_max_unit_rows(row_count)
    best = -np.sort(np.partition(-scores, best_count, axis=1)[:, :best_count], axis=1)
    inside, outside, background = best[:, :-1], best[:, 1:], best[:, -1:]
    is_gap = inside - outside >= np.maximum(_MIN_SCORE_GAP, outside - background)
    is_gap &= inside >= _get_min_score(row_count)
    has_partners = is_gap[:, : best_count // 2].any(axis=1)
    if has_partners.mean() < MIN_LINKED_SHARE:
        return None
    min_scores = np.where(is_gap, inside, np.inf).min(axis=1, keepdims=True)
    probe, partner = np.nonzero(scores >= min_scores)
    differences = abs(sample.ranks[:, probes[probe]] - sample.ranks[:, partner])
    agreement = np.mean(differences <= tolerances[:, None], axis=1)
    chance = frequencies[:, probe].mean(axis=1)
    rates = np.clip((agreement - chance) / np.maximum(1 - chance, 1e-6), 0.02, 0.95)
    # Correlated columns give some rows a close neighbour, but it agrees in fewer columns.
    return None if tolerance and has_partners.mean() + np.median(rates) < 1 else rates


def find_first_rows(labels: Array) -> Integers:
    """For each row, the first row with the same label."""
    _, first_rows, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first_rows[inverse]


def label_components(pairs: Integers, row_count: int) -> tuple[Integers, Integers]:
    """Each row's connected component, and the number of rows in it."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(row_count, row_count))
    labels = csgraph.connected_components(graph, directed=False)[1]
    return labels, np.bincount(labels)[labels]


def _select_pairs(links: _Links, known_pairs: Integers, row_count: int) -> Integers:
    """Add to ``known_pairs`` the links above the lowest score that leaves the components small.

    Correlated columns raise the scores of unrelated rows, which then chain into large components.
    """
    max_rows = get_max_unit_rows(row_count)
    for factor in (1, 1.5, 2.25, 3.4, 5):
        is_strong = links.scores >= factor * _get_min_score(row_count)
        pairs = np.hstack([known_pairs, links.pairs[:, is_strong]])
        _, sizes = label_components(pairs, row_count)
        if np.count_nonzero(sizes > max_rows) <= 0.1 * np.count_nonzero(sizes > 1):
            return pairs[:, sizes[pairs[0]] <= max_rows]
    return known_pairs


def link_rows(columns: Sequence[Array], is_ordered: Array) -> Integers | None:
    """For each row, the first row that it is linked to. None if the table has no links.

    ``is_ordered`` says for each of ``columns`` whether close values are similar.
    """
    row_count = len(columns[0])
    rows = np.random.default_rng(0).choice(row_count, min(row_count, _SCREENING_ROWS), False)
    sample = RankedTable.from_columns([values[rows] for values in columns], is_ordered)
    tolerances = _RANK_TOLERANCES if is_ordered.any() else _RANK_TOLERANCES[:1]
    screened = [(tolerance, _screen(sample, tolerance)) for tolerance in tolerances]
    if not (found := [(tolerance, rates) for tolerance, rates in screened if rates is not None]):
        return None
    table, pairs = RankedTable.from_columns(columns, is_ordered), np.empty((2, 0), np.int64)
    for tolerance, rates in found:
        pairs = _select_pairs(_find_links(table, tolerance, rates), pairs, row_count)
    labels, _ = label_components(pairs, row_count)
    return find_first_rows(labels)
