"""Gives the category codes in a LightGBM model their labels.

The file lists the labels of each pandas category column in order, but not which columns those
were. They need not be the ones split as categories: LightGBM splits an ordered category as a
number, and ``categorical_feature`` can name a column of plain integers.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hornbeam.errors import ModelFileError
from hornbeam.formats.checks import MAX_LISTED_CATEGORIES, counted
from hornbeam.formats.imported import settle_categories
from hornbeam.formats.trees import Tree

Labels = Sequence[Any]
_UNUSED = "none"


def _codes(described: str) -> list[int]:
    """The codes in a column's feature_infos, which for a number is ``[least:greatest]``."""
    if described == _UNUSED or described.startswith("["):
        return []
    return [code for code in map(int, described.split(":")) if code >= 0]


def _greatest_code(described: str) -> float:
    """Infinity if the column cannot have held codes."""
    if not described.startswith("["):
        return max(_codes(described), default=-1)
    least, greatest = map(float, described.strip("[]").split(":"))
    return greatest if least >= 0 and least.is_integer() and greatest.is_integer() else np.inf


def match_labels(
    lists: Sequence[Labels],
    names: Sequence[str],
    ranges: Sequence[str],
    declared: Collection[int],
    wanted: Sequence[str] | None,
) -> dict[int, Labels]:
    """The labels of each column that has some. ``declared`` are the categorical features."""
    if wanted is not None:
        position = {name.replace(" ", "_"): at for at, name in enumerate(names)}
        position |= {name: at for at, name in enumerate(names)}
        found = {position.get(name, position.get(name.replace(" ", "_"), -1)) for name in wanted}
        if -1 in found or len(found) != len(lists):
            raise ModelFileError(f"category_columns must name {len(lists)} of its columns")
        return dict(zip(sorted(found), lists, strict=True))
    if not lists:
        return {}
    greatest = list(map(_greatest_code, ranges))
    is_category = [at in declared or bool(_codes(each)) for at, each in enumerate(ranges)]
    # From the likeliest reading to the loosest. The first with just one match is checked.
    readings: list[Callable[[int, int], bool]] = [
        lambda at, size: is_category[at] and greatest[at] < size,
        lambda at, size: (is_category[at] and greatest[at] < size) or greatest[at] == size - 1,
        lambda at, size: greatest[at] == size - 1,
        lambda at, size: greatest[at] < size,
    ]
    sizes, columns = list(map(len, lists)), range(len(ranges))
    for fits in readings:
        earliest = _first_match(sizes, columns, fits)
        latest = _first_match(sizes[::-1], columns[::-1], fits)
        if len(earliest) == len(lists) and earliest == latest[::-1]:
            if _is_ambiguous(earliest, lists, greatest, is_category):
                break
            return dict(zip(earliest, lists, strict=True))
    raise ModelFileError(
        f"it does not say which {len(lists)} of its columns had pandas' category type: "
        "name them with category_columns=[...]"
    )


def _is_ambiguous(
    matched: Sequence[int],
    lists: Sequence[Labels],
    greatest: Sequence[float],
    is_category: Sequence[bool],
) -> bool:
    """Whether a list of labels may belong to a column other than the one in ``matched``.

    ``greatest`` and ``is_category`` have an item for each column. Numeric labels get the stricter
    test: on the wrong column they change predictions, where text labels raise a type error.
    """

    def can_hold(index: int, size: int) -> bool:
        return greatest[index] < size

    sizes, columns = list(map(len, lists)), range(len(greatest))
    earliest = _first_match(sizes, columns, can_hold)
    latest = _first_match(sizes[::-1], columns[::-1], can_hold)[::-1]
    for chosen, labels, first, last in zip(matched, lists, earliest, latest, strict=True):
        size = len(labels)
        is_numeric = not any(isinstance(label, str) for label in labels)
        is_harmless = not is_numeric or list(labels) == list(range(size))
        # Unless numeric labels went to a column of numbers, another column must explain them too.
        is_strict = is_numeric and not is_category[chosen]
        min_code = -1 if is_strict else min(greatest[chosen], size // 2)
        for index in range(first, last + 1):
            is_outranked = is_harmless and is_category[chosen] and not is_category[index]
            if index != chosen and min_code <= greatest[index] < size and not is_outranked:
                return True
    return False


def _first_match(sizes: list[int], columns: range, fits: Callable[[int, int], bool]) -> list[int]:
    matched: list[int] = []
    for at in columns:
        if len(matched) < len(sizes) and fits(at, sizes[len(matched)]):
            matched.append(at)
    return matched


def relabel(
    trees: Sequence[Tree], labels: Mapping[int, Labels], ranges: Sequence[str]
) -> dict[int, Labels]:
    """The categories of each column. Changes the splits to name positions among those."""
    n_listed = 0
    for tree in trees if labels else ():
        for node, at in zip(tree.splits.tolist(), tree.feature[tree.splits].tolist(), strict=True):
            if at in labels and not tree.is_category_split(node):
                n_listed = counted(n_listed + len(labels[at]), MAX_LISTED_CATEGORIES, "categories")
                _as_category_split(tree, node, len(labels[at]))
    known = {at: codes for at, codes in enumerate(map(_codes, ranges)) if codes}
    return settle_categories(trees, labels, known)


def _as_category_split(tree: Tree, node: int, n_categories: int) -> None:
    """An unseen label is missing to LightGBM, so the side of missing values becomes the right."""
    listed = tree.goes_left(node, np.arange(n_categories, dtype=np.float64))
    if tree.missing_left[node]:
        tree.swap_sides(node)
        listed = ~listed
    tree.send_left(node, np.flatnonzero(listed))
