"""Ordered boosting (Prokhorenkova and others, 2018).

A row's gradient from a model that has fitted that row is biased towards zero. So the rows are
shuffled, and supporting models fit the same trees to the first half, quarter, eighth and so on.
Splits are chosen on gradients from the largest such model that has not seen the row.
"""

import numpy as np

from hornbeam.engines.cpu.engine import CpuEngine
from hornbeam.engines.cpu.leaf_sums import fit_leaves
from hornbeam.planner.refit import restore_limits
from hornbeam.runtime.arrays import Floats2D, Floats3D, Indices, starts_of
from hornbeam.runtime.jit import kernel
from hornbeam.runtime.team import Team
from hornbeam.training.assembly import GrownTree
from hornbeam.training.booster import Booster
from hornbeam.training.problem import Problem

_SMALLEST_SHARE = 32


@kernel
def _gather(source: Floats3D, places: Indices, out: Floats3D) -> None:
    for output in range(len(out)):
        for row in range(len(places)):
            out[output, row, 0], out[output, row, 1] = (
                source[output, places[row], 0],
                source[output, places[row], 1],
            )


@kernel
def _add_values(
    leaves: Indices, values: Floats2D, rate: float, start: int, scores: Floats2D
) -> None:
    for output in range(len(scores)):
        for row in range(len(leaves)):
            scores[output, start + row] += rate * values[leaves[row], output]


class Ordered(Booster):
    engine: CpuEngine

    def __init__(self, problem: Problem, team: Team) -> None:
        super().__init__(problem, team)
        target, n_rows = problem.examples.target, self.scores.shape[1]
        generator = np.random.default_rng(self.params.random_state)
        self._order = problem.examples.structure.draw_order(n_rows, generator)
        # Model j scores the first `reach[j]` shuffled rows, and learns from half of those.
        self._reach = [n_rows]
        while self._reach[-1] > max(
            n_rows // _SMALLEST_SHARE * 2, 4 * self.params.min_samples_leaf
        ):
            self._reach.append(self._reach[-1] // 2)
        self._starts = starts_of(self._reach[:-1]).tolist()
        rows = np.concatenate([self._order[:reach] for reach in self._reach])
        self._unseen_at = np.empty(n_rows, np.uint32)
        for start, reach in zip(self._starts, self._reach, strict=True):
            self._unseen_at[self._order[:reach]] = start + np.arange(reach)

        self._support_scores = self.scores.take(rows, axis=1)
        self._support_gradients = np.empty((*self._support_scores.shape, 2))
        self._own_gradients = np.empty((*self.scores.shape, 2))
        self._differentiate_support = self.bind_gradients(
            target.take(rows), self._support_scores, self._support_gradients
        )
        self._differentiate = self.bind_gradients(target, self.scores, self._own_gradients)

    def set_gradients(self, key: int) -> None:
        self._differentiate()
        self._differentiate_support()
        _gather(self._support_gradients, self._unseen_at, self.engine.gradients)

    def restore(self, tree: GrownTree) -> None:
        super().restore(tree)
        self.refit_leaves(tree.output)  # for the supporting models

    def refit_leaves(self, output: int) -> None:
        plan, leaves = self.engine.plan, self.engine.leaves()
        shuffled, values = leaves.take(self._order), plan.tree.values
        scores = self._support_scores[output : output + self.width]
        for start, reach in zip(self._starts, self._reach, strict=True):
            fit_leaves(
                plan, shuffled[: max(1, reach // 2)], self._support_gradients, start, None, values
            )
            self.restore_leaf_scale()
            _add_values(shuffled[:reach], values, plan.learning_rate, start, scores)
        fit_leaves(plan, leaves, self._own_gradients, 0, None, values)
        restore_limits(plan)
        self.restore_leaf_scale()
