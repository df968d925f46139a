"""Writes LightGBM's text model."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from hornbeam.data.columns import Column
from hornbeam.data.raw import Name
from hornbeam.data.schema import find_column
from hornbeam.errors import ExportError
from hornbeam.formats.checks import MAX_LISTED_CATEGORIES
from hornbeam.formats.flattening import flat_trees, is_own_code, list_category_indexes, refusal
from hornbeam.formats.float32_audit import get_float32_conflicts
from hornbeam.formats.lightgbm_objectives import OBJECTIVES
from hornbeam.formats.lightgbm_reader import (
    CATEGORICAL,
    DEFAULT_LEFT,
    NAN_IS_MISSING,
    OUR_LINE,
    ZERO,
    ZERO_IS_MISSING,
)
from hornbeam.formats.precision import widened, widened_below
from hornbeam.formats.trees import Tree, one_output_each, thresholds_by_feature
from hornbeam.model.forest import LEAF
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Array, starts_of

_MAX_COUNT = 2**31 - 1
# Thresholds that only say which way zero goes, in float64 or in an imported model's float32.
_AT_ZERO = [
    0.0,
    np.nextafter(0, -1),
    *(each(np.zeros(1, "f4"))[0] for each in (widened, widened_below)),
]


def write_lightgbm(
    model: Scorer, unseen_as_missing: bool = False, integer_columns: Collection[Name] | None = None
) -> str:
    """LightGBM sends an unseen category the way of a missing one. Where the model does not, it is
    refused unless ``unseen_as_missing``.

    ``integer_columns`` are the categories that LightGBM will get as plain integers, not with
    pandas' category type. By default they are those of a model fitted on an array.
    """
    columns, n_outputs = model.schema.columns, model.forest.n_outputs
    if conflicts := get_float32_conflicts(model, only_integer_arrays=True):
        raise refusal(
            "LightGBM",
            "it casts an array of integers to float32, which cannot tell the values of column "
            f"{conflicts[0]} apart (fit and predict with a float64 array)",
        )
    objective, settings = _objective(model)
    codes, labelled = _codes(model, integer_columns)
    trees = one_output_each(flat_trees(model, "LightGBM"), model.forest.base_margin)
    words = sum(
        codes[tree.feature[node]].max(initial=0) // 32
        for tree in trees
        for node in tree.exceptions
        if tree.feature[node] in codes
    )
    if words > MAX_LISTED_CATEGORIES:
        raise refusal("LightGBM", "its integer categories are too large to be written as bits")
    blocks = [
        f"Tree={at}\n{_lines(_tree(tree, columns, codes, unseen_as_missing))}\n\n"
        for at, tree in enumerate(trees)
    ]
    names = [str(name) if model.schema.named else f"Column_{name}" for name in model.schema.names]
    header = {
        "version": "v4",
        "num_class": n_outputs,
        "num_tree_per_iteration": n_outputs,
        "label_index": 0,
        "max_feature_idx": len(columns) - 1,
        **({} if objective == "custom" else {"objective": objective}),
        "feature_names": _single_words(names) if model.schema.named else names,
        "feature_infos": _ranges(model, codes),
        "tree_sizes": list(map(len, blocks)),
    }
    settings["categorical_feature"] = ",".join(map(str, codes))
    ours = {"names": names, "labelled": [names[at] for at in labelled]}
    labels = [columns[at].categories for at in labelled]
    return "".join(
        [
            f"tree\n{_lines(header)}\n",
            *blocks,
            "end of trees\n\nparameters:\n",
            *(f"[{name}: {value}]\n" for name, value in settings.items()),
            f"\nend of parameters\n\n{OUR_LINE}{json.dumps(ours)}\n",
            f"\npandas_categorical:{json.dumps(labels or None)}\n",
        ]
    )


def _lines(fields: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        return " ".join(map(str, value if isinstance(value, list) else np.ravel(value).tolist()))

    return "".join(f"{name}={text(value)}\n" for name, value in fields.items())


def _objective(model: Scorer) -> tuple[str, dict[str, Any]]:
    """The objective as the header gives it, and the parameters that describe it."""
    n_outputs = model.forest.n_outputs
    link = "identity" if (model.link, n_outputs) == ("sorted", 1) else model.link
    same_link = [
        name
        for name, entry in OBJECTIVES.items()
        if entry.link == link and (entry.is_multi_output or n_outputs == 1)
    ]
    if not same_link:
        raise refusal("LightGBM", f"it has {n_outputs} outputs with the link {model.link!r}")
    same_loss = [name for name in same_link if OBJECTIVES[name].objective == model.objective]
    source = model.parameters.get("source_objective")
    name = source if source in same_loss else (same_loss or same_link)[0]
    settings: dict[str, Any] = {"boosting": "gbdt", "objective": name, "num_class": n_outputs}
    ours, theirs = OBJECTIVES[name].parameter or ("", "")
    if ours in model.parameters:
        settings[theirs] = np.ravel(model.parameters[ours])[0]
    options = [f"num_class:{n_outputs}"] * name.startswith("multiclass")
    return " ".join(
        [name, *options, *["sigmoid:1"] * (name in ("binary", "multiclassova"))]
    ), settings


def _codes(
    model: Scorer, integer_columns: Collection[Name] | None
) -> tuple[dict[int, Array], list[int]]:
    """LightGBM's codes for each category column, and the columns whose labels it must map."""
    columns, names = model.schema.columns, model.schema.names
    categorical = list_category_indexes(model.schema)
    if integer_columns is None:
        plain = {at for at in categorical if not model.schema.named and is_own_code(columns[at])}
    else:
        plain = {find_column(names, name, "integer_columns") for name in integer_columns}
    for at in plain:
        if not is_own_code(columns[at]):
            raise refusal("LightGBM", f"the categories of {names[at]!r} are not small integers")
    codes = {
        at: np.array(columns[at].categories if at in plain else range(len(columns[at].codes)), int)
        for at in categorical
    }
    return codes, [at for at in categorical if at not in plain]


def _single_words(names: list[str]) -> list[str]:
    """Distinct names without white space, which separates them in the file.

    Quotes, backslashes and control characters go too, as ``dump_model`` does not escape them.
    """
    taken, words = set(names), []
    for name in names:
        word = re.sub(r'[\s\0-\x1f"\\]', "_", name) or "_"
        while word != name and word in taken:
            word += "_"
        taken.add(word)
        words.append(word)
    return words


def _ranges(model: Scorer, codes: Mapping[int, Array]) -> list[str]:
    """What LightGBM records of each column. We know no more of a number than its thresholds."""
    ranges = ["none"] * len(model.schema.columns)
    for at, thresholds in thresholds_by_feature(model.forest).items():
        if at < len(ranges) and at not in codes:
            if not np.isin(thresholds[abs(thresholds) < ZERO], _AT_ZERO).all():
                name = model.schema.names[at]
                raise refusal("LightGBM", f"it reads the tiny values of column {name!r} as zero")
            ranges[at] = f"[{thresholds[0]}:{thresholds[-1]}]"
    for at, listed in codes.items():
        ranges[at] = ":".join(map(str, [-1, *listed.tolist()]))
    return ranges


def _bits(codes: Array) -> Array:
    bits = np.zeros((codes.max(initial=0) // 32 + 1) * 32, np.uint8)
    bits[codes] = 1
    return np.packbits(bits, bitorder="little").view("<u4")


def _routing(
    tree: Tree, columns: tuple[Column, ...], codes: Mapping[int, Array], unseen_as_missing: bool
) -> tuple[Array, Array, Array, Array, list[Array]]:
    """Each node's decision type, threshold and children, and the sets of the category splits."""
    decisions = NAN_IS_MISSING + DEFAULT_LEFT * tree.missing_left.astype(int)
    thresholds, left, right = tree.threshold.copy(), tree.left.copy(), tree.right.copy()
    sets: list[Array] = []
    for node, listed in tree.exceptions.items():
        at = int(tree.feature[node])
        if at not in codes:
            zero_left = tree.goes_left(node, np.zeros(1))[0]
            if listed.tolist() != [0] or zero_left != tree.missing_left[node]:
                raise refusal("LightGBM", f"it sets special values of {columns[at].name!r} apart")
            decisions[node] += ZERO_IS_MISSING - NAN_IS_MISSING
            continue
        to_left = codes[at][listed.astype(int)]
        if tree.missing_left[node]:
            if not unseen_as_missing:
                raise ExportError(
                    f"LightGBM takes an unseen category for a missing one, but column "
                    f"{columns[at].name!r} tells them apart: pass unseen_as_missing=True to accept "
                    "that, or export to XGBoost, ONNX or SQL"
                )
            # LightGBM sends a missing category right.
            to_left = np.setdiff1d(codes[at], to_left)
            left[node], right[node] = right[node], left[node]
        decisions[node], thresholds[node] = CATEGORICAL + NAN_IS_MISSING, len(sets)
        sets.append(_bits(to_left))
    return decisions, thresholds, left, right, sets


def _tree(
    tree: Tree, columns: tuple[Column, ...], codes: Mapping[int, Array], unseen_as_missing: bool
) -> dict[str, Any]:
    decisions, thresholds, left, right, sets = _routing(tree, columns, codes, unseen_as_missing)
    is_leaf, splits, values = tree.left == LEAF, tree.splits, tree.mean_values()
    numbers = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)
    # LightGBM's SHAP weighs branches by counts of rows, which are 32-bit integers.
    shrink = min(1, _MAX_COUNT / 2 / max(1, tree.cover[is_leaf].sum()))
    counts = tree.summed_up(np.maximum(1, np.rint(tree.cover * shrink)).astype(int))
    categories = {}
    if sets:
        bounds = starts_of(list(map(len, sets)))
        categories = {"cat_boundaries": bounds, "cat_threshold": np.concatenate(sets)}
    return {
        "num_leaves": len(splits) + 1,
        "num_cat": len(sets),
        "split_feature": tree.feature[splits],
        "split_gain": tree.gain[splits],
        "threshold": thresholds[splits],
        "decision_type": decisions[splits],
        "left_child": numbers[left[splits]],
        "right_child": numbers[right[splits]],
        "leaf_value": values[is_leaf],
        "leaf_weight": tree.cover[is_leaf],
        "leaf_count": counts[is_leaf],
        "internal_value": values[splits],
        "internal_weight": tree.cover[splits],
        "internal_count": counts[splits],
        **categories,
        "is_linear": 0,
        "shrinkage": 1,
    }
