"""Writes XGBoost's JSON model."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from hornbeam.data.columns import Column
from hornbeam.formats.flattening import (
    flat_trees,
    is_own_code,
    list_category_indexes,
    refusal,
    whole_categories,
)
from hornbeam.formats.float32_audit import get_float32_conflicts
from hornbeam.formats.precision import least_float32_above, widened_below
from hornbeam.formats.trees import Tree, one_output_each, thresholds_by_feature
from hornbeam.formats.xgboost_objectives import OBJECTIVES, VERSION
from hornbeam.model.forest import LEAF
from hornbeam.model.scoring import Scorer
from hornbeam.objectives.links import INVERSE_LINKS
from hornbeam.runtime.arrays import Array, starts_of

_NO_PARENT = 2**31 - 1
_INT64_LABELS = 15
_LARGEST = float(np.finfo(np.float32).max)
_BEYOND_FLOAT32 = 1e39
# Neighbouring thresholds may meet by chance. If more than this share do, float32 is too coarse.
_MOST_MERGED = 0.1
# JSON must escape these control characters, and XGBoost decodes only the escapes of the others.
_UNDECODED_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def write_xgboost(model: Scorer, attributes: Mapping[str, str] | None = None) -> str:
    """``attributes`` are those of XGBoost's ``Booster.attr``."""
    for name in model.schema.names if model.schema.named else ():
        if _UNDECODED_CHARACTERS.search(str(name)):
            raise refusal("XGBoost", f"its JSON cannot hold the control character in name {name!r}")
    return serialize_model(model, attributes)


def serialize_model(model: Scorer, attributes: Mapping[str, str] | None = None) -> str:
    """Return the JSON of `write_xgboost` for any column names, all of which UBJSON can hold."""
    columns, n_outputs = model.schema.columns, model.forest.n_outputs
    _check_precision(model)
    base_score = _base_score(model)
    objective = _objective(model)
    rest = model.forest.base_margin - OBJECTIVES[objective["name"]].compute_margin(base_score)
    trees = one_output_each(flat_trees(model, "XGBoost"), rest)

    categorical = {index: columns[index] for index in list_category_indexes(model.schema)}
    by_value = not model.schema.named and all(map(is_own_code, categorical.values()))
    encodings, order = _encodings(columns if categorical and not by_value else ())
    typed_count = len(columns) if model.schema.named or categorical else 0
    types = ["c" if index in categorical else "float" for index in range(typed_count)]
    codes = {
        at: np.array(column.categories, int) if by_value else np.arange(len(column.categories))
        for at, column in categorical.items()
    }
    booster = {
        "cats": {
            "enc": encodings,
            "feature_segments": starts_of(list(map(len, order))).tolist() if order else [],
            "sorted_idx": [position for positions in order for position in positions],
        },
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, n_outputs)),
        "tree_info": [tree.output for tree in trees],
        "trees": [_tree(tree, columns, codes) | {"id": at} for at, tree in enumerate(trees)],
    }
    is_softmax = model.link == "softmax"
    learner = {
        "attributes": dict(attributes or {}),
        "feature_names": list(map(str, model.schema.names)) if model.schema.named else [],
        "feature_types": types,
        "gradient_booster": {"name": "gbtree", "model": booster},
        "learner_model_param": {
            "base_score": str(_floats(base_score)[0]),
            "boost_from_average": "0",
            "num_class": str(n_outputs if is_softmax else 0),
            "num_feature": str(len(columns)),
            "num_target": str(1 if is_softmax else n_outputs),
        },
        "objective": objective,
    }
    # XGBoost does not decode \u escapes.
    document = {"learner": learner, "version": VERSION}
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def _base_score(model: Scorer) -> Array:
    """One number, as XGBoost before 3.1 silently ignores a list. The first trees add the rest."""
    margin = model.forest.base_margin if model.forest.n_outputs == 1 else np.zeros(1)
    if model.link in ("logit", "log", "log1p"):
        return INVERSE_LINKS[model.link](np.clip(margin, -10, 10))
    return np.clip(margin, -_LARGEST, _LARGEST)


def _check_precision(model: Scorer) -> None:
    conflicts = get_float32_conflicts(model)
    for at, thresholds in thresholds_by_feature(model.forest).items():
        limits = least_float32_above(thresholds)
        # A threshold that came from a float32 model loses nothing, whichever others it meets.
        rounded = limits[thresholds != widened_below(limits)]
        merged = len(rounded) - len(np.unique(rounded))
        if at < len(model.schema.columns) and merged > max(1, _MOST_MERGED * len(thresholds)):
            conflicts.append(at)
    if conflicts:
        raise refusal(
            "XGBoost",
            f"float32 cannot tell the values of column {model.schema.names[conflicts[0]]!r} apart "
            "(convert the column to float32 before fitting)",
        )


def _choose_objective(model: Scorer) -> str:
    """Return the objective that the model came with, or one of its loss, or one of its link."""
    if model.link == "sorted":
        return "reg:quantileerror"
    same_link = [name for name, entry in OBJECTIVES.items() if entry.link == model.link]
    same_loss = [name for name in same_link if OBJECTIVES[name].objective == model.objective]
    source = model.parameters.get("source_objective")
    return source if source in same_loss else (same_loss or same_link)[0]


def _objective(model: Scorer) -> dict[str, Any]:
    given, n_outputs = model.parameters, model.forest.n_outputs
    name = _choose_objective(model)
    levels = given.get("quantiles") or np.arange(1, n_outputs + 1) / (n_outputs + 1)
    # XGBoost looks only at the group of settings that belongs to its objective.
    return {
        "name": name,
        "reg_loss_param": {"scale_pos_weight": "1"},
        # Required by XGBoost before 3.5.
        "poisson_regression_param": {"max_delta_step": "0.7"},
        "pseudo_huber_param": {"huber_slope": str(given.get("huber_slope", 1))},
        "softmax_multiclass_param": {"num_class": str(n_outputs)},
        "tweedie_regression_param": {
            "tweedie_variance_power": str(given.get("tweedie_power", 1.5))
        },
        "quantile_loss_param": {"quantile_alpha": json.dumps(np.ravel(levels).tolist())},
        "aft_loss_param": {
            "aft_loss_distribution": given.get("aft_distribution", "normal"),
            "aft_loss_distribution_scale": str(given.get("aft_scale", 1)),
        },
    }


def _encodings(columns: tuple[Column, ...]) -> tuple[list[Any], list[list[int]]]:
    """The labels of each column, and the order that sorts them, by which XGBoost recodes frames."""
    encodings: list[Any] = []
    orders = []
    for column in columns:
        if column.profile is not None and column.profile.unseen_share:
            raise refusal(
                "XGBoost",
                f"the rare categories of {column.name!r} were pooled as unseen, and XGBoost raises "
                "an error for a category that the model does not list. Merge the rare categories "
                "into one before fitting",
            )
        if column.kind == "category" and not column.categories:
            raise refusal("XGBoost", f"category column {column.name!r} has no categories")
        labels: list[Any] = whole_categories(column) or list(column.categories)
        if all(isinstance(label, str) for label in labels):
            labels = [label.encode() for label in labels]
            offsets = starts_of(list(map(len, labels))).tolist() if labels else []
            encodings.append({"offsets": offsets, "utf8_bytes": list(b"".join(labels))})
        elif all(type(label) is int and abs(label) < 2**63 for label in labels):
            encodings.append({"type": _INT64_LABELS, "values": labels})
        else:
            reason = f"the categories of {column.name!r} are not all text or all 64-bit integers"
            raise refusal("XGBoost", reason)
        orders.append(sorted(range(len(labels)), key=labels.__getitem__))
    return encodings, orders


def _floats(values: Array) -> list[float]:
    """The shortest decimals that read back as the same float32. JSON has no infinity."""
    with np.errstate(over="ignore"):
        decimals = values.astype(np.float32).astype(str).astype(np.float64)
    return np.clip(decimals, -_BEYOND_FLOAT32, _BEYOND_FLOAT32).tolist()


def _tree(tree: Tree, columns: tuple[Column, ...], codes: Mapping[int, Array]) -> dict[str, Any]:
    if abs(tree.value[tree.left == LEAF]).max() > _LARGEST:
        raise refusal("XGBoost", "its leaves are too large for float32")
    lists = {}
    for node, listed in tree.exceptions.items():
        at = int(tree.feature[node])
        if at not in codes:
            raise refusal("XGBoost", f"it sets special values of {columns[at].name!r} apart")
        # XGBoost refuses an empty list. Left as a threshold, the split sends every code right.
        if len(listed):
            # It sends the listed categories right.
            tree.swap_sides(node)
            lists[node] = np.sort(codes[at][listed.astype(int)])
    tree.exceptions = lists
    # Its predictor takes the right child to be the node after the left.
    tree = tree.level_by_level()
    n_nodes, splits, is_leaf = len(tree.left), tree.splits, tree.left == LEAF
    parents = np.full(n_nodes, _NO_PARENT)
    parents[tree.left[splits]] = parents[tree.right[splits]] = splits
    sizes = list(map(len, tree.exceptions.values()))
    conditions = np.where(is_leaf, tree.value[:, 0], least_float32_above(tree.threshold))
    return {
        "base_weights": _floats(tree.mean_values()),
        "categories": [code for listed in tree.exceptions.values() for code in listed.tolist()],
        "categories_nodes": list(tree.exceptions),
        "categories_segments": starts_of(sizes)[:-1].tolist(),
        "categories_sizes": sizes,
        "default_left": tree.missing_left.astype(int).tolist(),
        "left_children": tree.left.tolist(),
        "right_children": tree.right.tolist(),
        "parents": parents.tolist(),
        "loss_changes": _floats(tree.gain),
        "split_conditions": _floats(conditions),
        "split_indices": np.maximum(tree.feature, 0).tolist(),
        "split_type": [int(node in tree.exceptions) for node in range(n_nodes)],
        "sum_hessian": _floats(tree.cover),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(len(columns)),
            "num_nodes": str(n_nodes),
            "size_leaf_vector": "1",
        },
    }
