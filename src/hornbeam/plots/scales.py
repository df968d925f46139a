"""A column's values as places on an axis, and as colours."""

import datetime

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from hornbeam.data.columns import Column
from hornbeam.explain.labels import (
    MISSING,
    is_on_scale,
    magnitude_label,
    magnitudes,
    value_label,
)
from hornbeam.plots.canvas import AS_TEXT, BLUE, GREY, INK, RED, add_legend, fitted
from hornbeam.runtime.arrays import Array

OTHER = "(other)"
CATEGORY = "(a category)"
_MOST_SLOTS = 30
_LOW_TO_HIGH = LinearSegmentedColormap.from_list("low to high", [BLUE, "#9a70b0", RED])
_LABEL_COLOURS = (
    "#e69f00", "#009e73", "#56b4e9", "#8c564b", "#e377c2", "#bcbd22", "#004d40", "#5e35b1",
    "#ffd54f", "#98df8a",
)  # fmt: skip
_NEUTRAL_COLOURS = {MISSING: GREY, OTHER: "#cccccc", CATEGORY: INK}
_RARE_SHARE = 0.02


def labelled_groups(column: Column, encoded: Array, most: int) -> dict[str, Array]:
    """The positions of each value that is not on the scale. Rare categories are pooled."""
    positions = np.flatnonzero(~is_on_scale(column, encoded))
    values, inverse, counts = np.unique(encoded[positions], return_inverse=True, return_counts=True)
    order = np.arange(len(values))
    if column.kind == "category":
        order = np.argsort(-counts, kind="stable")[:most]
    groups: dict[str, Array] = {}
    for at in order:
        label = value_label(column, values[at])
        groups[label] = np.append(groups.get(label, positions[:0]), positions[inverse == at])
    if len(order) < len(values):
        groups[OTHER] = positions[~np.isin(inverse, order)]
    return groups


class ValueAxis:
    """Numbers to scale, and to their right a labelled slot for each value that is not a number.

    With ``pool_outliers``, a tail that would squash the other numbers gets a slot too.
    """

    def __init__(self, column: Column, encoded: Array, pool_outliers: bool) -> None:
        self.column, self.on_scale = column, is_on_scale(column, encoded)
        self.positions = np.zeros(len(encoded))
        self.positions[self.on_scale] = magnitudes(column, encoded[self.on_scale])
        most = _MOST_SLOTS if pool_outliers else len(encoded)
        groups = labelled_groups(column, encoded, most)
        if pool_outliers and len(np.unique(encoded[self.on_scale])) > _MOST_SLOTS:
            groups = self._pool_outliers() | groups
        numbers = self.positions[self.on_scale]
        self._low, self._high = map(float, (min(numbers, default=0), max(numbers, default=0)))
        span = self._high - self._low
        self.slot_width = span / 10 if span else abs(self._high) or 1.0
        self._slots = {}
        for number, (label, members) in enumerate(groups.items()):
            self._slots[label] = self._high + (number + 1.5) * self.slot_width
            self.positions[members] = self._slots[label]

    def jittered(self) -> Array:
        """Positions that spread the rows of a slot, or of a few distinct numbers, side by side."""
        distinct = np.unique(self.positions[self.on_scale])
        room = np.diff(distinct).min(initial=self.slot_width) * (len(distinct) <= _MOST_SLOTS)
        shifts = np.random.default_rng(0).uniform(-0.3, 0.3, len(self.positions))
        return self.positions + shifts * np.where(self.on_scale, room, self.slot_width)

    def _pool_outliers(self) -> dict[str, Array]:
        low, high = np.quantile(self.positions[self.on_scale], [0.01, 0.99], method="nearest")
        groups = {}
        for symbol, edge, sign in (("<", low, -1), (">", high, 1)):
            excess = np.where(self.on_scale, sign * (self.positions - edge), 0)
            if excess.max() > high - low > 0:
                label = f"{symbol} {magnitude_label(self.column, edge)}"
                groups[label] = np.flatnonzero(excess > 0)
                self.on_scale[groups[label]] = False
        return groups

    def draw(self, ax: Axes) -> None:
        ticks = self._ticks() if self.on_scale.any() else []
        labels = [magnitude_label(self.column, tick) for tick in ticks]
        labels += [fitted(label, 22, 2 if len(self._slots) < 12 else 1) for label in self._slots]
        ax.set_xticks([*ticks, *self._slots.values()], labels, fontsize=9, **AS_TEXT)
        if max(map(len, labels)) > (7 if len(labels) < 14 else 2):
            for text in ax.get_xticklabels():
                text.set(rotation=40, horizontalalignment="right", rotation_mode="anchor")
        if self._slots:
            first, last = min(self._slots.values()), max(self._slots.values())
            left = (self._low if ticks else first) - 0.6 * self.slot_width
            ax.set_xlim(left, last + 0.6 * self.slot_width)
            if ticks:
                ax.axvline(first - 0.75 * self.slot_width, color=GREY, linewidth=0.8, linestyle=":")
        ax.set_xlabel(fitted(self.column.name, 80), **AS_TEXT)

    def _ticks(self) -> list[float]:
        low, high = self._low, self._high
        if self.column.kind == "datetime" and high - low > 60:
            ends = (datetime.datetime.fromtimestamp(end, datetime.UTC) for end in (low, high))
            days = dates.AutoDateLocator(datetime.UTC).tick_values(*ends)  # type: ignore[no-untyped-call]
            ticks = [dates.num2date(day).timestamp() for day in days]  # type: ignore[no-untyped-call]
        else:
            whole = not (self.positions[self.on_scale] % 1).any()
            ticks = [*MaxNLocator(7, steps=[1, 2, 5, 10], integer=whole).tick_values(low, high)]
        return [tick for tick in ticks if low <= tick <= high and low < high] or [low]


class Dots:
    """Draws dots in the colour of a column's values, and then the key to those colours."""

    def __init__(self, ax: Axes) -> None:
        self._ax = ax
        self._colours: dict[str, str] = {}
        self._has_scale = False

    def draw(
        self, x: Array, y: Array, column: Column, encoded: Array, name_categories: bool
    ) -> None:
        on_scale, colours = is_on_scale(column, encoded), np.zeros((len(x), 4))
        if on_scale.any():
            self._has_scale = True
            colours[on_scale] = _LOW_TO_HIGH(_levels(encoded[on_scale]))
        if column.kind == "category" and not name_categories:
            missing = np.isnan(encoded)
            groups = {CATEGORY: np.flatnonzero(~missing), MISSING: np.flatnonzero(missing)}
        else:
            groups = labelled_groups(column, encoded, len(_LABEL_COLOURS))
        # Dots overlap in the order of the rows, except that a rare label must not be buried.
        is_rare = np.zeros(len(x), bool)
        for label, members in groups.items():
            if len(members):
                colours[members] = to_rgba(self._colour_of(label))
                is_rare[members] = len(members) < _RARE_SHARE * len(x)
        order = np.argsort(is_rare, kind="stable")
        self._ax.scatter(x[order], y[order], 9, colours[order], linewidths=0)

    def _colour_of(self, label: str) -> str:
        taken = len(self._colours.keys() - _NEUTRAL_COLOURS.keys())
        fresh = _NEUTRAL_COLOURS.get(label, _LABEL_COLOURS[taken % len(_LABEL_COLOURS)])
        return self._colours.setdefault(label, fresh)

    def add_key(self, title: str) -> None:
        ax = self._ax
        if self._has_scale:
            bar = ax.figure.colorbar(ScalarMappable(cmap=_LOW_TO_HIGH), ax=ax, aspect=40, pad=0.02)
            bar.set_ticks([0, 1], labels=["low", "high"])
            bar.set_label(fitted(title, 50), labelpad=-12, **AS_TEXT)
        if self._colours:
            marks = {
                label: Line2D([], [], color=colour, marker="o", linestyle="")
                for label, colour in self._colours.items()
            }
            placement = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3}
            heading = None if self._has_scale else fitted(title, 70)
            add_legend(ax, marks, title=heading, fontsize=9, **placement)


def _levels(values: Array) -> Array:
    """Ranks from 0 to 1, so that neither skew nor outliers waste the colours."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - counts / 2
    return ((ranks - ranks[0]) / (np.ptp(ranks) or 1))[inverse]
