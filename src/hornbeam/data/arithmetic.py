"""A feature computed from two numeric columns: their sum, difference, product or ratio."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hornbeam.runtime.arrays import Array, Floats

OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
RANGE = 1e100


@dataclass(frozen=True)
class Arithmetic:
    """``(a / units[0]) label (b / units[1])`` in float64, where ``label`` is one of `OPERATIONS`.

    A value over `RANGE` times its unit in size is missing, and one under 1/`RANGE` of it is zero.
    Dividing by zero gives missing. So no step can overflow, here or in a database.
    """

    columns: tuple[int, int]
    label: str
    units: tuple[float, float]
    # False if no split on this feature saw a missing value in training.
    has_missing: bool = field(default=True, compare=False)

    def compute(self, values: Sequence[Array]) -> Floats:
        operands = []
        for column, unit in zip(values, self.units, strict=True):
            column = column.astype(np.float64)
            sizes = np.abs(column)
            column[sizes < unit / RANGE] = 0
            column[(sizes > unit * RANGE) | (sizes == np.inf)] = np.nan
            operands.append(column / unit)
        if self.label == "/":
            operands[1][operands[1] == 0] = np.nan
        return OPERATIONS[self.label](*operands)

    def compute_one(self, features: Sequence[float]) -> float:
        """The value for one row, given all its encoded columns."""
        operands = []
        for at, unit in zip(self.columns, self.units, strict=True):
            value = float(features[at])
            if abs(value) > unit * RANGE or math.isinf(value):
                return math.nan
            operands.append(0.0 if abs(value) < unit / RANGE else value / unit)
        if self.label == "/" and operands[1] == 0:
            return math.nan
        return OPERATIONS[self.label](*operands)
