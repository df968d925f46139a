"""Allocates what the CPU's kernels share, and picks the kernels that a fit needs."""

import numpy as np

from hornbeam.engines.board import split_kinds
from hornbeam.engines.cpu import histograms, numeric_splits, stepping
from hornbeam.engines.cpu.layout import BY_LANE, TILE
from hornbeam.engines.cpu.state import FILL, SCAN, Desk, Shared, make_scratch
from hornbeam.engines.cpu.store import Store
from hornbeam.params import Params
from hornbeam.planner.growth import advance
from hornbeam.planner.lookahead import advance_widely
from hornbeam.planner.state import NONE, Plan
from hornbeam.runtime.arrays import aligned_zeros
from hornbeam.runtime.team import Team

_SPARE_BUDGET = 128 << 20
_MOST_LEAVES_A_STEP = 64
_CACHE_BYTES = 4 << 20
# Taking lanes one by one is slower than by tiles, unless a tree uses this share of them or less.
_MOST_SHARE_BY_LANE = 0.7
# Words of histogram for each worker, from which sharing out evenly matters more than its cache.
_CLAIMED_FROM = 1 << 16


def spare_builds(histogram_bytes: int, n_workers: int) -> int:
    """How many nodes the workers can fill at once, each from its own rows."""
    return min(_MOST_LEAVES_A_STEP, _SPARE_BUDGET // (histogram_bytes * max(1, n_workers - 1)))


def share(params: Params, plan: Plan, store: Store, team: Team, is_shared: bool) -> Shared:
    layout, bins, width = store.page.layout, store.page.bins, plan.units.width
    lanes, workers, words = layout.panel_features, team.size, width * layout.size
    free = not (params.reg_alpha or params.max_delta_step or plan.directions.any())
    scan = numeric_splits.scan_free if free else numeric_splits.scan_bounded
    if plan.symmetric or width > 1:
        is_plain = free and width == 1
        scan = numeric_splits.scan_symmetric if is_plain else numeric_splits.scan_general
    kinds = split_kinds(params, bins.levels)
    spares = (workers - 1) * min(len(plan.builds), spare_builds(8 * words, workers))
    updates_a_row = layout.row_bytes + len(layout.sparse_cells) / store.page.codes.n_rows
    # Clearing and merging a spare costs about as much as an update for each of its cells.
    by_rows_from = int(workers * layout.size / 2 / max(updates_a_row, 1))
    shared = Shared(
        plan=plan,
        layout=layout,
        kinds=kinds,
        lane_limits=np.where(lanes == NONE, 0, bins.ordered[lanes]),
        lane_directions=plan.directions[lanes].astype(np.float64),
        histograms=aligned_zeros((plan.n_slots, words), np.int64),
        slot_step=words,
        spares=aligned_zeros((spares, words), np.int64),
        by_rows_from=by_rows_from if workers > 1 or store.is_paged else 1 << 40,
        alone_below=1000,
        stages=FILL if is_shared else FILL | SCAN,
        crew=team.crew,
        advance=(advance_widely if plan.looks_ahead else advance).address,
        sweep=stepping.sweep.address,
        search=stepping.search.address,
        free=free,
        scan_panel=scan.address,
        scan_category=stepping.search_category.address if kinds.any() else 0,
        rank_outside=numeric_splits.rank_lane.address,
    )
    _choose_fills(shared, params)
    # For few rows, filling both children is quicker than fetching their parent's histogram. This
    # depends on the threads, so not on a cluster, whose planners must all give the same orders.
    is_uncached = 8 * words * plan.n_slots > _CACHE_BYTES * workers
    if is_uncached and not (store.is_paged or is_shared):
        plan.keeps_from = int(layout.size / max(updates_a_row, 1))
    return shared


def _choose_fills(shared: Shared, params: Params) -> None:
    layout = shared.layout
    if params.colsample_bytree <= _MOST_SHARE_BY_LANE:
        groups = layout.groups.copy()
        groups["form"][groups["form"] == TILE] = BY_LANE
        shared.update(
            every_group=layout.groups,
            every_lane=layout.lanes,
            layout=layout.replace(groups=groups, lanes=layout.lanes.copy()),
            choose_lanes=histograms.choose_lanes.address,
        )
    tasks = histograms.fill_tiles, histograms.fill_lanes, histograms.fill_sparse
    forms = set(shared.layout.groups["form"].tolist())
    shared.fills = np.array([task.address if at in forms else 0 for at, task in enumerate(tasks)])


def deal_groups(shared: Shared, store: Store) -> list[Desk]:
    """Give each worker the same run of groups throughout, so that they stay in its cache."""
    costs, n_workers = store.arrangement.costs, shared.plan.n_workers
    owners = (np.cumsum(costs) - costs / 2) * n_workers // costs.sum()
    firsts = np.searchsorted(owners, np.arange(n_workers + 1))
    height = int(store.page.layout.panels["height"].max())
    desks, spacing = Desk.spaced(n_workers)
    for worker, desk in enumerate(desks):
        desk.update(
            shared=shared,
            worker=worker,
            first_group=firsts[worker],
            stop_group=firsts[worker + 1],
            **make_scratch(store.page.bins, height, shared.plan.units.width),
        )
    if n_workers > 1 and shared.slot_step >= n_workers * _CLAIMED_FROM:
        shared.claims = aligned_zeros((n_workers, 16), np.int64)
        shared.claims[:, 1], shared.claims[:, 2] = firsts[:-1], firsts[1:]
    shared.update(desks=desks[0].address, desk_spacing=spacing)
    return desks
