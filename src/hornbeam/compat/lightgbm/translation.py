"""From LightGBM's settings to a `Recipe`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.compat import measures
from hornbeam.compat.lightgbm.dataset import Dataset
from hornbeam.compat.lightgbm.parameters import LIGHTGBM
from hornbeam.compat.measures import Measure, mean_of, ours
from hornbeam.compat.recipe import (
    Derivatives,
    Recipe,
    built_in,
    from_formula,
    from_user,
    with_class_weights,
)
from hornbeam.compat.vocabulary import (
    Settings,
    column_sets_in,
    directions_in,
    listed,
    numbers_in,
    spellings,
)
from hornbeam.data.schema import find_column
from hornbeam.errors import ParameterError
from hornbeam.formats.lightgbm_objectives import OBJECTIVES
from hornbeam.objectives.base import Target
from hornbeam.params import Params

OBJECTIVE_NAMES = spellings(
    *(f"{name} {entry.aliases}" for name, entry in OBJECTIVES.items() if entry.is_trainable)
)
_METRIC_NAMES = spellings(
    "l2 regression regression_l2 mean_squared_error mse",
    "rmse l2_root root_mean_squared_error",
    "l1 regression_l1 mean_absolute_error mae",
    "mape mean_absolute_percentage_error",
    "binary_logloss binary", "multi_logloss multiclass softmax", "cross_entropy xentropy",
    "ndcg lambdarank", "map mean_average_precision", "huber", "fair", "quantile", "poisson",
    "gamma", "gamma_deviance", "tweedie", "auc", "average_precision", "binary_error", "multi_error",
    "none na null custom",
)  # fmt: skip
_BOOSTING = {
    "gbdt": "plain",
    "gbrt": "plain",
    "goss": "plain",
    "dart": "dart",
    "rf": "forest",
    "random_forest": "forest",
}
_DEVICES = {"cpu": "cpu", "gpu": "cuda", "cuda": "cuda"}
_SEEDS = ("seed", "bagging_seed", "feature_fraction_seed", "drop_seed")


def _formula(name: str, values: Settings) -> Derivatives | None:
    """The losses that we lack, or whose hessian is not ours."""
    alpha, c = values["alpha"], values["fair_c"]
    if min(alpha, c) <= 0:
        raise ParameterError("alpha and fair_c must be above 0")
    formulas: dict[str, Derivatives] = {
        "huber": lambda y, f: ((f - y).clip(-alpha, alpha), 1.0),
        "fair": lambda y, f: (c * (f - y) / (abs(f - y) + c), (c / (abs(f - y) + c)) ** 2),
    }
    return formulas.get(name)


def _measures(values: Settings) -> dict[str, Measure]:
    alpha, c = values["alpha"], values["fair_c"]
    known = {
        "l2": ours("mse"),
        "rmse": ours("rmse"),
        "l1": ours("mae"),
        "mape": mean_of(lambda y, p: abs(p - y) / np.maximum(1, abs(y))),
        "huber": ours("huber", huber_delta=alpha),
        "fair": mean_of(lambda y, p: c * abs(p - y) - c * c * np.log1p(abs(p - y) / c)),
        "quantile": ours("pinball", quantiles=(alpha,)),
        "poisson": mean_of(measures.poisson_loss),
        "gamma": mean_of(measures.gamma_loss),
        "gamma_deviance": mean_of(measures.gamma_deviance, total=True),
        "tweedie": mean_of(measures.tweedie_loss(values["tweedie_variance_power"])),
        "binary_logloss": measures.BINARY_LOG_LOSS,
        "cross_entropy": measures.BINARY_LOG_LOSS,
        "binary_error": measures.BINARY_ERROR,
        "multi_logloss": measures.MULTI_LOG_LOSS,
        "multi_error": measures.MULTI_ERROR,
        "auc": ours("auc"),
        "average_precision": ours("average_precision"),
    }
    depths = sorted(numbers_in("eval_at", values["eval_at"], int))
    if min(depths, default=0) < 1:
        raise ParameterError("eval_at must list numbers of top ranks, each 1 or more")
    default = [] if callable(values["objective"]) else [values["objective"]]
    chosen: dict[str, Measure] = {}
    for spelling in listed(values["metric"]) or default:
        name = LIGHTGBM.choose("metric", str(spelling).lower(), _METRIC_NAMES)
        if name in ("ndcg", "map"):
            chosen |= {f"{name}@{depth}": ours(f"{name}@{depth}") for depth in depths}
        elif name != "none":
            chosen[name] = known[name]
    return chosen


def _sampling(values: Settings) -> Settings:
    boosting = LIGHTGBM.choose("boosting", values["boosting"], _BOOSTING)
    strategies = {"bagging": "uniform", "goss": "goss"}
    sampling = LIGHTGBM.choose("data_sample_strategy", values["data_sample_strategy"], strategies)
    settings = {
        "boosting": boosting,
        "sampling": "goss" if values["boosting"] == "goss" else sampling,
        "subsample": values["bagging_fraction"] if values["bagging_freq"] > 0 else 1.0,
    }
    if settings["sampling"] == "goss":
        settings |= {name: values[name] for name in ("top_rate", "other_rate")}
    if boosting == "dart":
        settings |= {name: values[name] for name in ("drop_rate", "skip_drop")}
        settings["max_drop"] = values["max_drop"] if values["max_drop"] > 0 else 10**6
    if boosting == "forest":
        settings["learning_rate"] = None
    return settings


def _device(values: Settings) -> str:
    kind = LIGHTGBM.choose("device_type", values["device_type"], _DEVICES)
    card = values["gpu_device_id"]
    return kind if kind == "cpu" or card < 0 else f"{kind}:{card}"


def _params(values: Settings, objective: str | None, rows: Dataset) -> Params:
    settings = _sampling(values) | {
        "objective": objective,
        "max_depth": max(0, values["max_depth"]) or None,
        "min_samples_leaf": 1,
        "max_delta_step": max(0, values["max_delta_step"]) or None,
        # LightGBM spends one of its bins on zero, and one of its categories on missing values.
        "max_bins": values["max_bin"] - (values["max_bin"] > 2),
        "max_onehot_categories": values["max_cat_to_onehot"] - 1,
        "monotone_constraints": directions_in(values["monotone_constraints"]),
        "interaction_constraints": column_sets_in(values["interaction_constraints"]),
        "random_state": sum(values[name] for name in _SEEDS) % 2**63,
        "n_jobs": values["num_threads"] or None,
        "device": _device(values),
    }
    for entry in OBJECTIVES.values():
        if entry.objective == objective and entry.parameter is not None:
            own, name = entry.parameter
            settings[own] = values[name]
    params, names = LIGHTGBM.parse(values, settings), rows.source.names
    if len(params.monotone_constraints or names) != len(names):
        raise ParameterError(
            f"monotone_constraints must have an entry for all {len(names)} columns"
        )
    if sets := params.interaction_constraints:
        used = {find_column(names, at, "interaction_constraints") for each in sets for at in each}
        if len(used) < len(names):
            raise ParameterError(
                "interaction_constraints must list every column: LightGBM never uses the others, "
                "so drop them from the data"
            )
    if values["cat_l2"] != values["cat_smooth"] and rows.has_categories():
        raise ParameterError("cat_l2 and cat_smooth are one setting here: give both the same value")
    if values["min_data_in_leaf"] < 0:
        raise ParameterError("min_data_in_leaf must be 0 or more")
    # LightGBM estimates a child's rows from its share of the hessian, and rounds. Without an L2
    # penalty, that is all that keeps rows with tiny hessians from making a huge leaf.
    return replace(params, min_mean_hessians=values["min_data_in_leaf"] - 0.5)


def _balanced(target: Target, values: Settings) -> Target:
    if not values["is_unbalance"]:
        return with_class_weights(target, 1.0, values["scale_pos_weight"])
    if values["scale_pos_weight"] != 1:
        raise ParameterError("set is_unbalance or scale_pos_weight, not both")
    counts = np.maximum(1, np.bincount(target.values[0] == 1, minlength=2))
    return with_class_weights(target, *counts.max() / counts)


def translate(values: Settings, rows: Dataset) -> Recipe:
    """``values`` has every honoured parameter, by its main name."""
    chosen: Any = values["objective"]
    name = "custom" if callable(chosen) else LIGHTGBM.choose("objective", chosen, OBJECTIVE_NAMES)
    kind = OBJECTIVES[name].objective, OBJECTIVES[name].link
    n_classes, formula = values["num_class"], _formula(name, values)
    target = rows.target(kind[0])
    if len(target.values) > 1:
        raise ParameterError("LightGBM's label is one number a row")
    if name == "custom":
        params, target = _params(values, None, rows), replace(target, weights=None)
        objective = from_user(chosen, rows, n_classes, kind[1])
    else:
        params = _params(values, "squared_error" if formula else kind[0], rows)
        objective = built_in(params, target, n_classes)

    base_margin = np.zeros(objective.n_outputs)
    if name != "custom" and values["boost_from_average"] and "offset" not in rows.arrays:
        base_margin = objective.best_constant(target, None)
    if name == "binary":
        if not np.isin(target.values, (0, 1)).all():
            raise ParameterError("objective 'binary' needs labels of 0 and 1: use 'cross_entropy'")
        target = _balanced(target, values)
    return Recipe(
        params,
        name,
        kind,
        from_formula(formula, 1) if formula else objective,
        target,
        base_margin,
        _measures(values),
        steepness=math.exp(values["poisson_max_delta_step"]) if name == "poisson" else 1.0,
    )
