"""The look that all plots share, and the safe writing of users' text."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from hornbeam.explain.labels import printable
from hornbeam.param_values import checked_integer
from hornbeam.runtime.arrays import Array

BLUE, RED, GREY, INK = "#2f6fb0", "#d1495b", "#9a9a9a", "#333333"
# Without these, Matplotlib reads the text between two dollar signs as a formula.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def open_axes(ax: Axes | None, width: float = 8, height: float = 4.5) -> Axes:
    if ax is None:
        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def open_rows(ax: Axes | None, labels: Sequence[str]) -> Axes:
    """Axes with a line for each label, at y = 0, 1, 2 and so on from the top."""
    line_height = 0.2 + 0.1 * max(label.count("\n") + 1 for label in labels)
    ax = open_axes(ax, 9, 1.6 + line_height * len(labels))
    ax.set_yticks(range(len(labels)), labels, fontsize=9, **AS_TEXT)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    return ax


def fitted(text: Any, width: int = 40, lines: int = 2) -> str:
    """Wrapped; and if that is not enough, cut in the middle, since names differ at either end."""
    whole = printable(text)
    kept = min(len(whole), width * lines)
    while True:
        cut = whole if kept == len(whole) else f"{whole[: kept // 2]}…{whole[-(kept // 2) :]}"
        # A long snake_case name breaks after an underscore, as others do after a hyphen.
        marked = textwrap.wrap(cut.replace("_", "-"), width, drop_whitespace=False)
        if len(marked) <= lines:
            ends = np.cumsum([0, *map(len, marked)])
            return "\n".join(cut[start:stop].strip() for start, stop in itertools.pairwise(ends))
        kept -= 1


def add_legend(ax: Axes, entries: Mapping[str, Any], **placement: Any) -> None:
    legend = ax.legend(entries.values(), [""] * len(entries), frameon=False, **placement)
    legend.get_title().set(**AS_TEXT)
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set(text=fitted(label, 30), **AS_TEXT)


def largest(amounts: Array, top: int) -> Array:
    checked_integer("top", top, 1)
    return np.argsort(-amounts, kind="stable")[:top]


def sample_rows(n_rows: int, most: int) -> Array:
    """The same rows each time, in an order that favours none when dots overlap."""
    return np.random.default_rng(0).choice(n_rows, min(n_rows, most), replace=False)
