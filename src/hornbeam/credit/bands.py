"""Cuts a column into bands of similar weight, with a band of its own for each code and gap."""

import itertools

import numpy as np

from hornbeam.data.columns import UNSEEN, Column
from hornbeam.explain.labels import scale_label, value_label
from hornbeam.param_values import checked_integer
from hornbeam.runtime.arrays import Array, Floats, Integers

MAX_BANDS = 10_000
_MOST_CATEGORIES = 50
_POOLED = "(other)"


def band_tops(values: Array, weights: Floats, count: int, name: str = "bins") -> Floats:
    """The values that end up to ``count`` bands, without the last band's unless it is a heavy tie.

    Equal values are never parted, so each cut goes to the nearer side of a tie.
    """
    count = checked_integer(name, count, 2, MAX_BANDS)
    distinct, position = np.unique(values[weights > 0], return_inverse=True)
    if len(distinct) <= count:
        return distinct.astype(np.float64)
    totals = np.bincount(position, weights[weights > 0]).cumsum()
    halfway = (totals[:-1] + totals[1:]) / 2
    nearest = np.searchsorted(halfway, np.arange(1, count) / count * totals[-1])
    return distinct[np.unique(nearest)].astype(np.float64)


class Bands:
    """The bands of one encoded column, placed on a reference sample.

    Ranges (or the pool of rare categories) come first, then single values, then missing.
    """

    def __init__(self, column: Column, encoded: Array, weights: Floats, count: int) -> None:
        self._singles: Array
        self._tops = np.empty(0)
        if column.kind == "category":
            known = encoded >= 0
            totals = np.bincount(encoded[known].astype(np.int64), weights[known])
            commonest = np.argsort(-totals, kind="stable")[:_MOST_CATEGORIES]
            self._singles = np.append(np.sort(commonest), UNSEEN)
            ranges = [_POOLED]
        else:
            self._singles = column.encoded_special_values
            ordinary = ~(np.isnan(encoded) | np.isin(encoded, self._singles))
            values = encoded[ordinary]
            self._tops = band_tops(values, weights[ordinary], count)
            ends = [scale_label(column, top) for top in self._tops]
            ranges = _range_labels(ends)
            # Otherwise values that slid below a tie at the bottom would hide in its band.
            if ends and self._tops[0] == values[weights[ordinary] > 0].min():
                self._tops = np.append(np.nextafter(self._tops[0], -np.inf), self._tops)
                ranges[:1] = f"< {ends[0]}", ends[0]
        self.first_single = len(ranges)
        self.labels = ranges + [value_label(column, each) for each in (*self._singles, np.nan)]

    def assign(self, encoded: Array) -> Integers:
        bands = np.searchsorted(self._tops, encoded)
        for band, value in enumerate(self._singles, self.first_single):
            bands[encoded == value] = band
        bands[np.isnan(encoded)] = len(self.labels) - 1
        return bands

    def shares(self, encoded: Array, weights: Floats) -> Floats:
        return np.bincount(self.assign(encoded), weights, len(self.labels)) / weights.sum()


def _range_labels(ends: list[str]) -> list[str]:
    if not ends:
        return ["any number"]
    middle = [f"({low}, {high}]" for low, high in itertools.pairwise(ends)]
    return [f"≤ {ends[0]}", *middle, f"> {ends[-1]}"]
