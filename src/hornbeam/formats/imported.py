"""What the readers of other libraries' models have in common."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from hornbeam.data.columns import Column
from hornbeam.data.lazy_columns import LazyColumns
from hornbeam.data.raw import Name
from hornbeam.data.schema import Schema
from hornbeam.errors import ModelFileError
from hornbeam.formats.trees import Tree

_MAX_EAGER_COLUMNS = 2**12


def imported_schema(
    names: Sequence[str] | None,
    n_columns: int,
    categories: Mapping[int, Sequence[Any]],
    **settings: Any,
) -> Schema:
    """``names`` is None for a model fitted on an array. ``settings`` are other `Schema` fields."""
    if n_columns == 0 or (names is not None and len(names) != n_columns):
        raise ModelFileError("its column names do not match its columns")
    if names is not None and len(set(names)) < n_columns:
        raise ModelFileError("two of its columns have the same name")
    called: Sequence[Name] = names or range(n_columns)
    for at, labels in categories.items():
        if not 0 <= at < n_columns or len(set(labels)) < len(labels):
            raise ModelFileError(f"the categories of column {at} are inconsistent")
    category_columns = {
        index: Column(called[index], "category", tuple(labels))
        for index, labels in categories.items()
    }
    if names is None and n_columns > _MAX_EAGER_COLUMNS:
        columns = cast(tuple[Column, ...], LazyColumns(n_columns, category_columns))
    else:
        columns = tuple(category_columns.get(at) or Column(name) for at, name in enumerate(called))
    return Schema(columns, names is not None, loose_names=names is not None, **settings)


def settle_categories(
    trees: Sequence[Tree], labels: Mapping[int, Sequence[Any]], codes: Mapping[int, Sequence[int]]
) -> dict[int, Sequence[Any]]:
    """The categories of each column, given trees whose category splits list the library's codes.

    Without ``labels``, the categories are the codes themselves: the known ``codes``, and any that a
    split lists. Those splits are changed to list positions among them.
    """
    listed: dict[int, list[tuple[Tree, int]]] = defaultdict(list)
    as_numbers = set()
    for tree in trees:
        for node, at in zip(tree.splits.tolist(), tree.feature[tree.splits].tolist(), strict=True):
            if tree.is_category_split(node):
                listed[at].append((tree, node))
            else:
                as_numbers.add(at)
    categories = dict(labels)
    for at in {*labels, *codes, *listed}:
        lists = [tree.exceptions[node] for tree, node in listed[at]]
        used = np.unique(np.concatenate([codes.get(at, []), *lists]))
        if at in as_numbers:
            raise ModelFileError(f"column {at} is split both as a category and as a number")
        if at not in labels:
            categories[at] = used.astype(int).tolist()
            for tree, node in listed[at]:
                tree.send_left(node, np.searchsorted(used, tree.exceptions[node]))
        elif any((each >= len(labels[at])).any() for each in lists):
            raise ModelFileError(f"a split names a category that column {at} does not have")
    return categories


def numbered_classes(objective: str, n_outputs: int) -> tuple[int, ...] | None:
    """XGBoost and LightGBM keep no labels: their classes are 0, 1, 2 and so on."""
    if objective == "softmax":
        return tuple(range(n_outputs))
    return (0, 1) if objective == "logistic" and n_outputs == 1 else None
