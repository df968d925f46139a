"""The CPU engine as the boosting loop sees it."""

import functools

import numpy as np

from hornbeam.data.batches.table import AnyTable
from hornbeam.data.codes import Codes, assign_bins
from hornbeam.data.schema import Schema
from hornbeam.engines.base import Engine
from hornbeam.engines.cpu import rows, stepping
from hornbeam.engines.cpu.column_copies import ColumnCopies
from hornbeam.engines.cpu.exact import deal_columns
from hornbeam.engines.cpu.leaf_sums import fit_leaves
from hornbeam.engines.cpu.quantile_leaves import QuantileRefit, refit_quantiles, weigh_buckets
from hornbeam.engines.cpu.quantising import CONVERT, MEASURE, make_gradients, quantise
from hornbeam.engines.cpu.sampling import Sampler
from hornbeam.engines.cpu.state import SCAN
from hornbeam.engines.cpu.store import Page, Store, make_store
from hornbeam.engines.cpu.wiring import deal_groups, share, spare_builds
from hornbeam.engines.odds import is_sampled
from hornbeam.objectives.base import Objective, Target
from hornbeam.params import Params
from hornbeam.planner.lookahead import overtaken, prune
from hornbeam.planner.refit import restore_limits
from hornbeam.planner.setup import Means, make_plan
from hornbeam.planner.state import NONE, Tree
from hornbeam.rules.selection import BUCKETS
from hornbeam.runtime.arrays import Floats, Floats2D, Indices, Integers, aligned_zeros
from hornbeam.runtime.team import Team

# Each page has a range for every node, so a tree of very many leaves gets larger pages.
_MOST_RANGES = 1 << 22


class CpuEngine(Engine):
    make_store = staticmethod(make_store)

    def __init__(
        self,
        params: Params,
        schema: Schema,
        store: Store,
        target: Target,
        objective: Objective,
        scores: Floats2D,
        team: Team,
    ) -> None:
        page, n_rows, is_shared = store.page, target.n_rows, target.peers.size > 1
        histogram_bytes, leaves_a_step = 8 * page.layout.size, 1
        if store.is_paged or is_shared:  # a step costs a pass over the disk, or a round trip
            most_threads = max(target.peers.gather(team.size))
            leaves_a_step = max(1, spare_builds(objective.width * histogram_bytes, most_threads))
        means = Means(histogram_bytes, team.size, leaves_a_step)
        plan = make_plan(params, schema, page.bins, store.features, target, objective, means)
        super().__init__(params, plan, target, team)
        self.processor, self.scores, self._small = team, scores, n_rows < 4096
        self._n_bins = int(page.bins.counts.max())
        self._prepare_gradients()
        self._prepare_rows(store)
        self._shared = share(params, plan, store, team, is_shared)
        self._shared.update(drawn=self._drawn, integers=self._gradients.integers)
        # Kept here because compiled code knows the desks, and the columns, only by address.
        self._desks = deal_groups(self._shared, store)
        self.turn_to(page)
        if store.blocks:
            self._columns = deal_columns(self._shared, store.blocks, page.bins, n_rows)

    def _prepare_gradients(self) -> None:
        self.gradients = aligned_zeros((*self.scores.shape, 2), np.float64)
        integers, weights = self.gradients.view(np.int64), self.target.weights
        if not self.params.newton:
            integers = np.empty_like(integers)
        self._gradients = make_gradients(self.gradients, integers, self.plan.units, self.team.crew)
        self._gradients.positions = self.dither_positions()
        if not self.params.newton:
            self._gradients.curvatures = np.ones(self.target.n_rows) if weights is None else weights

    def _prepare_rows(self, store: Store) -> None:
        page, n_rows, n_workers = store.page, self.target.n_rows, self.team.size
        most_pages = max(1, min(_MOST_RANGES // len(self.tree.nodes), rows.MAX_SHARDS) // n_workers)
        page_rows = max(store.page_rows, -(-n_rows // most_pages))
        self._drawn = rows.make_row_set(
            self.tree, page.codes, self.scores, self._n_bins, n_workers, page_rows
        )
        self._drawn.update(weights=self.integer_weights(), leaf_weights=self.plan.leaf_weights)
        self._copies = None
        if (store.row_byte != NONE).any():
            row_bytes = page.layout.row_bytes
            self._copies = ColumnCopies.of(page.row_codes, row_bytes, store.row_byte, n_rows)
            self._drawn.copies = self._copies
        self._row_sets, self._sampler = [self._drawn], None
        if is_sampled(self.params):
            self._sampler = Sampler(
                self.params, self.target, self._drawn, self.gradients, self.team
            )
            self._gradients.factors = self._sampler.factors
            self._row_sets.append(self._sampler.undrawn)

    def turn_to(self, page: Page) -> None:
        own = self._shared.layout
        self._shared.update(
            layout=page.layout.replace(groups=own.groups, lanes=own.lanes),
            row_codes=page.row_codes,
            bin_start=page.bins.start,
            bin_values=page.bins.values,
        )
        self.bins = page.bins
        for row_set in self._row_sets:
            row_set.codes = page.codes

    def codes_for(self, table: AnyTable) -> Codes:
        return assign_bins(self.bins, table, self.team.size)

    def follower(self, codes: Codes, scores: Floats2D) -> rows.RowSet:
        page_rows = max(1, codes.n_rows)
        return rows.make_row_set(self.tree, codes, scores, self._n_bins, self.team.size, page_rows)

    def begin_round(self, key: int) -> None:
        state, units = self._gradients, self.plan.units
        if self._sampler:
            self._sampler.draw(key)
        if self.peers.size == 1:
            self.team.lead(quantise, state)
        else:
            for stage, result in ((MEASURE, units.totals), (CONVERT, units.sums)):
                state.update(stages=stage, key=key)
                self.team.lead(quantise, state)
                self.peers.add(result)
        self.require_finite(units)

    def grow(self, output: int, key: int) -> None:
        tree, plan = self.tree, self.plan
        tree.size, tree.output, plan.key = 0, output, key
        self.team.lead(stepping.grow, self._shared)
        while plan.n_searched:
            if self.peers.size > 1:
                self.add_histograms(self._shared.histograms)
                self._shared.stages = SCAN
            self.team.lead(stepping.grow, self._shared)
        if plan.looks_ahead:
            rows.rejoin(self._drawn, overtaken(plan))
            kept = prune(plan)
            self._drawn.ranges[:, : len(kept)] = self._drawn.ranges[:, kept]
        self.finish_tree(self._sampler is not None)
        if self._copies:
            self._copies.learn_from(tree, self._drawn.buffer_size)

    def route(self) -> None:
        for row_set in self._row_sets:
            self.team.run(rows.route, row_set, self._small)
        if self._copies:
            self._copies.learn_from(self.tree, self._drawn.buffer_size)

    def weigh_leaves(self, drawn: bool) -> None:
        row_set = self._row_sets[not drawn]
        if not drawn:
            self.team.run(rows.route, row_set, self._small)
        if len(row_set.weights):
            self.team.run(rows.weigh_shards, row_set, self._small)
        self.team.lead(rows.weigh_leaves, row_set)

    @property
    def factors(self) -> Floats | None:
        """Each row's multiplier in this round's sample."""
        return self._sampler.factors if self._sampler else None

    @functools.cached_property
    def _leaves(self) -> Indices:
        leaves = np.empty(self._drawn.buffer_size, np.uint32)
        for row_set in self._row_sets:
            row_set.leaves = leaves
        return leaves

    def leaves(self) -> Indices:
        """The node of `tree` that each training row is in."""
        leaves = self._leaves
        for row_set in self._row_sets:
            self.team.run(rows.mark_leaves, row_set, self._small)
        return leaves

    @functools.cached_property
    def _refit(self) -> QuantileRefit:
        shape = 2, self._drawn.buffer_size * (self.peers.size == 1)
        state = QuantileRefit(
            drawn=self._drawn, residuals=np.empty(shape), weights=np.empty(shape, np.int64)
        )
        if self._sampler:
            state.factors = self._sampler.factors
        return state

    def _weigh_buckets(self, firsts: Integers, shift: int) -> Integers:
        buckets = np.zeros((self.team.size, len(firsts), BUCKETS), np.int64)
        self._refit.update(firsts=firsts, shift=shift, buckets=buckets)
        self.team.run(weigh_buckets, self._refit)
        return buckets.sum(axis=0)

    def refit_to_quantile(self, column: int, level: float) -> None:
        self._refit.update(targets=self.target.values[column], level=level)
        if self.peers.size > 1:
            self.select_quantiles(level, self._weigh_buckets)
        else:
            self.team.run(refit_quantiles, self._refit)
        restore_limits(self.plan)

    def refit_to_gradients(self) -> None:
        values = self.tree.values
        fit_leaves(self.plan, self.leaves(), self.gradients, 0, self.factors, values, self.peers)
        restore_limits(self.plan)

    def add_to_scores(self, factor: float = 1.0) -> None:
        for row_set in self._row_sets:
            row_set.factor = factor
            self.team.run(rows.add_leaves, row_set, self._small)

    def apply(self, tree: Tree, factor: float, follower: rows.RowSet | None = None) -> None:
        for row_set in self._row_sets if follower is None else [follower]:
            row_set.tree, row_set.factor = tree, factor
            small = row_set.buffer_size < 1024
            self.team.run(rows.route, row_set, small)
            self.team.run(rows.add_leaves, row_set, small)
            row_set.tree = self.tree
