"""Features that a model computes from its input columns."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hornbeam.data.columns import UNSEEN
from hornbeam.runtime.arrays import Array, Floats, Integers

KEY_BASE = 2**31
_SMALL_GRID = 1 << 14


def category_keys(codes: Sequence[Array]) -> Integers:
    """One integer for the categories of one or two columns; -1 if either is unseen.

    A column's digit, in base `KEY_BASE`, is 0 for missing and otherwise its code plus one.
    """
    keys = np.zeros(len(codes[0]), np.int64)
    for column in codes:
        keys = keys * KEY_BASE + np.fmax(column + 1, 0).astype(np.int64)
    for column in codes:
        keys[column == UNSEEN] = -1
    return keys


def look_up(keys: Integers, values: Floats, default: float, wanted: Integers) -> Floats:
    positions = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[positions] == wanted, values[positions], default)


@dataclass(frozen=True, eq=False)
class CategoryLookup:
    """A number for each category of a column, or each pair from two: a target statistic or count.

    ``keys`` are sorted `category_keys`. Any other key gets ``default``. ``label`` says what the
    number is, such as "mean target".
    """

    columns: tuple[int, ...]
    label: str
    keys: Integers
    values: Floats
    default: float
    # False if ``default`` is NaN and too few training rows had it for the trees to learn from.
    has_missing: bool = True

    @functools.cached_property
    def _grid(self) -> Array | None:
        """The numbers by digit, unless most cells would be empty.

        The last row and column hold the default, for unseen categories and later ones.
        """
        digits = np.divmod(self.keys, KEY_BASE)[-len(self.columns) :]
        shape = [int(each.max(initial=0)) + 2 for each in digits]
        if math.prod(shape) > _SMALL_GRID + 4 * len(self.keys):
            return None
        grid = np.full(shape, self.default)
        grid[digits] = self.values
        return grid

    @functools.cached_property
    def _by_key(self) -> dict[int, float]:
        return dict(zip(self.keys.tolist(), self.values.tolist(), strict=True))

    def compute(self, codes: Sequence[Array]) -> Floats:
        grid = self._grid
        if grid is None:
            return look_up(self.keys, self.values, self.default, category_keys(codes))
        digits = []
        for column, size in zip(codes, grid.shape, strict=True):
            digit = np.minimum(np.fmax(column + 1, 0).astype(np.intp), size - 1)
            digit[column == UNSEEN] = -1
            digits.append(digit)
        return grid[tuple(digits)]

    def compute_one(self, features: Sequence[float]) -> float:
        """The number for one row, given all its encoded columns."""
        key = 0
        for at in self.columns:
            code = features[at]
            if code == UNSEEN:
                return self.default
            key = key * KEY_BASE + (int(code) + 1 if code == code else 0)
        return self._by_key.get(key, self.default)
