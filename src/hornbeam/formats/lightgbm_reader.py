"""Reads LightGBM's text models."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.errors import ModelFileError
from hornbeam.formats.checks import MAX_COLUMNS, MAX_OUTPUTS, counted, each, parsing
from hornbeam.formats.imported import imported_schema, numbered_classes
from hornbeam.formats.lightgbm_labels import match_labels, relabel
from hornbeam.formats.lightgbm_objectives import OBJECTIVES
from hornbeam.formats.trees import Tree, assemble
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Array

# LightGBM reads any number that is no further than this from zero as zero.
ZERO = float(np.float32(1e-35))
# The bits of a node's decision_type.
CATEGORICAL, DEFAULT_LEFT, ZERO_IS_MISSING, NAN_IS_MISSING = 1, 2, 4, 8
# Starts a line that we add and LightGBM skips, with what its format would lose.
OUR_LINE = "hornbeam_columns:"


def is_lightgbm(content: bytes) -> bool:
    return re.match(rb"tree\r?\n", content) is not None


def read_lightgbm(text: str, category_columns: Sequence[str] | None = None) -> Scorer:
    """``category_columns`` are those that had pandas' category type, if the file leaves it open."""
    with parsing("LightGBM model"):
        return _read(text.replace("\r\n", "\n"), category_columns)


def _read(text: str, category_columns: Sequence[str] | None) -> Scorer:
    body, found, tail = text.partition("\nend of trees\n")
    if not found:
        raise ValueError("its trees do not end")
    header, *entries = map(_fields, body.split("\nTree="))
    if "tree_sizes" in header and len(header["tree_sizes"].split()) != len(entries):
        raise ValueError("it does not have as many trees as it says")
    n_columns = counted(int(header["max_feature_idx"]) + 1, MAX_COLUMNS, "columns")
    n_outputs = counted(int(header["num_tree_per_iteration"]), MAX_OUTPUTS, "outputs")
    settings = _read_settings(tail)
    name, scale = _read_objective(header.get("objective", "custom"))
    objective, link = OBJECTIVES[name].objective, OBJECTIVES[name].link
    averaged = "average_output" in header
    if averaged and entries:
        scale /= len(entries) // n_outputs
    trees = [_read_tree(entry, at % n_outputs, scale) for at, entry in enumerate(entries)]

    ours = _json_line(tail, OUR_LINE) or {}
    names = each(ours.get("names", header["feature_names"].split(" ")), str)
    ranges = header["feature_infos"].split(" ")
    if len(ranges) != n_columns or len(names) != n_columns:
        raise ValueError("its columns are not all described")
    declared = {int(at) for at in re.findall(r"\b\d+\b", settings.get("categorical_feature", ""))}
    if settings.get("categorical_feature", "").startswith("name:"):
        declared = set()
    lists = [each(labels, str, int, float, bool) for labels in _pandas_labels(tail)]
    labels = match_labels(lists, names, ranges, declared, category_columns or ours.get("labelled"))
    categories = relabel(trees, labels, ranges)
    is_unnamed = all(name == f"Column_{at}" for at, name in enumerate(names))
    schema = imported_schema(
        None if is_unnamed else names, n_columns, categories, integers_as_float32=True
    )

    forest = replace(assemble(trees, np.zeros(n_outputs), n_columns, n_outputs), averaged=averaged)
    classes = None if name == "cross_entropy" else numbered_classes(objective, n_outputs)
    return Scorer(schema, forest, objective, link, classes, parameters=_parameters(name, settings))


def _fields(block: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


def _read_settings(tail: str) -> dict[str, str]:
    section, ended, _ = tail.partition("\nparameters:\n")[2].partition("end of parameters\n")
    if not ended:
        raise ValueError("its parameters do not end")
    return dict(re.findall(r"^\[(\w+): (.*)\]$", section, re.MULTILINE))


def _json_line(tail: str, start: str) -> Any:
    _, found, rest = tail.rpartition("\n" + start)
    return json.loads(rest.partition("\n")[0]) if found else None


def _pandas_labels(tail: str) -> Any:
    last_line = tail.rstrip().rpartition("\n")[2]
    if last_line and "pandas_categorical:".startswith(last_line):
        raise ValueError("its last line is cut short")
    return _json_line(tail, "pandas_categorical:") or []


def _read_objective(line: str) -> tuple[str, float]:
    """Its name, and the factor between LightGBM's raw score and our margin."""
    name, *words = line.split(" ")
    if name not in OBJECTIVES or "sqrt" in words:
        raise ModelFileError(
            f"LightGBM's objective {line!r:.80} has a link that we cannot reproduce"
        )
    options = dict(word.split(":") for word in words)
    return name, float(options["sigmoid"]) if name in ("binary", "multiclassova") else 1.0


def _parameters(name: str, settings: Mapping[str, str]) -> dict[str, Any]:
    objective, parameter = OBJECTIVES[name].objective, OBJECTIVES[name].parameter
    parameters: dict[str, Any] = {
        "objective": objective,
        "imported_from": "lightgbm",
        "source_objective": name,
        "source_parameters": dict(settings),
    }
    if parameter is not None and parameter[1] in settings:
        ours, theirs = parameter
        value = float(settings[theirs])
        parameters[ours] = [value] if ours == "quantiles" else value
    return parameters


def _read_tree(entry: Mapping[str, str], output: int, scale: float) -> Tree:
    """LightGBM numbers its splits and its leaves apart. Here the leaves follow the splits."""
    if entry.get("is_linear", "0") != "0":
        raise ModelFileError(
            "its leaves are linear models (linear_tree), which we cannot reproduce"
        )

    def array(name: str, dtype: Any, length: int) -> Array:
        values = np.array(entry[name].split(), dtype)
        if len(values) != length:
            raise ValueError(f"{name} has {len(values)} items instead of {length}")
        return values

    n_leaves = int(entry["num_leaves"])
    leaf_values, n_splits = array("leaf_value", float, n_leaves), n_leaves - 1
    tree = Tree.of_leaves(n_splits + n_leaves, 1, output)
    tree.value[n_splits:, 0] = leaf_values * scale
    if n_splits == 0:
        tree.cover[0] = float(entry.get("leaf_count") or 0)
        return tree
    tree.cover[:n_splits] = array("internal_count", int, n_splits)
    tree.cover[n_splits:] = array("leaf_count", int, n_leaves)
    tree.feature[:n_splits] = array("split_feature", int, n_splits)
    tree.gain[:n_splits] = array("split_gain", float, n_splits)
    for side, name in ((tree.left, "left_child"), (tree.right, "right_child")):
        children = array(name, np.int32, n_splits).astype(int)
        side[:n_splits] = np.where(children < 0, n_splits + ~children, children)
    decisions = array("decision_type", int, n_splits)
    thresholds = array("threshold", float, n_splits)
    _read_number_splits(tree, decisions, thresholds)
    if n_sets := int(entry["num_cat"]):
        bounds = array("cat_boundaries", int, n_sets + 1)
        words = array("cat_threshold", "<u4", bounds[-1])
    on_categories = np.flatnonzero(decisions & CATEGORICAL)
    if sorted(thresholds[on_categories]) != list(range(min(n_sets, n_splits + 1))) or (
        n_sets and (bounds[0] or (np.diff(bounds) < 0).any())
    ):
        raise ModelFileError("the category lists of a tree do not match its splits")
    for node in on_categories.tolist():
        start, stop = bounds[int(thresholds[node]) :][:2]
        bits = np.unpackbits(words[start:stop].view(np.uint8), bitorder="little")
        tree.missing_left[node] = False
        tree.send_left(node, np.flatnonzero(bits))
    return tree


def _read_number_splits(tree: Tree, decisions: Array, thresholds: Array) -> None:
    if ((decisions < 0) | (decisions >= ZERO_IS_MISSING + NAN_IS_MISSING)).any():
        raise ModelFileError("a split has an unknown decision_type")
    zero_left = thresholds >= 0
    # Where a split has no rule for missing values, NaN counts as zero.
    has_rule = decisions >= ZERO_IS_MISSING
    missing_left = np.where(has_rule, decisions & DEFAULT_LEFT > 0, zero_left)
    beside_zero = np.where(zero_left, ZERO, np.nextafter(-ZERO, -1))
    tree.threshold[: len(decisions)] = np.where(abs(thresholds) <= ZERO, beside_zero, thresholds)
    tree.missing_left[: len(decisions)] = missing_left
    zero_moves = (decisions & ZERO_IS_MISSING > 0) & (missing_left != zero_left)
    tree.exceptions = {node: np.zeros(1) for node in np.flatnonzero(zero_moves).tolist()}
