"""Reads CatBoost's JSON models."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hornbeam.data.hashed import HashedColumn, Lookup
from hornbeam.data.schema import Schema
from hornbeam.errors import ModelFileError
from hornbeam.formats.catboost_metadata import (
    check_blend_tables,
    check_target_tables,
    read_member_settings,
)
from hornbeam.formats.catboost_tables import CountTable, Part, hashes_in
from hornbeam.formats.checks import (
    MAX_LISTED_CATEGORIES,
    MAX_OUTPUTS,
    counted,
    each,
    numbers,
    one,
)
from hornbeam.formats.imported import imported_schema, numbered_classes
from hornbeam.formats.precision import widened
from hornbeam.formats.trees import Tree, assemble, one_output_each
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Array

_UNLINKED = (
    "MAPE", "Lq", "Expectile", "LogCosh", "LogLinQuantile", "MultiQuantile", "QueryRMSE",
    "MultiRMSEWithMissingValues", "QuerySoftMax", "PairLogitPairwise", "YetiRank", "Cox",
    "YetiRankPairwise", "StochasticFilter", "StochasticRank", "GroupQuantile", "SurvivalAft",
)  # fmt: skip
# CatBoost's name: our objective and link. A loss that we cannot train keeps its own name.
OBJECTIVES = {
    "RMSE": ("squared_error", "identity"),
    "MultiRMSE": ("squared_error", "identity"),
    "MAE": ("absolute_error", "identity"),
    "Huber": ("huber", "identity"),
    "Quantile": ("quantile", "identity"),
    "Poisson": ("poisson", "log"),
    "Tweedie": ("tweedie", "log"),
    "Logloss": ("logistic", "logit"),
    "CrossEntropy": ("logistic", "logit"),
    "MultiClass": ("softmax", "softmax"),
    "PairLogit": ("pairwise", "identity"),
    "LambdaMart": ("lambdarank", "identity"),
    **{name: (name, "identity") for name in _UNLINKED},
    **{
        name: (name, "logit")
        for name in ("Focal", "MultiClassOneVsAll", "MultiLogloss", "MultiCrossEntropy")
    },
}


@dataclass(frozen=True)
class _Test:
    """Where it holds, CatBoost goes right: above ``threshold``, or at the category ``code``."""

    feature: int
    threshold: float = -np.inf
    missing_above: bool = False
    code: int | None = None

    def put(self, tree: Tree, nodes: Array, fails: Array, holds: Array) -> None:
        tree.feature[nodes], tree.threshold[nodes] = self.feature, self.threshold
        if self.code is None:
            tree.left[nodes], tree.right[nodes] = fails, holds
            tree.missing_left[nodes] = not self.missing_above
        else:
            tree.left[nodes], tree.right[nodes] = holds, fails
            tree.exceptions |= dict.fromkeys(nodes.tolist(), np.array([self.code], float))


def _read_objective(members: Sequence[Any]) -> tuple[str, str]:
    """Return our objective and link. A blend of different losses is a custom objective."""
    names = sorted({settings["loss_function"]["type"] for settings in members})
    for name in names:
        if name not in OBJECTIVES:
            raise ModelFileError(
                f"CatBoost's loss {name!r:.80} has a link that we cannot reproduce"
            )
    objectives, links = map(set, zip(*(OBJECTIVES[name] for name in names), strict=True))
    if len(links) > 1:
        raise ModelFileError(f"it blends the losses {names}, which have different links")
    return objectives.pop() if len(objectives) == 1 else "custom", links.pop()


def from_document(document: Any) -> Scorer:
    model_info = document["model_info"]
    members = read_member_settings(model_info)
    objective, link = _read_objective(members)
    loss = members[0]["loss_function"]
    name, options = loss["type"], loss.get("params", {})
    features = _Features(document)
    flat_indexes = [entry["flat_feature_index"] for entry in features.categories]
    check_target_tables(members, features.counters, flat_indexes)
    schema, tests = features.read(members)
    scale, bias = document["scale_and_bias"]
    base_margin = numbers(np.ravel(bias), np.float64)
    n_outputs = counted(len(base_margin), MAX_OUTPUTS, "outputs")
    if "oblivious_trees" in document:
        trees = [_symmetric_tree(entry, tests, n_outputs) for entry in document["oblivious_trees"]]
    else:
        trees = [_nested_tree(entry, tests, n_outputs) for entry in document["trees"]]
    if len(members) > 1:
        check_blend_tables(trees, features.counters, len(schema.columns))
    for tree in trees:
        tree.value *= one(scale, int, float)
        tree.cover = tree.summed_up(tree.cover)
    if link == "softmax":
        # The form that a fit can continue.
        trees = one_output_each(trees, np.zeros(n_outputs))
    forest = assemble(trees, base_margin, schema.n_features, n_outputs if link == "softmax" else 1)

    parameters: dict[str, Any] = {
        "objective": objective,
        "imported_from": "catboost",
        "source_objective": name,
    }
    if objective == "quantile":
        parameters["quantiles"] = [float(options.get("alpha", 0.5))]
    elif objective == "tweedie":
        parameters["tweedie_power"] = float(options["variance_power"])
    elif objective == "huber":
        parameters["huber_delta"] = float(options["delta"])
    if "binclass_probability_threshold" in model_info:
        threshold = float(model_info["binclass_probability_threshold"])
        if not 0 <= threshold <= 1:
            raise ModelFileError(f"binclass_probability_threshold is {threshold}, outside [0, 1]")
        parameters["probability_threshold"] = threshold
    classes = numbered_classes(objective, n_outputs)
    if classes is not None:
        classes = _classes(model_info.get("class_params", {}), classes)
    return Scorer(schema, forest, objective, link, classes, parameters=parameters)


def _classes(described: Any, numbered: tuple[int, ...]) -> tuple[Any, ...]:
    positions = numbers(described.get("class_to_label", numbered), np.float64).astype(int).tolist()
    labels = each(described.get("class_names", []), str, int, float, bool)
    classes = tuple(labels[at] if labels else at for at in positions)
    if len(set(classes)) != len(classes) or len(classes) != len(numbered):
        raise ModelFileError("its classes do not match its outputs")
    return classes


def _thresholds(borders: Any) -> list[float]:
    return widened(numbers(borders, np.float32)).tolist()


def _signed(value: Any) -> int:
    return (one(value, int) + 2**31) % 2**32 - 2**31


class _Features:
    def __init__(self, document: Any) -> None:
        described = document["features_info"]
        if "text_features" in described or "embedding_features" in described:
            raise ModelFileError("it has text or embedding features, which we cannot reproduce")
        self.numbers = described.get("float_features", [])
        self.categories = described.get("categorical_features", [])
        self.counters = described.get("ctrs", [])
        # Null if the model was saved with a pool that has no category columns.
        labels = described.get("cat_features_hash") or []
        self.labels = {_signed(entry["hash"]): one(entry["value"], str) for entry in labels}
        parts = {counter["identifier"]: counter["elements"] for counter in self.counters}
        self.tables = {
            name: CountTable(list(map(self._part, elements)), document["ctr_data"][name])
            for name, elements in parts.items()
        }

    def _part(self, element: Any) -> Part:
        kind = element["combination_element"]
        if kind == "float_feature":
            entry = self.numbers[element["float_feature_index"]]
            (threshold,) = _thresholds([element["border"]])
            return Part(entry["flat_feature_index"], None, threshold, _missing_above(entry))
        column = self.categories[element["cat_feature_index"]]["flat_feature_index"]
        return Part(column, None if kind == "cat_feature_value" else _signed(element["value"]))

    def read(self, members: Sequence[Any]) -> tuple[Schema, list[_Test]]:
        """The schema, and every test in the order by which splits refer to them."""
        is_uneven = any(
            options.get("counter_calc_method") == "Full"
            or options.get("ctr_leaf_count_limit", 2**63) < 2**32
            for options in (settings.get("cat_feature_params", {}) for settings in members)
        )
        if is_uneven and any(len(table.parts) > 1 for table in self.tables.values()):
            raise ModelFileError(
                "it combines categories under ctr_leaf_count_limit or counter_calc_method='Full', "
                "so they cannot all be recovered"
            )
        hashes = hashes_in(list(self.tables.values()), is_blend=len(members) > 1)
        tests = [
            _Test(entry["flat_feature_index"], threshold, _missing_above(entry))
            for entry in self.numbers
            for threshold in _thresholds(entry.get("borders") or [])
        ]
        for entry in self.categories:
            at, values = entry["flat_feature_index"], list(map(_signed, entry.get("values", [])))
            hashes[at] = np.union1d(hashes.get(at, []), values).astype(np.int64)
            tests += [_Test(at, code=code) for code in np.searchsorted(hashes[at], values).tolist()]
        derived: list[Lookup] = []
        size = 0
        for feature, counter in enumerate(self.counters, len(self.numbers) + len(self.categories)):
            table = self.tables[counter["identifier"]]
            size += table.counts.size + sum(len(hashes.get(p.column, ())) for p in table.parts)
            counted(size, 4 * MAX_LISTED_CATEGORIES, "counts")
            derived.append(table.lookup(counter, hashes))
            borders = numbers(counter["borders"], np.float32).tolist()
            tests += [_Test(feature, border) for border in borders]
        return self._schema(hashes, derived), tests

    def _schema(self, hashes: Mapping[int, Array], derived: Sequence[Lookup]) -> Schema:
        entries = [*self.numbers, *self.categories]
        by_position = {one(entry["flat_feature_index"], int): entry for entry in entries}
        names = [one(by_position[at].get("feature_id", ""), str) for at in range(len(entries))]
        is_unnamed = all(name in ("", str(at)) for at, name in enumerate(names))
        schema = imported_schema(None if is_unnamed else names, len(names), {})
        columns = list(schema.columns)
        for at, listed in hashes.items():
            values = tuple(listed.tolist())
            labels: list[Any] = [self.labels.get(value, f"#{value}") for value in values]
            if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", label) for label in labels):
                labels = list(map(int, labels))
            if len(set(labels)) < len(labels):
                raise ModelFileError(f"the categories of column {at} are inconsistent")
            columns[at] = HashedColumn(columns[at].name, "category", tuple(labels), hashes=values)
        return replace(schema, columns=tuple(columns), derived=tuple(derived))


def _missing_above(entry: Any) -> bool:
    return bool(entry.get("has_nans") and entry["nan_value_treatment"] == "AsTrue")


def _test_of(split: Any, tests: Sequence[_Test]) -> _Test:
    if not 0 <= split["split_index"] < len(tests):
        raise ModelFileError("a split is on an unknown feature")
    return tests[split["split_index"]]


def _symmetric_tree(entry: Any, tests: Sequence[_Test], width: int) -> Tree:
    """The first split gives the lowest bit of a leaf's number, so it is the deepest."""
    splits = entry["splits"] or []
    n_leaves = 2 ** counted(len(splits), 32, "levels in a tree")
    values = numbers(entry["leaf_values"], np.float64, n_leaves * width)
    tree = Tree.of_leaves(2 * n_leaves - 1, width)
    tree.value[-n_leaves:] = values.reshape(n_leaves, width)
    tree.cover[-n_leaves:] = numbers(entry["leaf_weights"], np.float64, n_leaves)
    for level, split in enumerate(splits[::-1]):
        nodes = np.arange(2**level - 1, 2 ** (level + 1) - 1)
        _test_of(split, tests).put(tree, nodes, 2 * nodes + 1, 2 * nodes + 2)
    return tree


def _nested_tree(root: Any, tests: Sequence[_Test], width: int) -> Tree:
    entries = [root]
    for entry in entries:
        entries += [entry["left"], entry["right"]] if "split" in entry else []
    leaves = [at for at, entry in enumerate(entries) if "split" not in entry]
    values = [numbers(np.ravel(entries[at]["value"]), np.float64, width) for at in leaves]
    tree = Tree.of_leaves(len(entries), width)
    tree.value[leaves] = values
    tree.cover[leaves] = numbers([entries[at]["weight"] for at in leaves], np.float64)
    splits = [at for at, entry in enumerate(entries) if "split" in entry]
    for count, node in enumerate(splits):
        children = np.array([[2 * count + 1], [2 * count + 2]])
        _test_of(entries[node]["split"], tests).put(tree, np.array([node]), *children)
    return tree
