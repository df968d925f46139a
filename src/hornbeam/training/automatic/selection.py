"""From the candidates' results to the plan of the final fit."""

import math
from collections.abc import Sequence

import numpy as np

from hornbeam.training.automatic.candidates import CANDIDATE_LEARNING_RATE
from hornbeam.training.automatic.results import CandidateResult, SearchResults
from hornbeam.training.plan import MAX_ROUNDS, Member, TrainingPlan
from hornbeam.training.problem import Problem

# A final fit goes this much further than its candidate: small steps and averaging overfit less.
_DISTANCE_FACTOR = 1.35
# Its rounds are this times the root of the distance, so a long fit takes larger steps.
_ROUND_FACTOR = 85
_GROWTH_EXPONENT = 0.4
_MAX_ENSEMBLE_ROWS = 500_000
# A candidate this much worse than the best, as a share of the loss, gets 1/e of its weight.
_LOSS_TOLERANCE = 0.03
_MIN_WEIGHT = 0.2


def _compute_weights(problem: Problem, ranked: Sequence[CandidateResult]) -> list[float]:
    """A weight for each of the first few candidates, which are sorted by loss."""
    losses = np.array([candidate.loss for candidate in ranked])
    is_large = problem.examples.target.total_rows > _MAX_ENSEMBLE_ROWS
    if is_large or not (np.isfinite(losses).all() and losses[0]):
        return [1.0]
    weights = np.exp((losses[0] - losses) / (_LOSS_TOLERANCE * abs(losses[0])))
    weights = weights[weights >= _MIN_WEIGHT * weights.sum()]
    return (weights / weights.sum()).tolist()


def _select_members(
    problem: Problem, ranked: Sequence[CandidateResult], growth: float
) -> tuple[list[Member], int]:
    """The members, and the rounds that each of them takes."""
    scale = growth**_GROWTH_EXPONENT
    # With a learning rate set by the user, a tree must count for exactly that.
    if "learning_rate" in problem.params.given or problem.params.boosting == "dart":
        return [Member(ranked[0].settings)], math.ceil(scale * ranked[0].round_count)
    weights = _compute_weights(problem, ranked)
    distances = [
        _DISTANCE_FACTOR * scale * candidate.round_count * CANDIDATE_LEARNING_RATE
        for candidate in ranked[: len(weights)]
    ]
    round_count = math.ceil(
        _ROUND_FACTOR * math.sqrt(max(distances) / len(weights) / problem.objective.n_outputs**0.5)
    )
    members = [
        Member(
            {**candidate.settings, "learning_rate": float(f"{distance / round_count:.3g}")}, weight
        )
        for candidate, distance, weight in zip(ranked, distances, weights, strict=False)
    ]
    return members, round_count


def select_ensemble(problem: Problem, results: SearchResults, stops_early: bool) -> TrainingPlan:
    """Average the candidates near the best. If ``stops_early``, an evaluation set ends the fit."""
    useful = [candidate for candidate in results.candidates if candidate.round_count]
    if not useful:
        return TrainingPlan(0, (Member({}),), problem.options)
    ranked = sorted(useful, key=lambda candidate: candidate.loss)
    members, round_count = _select_members(problem, ranked, results.growth)
    if not stops_early:
        return TrainingPlan(round_count * len(members), tuple(members), results.options)
    stopping = problem.params.early_stopping_rounds or 30 + round_count // 4 * len(members)
    members = [
        Member({**member.settings, "early_stopping_rounds": stopping}, member.weight)
        for member in members
    ]
    return TrainingPlan(MAX_ROUNDS, tuple(members), results.options)
