"""Writes a model as an ONNX graph over raw columns."""

import functools
import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto

from hornbeam.data.arithmetic import Arithmetic
from hornbeam.data.columns import Column
from hornbeam.data.derived import KEY_BASE, CategoryLookup
from hornbeam.data.hashed import KEY_MODULUS, CombinationLookup, Lookup, Term
from hornbeam.errors import ExportError
from hornbeam.formats.checks import require_labels
from hornbeam.formats.inputs import (
    INT64,
    MISSING_CODE,
    columns_in_use,
    input_type,
    operand_limits,
    ranking,
    replacements,
)
from hornbeam.formats.onnx_categories import add_category_codes
from hornbeam.formats.onnx_graph import ML, Graph, tensor
from hornbeam.formats.trees import Tree, thresholds_by_feature, trees_of
from hornbeam.model.forest import LEAF, Forest
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Array

_INPUT_TYPES = {"text": object, "integer": np.int64, "float": np.float64}
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}
# ONNX Runtime recurses once for each listed category when it loads a tree.
MAX_PATH = 10_000
_NAN = np.float64(np.nan)
_SECOND_AXIS = np.array([1])


def write_onnx(model: Scorer, missing_text: str = "", raw: bool = False) -> bytes:
    """ONNX has no missing string, so ``missing_text`` stands for one."""
    graph, margins = _build_margin_graph(model, missing_text)
    result = margins if raw else _inverse_link(graph, model.link, margins, model.forest.n_outputs)
    return _finish_graph(graph, model, result, "prediction", missing_text)


def write_onnx_score(
    model: Scorer, intercept: float, slope: float, missing_text: str = ""
) -> bytes:
    """As `write_onnx`, but the one output is ``score``: ``intercept + slope * margin``."""
    graph, margins = _build_margin_graph(model, missing_text)
    scaled = graph.apply("Mul", margins, np.float64(slope))
    scores = graph.apply("Add", scaled, np.float64(intercept))
    return _finish_graph(graph, model, scores, "score", missing_text)


def _get_row_shape(model: Scorer) -> list[int]:
    return [model.forest.n_outputs] if model.forest.n_outputs > 1 else []


def _finish_graph(
    graph: Graph, model: Scorer, result: str, output_name: str, missing_text: str
) -> bytes:
    metadata = {"objective": model.objective, "missing_text": missing_text}
    if model.classes is not None:
        metadata["classes"] = json.dumps(model.classes)
    return graph.finish(result, output_name, _get_row_shape(model), metadata)


def _build_margin_graph(model: Scorer, missing_text: str) -> tuple[Graph, str]:
    schema, shape = model.schema, _get_row_shape(model)
    require_labels(schema)
    has_column_inputs = schema.named or bool(schema.transformed_indexes)
    graph = Graph(map(str, schema.names) if has_column_inputs else ())
    thresholds = thresholds_by_feature(model.forest) or {0: np.empty(0)}
    if has_column_inputs:
        if "" in schema.names:
            raise ExportError("ONNX has no way to name an input with the empty name")
        # Every column is an input, used or not.
        inputs = {
            at: graph.input(str(column.name), _INPUT_TYPES[input_type(column)])
            for at, column in enumerate(schema.columns)
        }
    else:
        matrix = graph.input("X", np.float64, [len(schema.columns)])
        used = columns_in_use(schema, thresholds)
        inputs = {at: graph.apply("Gather", matrix, np.int64(at), axis=1) for at in used}
    features = _features(graph, model, inputs, thresholds, missing_text)
    slots = {feature: slot for slot, feature in enumerate(thresholds)}
    margins = _margins(graph, model.forest, features, slots)
    if not shape:
        margins = graph.apply("Squeeze", margins, _SECOND_AXIS)
    if model.needs_offset:
        offset = graph.input(graph.unused_name("offset"), np.float64, shape)
        margins = graph.apply("Add", margins, offset)
    return graph, margins


def _features(
    graph: Graph,
    model: Scorer,
    inputs: Mapping[int, str],
    thresholds: Mapping[int, Array],
    missing_text: str,
) -> str:
    """The features in use, as a matrix."""
    columns = model.schema.columns
    codes: dict[int, str] = {}

    def code(at: int) -> str:
        if at not in codes:
            codes[at] = add_category_codes(graph, columns[at], inputs[at], missing_text)
        return codes[at]

    def amount(term: Term) -> str:
        if term.threshold is None:
            # Later categories add nothing, and nor do the negative codes, which count from the end.
            padding = len(columns[term.column].categories) - len(term.amounts) - MISSING_CODE
            return graph.apply("Gather", np.pad(term.amounts, (0, padding)), code(term.column))
        operator, order = ("LessOrEqual", -1) if term.missing_above else ("Greater", 1)
        holds = graph.apply(operator, inputs[term.column], np.float64(term.threshold))
        return graph.apply("Where", holds, *np.array([term.amounts[0], 0])[::order])

    def feature(at: int) -> str:
        if at >= len(columns):
            lookup = model.schema.derived[at - len(columns)]
            if isinstance(lookup, Arithmetic):
                return _arithmetic(graph, lookup, [inputs[source] for source in lookup.columns])
            if isinstance(lookup, CategoryLookup):
                return _by_category(graph, lookup, list(map(code, lookup.columns)))
            return _by_combination(graph, lookup, list(map(amount, lookup.terms)))
        if columns[at].kind == "category":
            return _as_floats(graph, code(at), code(at), MISSING_CODE)
        return _number(graph, columns[at], inputs[at], thresholds[at])

    stacked = [graph.apply("Unsqueeze", feature(at), _SECOND_AXIS) for at in thresholds]
    return graph.apply("Concat", *stacked, axis=1)


def _as_floats(graph: Graph, values: str, marks: str, missing: int) -> str:
    """NaN where ``marks`` has the value ``missing``."""
    floats = graph.apply("Cast", values, to=TensorProto.DOUBLE)
    return graph.apply("Where", graph.apply("Equal", marks, np.int64(missing)), _NAN, floats)


def _number(graph: Graph, column: Column, name: str, thresholds: Array) -> str:
    values = name
    if column.knots:
        ranked = ranking(column, thresholds)
        column_vector = graph.apply("Unsqueeze", name, _SECOND_AXIS)
        above = graph.apply("Greater", column_vector, np.array([*ranked.knots, INT64.max]))
        above = graph.apply("Cast", above, to=TensorProto.INT64)
        count = graph.apply("ReduceSum", above, _SECOND_AXIS, keepdims=0)
        values = _as_floats(
            graph, graph.apply("Gather", np.array(ranked.ranks), count), name, INT64.min
        )
    for special, code in replacements(column):
        found = graph.apply("Equal", name, np.array(special, _INPUT_TYPES[input_type(column)]))
        values = graph.apply("Where", found, np.float64(code), values)
    return values


def _arithmetic(graph: Graph, feature: Arithmetic, names: list[str]) -> str:
    operands, zero = [], np.float64(0)
    for name, unit in zip(names, feature.units, strict=True):
        size, (least, greatest) = graph.apply("Abs", name), np.array(operand_limits(unit))
        value = graph.apply("Where", graph.apply("Less", size, least), zero, name)
        value = graph.apply("Where", graph.apply("Greater", size, greatest), _NAN, value)
        operands.append(graph.apply("Div", value, np.float64(unit)))
    first, second = operands
    if feature.label == "/":
        second = graph.apply("Where", graph.apply("Equal", second, zero), _NAN, second)
    return graph.apply(_OPERATORS[feature.label], first, second)


def _by_category(graph: Graph, lookup: CategoryLookup, codes: list[str]) -> str:
    """Keys are made of the codes as they stand, so that missing and unseen need no special case."""
    digits = np.divmod(lookup.keys, KEY_BASE)[-len(codes) :]
    known, *others = (np.where(digit == 0, MISSING_CODE, digit - 1) for digit in digits)
    key = codes[0]
    for digit, code in zip(others, codes[1:], strict=True):
        known = known * KEY_BASE + digit
        key = graph.apply("Add", graph.apply("Mul", key, np.int64(KEY_BASE)), code)
    return _looked_up(graph, lookup, key, known)


def _by_combination(graph: Graph, lookup: CombinationLookup, amounts: list[str]) -> str:
    total = functools.reduce(functools.partial(graph.apply, "Add"), amounts)
    return _looked_up(graph, lookup, graph.apply("Mod", total, np.int64(KEY_MODULUS)), lookup.keys)


def _looked_up(graph: Graph, lookup: Lookup, key: str, known: Array) -> str:
    positions = graph.look_up(key, known, np.arange(len(known)), len(known))
    return graph.apply("Gather", np.append(lookup.values, lookup.default), positions)


def _margins(graph: Graph, forest: Forest, features: str, slots: Mapping[int, int]) -> str:
    lists: dict[str, list[Any]] = defaultdict(list)
    # The operator returns float32, so give it leaves of a size that suits that.
    scale = np.abs(forest.value[forest.left == LEAF]).max(initial=0) or 1.0
    for index, tree in enumerate(list(trees_of(forest)) or [Tree.of_leaves(1)]):
        _add_tree(lists, index, tree, slots)
    sums = graph.apply(
        "TreeEnsembleRegressor",
        features,
        domain=ML,
        n_targets=forest.n_outputs,
        nodes_values_as_tensor=tensor(lists.pop("nodes_values")),
        target_weights_as_tensor=tensor(np.array(lists.pop("target_weights")) / scale),
        **lists,
    )
    sums = graph.apply("Mul", graph.apply("Cast", sums, to=TensorProto.DOUBLE), np.float64(scale))
    return graph.apply("Add", sums, forest.base_margin)


def _add_tree(
    lists: dict[str, list[Any]], index: int, tree: Tree, slots: Mapping[int, int]
) -> None:
    """A split becomes a test for equality with each of its exceptions, and then its threshold."""
    extra = np.zeros(len(tree.left), int)
    extra[list(tree.exceptions)] = list(map(len, tree.exceptions.values()))
    first = (np.cumsum(extra + 1) - extra - 1).tolist()
    path = (extra + 1).tolist()
    nodes: list[tuple[str, int, float, int, int, int]] = []
    for node, (left, right) in enumerate(zip(tree.left.tolist(), tree.right.tolist(), strict=True)):
        if left == LEAF:
            weights = tree.value[node].tolist()
            lists["target_treeids"] += [index] * len(weights)
            lists["target_nodeids"] += [len(nodes)] * len(weights)
            lists["target_ids"] += range(tree.output, tree.output + len(weights))
            lists["target_weights"] += weights
            nodes.append(("LEAF", 0, 0.0, 0, 0, 0))
            continue
        path[left], path[right] = path[left] + path[node], path[right] + path[node]
        slot, threshold = slots[int(tree.feature[node])], float(tree.threshold[node])
        for value in tree.exceptions[node].tolist() if node in tree.exceptions else ():
            side = right if value <= threshold else left
            nodes.append(("BRANCH_EQ", slot, value, first[side], len(nodes) + 1, 0))
        missing_left = int(tree.missing_left[node])
        nodes.append(("BRANCH_LEQ", slot, threshold, first[left], first[right], missing_left))
    if max(path) > MAX_PATH:
        raise ExportError(f"a path through a tree has over {MAX_PATH:,} splits and categories")
    names = ("modes", "featureids", "values", "truenodeids", "falsenodeids")
    for name, values in zip(
        (*names, "missing_value_tracks_true"), zip(*nodes, strict=True), strict=True
    ):
        lists[f"nodes_{name}"] += values
    lists["nodes_treeids"] += [index] * len(nodes)
    lists["nodes_nodeids"] += range(len(nodes))


def _inverse_link(graph: Graph, link: str, margins: str, n_outputs: int) -> str:
    if link == "sorted" and n_outputs > 1:
        return graph.apply("TopK", margins, np.array([n_outputs]), largest=0)
    if link == "log1p":
        return graph.apply("Sub", graph.apply("Exp", margins), np.array(1.0))
    operator = {"logit": "Sigmoid", "log": "Exp", "softmax": "Softmax"}.get(link)
    return margins if operator is None else graph.apply(operator, margins)
