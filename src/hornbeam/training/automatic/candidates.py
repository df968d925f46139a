"""The settings that the automatic mode tries. It chooses only what the user left unset."""

import math
from typing import Any

import numpy as np

from hornbeam.data.batches.table import BatchTable
from hornbeam.objectives.pointwise import Poisson, Tweedie
from hornbeam.params import Params
from hornbeam.training.calibration import needs_calibration
from hornbeam.training.continuation import get_earlier_weight
from hornbeam.training.options import TrainingOptions
from hornbeam.training.plan import Settings, configure_params
from hornbeam.training.problem import Problem

CANDIDATE_LEARNING_RATE = 0.25
_REG_LAMBDA = 2.0
_MAX_SMOOTHED_ROWS = 5_000
_WIDE_TABLE_COLUMNS = 200
_MAX_DESIGN_EFFECT = 20
_CATEGORY_SETTINGS = {"max_split_categories", "min_samples_category", "category_smoothing"}
_SHAPE_SETTINGS = {"grow_policy", "max_leaves", "max_depth"}


def _drop_given(params: Params, settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in params.given}


def _needs_scaling(problem: Problem) -> bool:
    """Whether the unit of a target would change the fit."""
    objective, target = problem.objective, problem.examples.target
    if callable(problem.params.objective) or len(target.values) != objective.n_outputs:
        return False
    if objective.n_outputs > 1:
        return objective.link in ("identity", "log")
    # These hessians are proportional to the target, and penalties are in units of a count.
    return isinstance(objective, Poisson | Tweedie) and not target.anywhere(target.values[0] >= 1)


def propose_options(problem: Problem, design_effect: float = 1.0) -> TrainingOptions:
    """The options that need no candidate."""
    params, target = problem.params, problem.examples.target
    row_count = int(target.total_rows / design_effect)
    # A statistic misses a category that acts only through other columns, and a partition of
    # well-filled levels does not overfit.
    levels = max(row_count // 200, min(12, row_count // 25))
    levels *= "categorical_method" not in params.given
    if problem.options.rules_version == 1:
        return TrainingOptions(rules_version=1, max_partitioned_levels=levels)
    # A few new rows must not move the mean of a model that has learnt from many.
    is_representative = 2 * target.total_weight >= get_earlier_weight(problem.start)
    return TrainingOptions(
        max_partitioned_levels=levels,
        scale_targets=_needs_scaling(problem),
        balance_unseen=True,
        calibrate_mean=needs_calibration(problem) and is_representative,
    )


def _propose_shared_settings(problem: Problem, design_effect: float) -> dict[str, Any]:
    params, table = problem.params, problem.examples.table
    row_count = problem.examples.target.total_rows
    settings: dict[str, Any] = {
        "learning_rate": CANDIDATE_LEARNING_RATE,
        "reg_lambda": _REG_LAMBDA * design_effect,
    }
    if not params.given & {"sampling", "subsample"}:
        is_large = row_count > 20_000
        settings |= {"sampling": "mvs", "subsample": 0.5} if is_large else {"subsample": 0.8}
    has_statistics = problem.objective.n_outputs <= 20 and not isinstance(table, BatchTable)
    if has_statistics and not params.given & _CATEGORY_SETTINGS:
        settings["categorical_method"] = "target"
    # Scanning so many bins would take longer than filling them.
    if table.n_features > _WIDE_TABLE_COLUMNS:
        settings["max_bins"] = int(np.clip(row_count // 200, 15, 255))
    return settings


def _propose_shape(
    problem: Problem, options: TrainingOptions, design_effect: float, **shape: Any
) -> dict[str, Any]:
    """``design_effect`` rows count as one in the limits and penalties of a leaf."""
    params, row_count = problem.params, problem.examples.target.total_rows
    design_effect = round(min(design_effect, _MAX_DESIGN_EFFECT), 1)
    leaf_rows = min(shape["min_samples_leaf"], configure_params(problem, {}).min_samples_leaf)
    shape["min_samples_leaf"] = min(round(leaf_rows * design_effect), max(1, row_count // 20))
    if not any(name.startswith("colsample") for name in params.given):
        is_symmetric = params.defaulting(**shape).grow_policy == "symmetric"
        feature_count = problem.schema.n_features + len(options.pair_features)
        share = float(np.clip(1.5 / math.sqrt(feature_count), 0.1, 0.5))
        shape["colsample_bylevel" if is_symmetric else "colsample_bynode"] = round(share, 2)
    return _drop_given(params, _propose_shared_settings(problem, design_effect) | shape)


def _can_choose_shape(params: Params) -> bool:
    return params.boosting == "plain" and not params.given & _SHAPE_SETTINGS


def _propose_smoothing(problem: Problem, threshold_count: int) -> dict[str, int]:
    """With few rows, the best of many thresholds is mostly chance. Another shape keeps them all."""
    params, is_small = problem.params, problem.examples.target.total_rows <= _MAX_SMOOTHED_ROWS
    # A wide table has few bins already, and a tail needs all of them.
    is_wide = problem.schema.n_features > _WIDE_TABLE_COLUMNS and problem.options.rules_version > 1
    applies = (
        is_small and not is_wide and _can_choose_shape(params) and params.tree_method != "exact"
    )
    return {"max_thresholds": threshold_count} if applies else {}


def propose_first_candidate(problem: Problem, design_effect: float = 1.0) -> dict[str, Any]:
    smoothing = _propose_smoothing(problem, 4)
    return _propose_shape(
        problem, TrainingOptions(), design_effect, min_samples_leaf=20, **smoothing
    )


def propose_candidates(
    problem: Problem, options: TrainingOptions, first_round_count: int, design_effect: float = 1.0
) -> list[dict[str, Any]]:
    """Other shapes: larger trees if the first candidate ran long, as on an intricate signal."""
    params, row_count = problem.params, problem.examples.target.total_rows
    if not _can_choose_shape(params):
        return []
    learning_rate = params.defaulting(learning_rate=CANDIDATE_LEARNING_RATE).learning_rate
    is_intricate = first_round_count * learning_rate > 12
    shapes: list[dict[str, Any]] = [{"max_leaves": 8, "min_samples_leaf": 20}]
    if is_intricate:
        shapes = [{"max_leaves": int(np.clip(row_count // 200, 63, 255)), "min_samples_leaf": 5}]
    if params.tree_method != "exact" and "colsample_bynode" not in params.given:
        depth = 7 if is_intricate else 6 if row_count > 2_000 else 4
        symmetric = {"grow_policy": "symmetric", "max_depth": depth, "min_samples_leaf": 1}
        shapes.append(symmetric | _propose_smoothing(problem, 2))
    return [_propose_shape(problem, options, design_effect, **shape) for shape in shapes]
