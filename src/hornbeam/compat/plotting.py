"""The bar chart behind both ``plot_importance`` functions."""

from collections.abc import Callable, Mapping
from typing import Any


def importance_bars(
    amounts: Mapping[str, Any],
    ax: Any,
    top: int | None,
    label: Callable[[Any], str] | None,
    grid: bool,
    axes: Mapping[str, Any],
    bars: Mapping[str, Any],
    **figure: Any,
) -> Any:
    """``axes``, ``bars`` and ``figure`` are for ``set``, ``barh`` and ``subplots``."""
    from matplotlib import pyplot

    if not amounts:
        raise ValueError("the model has no splits, so there is no importance to plot")
    names = sorted(amounts, key=amounts.__getitem__)[-(top or len(amounts)) :]
    values = [amounts[name] for name in names]
    if ax is None:
        ax = pyplot.subplots(**figure)[1]
    drawn = ax.barh(range(len(names)), values, **bars)
    if label:
        ax.bar_label(drawn, [label(value) for value in values], padding=2)
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set(xlim=(0, 1.1 * values[-1] or 1), ylim=(-1, len(names)))
    ax.set(**{name: value for name, value in axes.items() if value is not None})
    ax.grid(grid)
    return ax
