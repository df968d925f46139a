"""The compiled loop that grows a tree: sweep the rows, search the histograms, plan."""

from hornbeam.engines.board import NUMERIC
from hornbeam.engines.category_splits import scan_category
from hornbeam.engines.cpu.histograms import choose_band, complete, fill_band, subtract
from hornbeam.engines.cpu.layout import LANES
from hornbeam.engines.cpu.rows import partition_node
from hornbeam.engines.cpu.state import FILL, SCAN, Desk, Shared
from hornbeam.engines.findings import clear_finding, describe_split
from hornbeam.planner.judging import row_count
from hornbeam.planner.state import NONE
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import atomic_read, atomic_replace, call_task, item
from hornbeam.runtime.team import run_job

# After this many updates the loop returns to Python, so that Ctrl-C is seen.
_UPDATES_A_CALL = 1 << 29


@Task
def sweep(desk: Desk, worker: int) -> None:
    """All of a step's work on one page is done before the next page is touched."""
    shared, plan, n_groups = desk.shared, desk.shared.plan, len(desk.shared.layout.groups)
    for shard in range(worker, len(shared.drawn.ranges), plan.n_workers):
        for order in range(plan.n_partitions):
            partition_node(shared.drawn, shard, item(plan.partitions, order))
        for index in range(plan.n_builds * shared.by_rows):
            desk.node = plan.builds[index].node
            desk.spare = index * (plan.n_workers - 1) + worker - 1 if worker else NONE
            desk.band_stop = 0
            while desk.band_stop < n_groups:
                start, stop = choose_band(desk, desk.band_stop, n_groups)
                fill_band(desk, start, stop if shard == worker else start, shard, shard + 1)


@Task
def search_category(desk: Desk, feature: int) -> None:
    scan_category(desk, feature)


@helper
def _scan(desk: Desk, group: int, first_search: int, stop_search: int) -> None:
    shared, layout = desk.shared, desk.shared.layout
    desk.first_search, desk.stop_search = first_search, stop_search
    for panel in range(layout.groups[group].first_panel, layout.groups[group].stop_panel):
        if layout.panels[panel].ordered_height:
            call_task(shared.scan_panel, desk.address, panel)
        for lane in range(LANES if shared.scan_category else 0):
            feature = item(layout.panel_features, panel * LANES + lane)
            if feature != NONE and item(shared.kinds, feature) != NUMERIC:
                call_task(shared.scan_category, desk.address, feature)


@helper
def _search_band(desk: Desk, start: int, stop: int, together: int) -> None:
    shared, plan = desk.shared, desk.shared.plan
    n_filled = plan.n_builds if shared.stages & FILL else 0
    for index in range(0 if shared.by_rows else n_filled):
        desk.node = plan.builds[index].node
        fill_band(desk, start, stop, 0, len(shared.drawn.ranges))
    for group in range(desk.band_start, desk.band_stop):
        for index in range(n_filled):
            complete(desk, index, shared.layout.groups[group])
        if shared.stages & SCAN:
            for index in range(plan.n_builds):
                subtract(shared, index, shared.layout.groups[group])
            for first in range(0, plan.n_searched, together):
                _scan(desk, group, first, first + together)


@Task
def search(desk: Desk, worker: int) -> None:
    plan, claims = desk.shared.plan, desk.shared.claims
    together, desk.spare = plan.n_searched if plan.symmetric else 1, NONE
    for first in range(0, plan.n_searched, together):
        clear_finding(desk, first)
    for turn in range(max(1, len(claims))):
        group, last = desk.first_group, desk.stop_group
        claim = (worker + turn) % plan.n_workers * claims.shape[1]
        if len(claims):
            group, last = atomic_read(claims, claim), item(claims, claim + 2)
        while group < last:
            start, stop = choose_band(desk, group, last)
            if len(claims) == 0 or atomic_replace(claims, claim, group, desk.band_stop):
                _search_band(desk, start, stop, together)
            group = atomic_read(claims, claim) if len(claims) else desk.band_stop
    for first in range(0, plan.n_searched, together):
        desk.first_search, desk.stop_search = first, first + together
        describe_split(desk)


@helper
def _share_search(shared: Shared) -> None:
    for worker in range(len(shared.claims)):
        shared.claims[worker, 0] = shared.claims[worker, 1]
    run_job(shared.crew, shared.search, shared.desks, shared.desk_spacing, False)


@Task
def grow(shared: Shared, index: int) -> None:
    """Begin a tree if its size is 0, and go on until ``plan.n_searched`` is 0 or for a while.

    If the stage is only to fill, it returns after one step. Leads the team, so it is run alone.
    """
    plan, crew, updates = shared.plan, shared.crew, 0
    if shared.stages == SCAN:
        _share_search(shared)
        shared.stages = FILL
    while updates < _UPDATES_A_CALL:
        call_task(shared.advance, plan.address, 0)
        if shared.choose_lanes and plan.tree.size == 1:
            call_task(shared.choose_lanes, shared.address, 0)
        moved = filled = 0
        for order in range(plan.n_partitions):
            moved += row_count(plan, item(plan.partitions, order))
        for order in range(plan.n_builds):
            filled += row_count(plan, plan.builds[order].node)
        has_spares = plan.n_builds * (plan.n_workers - 1) <= len(shared.spares)
        by_rows = has_spares and filled > plan.n_builds * shared.by_rows_from
        if by_rows != shared.by_rows:  # a write would take the line from the others' caches
            shared.by_rows = by_rows
        small = moved < shared.alone_below and not shared.by_rows
        run_job(crew, shared.sweep, shared.desks, shared.desk_spacing, small)
        if plan.n_searched == 0:
            return
        _share_search(shared)
        if shared.stages == FILL:
            return
        if shared.search_exact:
            run_job(crew, shared.search_exact, shared.columns, shared.column_spacing, False)
        updates += (moved + filled) * plan.allowed.shape[1] + shared.layout.size
