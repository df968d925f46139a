"""DART: boosting with dropout (Rashmi and Gilad-Bachrach, 2015)."""

import random

import numpy as np

from hornbeam.planner.state import Tree
from hornbeam.runtime.arrays import Floats
from hornbeam.runtime.team import Team
from hornbeam.training.booster import Booster, Follower
from hornbeam.training.problem import Problem


class Dart(Booster):
    """A round is fitted with k earlier ones left out. It then counts 1/(k+1), and they k/(k+1)."""

    def __init__(self, problem: Problem, team: Team) -> None:
        super().__init__(problem, team)
        self._drops: list[list[int]] = []
        self._scales: list[float] = []
        self._kept_trees: list[Tree] = []
        # The bins of `approx` move between rounds, so its earlier trees can only read values.
        moving = self.params.tree_method == "approx"
        self._by_value = Follower(self.features.table, self.scores, None) if moving else None

    def set_gradients(self, key: int) -> None:
        params, chance = self.params, random.Random(key)
        self._kept_trees += [tree.as_tree() for tree in self.trees[len(self._kept_trees) :]]
        dropped = []
        if chance.random() >= params.skip_drop:
            dropped = [each for each in range(self.rounds) if chance.random() < params.drop_rate]
            dropped = sorted(chance.sample(dropped, min(len(dropped), params.max_drop)))
        self._drops.append(dropped)
        self._share = 1 / (len(dropped) + 1)
        before = self.scores.copy() if dropped else self.scores
        for each in dropped:
            for tree in self._kept_trees[each * len(self.outputs) : (each + 1) * len(self.outputs)]:
                if self._by_value:
                    self.add_to(self._by_value, tree, -self._scales[each])
                else:
                    self.engine.apply(tree, -self._scales[each])
                self.add_to_followers(tree, -self._scales[each] * self._share)
            self._scales[each] *= 1 - self._share
        self._scales.append(self._share)
        self._returning = (before - self.scores) * (1 - self._share) if dropped else None
        super().set_gradients(key)

    def add_tree(self) -> None:
        tree = self.engine.tree
        self.engine.add_to_scores(self._share)
        self.add_to_followers(tree, self._share)
        if self._returning is not None:
            outputs = slice(tree.output, tree.output + self.width)
            self.scores[outputs] += self._returning[outputs]

    def round_scales(self, rounds: int) -> Floats:
        scales = np.empty(rounds)
        for index, dropped in enumerate(self._drops[:rounds]):
            scales[index] = 1 / (len(dropped) + 1)
            scales[dropped] *= 1 - scales[index]
        return scales
