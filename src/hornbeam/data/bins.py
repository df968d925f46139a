"""The bins of every feature.

A numeric feature has its ordered bins, then one for NaN, then one for each special value.
A category has one bin for each common level, then NaN, the rare levels together, and unseen ones.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hornbeam.data.batches.summaries import Summaries, Tally
from hornbeam.data.batches.table import AnyTable, BatchTable
from hornbeam.data.columns import UNSEEN, Column
from hornbeam.data.edges import choose_edges, sorted_numbers, sparse_edges
from hornbeam.data.joining import renumbered
from hornbeam.data.schema import Schema
from hornbeam.data.table import DenseTable, SparseTable, Table
from hornbeam.runtime.arrays import Array, Floats, Integers, starts_of
from hornbeam.runtime.peers import ALONE, Peers
from hornbeam.runtime.threads import parallel_map

BYTE_BINS = 256
_SAMPLE_ROWS = 200_000
# A wider table in batches is sketched in several passes, so that its sample fits in memory.
_CELLS_A_PASS = 1 << 26
_CELLS_A_COPY = 1 << 17
_NO_VALUES = np.empty(0)
_AFTER_EDGES = np.array([np.inf, np.nan])
_DERIVED = Column("derived")


@dataclass(frozen=True, eq=False)
class Bins:
    """Feature ``f`` has the bins ``start[f]:start[f + 1]``, and NaN in its bin ``missing[f]``.

    ``values`` holds the upper edge of an ordered bin (infinity for the last), and for any other
    bin the value that it stands for. ``levels`` counts a category's levels; it is -1 for a number.
    """

    start: Integers
    values: Floats
    missing: Integers
    levels: Integers

    @property
    def counts(self) -> Integers:
        return np.diff(self.start)

    @property
    def ordered(self) -> Integers:
        return np.where(self.levels < 0, self.missing, 0)

    def of(self, feature: int) -> Floats:
        return self.values[self.start[feature] : self.start[feature + 1]]

    def category_lookup(self, feature: int) -> Array:
        """The bin of each code, then those of NaN and of `UNSEEN`."""
        missing = self.missing[feature]
        lookup = np.full(self.levels[feature] + 2, missing + 1, np.uint32)
        lookup[self.of(feature)[:missing].astype(np.intp)] = np.arange(missing)
        lookup[-2:] = missing, missing + 2
        return lookup


class _Columns:
    """The weighted values of a table in memory, as `Summaries` gives those of any other."""

    def __init__(
        self, table: Table, weights: Floats | None, sample: Integers | None, threads: int
    ) -> None:
        self._total_weight = table.n_rows if weights is None else float(weights.sum())
        self._whole = self._sample = table, weights
        if sample is not None:
            self._sample = (
                _gather(table, sample, threads),
                None if weights is None else weights[sample],
            )

    def sampled(self, feature: int) -> tuple[Array, Floats | None]:
        return _weighted_column(*self._sample, self._total_weight, feature)

    def whole(self, feature: int) -> tuple[Array, Floats | None]:
        return _weighted_column(*self._whole, self._total_weight, feature)


def _gather(table: Table, rows: Integers, threads: int) -> Table:
    """Some rows, with each column in one piece."""
    if not isinstance(table, DenseTable):
        return table.take(rows)
    if not isinstance(table.columns, np.ndarray):
        columns = parallel_map(lambda column: column[rows], table.columns, threads)
        return DenseTable(columns, len(rows))
    matrix, step = table.columns.T, max(256, _CELLS_A_COPY // table.n_features)
    gathered = np.empty((table.n_features, len(rows)), matrix.dtype)

    def copy(first: int) -> None:
        gathered[:, first : first + step] = matrix[rows[first : first + step]].T

    parallel_map(copy, range(0, len(rows), step), threads)
    return DenseTable(gathered, len(rows))


def _weighted_column(
    table: Table, weights: Floats | None, total_weight: float, feature: int
) -> tuple[Array, Floats | None]:
    """A sparse column's absent entries count as one value with all their weight."""
    if not isinstance(table, SparseTable):
        return table.column(feature), weights
    rows, values = table.stored(feature)
    if len(rows) == table.n_rows:
        return values, None if weights is None else weights[rows]
    with_absent = np.concatenate([values, table.absent[feature : feature + 1]])
    masses = np.ones(len(with_absent))
    if weights is None:
        masses[-1] = table.n_rows - len(rows)
    else:
        masses[:-1] = weights[rows]
        masses[-1] = max(total_weight - masses[:-1].sum(), 0)
    return with_absent, masses


def _common_levels(codes: Array, weights: Floats | None, least_weight: float) -> Floats:
    totals = np.bincount((np.fmax(codes, UNSEEN) - UNSEEN).astype(np.intp), weights)[1:]
    return np.flatnonzero((totals > 0) & (totals >= least_weight)).astype(np.float64)


def _sample_rows(n_rows: int, size: int) -> Integers | None:
    """One row from each of ``size`` equal stretches of a table; None if it is not that long."""
    if n_rows <= size:
        return None
    rows = np.arange(0, n_rows, n_rows / size)
    rows = rows + np.random.default_rng(0).random(len(rows)) * rows[1]
    return np.minimum(rows.astype(np.intp), n_rows - 1)


def _own_rows(sample: Integers | None, n_rows: int, positions: Integers | None) -> Integers:
    """Which of a worker's rows are in a sample of the whole table."""
    if sample is None or not n_rows:
        return np.arange(n_rows)
    if positions is None:
        return sample
    rows = np.minimum(positions.searchsorted(sample), n_rows - 1)
    return rows[positions[rows] == sample]


def _numeric_edges(
    values: tuple[Array, Floats | None], special: Floats, max_bins: int
) -> tuple[Floats, int]:
    edges, distinct = choose_edges(*sorted_numbers(*values, special), max_bins)
    # Giving up a few quantiles keeps a column with special values in one byte.
    if distinct > max_bins and BYTE_BINS - len(special) <= max_bins < BYTE_BINS:
        edges, _ = choose_edges(*sorted_numbers(*values, special), BYTE_BINS - 1 - len(special))
    return edges, distinct


def _plain_sparse_edges(
    table: SparseTable, budgets: Integers, threads: int
) -> Iterator[tuple[Floats, int]]:
    """Every feature's edges and count of values. A call for each would outlast its entries."""
    step = max(1, _CELLS_A_COPY * table.n_features // max(1, table.by_column.nnz))
    spans = [slice(first, first + step) for first in range(0, table.n_features, step)]
    found = parallel_map(lambda span: sparse_edges(table, span, budgets), spans, threads)
    return itertools.chain.from_iterable(found)


def find_bins(
    schema: Schema,
    table: AnyTable,
    weights: Floats | None,
    budgets: Integers,
    least_level_weight: Floats,
    threads: int,
    peers: Peers = ALONE,
    positions: Integers | None = None,
) -> tuple[Bins, Array]:
    """The bins, and a mask of the numeric features that have more values than bins.

    Feature ``f`` gets up to ``budgets[f]`` ordered bins or, if it is a category, a bin for each
    level with ``least_level_weight[f]``. Where ``peers`` hold other rows, ``positions`` gives the
    order of all.
    """
    columns = [*schema.columns, *[_DERIVED] * len(schema.derived)]
    n_rows, size = sum(peers.gather(table.n_rows)), max(_SAMPLE_ROWS, 8 * int(budgets.max()))
    is_sparse = isinstance(table, SparseTable) and peers.size == 1
    sample = None if is_sparse else _sample_rows(n_rows, size)
    values: list[Floats] = [_NO_VALUES] * len(columns)
    missing, coarse = np.empty(len(columns), np.int64), np.zeros(len(columns), bool)

    def keep(feature: int, edges: Floats, distinct: int, special: Floats) -> None:
        coarse[feature] = distinct > len(edges) + 1
        values[feature] = np.concatenate([edges, _AFTER_EDGES, special])
        missing[feature] = len(edges) + 1

    def find(source: _Columns | Summaries, feature: int) -> None:
        if columns[feature].kind == "category":
            levels = _common_levels(*source.whole(feature), least_level_weight[feature])
            values[feature] = np.concatenate([levels, [np.nan, np.nan, UNSEEN]])
            missing[feature] = len(levels)
            return
        special, budget = columns[feature].encoded_special_values, int(budgets[feature])
        edges, distinct = _numeric_edges(source.sampled(feature), special, budget)
        # Every value gets a bin, so none may be missed.
        if sample is not None and distinct <= budget:
            edges, distinct = _numeric_edges(source.whole(feature), special, budget)
        keep(feature, edges, distinct, special)

    def find_each(source: _Columns | Summaries, features: Sequence[int]) -> None:
        long_columns = n_rows > 10_000 and not is_sparse
        parallel_map(
            lambda feature: find(source, feature), features, threads if long_columns else 1
        )

    if not isinstance(table, BatchTable) and peers.size == 1:
        left: Sequence[int] = range(len(columns))
        if isinstance(table, SparseTable) and weights is None:
            for feature, found in enumerate(_plain_sparse_edges(table, budgets, threads)):
                if columns[feature].passes_through:
                    keep(feature, *found, _NO_VALUES)
            left = [at for at in left if not columns[at].passes_through]
        find_each(_Columns(table, weights, sample, threads), left)
    else:
        ranks = None if positions is None or sample is None else renumbered(positions, peers)
        own, step = _own_rows(sample, table.n_rows, ranks), _CELLS_A_PASS // min(n_rows, size)
        for first in range(0, len(columns), step):
            features = range(len(columns))[first : first + step]
            tallies = {at: Tally(columns[at], budgets[at], sample is not None) for at in features}
            find_each(Summaries(table, weights, own, tallies, peers, threads), features)
    levels = [len(column.categories) if column.kind == "category" else -1 for column in columns]
    start = starts_of([len(each) for each in values])
    return Bins(start, np.concatenate(values), missing, np.array(levels)), coarse
