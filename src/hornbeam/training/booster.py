"""One round of boosting. Its variants override a step each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hornbeam.data.batches.table import AnyTable, batches_of, in_memory
from hornbeam.engines.base import Engine
from hornbeam.engines.choice import engine_for
from hornbeam.model.forest import Forest
from hornbeam.model.predictor import Predictor
from hornbeam.model.walk import walk_margins
from hornbeam.objectives.base import Target
from hornbeam.planner.state import Tree
from hornbeam.runtime.arrays import Floats, Floats2D, Floats3D, aligned_zeros
from hornbeam.runtime.team import Team
from hornbeam.training.assembly import GrownTree, assemble
from hornbeam.training.features import bin_features
from hornbeam.training.paging import Orders, Quantiles
from hornbeam.training.problem import Examples, Problem


@dataclass(frozen=True)
class Follower:
    """Rows whose scores follow the fit: by their bins if ``rows`` is set, else by value."""

    table: AnyTable
    scores: Floats2D
    rows: Any


class Booster:
    def __init__(self, problem: Problem, team: Team, stream: int = 0) -> None:
        """Boosters of different ``stream`` draw different rows and columns from one seed."""
        self._stream = stream
        self.problem, self.params, self.team = problem, problem.params, team
        objective, examples = problem.objective, problem.examples
        self.width = objective.width
        self.outputs = range(0, objective.n_outputs, self.width)
        base = problem.start.forest.base_margin if problem.start else problem.base_margin
        if base is None:
            base = objective.best_constant(examples.target, examples.offset)
        self.base_margin: Floats = base
        self.scores = self.first_scores(examples)
        self.features = bin_features(problem, self._first_gradients, team.size)
        self.engine: Engine = engine_for(self.params.device)(
            self.params,
            self.features.schema,
            self.features.store,
            examples.target,
            objective,
            self.scores,
            team,
        )
        self.scores, self.processor = self.engine.scores, self.engine.processor
        scales_targets = problem.options.scale_targets and not objective.leaf_quantiles
        self._gradient_scales = self._compute_gradient_scales() if scales_targets else None
        self._differentiate = self.bind_gradients(
            examples.target, self.scores, self.engine.gradients
        )
        self.followers: list[Follower] = []
        self.trees: list[GrownTree] = []
        self.rounds = 0
        features, engine = self.features, self.engine
        self._orders = Orders(features, engine, self.scores) if len(features.pages) > 1 else None
        self._quantiles = Quantiles(features, engine) if len(features.movable) else None

    def _first_gradients(self) -> Floats3D:
        gradients = np.empty((*self.scores.shape, 2))
        self.problem.objective.bind(
            self.problem.examples.target, self.scores, gradients, self.team
        )()
        return gradients

    def _compute_gradient_scales(self) -> Floats2D:
        """Shape (outputs, 2): divisors of gradients and hessians, so that targets count equally."""
        examples, objective = self.problem.examples, self.problem.objective
        target, gradients = examples.target, np.empty((*self.scores.shape, 2))
        unweighted = replace(target, weights=None)
        objective.bind(unweighted, self.first_scores(examples), gradients, self.team)()
        if objective.link == "log":  # a target's scale multiplies both derivatives
            means = target.weighted_sums(lambda rows: gradients[:, rows, 1]) / target.total_weight
            scales = np.column_stack([means, means])
        else:
            squares = target.weighted_sums(lambda rows: gradients[:, rows, 0] ** 2)
            scales = np.column_stack(
                [np.sqrt(squares / target.total_weight), np.ones(len(squares))]
            )
        return np.where(scales > 0, scales, 1.0)

    def bind_gradients(
        self, target: Target, scores: Floats2D, gradients: Floats3D
    ) -> Callable[[], None]:
        """`Objective.bind`, followed by any scaling of the targets."""
        differentiate = self.problem.objective.bind(target, scores, gradients, self.processor)
        if self._gradient_scales is None:
            return differentiate
        scales = self.processor.send(self._gradient_scales[:, None].copy())

        def differentiate_scaled() -> None:
            differentiate()
            gradients[:] /= scales

        return differentiate_scaled

    def restore_leaf_scale(self) -> None:
        """Convert leaf values that came from scaled gradients to the targets' units."""
        if (scales := self._gradient_scales) is not None:
            self.engine.tree.values[: self.engine.tree.size] *= scales[:, 0] / scales[:, 1]

    def first_scores(self, examples: Examples) -> Floats2D:
        scores = aligned_zeros((len(self.base_margin), examples.table.n_rows), np.float64)
        scores[:] = self.base_margin[:, None]
        if start := self.problem.start:
            predictor = Predictor(start.forest, start.schema)
            for rows, batch in batches_of(examples.table):
                scores[:, rows] = predictor.margins(batch, None, self.team.size).T
        if examples.offset is not None:
            scores += examples.offset
        return scores

    def follow(self, examples: Examples) -> Floats2D:
        """Scores of other rows, which every later round keeps up to date."""
        scores, rows = self.processor.send(self.first_scores(examples)), None
        table = self.features.schema.derive(examples.table)
        if self.params.tree_method == "hist":
            rows = self.engine.follower(self.engine.codes_for(table), scores)
        self.followers.append(Follower(table, scores, rows))
        return scores

    @property
    def next_up(self) -> "Booster":
        """The booster that takes the next round."""
        return self

    @property
    def last_round(self) -> list[GrownTree]:
        return self.trees[-len(self.outputs) :]

    def advance(self, saved: Sequence[GrownTree] | None = None) -> None:
        """Take a round. Given the trees that it grew before, repeat it without growing them."""
        earlier = self.problem.start.n_rounds if self.problem.start else 0
        key = hash((self.params.random_state, self._stream, earlier + self.rounds))
        if self._orders:
            self._orders.turn(self.rounds)
        self.set_gradients(key)
        if self._quantiles:
            self._quantiles.follow_hessians()
        if saved is None:
            self.engine.begin_round(key)
        for index, output in enumerate(self.outputs):
            if saved is None:
                self.engine.grow(output, hash((key, output)))
                self.refit_leaves(output)
            else:
                self.restore(saved[index])
            self.add_tree()
            self.trees.append(GrownTree.of(self.engine.tree))
        self.rounds += 1

    def set_gradients(self, key: int) -> None:
        self._differentiate()

    def restore(self, tree: GrownTree) -> None:
        self.engine.adopt(tree.as_tree())

    def refit_leaves(self, output: int) -> None:
        if levels := self.problem.objective.leaf_quantiles:
            n_columns = len(self.problem.examples.target.values)
            self.engine.refit_to_quantile(output % n_columns, levels[output])
        elif not self.params.newton:
            self.engine.refit_to_gradients()
        self.restore_leaf_scale()

    def add_tree(self) -> None:
        self.engine.add_to_scores()
        if self._orders:
            self._orders.add_tree()
        self.add_to_followers(self.engine.tree, 1.0)

    def add_to_followers(self, tree: Tree, factor: float) -> None:
        for follower in self.followers:
            self.add_to(follower, tree, factor)

    def add_to(self, follower: Follower, tree: Tree, factor: float) -> None:
        if follower.rows is not None:
            self.engine.apply(tree, factor, follower.rows)
            return
        zero = np.zeros_like(self.base_margin)
        alone = assemble(
            [GrownTree.of(tree)], np.array([factor]), self.engine.bins, zero, self.width
        )
        follower.scores[:] += walk_margins(alone, in_memory(follower.table)).T

    def round_scales(self, rounds: int) -> Floats:
        """What multiplies each round's trees in the model of the first ``rounds`` rounds."""
        return np.ones(rounds)

    def get_trees(self, round_count: int) -> list[GrownTree]:
        return self.trees[: round_count * len(self.outputs)]

    def forest(self, rounds: int) -> Forest:
        return self.forest_of(self.get_trees(rounds), self.round_scales(rounds))

    def forest_of(self, trees: list[GrownTree], round_scales: Floats) -> Forest:
        scales = np.repeat(round_scales, len(self.outputs))
        forest = assemble(trees, scales, self.engine.bins, self.base_margin, self.width)
        return self.problem.start.forest.followed_by(forest) if self.problem.start else forest
