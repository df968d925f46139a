"""From XGBoost's settings to a `Recipe`."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import gammaln

from hornbeam.compat import measures
from hornbeam.compat.measures import Measure, mean_of, ours
from hornbeam.compat.recipe import (
    Recipe,
    built_in,
    from_formula,
    from_user,
    with_class_weights,
)
from hornbeam.compat.vocabulary import Settings, column_sets_in, directions_in, numbers_in
from hornbeam.compat.xgboost.losses import formula_for
from hornbeam.compat.xgboost.matrix import DMatrix
from hornbeam.compat.xgboost.objectives import create_objective
from hornbeam.compat.xgboost.parameters import XGBOOST
from hornbeam.errors import ParameterError
from hornbeam.formats.xgboost_objectives import OBJECTIVES
from hornbeam.objectives.base import Objective, Target
from hornbeam.objectives.links import INVERSE_LINKS
from hornbeam.params import OBJECTIVES as NATIVE_OBJECTIVES
from hornbeam.params import Params
from hornbeam.runtime.arrays import Array, Floats
from hornbeam.training.problem import RANKING

_TRAINABLE = {name: entry for name, entry in OBJECTIVES.items() if entry.default_metric}
# XGBoost's ranking hessians over ours.
_RANKING_HESSIAN_SCALE = 2
_NO_LIMIT = 2**20


class _XGBoostParams(Params):
    onehot_with_missing = True


def _compute_normal_loss(y: Array, predictions: Array) -> Array:
    mean, log_variance = predictions
    return (math.log(2 * math.pi) + log_variance + (y - mean) ** 2 * np.exp(-log_variance)) / 2


def _measure(name: str, values: Settings) -> Measure:
    slope = values["huber_slope"]
    plain = {
        "rmse": ours("rmse"),
        "rmsle": mean_of(lambda y, p: (np.log1p(p) - np.log1p(y)) ** 2, math.sqrt),
        "mae": ours("mae"),
        "mape": ours("mape"),
        "mphe": mean_of(lambda y, p: slope**2 * (np.sqrt(1 + ((p - y) / slope) ** 2) - 1)),
        "quantile": ours("pinball"),
        "logloss": measures.BINARY_LOG_LOSS,
        "error": measures.BINARY_ERROR,
        "mlogloss": measures.MULTI_LOG_LOSS,
        "merror": measures.MULTI_ERROR,
        "auc": ours("auc"),
        "aucpr": ours("average_precision"),
        "ndcg": ours("ndcg"),
        "map": ours("map"),
        "poisson-nloglik": mean_of(lambda y, p: measures.poisson_loss(y, p) + gammaln(y + 1)),
        "gamma-nloglik": mean_of(measures.gamma_loss),
        "gamma-deviance": mean_of(measures.gamma_deviance),
        "cox-nloglik": ours("cox_loss"),
        "aft-nloglik": ours("aft_loss"),
    }
    if values["objective"] == "reg:normal":
        # No other metric can read a mean and a log variance.
        return XGBOOST.choose(
            "eval_metric", name, {"normal-nloglik": mean_of(_compute_normal_loss)}
        )
    stem, _, setting = name.partition("@")
    if stem in ("ndcg", "map") and setting.isdecimal() and int(setting):
        return ours(name)
    if stem in ("error", "tweedie-nloglik") and setting:
        formula = measures.misses_at if stem == "error" else measures.tweedie_loss
        return mean_of(formula(*numbers_in(name, setting)))
    return XGBOOST.choose("eval_metric", name, plain)


def _params(values: Settings, objective: str) -> Params:
    def choose(name: str, **choices: str) -> str:
        return XGBOOST.choose(name, values[name], choices)

    method = choose("tree_method", auto="hist", hist="hist", approx="approx", exact="exact")
    settings = {
        "objective": objective,
        # Without rate_drop, which is refused, dart drops nothing.
        "boosting": choose("booster", gbtree="plain", dart="plain"),
        "grow_policy": choose("grow_policy", depthwise="depthwise", lossguide="leafwise"),
        "sampling": choose("sampling_method", uniform="uniform", gradient_based="mvs"),
        "tree_method": method,
        # One bin fewer leaves room in a byte for missing values.
        "max_bins": None if method == "exact" or values["max_bin"] == 256 else values["max_bin"],
        "max_depth": values["max_depth"] or _NO_LIMIT,
        "max_leaves": values["max_leaves"] or _NO_LIMIT,
        "max_delta_step": values["max_delta_step"] or None,
        "min_samples_leaf": 1,
        "max_onehot_categories": min(values["max_cat_to_onehot"], 2**31) - 1,
        "min_samples_category": 1,
        "category_smoothing": 0,
        "monotone_constraints": directions_in(values["monotone_constraints"]),
        "interaction_constraints": column_sets_in(values["interaction_constraints"]),
        "random_state": values["seed"] % 2**63,
        "n_jobs": values["nthread"] or None,
        "device": values["device"].replace("gpu", "cuda"),
    }
    if values["huber_slope"] <= 0:
        raise ParameterError("huber_slope must be above 0")
    if objective == "quantile":
        if values["quantile_alpha"] is None:
            raise ParameterError("reg:quantileerror needs quantile_alpha")
        settings["quantiles"] = numbers_in("quantile_alpha", values["quantile_alpha"])
    elif objective == "tweedie":
        settings["tweedie_power"] = values["tweedie_variance_power"]
    elif objective == "aft":
        settings["aft_distribution"] = values["aft_loss_distribution"]
        settings["aft_scale"] = values["aft_loss_distribution_scale"]
    return _XGBoostParams(**vars(XGBOOST.parse(values, settings)))


def _given_margin(base_score: Any, name: str, n_outputs: int) -> Floats:
    scores = np.array(numbers_in("base_score", base_score))
    with np.errstate(all="ignore"):
        margins = OBJECTIVES[name].compute_margin(scores)
    if len(margins) not in (1, n_outputs) or not np.isfinite(margins).all():
        raise ParameterError(
            f"base_score cannot be {base_score!r}: it is a prediction to start from"
        )
    return np.resize(margins, n_outputs)


def _estimate_margin(objective: Objective, name: str, target: Target) -> Floats:
    """Return the starting margin, within the bounds that XGBoost puts on ``base_score``."""
    margins = objective.best_constant(target, None)
    entry = OBJECTIVES["binary:logistic" if objective.link == "logit" else name]
    if entry.clamped_since is None:
        return margins
    return margins.clip(
        *entry.compute_margin(INVERSE_LINKS[entry.link](np.array([-np.inf, np.inf])))
    )


def translate(given: Settings, rows: DMatrix, function: Callable[..., Any] | None) -> Recipe:
    """``function`` is a custom objective. The named one then gives only the link and the metric."""
    values = XGBOOST.defaults | given
    if values["num_class"] > 1 and "objective" not in given:
        values["objective"] = "multi:softmax"
    name = values["objective"]
    entry = XGBOOST.choose("objective", name, _TRAINABLE)
    usual_metric, loss, link = entry.default_metric.format(**values), entry.objective, entry.link
    # `Params` must name a native objective, even where a replacement computes the gradients.
    stand_in = "logistic" if name == "binary:logitraw" else "squared_error"
    params = _params(values, loss if loss in NATIVE_OBJECTIVES else stand_in)
    target, class_count = rows.target(loss), values["num_class"]
    replacement = create_objective(
        name, len(target.values), class_count, params.tweedie_power, values["huber_slope"]
    )
    objective = nearest = built_in(params, target, class_count, replacement)
    if values["scale_pos_weight"] != 1 and (function or nearest.name != "logistic"):
        warnings.warn("scale_pos_weight is used only by the logistic objectives", stacklevel=3)

    if function:
        objective = from_user(function, rows, nearest.n_outputs, nearest.link)
        target = replace(target, weights=None)
    elif formula := formula_for(name, params, target):
        objective = from_formula(formula, nearest.n_outputs, nearest.link)
    elif nearest.name == "logistic":
        target = with_class_weights(target, 1.0, values["scale_pos_weight"])
    strategies = {"one_output_per_tree": False, "multi_output_tree": nearest.n_outputs > 1}
    objective.vector_leaves = XGBOOST.choose("multi_strategy", values["multi_strategy"], strategies)

    if "base_score" in given or function or loss == "aft" or not values["boost_from_average"]:
        base_margin = _given_margin(given.get("base_score", 0.5), name, nearest.n_outputs)
    else:
        base_margin = _estimate_margin(nearest, name, target)
    metrics = values["eval_metric"] or [usual_metric] * (not values["disable_default_eval_metric"])
    return Recipe(
        params,
        name,
        (loss, "sorted" if nearest.link == "sorted" else link),
        objective,
        target,
        base_margin,
        {metric: _measure(str(metric), values) for metric in metrics},
        _RANKING_HESSIAN_SCALE if objective.name in RANKING else 1,
    )
