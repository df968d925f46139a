"""Line charts as numbers, which the template draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hornbeam.credit.discrimination import rejected_shares
from hornbeam.credit.report.profiles import Effect
from hornbeam.credit.report.samples import Performance
from hornbeam.runtime.arrays import Array

_MOST_POINTS = 200
_SCORE_BARS = 30
_TICKS = 5


class Axis(NamedTuple):
    """``ticks`` are values with their labels."""

    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]

    def place(self, values: Array | float) -> Array:
        """From 0 at the start of the axis to 1 at its end."""
        return (np.asarray(values) - self.low) / (self.high - self.low)


class Line(NamedTuple):
    """``sample`` picks the colour."""

    sample: int
    x: Array
    y: Array


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: list[Line]
    diagonal: bool = False
    markers: bool = False


def round_axis(title: str, low: float, high: float, percent: bool = False) -> Axis:
    """An axis that covers a range, with ticks at 1, 2 or 5 times a power of ten."""
    span = max(high - low, 1e-6 * max(abs(low), abs(high))) or 1.0
    power = 10.0 ** math.floor(math.log10(span / _TICKS))
    step = next(power * size for size in (1, 2, 5, 10) if span / (power * size) <= _TICKS + 1)
    first = math.floor(low / step)
    values = step * np.arange(first, max(math.ceil(high / step), first + 1) + 1)
    ticks = [(value, f"{100 * value:g}%" if percent else f"{value:g}") for value in values.tolist()]
    return Axis(title, values[0], values[-1], ticks)


def roc_chart(results: Sequence[Performance]) -> Chart:
    lines = []
    for at, result in enumerate(results):
        if not math.isnan(result.gini):
            sample = result.sample
            bads, goods = rejected_shares(sample.bad, -sample.score, sample.weights)
            # Evenly along the curve, so that its steep start keeps its shape.
            kept = np.unique(np.searchsorted(bads + goods, np.linspace(0, 2, _MOST_POINTS)))
            lines.append(Line(at, goods[kept], bads[kept]))
    x, y = (round_axis(f"{outcome} rejected", 0, 1, True) for outcome in ("Goods", "Bads"))
    return Chart("ROC curve", x, y, lines, diagonal=True)


def score_chart(results: Sequence[Performance]) -> Chart:
    scores = np.concatenate([result.sample.score for result in results])
    x, lines = round_axis("Score", scores.min(), scores.max()), []
    edges = np.linspace(x.low, x.high, _SCORE_BARS + 1)
    for at, result in enumerate(results):
        weights = result.sample.weights
        shares = np.histogram(result.sample.score, edges, weights=weights / weights.sum())[0]
        lines.append(Line(at, np.repeat(edges, 2)[1:-1], np.repeat(shares, 2)))
    y = round_axis("Share of sample", 0, max(line.y.max() for line in lines), True)
    return Chart("Distribution of scores", x, y, lines)


def calibration_chart(results: Sequence[Performance]) -> Chart:
    lines = [
        Line(at, result.calibration["predicted"], result.calibration["bad_rate"])
        for at, result in enumerate(results)
    ]
    highest = max(max(line.x.max(), line.y.max()) for line in lines)
    x, y = (round_axis(f"{kind} bad rate", 0, highest, True) for kind in ("Predicted", "Observed"))
    return Chart("Calibration by tenth of risk", x, y, lines, diagonal=True, markers=True)


def effect_chart(effect: Effect) -> Chart:
    """The grid's values are evenly spaced: they are quantiles, and amounts are often skewed."""
    labels, points = effect.labels[effect.on_scale], effect.points[effect.on_scale]
    places = np.arange(len(points))
    most_ticks = max(2, min(_TICKS + 2, 45 // max(map(len, labels))))
    ticks = [(float(at), labels[at]) for at in places[:: math.ceil(len(places) / most_ticks)]]
    x = Axis("Value, evenly spaced by rank", -0.5, len(points) - 0.5, ticks)
    y = round_axis("Points", min(points.min(), -0.5), max(points.max(), 0.5))
    return Chart("Effect of ordinary values", x, y, [Line(0, places, points)], markers=True)
