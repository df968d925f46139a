"""Pictures of SHAP values."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hornbeam.data.raw import Name
from hornbeam.data.schema import find_column
from hornbeam.errors import DataError
from hornbeam.explain.attribution import Attribution
from hornbeam.explain.importance import mean_magnitudes
from hornbeam.explain.labels import margin_units, number_label, pick_output, value_label
from hornbeam.objectives.links import INVERSE_LINKS
from hornbeam.param_values import checked_integer
from hornbeam.plots.canvas import (
    AS_TEXT,
    BLUE,
    GREY,
    INK,
    RED,
    fitted,
    largest,
    open_axes,
    open_rows,
    sample_rows,
)
from hornbeam.plots.scales import Dots, ValueAxis
from hornbeam.runtime.arrays import Array

_MOST_DOTS = 5_000
_SWARM_BINS = 120


def beeswarm(attribution: Attribution, top: int, output: Any, ax: Axes | None) -> Axes:
    values, units = _one_output(attribution, output)
    columns, shown = attribution.model.schema.columns, largest(mean_magnitudes(values), top)
    rows = sample_rows(len(values), _MOST_DOTS)
    values = values[np.ix_(rows, shown)]
    bin_width = np.ptp(values) / _SWARM_BINS or 1.0
    ax = open_rows(ax, [fitted(columns[at].name) for at in shown])
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    dots = Dots(ax)
    for line, at in enumerate(shown):
        x, encoded = values[:, line], attribution.rows.column(at)[rows]
        dots.draw(x, line + _swarm(x // bin_width), columns[at], encoded, name_categories=False)
    dots.add_key("The column's value")
    ax.set_xlabel(fitted(f"SHAP value, in {units}", 60), **AS_TEXT)
    return ax


def _swarm(bins: Array) -> Array:
    """Offsets that stack the dots of a bin on alternate sides of their line."""
    order = np.argsort(bins, kind="stable")
    rank = np.empty(len(bins))
    rank[order] = np.arange(len(bins)) - np.searchsorted(bins[order], bins[order])
    layer = np.ceil(rank / 2) * np.where(rank % 2, 1, -1)
    return 0.4 * layer / max(layer.max(), 4)


def waterfall(attribution: Attribution, row: int, top: int, output: Any, ax: Axes | None) -> Axes:
    values, units = _one_output(attribution, output)
    checked_integer("row", row, -len(values), len(values) - 1)
    base = pick_output(attribution.model, attribution.row_base_values(), output)[0][row]
    columns, shown = attribution.model.schema.columns, largest(np.abs(values[row]), top)
    held = [value_label(columns[at], attribution.rows.column(at)[row]) for at in shown]
    labels = [
        _equation(fitted(columns[at].name), fitted(value, 38, 1))
        for at, value in zip(shown, held, strict=True)
    ]
    steps = values[row, shown]
    if rest := len(columns) - len(shown):
        labels.append(f"{rest} other column{'s' * (rest > 1)}")
        steps = np.append(steps, np.delete(values[row], shown).sum())
    levels = base + np.cumsum([0, *steps])
    outcome, link = "This row", attribution.model.link
    if link in ("logit", "log", "log1p"):
        outcome += f" (prediction {number_label(INVERSE_LINKS[link](levels)[-1], 3)})"
    ax = open_rows(ax, ["Base value", *labels, outcome])
    lines = np.arange(len(levels))
    bars = ax.barh(lines[1:], steps, 0.7, levels[:-1], color=np.where(steps > 0, RED, BLUE))
    signed = [f"{'+' * int(step > 0)}{number_label(step, 3)}" for step in steps]
    ax.bar_label(bars, signed, padding=3, fontsize=8)
    ax.vlines(levels, lines, lines + 1, color=GREY, linewidth=0.8, zorder=0)
    for level, line in ((base, 0), (levels[-1], len(levels))):
        ax.plot(level, line, "D", color=INK, markersize=5)
        beside: dict[str, Any] = {"textcoords": "offset points", "va": "center", "weight": "bold"}
        ax.annotate(number_label(level, 4), (level, line), (7, 0), fontsize=9, **beside)
    ax.use_sticky_edges = False
    ax.margins(x=0.15)
    ax.set_xlabel(fitted(units, 60), **AS_TEXT)
    return ax


def _equation(name: str, value: str) -> str:
    fits = len(name.rpartition("\n")[2]) + len(value) < 44
    return f"{name} = {value}" if fits else f"{name}\n= {value}"


def dependence(
    attribution: Attribution, name: Name, color: Name | None, output: Any, ax: Axes | None
) -> Axes:
    values, units = _one_output(attribution, output)
    schema, table = attribution.model.schema, attribution.rows
    at = find_column(schema.names, name, "column")
    tint = None if color is None else find_column(schema.names, color, "color")
    rows = sample_rows(len(values), _MOST_DOTS)
    axis = ValueAxis(schema.columns[at], table.column(at)[rows], pool_outliers=True)
    x, y = axis.jittered(), values[rows, at]
    ax = open_axes(ax, height=5)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    if tint is None:
        ax.scatter(x, y, 9, BLUE, alpha=0.5, linewidths=0)
    else:
        dots = Dots(ax)
        dots.draw(x, y, schema.columns[tint], table.column(tint)[rows], name_categories=True)
        dots.add_key(str(schema.names[tint]))
    axis.draw(ax)
    ax.set_ylabel(fitted(f"SHAP value, in {units}"), **AS_TEXT)
    return ax


def _one_output(attribution: Attribution, output: Any) -> tuple[Array, str]:
    """Values of shape (rows, columns), and their units."""
    if not len(attribution.values):
        raise DataError("the explanation has no rows to draw")
    values, whose = pick_output(attribution.model, attribution.values, output)
    return values, margin_units(attribution.model) + whose
