"""Reduces a model to what XGBoost and LightGBM both hold: thresholds and sets of categories."""

from collections.abc import Iterator

import numpy as np

from hornbeam.data.columns import UNSEEN, Column
from hornbeam.data.derived import CategoryLookup
from hornbeam.data.schema import Schema
from hornbeam.errors import ExportError
from hornbeam.formats.checks import MAX_LISTED_CATEGORIES, require_labels
from hornbeam.formats.trees import Tree, trees_of
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Array

# XGBoost holds a code in a float32.
_CODE_LIMIT = 2**24


def refusal(library: str, reason: str) -> ExportError:
    return ExportError(
        f"{library} cannot hold this model exactly: {reason}. ONNX and SQL have no such limit"
    )


def whole_categories(column: Column) -> list[int] | None:
    """The categories as integers, if they all are whole numbers of any type."""
    if any(isinstance(label, str) or label % 1 != 0 for label in column.categories):
        return None
    return list(map(int, column.categories))


def is_own_code(column: Column) -> bool:
    """Whether the categories are numbers that the libraries can take as codes."""
    whole = whole_categories(column)
    return whole is not None and all(0 <= label < _CODE_LIMIT for label in whole)


def list_category_indexes(schema: Schema) -> list[int]:
    """Return the indexes of the category columns, without creating the columns of a wide model."""
    columns = schema.columns
    return [index for index in schema.transformed_indexes if columns[index].kind == "category"]


def flat_trees(model: Scorer, library: str) -> Iterator[Tree]:
    """Trees that split on input columns only, with nodes in breadth-first order.

    A category split lists the codes that go left, and an unseen category goes right.
    """
    schema, columns = model.schema, model.schema.columns
    require_labels(schema)
    if model.needs_offset:
        raise refusal(library, "it needs an offset, which the file has no way to ask for")
    for index in () if schema.named else schema.transformed_indexes:
        column = columns[index]
        # Given the same array, the library would take these numbers for codes.
        if True not in column.has_text and not is_own_code(column):
            reason = f"the categories of column {column.name} are not whole numbers from 0 to 2**24"
            raise refusal(library, reason)
    values: dict[int, Array] = {}
    n_listed = 0
    for tree in trees_of(model.forest):
        for node in tree.splits.tolist():
            feature = int(tree.feature[node])
            if feature >= len(columns):
                lookup = schema.derived[feature - len(columns)]
                if not isinstance(lookup, CategoryLookup) or len(lookup.columns) > 1:
                    raise refusal(
                        library,
                        f"it splits on a combination of columns ({schema.feature_name(feature)}), "
                        "which a fit with a number for n_estimators never does",
                    )
                if feature not in values:
                    values[feature] = lookup.compute([_every_code(columns[lookup.columns[0]])])
                tree.feature[node] = lookup.columns[0]
                _list_left(tree, node, values[feature])
            elif columns[feature].kind == "category":
                _list_left(tree, node, _every_code(columns[feature]))
            else:
                _check_number(columns[feature], library)
            n_listed += len(tree.exceptions.get(node, ()))
        if n_listed > MAX_LISTED_CATEGORIES:
            raise refusal(library, f"its splits list over {MAX_LISTED_CATEGORIES:,} categories")
        yield tree.level_by_level()


def _every_code(column: Column) -> Array:
    return np.concatenate([[np.nan, UNSEEN], np.arange(len(column.categories))])


def _list_left(tree: Tree, node: int, values: Array) -> None:
    """``values`` are those of the node's feature for `_every_code`."""
    to_left = tree.goes_left(node, values)
    tree.missing_left[node] = to_left[0]
    if to_left[1]:
        tree.swap_sides(node)
        to_left = ~to_left
    tree.send_left(node, np.flatnonzero(to_left[2:]))


def _check_number(column: Column, library: str) -> None:
    if column.kind != "number":
        raise refusal(library, f"column {column.name!r} holds {column.kind}s")
    if column.knots:
        raise refusal(library, f"column {column.name!r} holds integers that floats would merge")
