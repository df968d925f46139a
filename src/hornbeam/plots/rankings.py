"""Columns by importance."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hornbeam.errors import ParameterError
from hornbeam.explain.labels import number_label
from hornbeam.plots.canvas import BLUE, fitted, largest, open_rows


def importance(amounts: Mapping[Any, float], *, top: int = 20, ax: Axes | None = None) -> Axes:
    """Bars for the ``top`` columns of what `Model.importance` returned."""
    if not (isinstance(amounts, Mapping) and amounts):
        raise ParameterError("amounts must be {column: value}, as model.importance() returns")
    names, values = list(amounts), np.array(list(amounts.values()), float)
    shown = largest(values, top)
    ax = open_rows(ax, [fitted(names[at]) for at in shown])
    bars = ax.barh(np.arange(len(shown)), values[shown], 0.7, color=BLUE)
    ax.bar_label(bars, [number_label(value, 3) for value in values[shown]], padding=3, fontsize=8)
    ax.margins(x=0.12)
    extent = f" (top {len(shown)} of {len(names)} columns)" if len(shown) < len(names) else ""
    ax.set_xlabel(f"Importance{extent}")
    return ax
