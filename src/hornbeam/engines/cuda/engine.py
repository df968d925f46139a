"""The GPU engine as the boosting loop sees it. The planner stays on the host."""

import functools

import numpy as np

from hornbeam.data.batches.table import AnyTable
from hornbeam.data.schema import Schema
from hornbeam.engines.base import Engine
from hornbeam.engines.cuda import leaves
from hornbeam.engines.cuda.card import Card
from hornbeam.engines.cuda.codes import DeviceCodes, upload_codes
from hornbeam.engines.cuda.mirror import Mirror
from hornbeam.engines.cuda.quantising import Draw, draw_rows, make_gradients, quantise
from hornbeam.engines.cuda.stepping import Stepper, means_for
from hornbeam.engines.cuda.store import Page, Store, make_store
from hornbeam.engines.odds import Bookmaker, is_sampled
from hornbeam.objectives.base import Objective, Target
from hornbeam.params import Params
from hornbeam.planner.growth import advance
from hornbeam.planner.lookahead import advance_widely, prune
from hornbeam.planner.refit import newton_values, restore_limits
from hornbeam.planner.setup import make_plan
from hornbeam.planner.state import TREE_ARRAYS, Tree, Units
from hornbeam.rules.fixed_point import count_of
from hornbeam.rules.selection import BUCKETS
from hornbeam.runtime.arrays import Floats, Floats2D, Integers
from hornbeam.runtime.cuda import DeviceKernel, blocks_for, to_device, to_host, xp
from hornbeam.runtime.team import Team


class CudaEngine(Engine):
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
        self.bins = bins = store.page.bins
        means = means_for(bins, objective.width)
        plan = make_plan(params, schema, bins, store.features, target, objective, means)
        super().__init__(params, plan, target, team)
        self.processor, self.scores = Card(), to_device(scores)
        self._prepare_gradients()
        self._stepper = Stepper(params, plan, store, self._gradients.integers)
        self._staged = {name: getattr(self.tree, name).copy() for name in TREE_ARRAYS}
        self._walked = Mirror(self._staged)
        self._walked_tree = Tree(**self._walked.twins)
        self._rows = self.follower(store.page.codes, self.scores)
        self._rows.weights = to_device(self.integer_weights())
        self._bookmaker: Bookmaker | None = None
        if is_sampled(params):
            self._prepare_sampling()

    def _prepare_gradients(self) -> None:
        self.gradients, units = xp.empty((*self.scores.shape, 2)), self.plan.units
        shape, weights = self.gradients.shape, self.target.weights
        self._true = self._gradients = make_gradients(
            self.gradients, self.gradients.view(np.int64), units
        )
        self._conversions = [(self._true, units)]
        if not self.params.newton:  # splits get integers of their own, without the true hessians
            self._gradients = make_gradients(self.gradients, xp.empty(shape, np.int64), units)
            self._gradients.curvatures = (
                xp.ones(shape[1]) if weights is None else to_device(weights)
            )
            self._true_units = Units.blank(shape[0], units.width, units.count_bits)
            self._conversions = [(self._gradients, units), (self._true, self._true_units)]
        positions = to_device(self.dither_positions())
        for state, _ in self._conversions:
            state.positions = positions

    def _prepare_sampling(self) -> None:
        growth, gradients = self._stepper.state, self.gradients

        def sizes(rows: Integers) -> Floats:
            return to_host(abs(gradients.take(to_device(rows), axis=1)[..., 0]).sum(axis=0))

        self._bookmaker = Bookmaker(self.params, self.target, sizes)
        self._rows.factors = factors = xp.ones(self.target.n_rows)
        for state, _ in self._conversions:
            state.factors = factors
        self._draw = Draw(
            odds=self._bookmaker.odds,
            gradients=gradients,
            factors=factors,
            rows=growth.rows[0],
            ranges=growth.ranges,
        )
        if self.target.positions is not None:
            self._draw.positions = to_device(self.target.positions)

    def turn_to(self, page: Page) -> None:
        self._stepper.state.codes = self._rows.codes = page.codes

    def codes_for(self, table: AnyTable) -> DeviceCodes:
        return upload_codes(self.bins, table)

    def follower(self, codes: DeviceCodes, scores: Floats2D) -> leaves.Walk:
        return leaves.Walk(tree=self._walked_tree, codes=codes, scores=scores)

    def begin_round(self, key: int) -> None:
        if self._bookmaker:
            self._bookmaker.set_odds(key)
            self._draw.ranges[0].fill(0)
            draw_rows.launch(self._draw, blocks_for(self.target.n_rows))
        for state, units in self._conversions:
            state.key = key
            quantise(state, units, self.peers)
            self.require_finite(units)

    def grow(self, output: int, key: int) -> None:
        tree, plan, stepper = self.tree, self.plan, self._stepper
        tree.size, tree.output, plan.key = 0, output, key
        planner = advance_widely if plan.looks_ahead else advance
        self.team.lead(planner, plan)
        while plan.n_searched:
            stepper.sweep()
            if self.peers.size > 1:
                self.add_histograms(stepper.state.histograms)
            stepper.search()
            self.team.lead(planner, plan)
        if plan.looks_ahead:
            prune(plan)
        self.finish_tree(self._bookmaker is not None)

    def route(self) -> None:
        """Nothing is kept: each use of a tree walks the rows down it."""

    def _send(self, tree: Tree) -> None:
        for name, staged in self._staged.items():
            staged[: tree.size] = getattr(tree, name)[: tree.size]
        self._walked.send()
        self._walked_tree.update(size=tree.size, output=tree.output)

    def _sum(self, kernel: DeviceKernel, words: int, **fields: object) -> Integers:
        self._send(self.tree)
        self._rows.update(**fields)
        return leaves.sum_over_leaves(kernel, self._rows, words)

    def weigh_leaves(self, drawn: bool) -> None:
        plan, size = self.plan, self.tree.size
        if drawn and self.peers.size == 1 and self.target.weights is None:
            plan.leaf_weights[:size] = count_of(plan.sums[:size, 0, 1], plan.units.count_bits)
        else:
            plan.leaf_weights[:size] = self._sum(leaves.sum_weights, 1, drawn=drawn)[:, 0]

    @functools.cached_property
    def _targets(self) -> Floats2D:
        return to_device(self.target.values)

    def refit_to_quantile(self, column: int, level: float) -> None:
        def weigh(firsts: Integers, shift: int) -> Integers:
            fields = {"targets": self._targets[column], "firsts": to_device(firsts), "shift": shift}
            return self._sum(leaves.sum_buckets, 2 * BUCKETS, **fields).reshape(-1, BUCKETS)

        self.select_quantiles(level, weigh)
        restore_limits(self.plan)

    def refit_to_gradients(self) -> None:
        units, first = self._true_units, self.tree.output
        sums = self._sum(leaves.sum_integers, 2 * units.width, integers=self._true.integers)
        self.peers.add(sums)
        sums[:, 1::2] >>= units.count_bits
        floats = sums.reshape(-1, units.width, 2) / units.scales[first : first + units.width]
        newton_values(self.plan, floats, self.tree.values)
        restore_limits(self.plan)

    def add_to_scores(self, factor: float = 1.0) -> None:
        self.apply(self.tree, factor)

    def apply(self, tree: Tree, factor: float, follower: leaves.Walk | None = None) -> None:
        rows = self._rows if follower is None else follower
        self._send(tree)
        rows.factor = factor
        leaves.add_tree.launch(rows, blocks_for(rows.scores.shape[1]))
