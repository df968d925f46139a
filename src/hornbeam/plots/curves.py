"""Learning curves and partial dependence."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hornbeam.errors import ParameterError
from hornbeam.explain.dependence import Dependence
from hornbeam.explain.labels import margin_units, pick_output
from hornbeam.param_values import checked_integer
from hornbeam.plots.canvas import (
    AS_TEXT,
    BLUE,
    GREY,
    RED,
    add_legend,
    fitted,
    open_axes,
    sample_rows,
)
from hornbeam.plots.scales import ValueAxis


def learning_curve(
    history: Mapping[str, Mapping[str, Sequence[float]]],
    *,
    metric: str | None = None,
    best_iteration: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One metric of an estimator's ``history_``, by default the first, on each evaluation set."""
    if not isinstance(history, Mapping):
        raise ParameterError("history must be the history_ of a fitted estimator")
    metrics = list(dict.fromkeys(name for curves in history.values() for name in curves))
    if not metrics:
        raise ParameterError("the history is empty: fit with an eval_set to record one")
    metric = metrics[0] if metric is None else metric
    if metric not in metrics:
        raise ParameterError(f"metric must be one of {metrics}, not {metric!r}")
    ax, lines = open_axes(ax), {}
    for name, curves in history.items():
        if metric in curves:
            rounds = np.arange(len(curves[metric])) + 1
            lines[name] = ax.plot(rounds, curves[metric], marker="." if len(rounds) < 30 else "")[0]
    if best_iteration is not None:
        lines[f"best round ({best_iteration})"] = ax.axvline(best_iteration, color=GREY, ls="--")
    add_legend(ax, lines)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set_xlabel("Round")
    ax.set_ylabel(fitted(metric), **AS_TEXT)
    return ax


def partial_dependence(
    dependence: Dependence, *, ice: int = 50, output: Any = None, ax: Axes | None = None
) -> Axes:
    """The average of what `Model.partial_dependence` returned, over the curves of ``ice`` rows."""
    checked_integer("ice", ice, 0)
    model = dependence.model
    curves, whose = pick_output(model, dependence.individual, output)
    axis = ValueAxis(dependence.column, dependence.encoded_grid, pool_outliers=False)
    line = np.flatnonzero(axis.on_scale)[np.argsort(axis.positions[axis.on_scale])]
    x, slots, average = axis.positions, ~axis.on_scale, curves.mean(axis=0)
    ax = open_axes(ax)
    mean_style: dict[str, Any] = {"color": RED, "marker": "o", "zorder": 3}
    legend = {"average": ax.plot(x[line], average[line], markersize=3, lw=2, **mean_style)[0]}
    ax.plot(x[slots], average[slots], linestyle="", **mean_style)
    for row in sample_rows(len(curves), ice):
        legend["one row"] = ax.plot(x[line], curves[row, line], color=BLUE, alpha=0.25, lw=0.8)[0]
        ax.plot(x[slots], curves[row, slots], "_", color=BLUE, alpha=0.35, markersize=12)
    axis.draw(ax)
    add_legend(ax, legend, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    predicted = "probability" if model.link in ("logit", "softmax") else "prediction"
    ax.set_ylabel(fitted((margin_units(model) if dependence.raw else predicted) + whose), **AS_TEXT)
    return ax
