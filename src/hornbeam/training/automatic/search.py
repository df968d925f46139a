"""The steps of the automatic mode: structure, features, other shapes, and then the plan."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.formats.checks import each
from hornbeam.model.forest import LEAF
from hornbeam.training.automatic.candidates import (
    propose_candidates,
    propose_first_candidate,
    propose_options,
)
from hornbeam.training.automatic.evaluation import (
    CandidateEvaluator,
    Fold,
    draw_sample,
    make_folds,
)
from hornbeam.training.automatic.pair_search import propose_features
from hornbeam.training.automatic.results import HOLDOUT, CandidateResult, SearchResults
from hornbeam.training.automatic.selection import select_ensemble
from hornbeam.training.dependence.detection import (
    StructureDetector,
    compute_design_effect,
    describe_choice,
)
from hornbeam.training.dependence.structure import StructureChoice
from hornbeam.training.options import TrainingOptions
from hornbeam.training.plan import MAX_ROUNDS, Member, TrainingPlan, configure_params
from hornbeam.training.problem import RANKING, Examples, Problem
from hornbeam.training.progress import History
from hornbeam.training.stopping_metric import apply_class_weights

_ROUNDS_WITHOUT_CANDIDATES = 100
_FOREST_ROUNDS = 300
_EARLY_STOPPING_ROUNDS = 50
# Pair features are kept if they lower the loss by this share.
_MIN_FEATURE_GAIN = 0.002
# Detected structure is used if ignoring it raises the loss on new accounts or periods this much.
_MAX_REGRET = 0.03
# Time order needs less, since a test of whole periods has already shown that it matters.
_MAX_TIME_REGRET = 0.01
# Structure is also used if it raises the held-out loss this much: random hold-outs then mislead.
_MAX_OPTIMISM = 1.0
# Periods matter if holding them out raises the loss this much above that of random rows.
_MAX_LOSS_GAP = 0.1
_TIME_DESIGN_EFFECT = 10
_MAX_PENALTY_COST = 0.01
_MIN_FINE_GAIN_SHARE = 0.02


@dataclass(frozen=True)
class SearchOutcome:
    """A plan, the ``history`` of its best candidate, and what to tell the user."""

    plan: TrainingPlan
    history: History
    notices: tuple[str, ...] = ()

    def to_json(self, schema: Schema) -> dict[str, Any]:
        return {"plan": self.plan.to_json(schema), "history": self.history, "notices": self.notices}

    @classmethod
    def from_json(cls, entries: Any, schema: Schema) -> "SearchOutcome":
        """Raises whatever a malformed entry causes, for the caller to attribute."""
        history = {
            name: {metric: list(each(values, float)) for metric, values in curves.items()}
            for name, curves in entries["history"].items()
        }
        plan = TrainingPlan.from_json(entries["plan"], schema)
        return cls(plan, history, each(entries["notices"], str))


@dataclass(frozen=True)
class _Baseline:
    """The first candidate under one set of options, with the folds that scored it."""

    folds: list[Fold]
    options: TrainingOptions
    design_effect: float
    result: CandidateResult


def _exceeds(loss: float, reference: float, share: float) -> bool:
    return loss > reference + share * abs(reference)


class _Search:
    """Evaluates candidates on a sample of the rows, against hold-outs or ``stopping_set``."""

    def __init__(
        self, problem: Problem, stopping_set: Examples | None, evaluator: CandidateEvaluator
    ) -> None:
        self._problem, self._evaluator = problem, evaluator
        self._sample, self._sample_growth = draw_sample(problem, problem.examples)
        self._stopping_set = None
        if stopping_set is not None:
            weighted = replace(
                stopping_set, target=apply_class_weights(problem, stopping_set.target)
            )
            self._stopping_set, _ = draw_sample(problem, weighted)
        self._detector = StructureDetector(self._sample, problem.schema)

    def _make_problem(self, choice: StructureChoice) -> tuple[Problem, float]:
        """The sample's problem under ``choice``, and its design effect."""
        examples = replace(self._sample, structure=self._detector.build_structure(choice))
        # A ranking loss compares the rows of a query, whose shared part therefore cancels.
        is_ranking = self._problem.params.objective in RANKING
        design_effect = 1.0 if is_ranking else compute_design_effect(examples)
        options = replace(propose_options(self._problem, design_effect), structure=choice)
        return replace(self._problem, examples=examples, options=options), design_effect

    def _make_folds(
        self, problem: Problem, split_choice: StructureChoice, interleaves: bool = False
    ) -> list[Fold]:
        if self._stopping_set is not None:
            return [Fold(problem, self._stopping_set, 1.0)]
        return make_folds(problem, self._detector.build_structure(split_choice), interleaves)

    def _evaluate_baseline(self, choice: StructureChoice) -> _Baseline | None:
        """None if no hold-out can be made."""
        problem, design_effect = self._make_problem(choice)
        if not (folds := self._make_folds(problem, choice)):
            return None
        settings = propose_first_candidate(self._problem, design_effect)
        result, _ = self._evaluator.evaluate_candidate(folds, settings)
        return _Baseline(folds, problem.options, design_effect, result)

    def _rescore(
        self, baseline: _Baseline, split_choice: StructureChoice, interleaves: bool = False
    ) -> list[float]:
        """The baseline's loss after each of its rounds, on other hold-outs. Empty without any."""
        problem, _ = self._make_problem(baseline.options.structure or StructureChoice())
        if not (folds := self._make_folds(problem, split_choice, interleaves)):
            return []
        result, evaluator = baseline.result, CandidateEvaluator(self._problem)
        _, losses = evaluator.evaluate_candidate(folds, result.settings, result.round_count)
        return losses[: result.round_count]

    def _learns_from_neighbours(self, baseline: _Baseline, choice: StructureChoice) -> bool:
        """Whether the baseline does worse where whole periods are missing.

        Rows that are only sorted by a feature do not, though they fail any test of later rows.
        """
        if self._stopping_set is not None:
            return True
        losses = self._rescore(baseline, choice, interleaves=True)
        return bool(losses) and (
            _exceeds(losses[-1], min(losses), _MAX_REGRET)
            or _exceeds(losses[-1], baseline.result.loss, _MAX_LOSS_GAP)
        )

    def _compare_structure(self, current: _Baseline, choice: StructureChoice) -> _Baseline:
        """Switch to ``choice`` if the current fit does clearly worse on that choice's hold-outs."""
        evaluator = self._evaluator
        best_before = evaluator.best_fit, evaluator.best_loss
        evaluator.best_loss = np.inf  # losses on different hold-outs cannot be compared
        proposed = self._evaluate_baseline(choice)
        if proposed is not None:
            # The baseline is smooth, so it may not memorize targets that later candidates would.
            is_leak = choice == StructureChoice(links=True) and self._detector.has_key()
            if not self._stopping_set and (
                is_leak or _exceeds(proposed.result.loss, current.result.loss, _MAX_OPTIMISM)
            ):
                return proposed
            losses = [] if self._stopping_set else self._rescore(current, choice)
            is_confirmed = choice.time_column is not None and not self._stopping_set
            max_regret = _MAX_TIME_REGRET if is_confirmed else _MAX_REGRET
            if _exceeds([current.result.loss, *losses][-1], proposed.result.loss, max_regret):
                return proposed
        evaluator.best_fit, evaluator.best_loss = best_before
        return current

    def _choose_structure(self) -> _Baseline | None:
        baseline = self._evaluate_baseline(StructureChoice())
        if baseline is None or not baseline.result.round_count:
            return baseline
        detected = self._detector.detect()
        if detected.links:
            baseline = self._compare_structure(baseline, StructureChoice(links=True))
        if detected.time_column is not None:
            has_links = baseline.options.structure == StructureChoice(links=True)
            choice = replace(detected, links=has_links)
            if self._learns_from_neighbours(baseline, choice):
                baseline = self._compare_structure(baseline, choice)
        return baseline

    def _choose_penalty(self, baseline: _Baseline) -> _Baseline:
        """Dependent rows get large, heavily penalized leaves, unless that is clearly worse.

        In time order they are larger still, since the latest leaf scores all later rows.
        """
        has_times = baseline.folds[0].problem.examples.structure.times is not None
        other_effect = _TIME_DESIGN_EFFECT * baseline.design_effect if has_times else 1.0
        if not (has_times or baseline.design_effect > 2):
            return baseline
        settings = propose_first_candidate(self._problem, other_effect)
        result, _ = self._evaluator.evaluate_candidate(baseline.folds, settings)
        other = replace(baseline, design_effect=other_effect, result=result)
        weak, strong = sorted([baseline, other], key=lambda candidate: candidate.design_effect)
        return weak if _exceeds(strong.result.loss, weak.result.loss, _MAX_PENALTY_COST) else strong

    def _choose_fine_columns(self, baseline: _Baseline) -> _Baseline:
        """Where a wide table's columns have few bins, give the most useful ones all of them."""
        fit, columns = self._evaluator.best_fit, self._problem.schema.columns
        if baseline.result.settings.get("max_bins", 255) == 255 or fit is None:
            return baseline
        forest = fit.model.forest
        is_split = (forest.feature != LEAF) & (forest.feature < len(columns))
        gains = np.bincount(forest.feature[is_split], forest.gain[is_split])
        fine_columns = np.flatnonzero(gains > _MIN_FINE_GAIN_SHARE * gains.sum())
        options = replace(baseline.options, fine_columns=tuple(fine_columns.tolist()))
        folds = [fold.with_options(options) for fold in baseline.folds]
        return replace(baseline, folds=folds, options=options)

    def _choose_pair_features(self, baseline: _Baseline) -> _Baseline:
        settings, loss = baseline.result.settings, baseline.result.loss
        params = configure_params(self._problem, settings)
        if not (features := propose_features(baseline.folds[0].problem, params)):
            return baseline
        options = replace(baseline.options, pair_features=tuple(features))
        folds = [fold.with_options(options) for fold in baseline.folds]
        result, _ = self._evaluator.evaluate_candidate(folds, settings)
        if result.loss < loss - _MIN_FEATURE_GAIN * abs(loss):
            return replace(baseline, folds=folds, options=options, result=result)
        return baseline

    def evaluate_candidates(self) -> SearchResults | None:
        """None if no hold-out can be made."""
        baseline = self._choose_structure()
        if baseline is None:
            return None
        unit_effect = baseline.design_effect
        baseline = self._choose_fine_columns(self._choose_penalty(baseline))
        baseline = self._choose_pair_features(baseline)
        options, effect, first = baseline.options, baseline.design_effect, baseline.result
        others = [
            self._evaluator.evaluate_candidate(baseline.folds, settings)[0]
            for settings in propose_candidates(self._problem, options, first.round_count, effect)
        ]
        # More rows of the same units add less than new rows would.
        sample_growth = unit_effect / (1 / self._sample_growth + unit_effect - 1)
        choice = options.structure or StructureChoice()
        notices = describe_choice(choice, self._problem.schema, "the automatic mode")
        growth = sample_growth * baseline.folds[0].growth
        return SearchResults([first, *others], options, growth, notices)


def plan_without_candidates(problem: Problem, stops_early: bool) -> TrainingPlan | None:
    """The plan for settings that leave nothing to compare, if these are such."""
    params = problem.params
    if params.boosting == "forest":  # more trees never hurt
        options = replace(propose_options(problem), max_partitioned_levels=0)
        return TrainingPlan(_FOREST_ROUNDS, (Member({}),), options)
    if stops_early and ("learning_rate" in params.given or params.boosting == "dart"):
        settings = propose_first_candidate(problem)
        settings.pop("max_thresholds", None)
        settings["early_stopping_rounds"] = params.early_stopping_rounds or _EARLY_STOPPING_ROUNDS
        return TrainingPlan(MAX_ROUNDS, (Member(settings),), propose_options(problem))
    return None


def plan_without_holdout(problem: Problem) -> SearchOutcome:
    """A plain fit. Without a hold-out nothing shows that new rounds improve ``init_model``."""
    options = replace(propose_options(problem), max_partitioned_levels=0)
    if problem.start is None or problem.options.rules_version == 1:
        return SearchOutcome(TrainingPlan(_ROUNDS_WITHOUT_CANDIDATES, (Member({}),), options), {})
    notice = (
        f"init_model was returned unchanged: {problem.examples.target.total_rows} rows are too few "
        "to test new rounds on. Pass eval_set, or a number for n_estimators"
    )
    return SearchOutcome(TrainingPlan(0, (Member({}),), options), {}, (notice,))


def plan_from_results(problem: Problem, results: SearchResults, stops_early: bool) -> SearchOutcome:
    history = {} if stops_early else {HOLDOUT: results.best.curves}
    return SearchOutcome(select_ensemble(problem, results, stops_early), history, results.notices)


def search_plan(
    problem: Problem, stopping_set: Examples | None, evaluator: CandidateEvaluator
) -> SearchOutcome:
    """Choose the plan. ``stopping_set`` is the user's, and replaces the hold-outs."""
    stops_early = stopping_set is not None
    if plan := plan_without_candidates(problem, stops_early):
        return SearchOutcome(plan, {})
    results = _Search(problem, stopping_set, evaluator).evaluate_candidates()
    if results is None:
        return plan_without_holdout(problem)
    return plan_from_results(problem, results, stops_early)
