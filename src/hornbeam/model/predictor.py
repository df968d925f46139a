"""Margins and leaves of encoded rows, from layouts of a forest that are derived on first use."""

import functools

import numpy as np

from hornbeam.data.rows import Entries
from hornbeam.data.schema import Schema
from hornbeam.data.table import DenseTable, Table
from hornbeam.model.blocks import score_blocks
from hornbeam.model.crowns import VALUE_LANES, Crowns, plan_crowns
from hornbeam.model.descent import plan_paths, score_rows, score_sparse_rows
from hornbeam.model.filling import BLOCK, Block, fill_dense, fill_sparse
from hornbeam.model.forest import Forest
from hornbeam.model.fusing import fuse_rounds
from hornbeam.model.planes import plan_planes
from hornbeam.runtime.arrays import Array, Bytes, Bytes2D, Floats, Floats2D, aligned_zeros
from hornbeam.runtime.threads import parallel_for

_NANOSECONDS_WORTH_A_THREAD = 250_000


class Predictor:
    """It holds nothing that a call changes, so threads may share it."""

    # Up to here, taking rows one by one costs less than setting up a block.
    few_rows = 32
    # How many times the usual number of rows it wants in a chunk.
    chunk_scale = 1

    def __init__(self, forest: Forest, schema: Schema) -> None:
        fused = fuse_rounds(forest)
        self._copies = forest.trees_per_round // fused.trees_per_round
        self._forest = forest = fused
        self.n_outputs, self._schema = forest.n_outputs, schema
        self._planes, self._tests = plan_planes(forest, schema)
        self._paths = plan_paths(forest, self._planes, self._tests)
        self._n_planes, self._n_trees = self._planes.n_planes, forest.n_trees
        per_tree = np.minimum(np.diff(forest.tree_start), 4000) / 400 + forest.value.shape[1] / 4
        self.nanoseconds_per_row = 1 + int(per_tree.sum()) + len(self._planes.channels)

    @functools.cached_property
    def _crowns(self) -> Crowns:
        return plan_crowns(self._forest, self._paths, self._tests)

    @functools.cached_property
    def _empty_row(self) -> Bytes2D:
        absent = np.nan if self._schema.absent_is_missing else 0.0
        return self._planes_of(np.full(self._schema.n_features, absent))[None]

    def _planes_of(self, row: Floats) -> Bytes:
        row_bytes = np.empty(self._n_planes, np.uint8)
        score_rows(self._paths, row[None], 0, 1.0, row_bytes, np.empty((1, self.n_outputs)))
        return row_bytes

    def _first(self, n_rounds: int | None) -> tuple[int, float]:
        """How many trees count, and the factor on their values."""
        if n_rounds is None:
            return self._n_trees, 1.0
        forest = self._forest
        scale = forest.n_rounds / n_rounds if forest.averaged and n_rounds else 1.0
        return n_rounds * forest.trees_per_round, scale

    def margins_of_rows(self, rows: Floats2D, n_rounds: int | None) -> Floats2D:
        """For up to about `few_rows`, given as a writable C-ordered matrix."""
        margins = np.empty((len(rows), self.n_outputs))
        n_trees, scale = self._first(n_rounds)
        score_rows(self._paths, rows, n_trees, scale, np.empty(self._n_planes, np.uint8), margins)
        return margins

    def margins_of_entries(self, entries: Entries, n_rounds: int | None) -> Floats2D | None:
        """For a few sparse rows. None if their entries are out of order or range."""
        margins = np.empty((len(entries[0]) - 1, self.n_outputs))
        n_trees, scale = self._first(n_rounds)
        row_bytes = self._empty_row.repeat(len(margins), 0)
        is_done = score_sparse_rows(self._paths, *entries, n_trees, scale, row_bytes, margins)
        return margins if is_done else None

    def margins(self, table: Table, n_rounds: int | None, threads: int) -> Floats2D:
        if isinstance(table, DenseTable) and table.n_rows <= self.few_rows:
            columns = np.asarray(table.columns, np.float64).reshape(table.n_features, table.n_rows)
            return self.margins_of_rows(columns.T.copy(), n_rounds)
        margins = np.empty((table.n_rows, self.n_outputs))
        self._score(table, n_rounds, threads, margins, np.empty((0, 0), np.int32))
        return margins

    def leaves(self, table: Table, n_rounds: int | None, threads: int) -> Array:
        leaves = np.empty((table.n_rows, self._first(n_rounds)[0]), np.int32)
        self._score(table, n_rounds, threads, np.empty((0, 0)), leaves)
        return leaves if self._copies == 1 else leaves.repeat(self._copies, axis=1)

    def _inputs(self, table: Table) -> tuple[int, dict[str, Array]]:
        """The task that reads a table, and the fields of `Block` that it needs."""
        if isinstance(table, DenseTable):
            return fill_dense.address, {"layout": table.layout}
        matrix = table.by_row
        return fill_sparse.address, {
            "row_start": np.ascontiguousarray(matrix.indptr, np.int64),
            "features": np.ascontiguousarray(matrix.indices, np.int64),
            "values": np.ascontiguousarray(matrix.data),
            "absent_bytes": self._planes_of(table.absent),
        }

    def _score(
        self, table: Table, n_rounds: int | None, threads: int, margins: Floats2D, leaves: Array
    ) -> None:
        crowns, (fill, inputs) = self._crowns, self._inputs(table)
        n_trees, scale = self._first(n_rounds)
        worthwhile = table.n_rows * self.nanoseconds_per_row // _NANOSECONDS_WORTH_A_THREAD
        parts = row_ranges(table.n_rows, min(threads, worthwhile))

        def score(index: int) -> None:
            # Lanes past the last row may hold anything, so the planes need no clearing.
            planes = np.empty((self._n_planes + 1) * BLOCK, np.uint8)
            planes = planes[-planes.ctypes.data % BLOCK :]
            sums = aligned_zeros(((self.n_outputs + VALUE_LANES) * BLOCK,), np.float64)
            rows = parts[index]
            block = Block(planes=self._planes, bytes=planes, stop=rows.stop, **inputs)
            score_blocks(crowns, block, fill, rows.start, n_trees, scale, sums, margins, leaves)

        parallel_for(score, len(parts), threads)


def row_ranges(n_rows: int, count: int) -> list[slice]:
    """At most ``count`` ranges, and at least one, of about the same number of whole blocks."""
    size = BLOCK * max(1, -(-n_rows // (BLOCK * max(1, count))))
    return [slice(start, min(start + size, n_rows)) for start in range(0, max(1, n_rows), size)]
