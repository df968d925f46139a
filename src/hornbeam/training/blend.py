"""Several boosters of unlike trees as one: they take rounds in turn, and are averaged."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hornbeam.model.forest import Forest
from hornbeam.runtime.arrays import Floats2D
from hornbeam.runtime.team import Team
from hornbeam.training.assembly import GrownTree
from hornbeam.training.booster import Booster
from hornbeam.training.problem import Examples, Problem


class Blend:
    """Each member corrects only its own errors, so the members' noise partly cancels."""

    def __init__(self, problem: Problem, team: Team) -> None:
        self._members = [
            Booster(replace(problem, params=params), team, stream)
            for stream, (params, _) in enumerate(problem.members)
        ]
        self._weights = np.array([weight for _, weight in problem.members])
        self._followed: list[tuple[Floats2D, list[Floats2D]]] = []
        self.features, self.base_margin = self._members[0].features, self._members[0].base_margin
        self.processor, self.rounds = self._members[0].processor, 0

    @property
    def scores(self) -> Floats2D:
        return self._mean([member.scores for member in self._members])

    def _mean(self, scores: list[Floats2D]) -> Floats2D:
        terms = [weight * each for weight, each in zip(self._weights.tolist(), scores, strict=True)]
        return sum(terms[1:], terms[0])

    def follow(self, examples: Examples) -> Floats2D:
        own = [member.follow(examples) for member in self._members]
        self._followed.append((own[0].copy(), own))
        return self._followed[-1][0]

    @property
    def next_up(self) -> Booster:
        return self._members[self.rounds % len(self._members)]

    @property
    def last_round(self) -> list[GrownTree]:
        return self._members[(self.rounds - 1) % len(self._members)].last_round

    def advance(self, saved: Sequence[GrownTree] | None = None) -> None:
        self.next_up.advance(saved)
        for scores, own in self._followed:
            scores[:] = self._mean(own)
        self.rounds += 1

    def get_trees(self, round_count: int) -> list[GrownTree]:
        count, size = len(self._members), len(self._members[0].outputs)
        trees = []
        for index in range(round_count):
            own, member = divmod(index, count)
            trees += self._members[member].trees[own * size : (own + 1) * size]
        return trees

    def forest(self, rounds: int) -> Forest:
        return self._members[0].forest_of(self.get_trees(rounds), np.resize(self._weights, rounds))
