"""A training table in the form that the CPU sweeps."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hornbeam.data.batches.table import AnyTable, BatchTable, in_memory
from hornbeam.data.bins import Bins
from hornbeam.data.codes import Codes, assign_bins
from hornbeam.engines.board import varying_features
from hornbeam.engines.cpu.column_copies import drop_columns
from hornbeam.engines.cpu.layout import Arrangement, Layout, arrange
from hornbeam.engines.cpu.presorted import Blocks, presort
from hornbeam.engines.cpu.row_codes import dense_rows, with_sparse_rows
from hornbeam.params import Params
from hornbeam.planner.state import NONE
from hornbeam.runtime.arrays import Array, Bytes, Integers, Integers2D
from hornbeam.runtime.peers import Peers
from hornbeam.runtime.threads import parallel_map

_PAGE_BYTES = 64 << 20


@dataclass(frozen=True, eq=False)
class Page:
    """Every row's codes twice: by feature to partition, and by row to fill histograms."""

    bins: Bins
    codes: Codes
    layout: Layout
    row_codes: Bytes

    @classmethod
    def of(
        cls, arrangement: Arrangement, bins: Bins, codes: Codes, threads: int, folder: Path | None
    ) -> "Page":
        layout = with_sparse_rows(arrangement, codes, threads)
        return cls(bins, codes, layout, dense_rows(arrangement, codes, threads, folder))


@dataclass(frozen=True, eq=False)
class Store:
    """``features`` are those that trees may split on. Those in ``blocks`` have no histogram."""

    page: Page
    arrangement: Arrangement
    features: Integers
    blocks: Blocks | None
    # Where in a row to find each feature whose column was dropped.
    row_byte: Integers
    # Whether the codes are on disk.
    is_paged: bool

    @property
    def page_rows(self) -> int:
        """How many rows to finish with before going on to the next."""
        n_rows, row_bytes = self.page.codes.n_rows, self.page.layout.row_bytes
        return max(1, _PAGE_BYTES // max(1, row_bytes)) if self.is_paged else n_rows

    def page_for(self, bins: Bins, table: AnyTable, threads: int) -> Page:
        """The same rows with other codes, for the features that were not declared fixed."""
        return Page.of(self.arrangement, bins, assign_bins(bins, table, threads), threads, None)


def _code_ranges(codes: Codes, threads: int) -> Integers2D:
    """Each feature's lowest and highest code."""
    ranges = np.array([codes.absent, codes.absent])
    # Sparse columns are many and short, so those of bytes take one call.
    is_short = (codes.absent >= 0) & (codes.width == 1) & (codes.length > 0)
    if is_short.any():
        starts = codes.start[:-1][is_short]
        spans = np.column_stack([starts, starts + codes.length[is_short]]).ravel()
        for ends, extreme in zip(ranges, (np.minimum, np.maximum), strict=True):
            ends[is_short] = extreme(ends[is_short], extreme.reduceat(codes.data, spans)[::2])

    def measure(feature: int) -> None:
        stored = codes.of(feature)
        ends = [stored.min(), stored.max(), *[codes.absent[feature]] * (len(stored) < codes.n_rows)]
        ranges[:, feature] = min(ends), max(ends)

    others = np.flatnonzero(~is_short & (codes.length > 0)).tolist()
    parallel_map(measure, others, threads if codes.length.mean() > 200_000 else 1)
    return ranges


def make_store(
    bins: Bins,
    table: AnyTable,
    offered: Array,
    fixed: Array,
    params: Params,
    peers: Peers,
    threads: int,
) -> Store:
    """``offered`` marks the features to split on, and ``fixed`` those whose codes never change."""
    codes = assign_bins(bins, table, threads)
    folder = table.source.folder if isinstance(table, BatchTable) else None
    features, highest = varying_features(bins, offered, _code_ranges(codes, threads), peers)
    presorted = (bins.levels[features] < 0) & (params.tree_method == "exact")
    plainly = peers.size > 1 or folder is not None
    arrangement = arrange(
        bins, codes, highest, features[~presorted], fixed, params.bundle_features, plainly, threads
    )
    blocks = None
    if presorted.any():
        blocks = presort(bins, codes, in_memory(table), features[presorted], threads)
    page, row_byte = Page.of(arrangement, bins, codes, threads, folder), np.full(len(fixed), NONE)
    if fixed.all() and folder is None:
        codes, row_byte = drop_columns(codes, arrangement)
    page = replace(page, codes=codes)
    return Store(page, arrangement, features, blocks, row_byte, folder is not None)
