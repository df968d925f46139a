"""One tree, from its root on the left to its leaves on the right."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hornbeam.data.columns import UNSEEN, Column
from hornbeam.explain.labels import number_label, scale_label, value_label
from hornbeam.model.forest import LEAF, Forest
from hornbeam.model.scoring import Scorer
from hornbeam.param_values import checked_integer
from hornbeam.plots.canvas import AS_TEXT, GREY, INK, fitted, open_axes
from hornbeam.rules.routing import goes_left

_WIDTH = 36  # characters in a line of a box
_MOST_LISTED = 4
_MAX_DEPTH = 8


def tree(model: Scorer, index: int = 0, *, max_depth: int = 3, ax: Axes | None = None) -> Axes:
    """The first ``max_depth`` levels of a tree. A leaf shows what it adds to the margin."""
    forest = model.forest
    checked_integer("index", index, 0, forest.n_trees - 1)
    checked_integer("max_depth", max_depth, 1, _MAX_DEPTH)
    root = forest.tree_start[index]
    places: dict[int, tuple[int, float]] = {}
    ends: list[int] = []

    def place(node: int, depth: int) -> float:
        if forest.feature[node] == LEAF or depth == max_depth:
            ends.append(node)
            line = float(len(ends))
        else:
            line = sum(place(child, depth + 1) for child in _children(forest, root, node)) / 2
        places[node] = depth, line
        return line

    place(root, 0)
    levels = 1 + max(depth for depth, _ in places.values())
    ax = open_axes(ax, 2.9 * levels, 1 + 0.7 * len(ends))
    for node, (depth, line) in places.items():
        if node in ends:
            text, colour = _describe_end(forest, root, node)
        else:
            text, yes_is_left = _describe_split(model, node)
            colour = "#f6f6f6"
            for child, is_left in zip(_children(forest, root, node), (True, False), strict=True):
                answer = "yes" if is_left == yes_is_left else "no"
                missing = ", or missing" if is_left == forest.missing_left[node] else ""
                _draw_edge(ax, places[node], places[child], answer + missing)
        box = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": GREY}
        ax.text(depth, line, text, ha="center", va="center", fontsize=8, bbox=box, **AS_TEXT)
    ax.set(xlim=(-0.5, levels - 0.6), ylim=(len(ends) + 0.6, 0.4))
    ax.set_title(f"Tree {index}", fontsize=10, loc="left")
    ax.set_axis_off()
    return ax


def _children(forest: Forest, root: int, node: int) -> tuple[int, int]:
    return root + forest.left[node], root + forest.right[node]


def _draw_edge(ax: Axes, start: tuple[int, float], end: tuple[int, float], label: str) -> None:
    ax.plot([start[0], start[0], end[0]], [start[1], end[1], end[1]], color=GREY, linewidth=1)
    upper = end[1] < start[1]
    style: dict[str, Any] = {"va": "bottom" if upper else "top", "color": INK, "fontsize": 8}
    ax.annotate(
        label, (start[0], end[1]), (3, 2 if upper else -2), textcoords="offset points", **style
    )


def _describe_end(forest: Forest, root: int, node: int) -> tuple[str, str]:
    """The text and colour of a leaf, or of a branch that is too deep to draw."""
    cover = f"cover {number_label(forest.cover[node], 3)}"
    if forest.feature[node] == LEAF:
        values = forest.value[node]
        colour = "#f6f6f6" if len(values) > 1 else "#f7dadd" if values[0] > 0 else "#d9e6f4"
        return f"{_listed([number_label(value, 3) for value in values])}\n{cover}", colour
    below = [node]
    for reached in below:
        if forest.feature[reached] != LEAF:
            below.extend(_children(forest, root, reached))
    return f"{len(below) // 2 + 1} leaves not shown\n{cover}", "white"


def _describe_split(model: Scorer, node: int) -> tuple[str, bool]:
    """A question, and whether yes goes left."""
    forest, schema = model.forest, model.schema
    feature, threshold = forest.feature[node], forest.threshold[node]
    name = schema.feature_name(feature)
    column = schema.columns[feature] if feature < len(schema.columns) else Column(name)
    listed = set(forest.exceptions[forest.exception_start[node] : forest.exception_start[node + 1]])

    def sent(values: Any, left: bool) -> list[str]:
        return [
            value_label(column, value)
            for value in values
            if goes_left(value, threshold, False, value in listed) == left
        ]

    yes_is_left = True
    if column.kind == "category":
        # Name the side that an unseen category does not take, so that "no" covers those too.
        yes_is_left = not sent([UNSEEN], True)
        codes = np.arange(len(column.categories), dtype=float)
        lines = [f"in {{{_listed(sent(codes, yes_is_left))}}}"]
    else:
        special = sorted(listed.union(column.encoded_special_values))
        lines = [f"≤ {scale_label(column, threshold)}"]
        for words, left in (("or in", True), ("and not in", False)):
            if labels := sent(special, left):
                lines.append(f"{words} {{{_listed(labels)}}}")
    return "\n".join(fitted(line, _WIDTH) for line in (name, *lines)), yes_is_left


def _listed(labels: list[str]) -> str:
    more = f" (+{len(labels) - _MOST_LISTED})" if len(labels) > _MOST_LISTED else ""
    return ", ".join(labels[:_MOST_LISTED]) + more
