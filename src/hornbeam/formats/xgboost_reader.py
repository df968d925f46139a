"""Reads XGBoost's JSON and UBJSON models."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from hornbeam.errors import ModelFileError
from hornbeam.formats import ubjson
from hornbeam.formats.checks import MAX_COLUMNS, MAX_OUTPUTS, counted, each, numbers, one, parsing
from hornbeam.formats.imported import imported_schema, numbered_classes, settle_categories
from hornbeam.formats.precision import widened_below
from hornbeam.formats.trees import Tree, assemble
from hornbeam.formats.xgboost_objectives import OBJECTIVES
from hornbeam.model.forest import LEAF
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Array

_SORTS_QUANTILES_SINCE = (3, 4)
_KEEPS_UNICODE_SINCE = (3, 4)
_KEEPS_LABELS_SINCE = (3, 1)
# Codes of the types of integer labels. UBJSON holds the unsigned ones as signed.
_UNSIGNED_LABELS = {10: np.uint8, 12: np.uint16, 14: np.uint32, 16: np.uint64}


def read_xgboost(content: bytes) -> Scorer:
    """The model with all its rounds, even those after ``parameters["best_iteration"]``."""
    with parsing("XGBoost model"):
        return from_document(ubjson.loads(content))


def from_document(document: Any) -> Scorer:
    learner, version = document["learner"], tuple(numbers(document["version"], int).tolist())
    name, sizes = learner["objective"]["name"], learner["learner_model_param"]
    if name not in OBJECTIVES:
        raise ModelFileError(
            f"XGBoost's objective {name!r:.80} has a link that we cannot reproduce"
        )
    objective, link = OBJECTIVES[name].objective, OBJECTIVES[name].link
    n_columns = counted(int(sizes["num_feature"]), MAX_COLUMNS, "columns")
    n_outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    counted(n_outputs, MAX_OUTPUTS, "outputs")
    margins = OBJECTIVES[name].compute_margin(_listed(sizes["base_score"]), version)
    base_margin = np.broadcast_to(margins, n_outputs)
    if objective == "quantile" and n_outputs > 1 and version >= _SORTS_QUANTILES_SINCE:
        link = "sorted"

    model, trees = _read_booster(learner["gradient_booster"])
    categories = _read_categories(model, trees, learner.get("feature_types", []), version)
    names = each(learner.get("feature_names", []), str) or None
    schema = imported_schema(names, n_columns, categories, absent_is_missing=True)
    is_vector = bool(trees) and trees[0].value.shape[1] > 1
    in_parallel = int(model["gbtree_model_param"].get("num_parallel_tree", 1))
    forest = assemble(trees, base_margin, n_columns, in_parallel * (1 if is_vector else n_outputs))
    if categories and names and version < _KEEPS_LABELS_SINCE:
        warnings.warn(
            "XGBoost before 3.1 kept no category labels: pass the codes used in training",
            stacklevel=2,
        )
    classes = None if name == "reg:logistic" else numbered_classes(objective, n_outputs)
    return Scorer(schema, forest, objective, link, classes, parameters=_read_parameters(learner))


def _listed(text: Any) -> Array:
    """One number or a bracketed list, inside a string."""
    return np.array([float(item) for item in one(text, str).strip("[]()").split(",")])


def _read_parameters(learner: Any) -> dict[str, Any]:
    entry, attributes = learner["objective"], learner.get("attributes", {})
    objective = OBJECTIVES[entry["name"]].objective
    parameters: dict[str, Any] = {
        "objective": objective,
        "imported_from": "xgboost",
        "source_objective": entry["name"],
        "source_attributes": {key: one(value, str) for key, value in attributes.items()},
    }
    if "best_iteration" in attributes:
        parameters["best_iteration"] = int(attributes["best_iteration"]) + 1
    if objective == "quantile":
        parameters["quantiles"] = _listed(entry["quantile_loss_param"]["quantile_alpha"]).tolist()
    elif objective == "tweedie":
        power = entry["tweedie_regression_param"]["tweedie_variance_power"]
        parameters["tweedie_power"] = float(power)
    elif objective == "reg:pseudohubererror" and "pseudo_huber_param" in entry:
        parameters["huber_slope"] = float(entry["pseudo_huber_param"]["huber_slope"])
    elif objective == "aft":
        parameters["aft_distribution"] = one(entry["aft_loss_param"]["aft_loss_distribution"], str)
        parameters["aft_scale"] = float(entry["aft_loss_param"]["aft_loss_distribution_scale"])
    return parameters


def _read_booster(booster: Any) -> tuple[Any, list[Tree]]:
    if booster["name"] not in ("gbtree", "dart"):
        raise ModelFileError(f"XGBoost's booster {booster['name']!r:.80} is not made of trees")
    model = booster.get("gbtree", booster)["model"]
    n_trees = int(model["gbtree_model_param"]["num_trees"])
    outputs = numbers(model["tree_info"], int, n_trees).tolist()
    # DART keeps a weight for each tree, in a place that depends on the version.
    weights = booster.get("weight_drop", model.get("weight_drop", np.ones(n_trees)))
    described = zip(model["trees"], outputs, numbers(weights, np.float32, n_trees), strict=True)
    return model, [_read_tree(*entry) for entry in described]


def _read_tree(entry: Any, output: int, weight: float) -> Tree:
    n_nodes = int(entry["tree_param"]["num_nodes"])

    def array(name: str, dtype: Any) -> Array:
        return numbers(entry[name], dtype, n_nodes)

    left, right = array("left_children", int), array("right_children", int)
    conditions = array("split_conditions", np.float32)
    value, width = conditions[:, None], int(entry["tree_param"].get("size_leaf_vector", 1))
    if width > 1:
        if "leaf_weights" not in entry:
            raise ModelFileError("its vector leaves are from before XGBoost 3.2, and have no cover")
        # The right child of a vector leaf is its row among the leaves' values.
        leaf_values = numbers(entry["leaf_weights"], np.float32).reshape(-1, width)
        rows = right[left == LEAF]
        if n_nodes > 2 * len(leaf_values) or (rows < 0).any():
            raise ModelFileError("a leaf has no values")
        value = np.zeros((n_nodes, width))
        value[left == LEAF] = leaf_values[rows]
    tree = Tree(
        feature=array("split_indices", int),
        threshold=widened_below(conditions),
        missing_left=array("default_left", bool),
        left=left,
        right=right,
        gain=array("loss_changes", np.float32),
        cover=array("sum_hessian", np.float32),
        value=np.where(left[:, None] == LEAF, value.astype(np.float64) * weight, 0.0),
        output=output,
    )
    if "split_type" in entry:
        _read_category_splits(entry, tree, np.flatnonzero(array("split_type", bool)))
    return tree


def _read_category_splits(entry: Any, tree: Tree, nodes: Array) -> None:
    listed, starts, sizes, codes = (
        numbers(entry[name], int)
        for name in ("categories_nodes", "categories_segments", "categories_sizes", "categories")
    )
    if (
        not np.array_equal(listed, nodes)
        or not np.array_equal(starts, np.cumsum(sizes) - sizes)
        or (sizes < 0).any()
        or sizes.sum() != len(codes)
        or (codes < 0).any()
    ):
        raise ModelFileError("the category lists of a tree do not match its splits")
    for node, start, size in zip(nodes.tolist(), starts, sizes, strict=True):
        # XGBoost sends the listed categories right. Pruning can leave a list on a leaf.
        if tree.left[node] != LEAF:
            tree.swap_sides(node)
            tree.send_left(node, codes[start : start + size])


def _read_categories(
    model: Any, trees: Sequence[Tree], types: Any, version: tuple[int, ...]
) -> dict[int, Sequence[Any]]:
    encodings = enumerate(model.get("cats", {}).get("enc", []))
    labels = {at: found for at, encoding in encodings if (found := _read_labels(encoding, version))}
    declared = {at for at, kind in enumerate(each(types, str)) if kind == "c"}
    for tree in trees if declared else ():
        # No code is negative, so such a threshold is a list of no categories.
        for node in np.flatnonzero((tree.left != LEAF) & (tree.threshold < 0)).tolist():
            if tree.feature[node] in declared and node not in tree.exceptions:
                tree.send_left(node, np.empty(0))
    return settle_categories(trees, labels, dict.fromkeys(declared, ()))


def _read_labels(encoding: Any, version: tuple[int, ...]) -> Sequence[Any]:
    # Before 3.5, the bytes of text labels were signed, and had the key of integer labels.
    values = numbers(encoding["utf8_bytes" if "utf8_bytes" in encoding else "values"], np.int64)
    if "offsets" not in encoding:
        return values.astype(_UNSIGNED_LABELS.get(encoding["type"], np.int64)).tolist()
    text, offsets = values.astype(np.uint8).tobytes(), numbers(encoding["offsets"], int)
    if version < _KEEPS_UNICODE_SINCE and not text.isascii():
        raise ModelFileError("XGBoost before 3.4 cut short its category labels that are not ASCII")
    if len(offsets) and (offsets[0] or offsets[-1] != len(text) or (np.diff(offsets) < 0).any()):
        raise ModelFileError("its category labels are damaged")
    return [text[start:stop].decode() for start, stop in itertools.pairwise(offsets)]
