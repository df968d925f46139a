"""What the boosting loop asks of an engine, and the part of it that all engines share."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.data.batches.table import AnyTable
from hornbeam.data.bins import Bins
from hornbeam.errors import DataError
from hornbeam.objectives.base import Target
from hornbeam.params import Params
from hornbeam.planner.finishing import add_covers, finish
from hornbeam.planner.state import TREE_ARRAYS, Plan, Tree, Units
from hornbeam.rules.fixed_point import DITHERED_BITS
from hornbeam.rules.selection import TIE, select
from hornbeam.runtime.arrays import Floats, Floats2D, Floats3D, Integers, Integers2D
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.team import Team


@helper
def drawn_weight(weights: Integers, factors: Floats, row: int) -> int:
    """A row's weight in a leaf's quantile. Either array may be empty, for ones."""
    weight = item(weights, row) if len(weights) else 1 << 20
    return int(weight * item(factors, row)) if len(factors) else weight


class Engine(abc.ABC):
    """Grows `tree` on ``gradients``, and adds trees to ``scores``. Both are in its own memory.

    A page is the engine's form of a binned table. It has ``bins`` and ``codes``.
    """

    processor: Processor
    bins: Bins
    scores: Floats2D
    gradients: Floats3D

    def __init__(self, params: Params, plan: Plan, target: Target, team: Team) -> None:
        self.params, self.plan, self.tree = params, plan, plan.tree
        self.target, self.peers, self.team = target, target.peers, team

    def integer_weights(self) -> Integers:
        """In fixed point, so that covers do not depend on the order of adding. Empty for ones."""
        weights = self.target.weights
        if weights is None:  # another worker may have weights
            unit = self.plan.weight_unit
            return np.full(self.target.n_rows * (unit != 1), 1 / unit, np.int64)
        return np.ceil(weights / self.plan.weight_unit).astype(np.int64)

    def dither_positions(self) -> Integers:
        """The rows' positions if their hessians are to be rounded at random, else none."""
        positions = self.target.positions
        is_coarse = self.plan.units.count_bits >= DITHERED_BITS
        return positions if is_coarse and positions is not None else np.empty(0, np.int64)

    @staticmethod
    def require_finite(units: Units) -> None:
        if not units.finite:
            raise DataError(
                "the gradients are no longer finite, so the fit has diverged: lower learning_rate, "
                "set max_delta_step or reg_lambda, or rescale the target or the weights"
            )

    def add_histograms(self, histograms: Integers2D) -> None:
        """Sum over the workers those that the last step filled."""
        plan, processor = self.plan, self.processor
        slots = processor.send(self.tree.nodes["slot"][plan.builds["node"][: plan.n_builds]])
        filled = processor.fetch(histograms[slots])
        self.peers.add(filled)
        histograms[slots] = processor.send(filled)

    def finish_tree(self, is_sampled: bool) -> None:
        """Give a grown tree its covers and its Newton leaves."""
        for drawn in (True, False)[: 1 + is_sampled]:
            self.weigh_leaves(drawn)
            if self.peers.size > 1:
                self.peers.add(self.plan.leaf_weights[: self.tree.size])
            self.team.lead(finish if drawn else add_covers, self.plan)

    def adopt(self, saved: Tree) -> None:
        """Make `tree` a copy of one that was grown before, and bring every row to its leaf."""
        tree = self.tree
        tree.size, tree.output = saved.size, saved.output
        for name in TREE_ARRAYS:
            getattr(tree, name)[: saved.size] = getattr(saved, name)
        self.route()

    def select_quantiles(self, level: float, weigh: Callable[[Integers, int], Integers]) -> None:
        """Refit the leaves by a radix select. Node ``i`` has the searches ``2i`` and ``2i + 1``.

        The two differ only where the level falls exactly between two rows.
        """

        def weigh_all(firsts: Integers, shift: int) -> Integers:
            buckets = weigh(firsts, shift)
            self.peers.add(buckets)
            return buckets

        size = self.tree.size
        found = select(np.tile([level * (1 - TIE), level * (1 + TIE)], size), weigh_all)
        self.tree.values[:size, 0] = np.nan_to_num(0.5 * (found[::2] + found[1::2]))

    @abc.abstractmethod
    def codes_for(self, table: AnyTable) -> Any:
        """Other rows, binned like the training rows."""

    @abc.abstractmethod
    def turn_to(self, page: Any) -> None:
        """Use another page of the same store from now on."""

    @abc.abstractmethod
    def follower(self, codes: Any, scores: Floats2D) -> Any:
        """Rows whose scores `apply` can keep up to date."""

    @abc.abstractmethod
    def begin_round(self, key: int) -> None:
        """Draw rows and convert the gradients, which are lost unless ``newton`` is off."""

    @abc.abstractmethod
    def grow(self, output: int, key: int) -> None:
        """Grow `tree`, with Newton leaves."""

    @abc.abstractmethod
    def route(self) -> None:
        """Bring every training row to its leaf of `tree`."""

    @abc.abstractmethod
    def weigh_leaves(self, drawn: bool) -> None:
        """Set ``plan.leaf_weights`` from the rows that were drawn, or from the others."""

    @abc.abstractmethod
    def refit_to_quantile(self, column: int, level: float) -> None:
        """Give each leaf that quantile of its drawn rows' residuals in a column of the target."""

    @abc.abstractmethod
    def refit_to_gradients(self) -> None:
        """Give each leaf its Newton step, for a tree that was grown without the hessians."""

    @abc.abstractmethod
    def add_to_scores(self, factor: float = 1.0) -> None: ...

    @abc.abstractmethod
    def apply(self, tree: Tree, factor: float, follower: Any = None) -> None:
        """Add any tree, times a factor, to the scores of a follower or of the training rows."""
