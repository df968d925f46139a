"""Random forest mode."""

from dataclasses import replace

import numpy as np

from hornbeam.model.forest import Forest
from hornbeam.runtime.arrays import Floats, Floats2D
from hornbeam.runtime.team import Team
from hornbeam.training.booster import Booster
from hornbeam.training.problem import Examples, Problem


class RandomForest(Booster):
    """Every tree is fitted to the first gradients, and the trees are averaged."""

    def __init__(self, problem: Problem, team: Team) -> None:
        super().__init__(problem, team)
        self._first_scores: list[Floats2D] = []

    def follow(self, examples: Examples) -> Floats2D:
        scores = super().follow(examples)
        self._first_scores.append(scores.copy())
        return scores

    def set_gradients(self, key: int) -> None:
        super().set_gradients(key)
        for follower, first in zip(self.followers, self._first_scores, strict=True):
            follower.scores[:] -= (follower.scores - first) / (self.rounds + 1)

    def add_tree(self) -> None:
        self.add_to_followers(self.engine.tree, 1 / (self.rounds + 1))

    def round_scales(self, rounds: int) -> Floats:
        return np.full(rounds, 1 / max(rounds, 1))

    def forest(self, rounds: int) -> Forest:
        return replace(super().forest(rounds), averaged=True)
