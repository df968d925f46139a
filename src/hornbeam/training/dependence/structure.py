"""`RowStructure`: which rows belong together, for hold-outs, folds and orders of the rows."""

from dataclasses import dataclass

import numpy as np

from hornbeam.runtime.arrays import Array, Integers

PERIOD_COUNT = 24
ROW_ORDER = -1
_NEGLIGIBLE_SHARE = 0.005


@dataclass(frozen=True)
class StructureChoice:
    """The structure that a fit takes from the data. Copies of a row always belong together.

    Attributes:
        links: Whether rows that agree on many columns belong together.
        time_column: The index of the column that orders the rows in time, `ROW_ORDER`, or None.
    """

    links: bool = False
    time_column: int | None = None


@dataclass(frozen=True, eq=False)
class RowStructure:
    """Rows depend on each other if they share a unit, or are close in time.

    Attributes:
        units: Shape (rows,). A non-negative id of each row's group, account or set of copies.
        times: Shape (rows,). Numbers that rise with time.
    """

    units: Integers | None = None
    times: Array | None = None

    def take(self, rows: Array) -> "RowStructure":
        units, times = (
            None if values is None else values[rows] for values in (self.units, self.times)
        )
        return RowStructure(units, times)

    def has_shared_units(self) -> bool:
        """Whether enough rows share a unit to matter to a statistic of many rows."""
        if self.units is None:
            return False
        return bool(
            np.count_nonzero(np.bincount(self.units)) < (1 - _NEGLIGIBLE_SHARE) * len(self.units)
        )

    def draw_order(self, row_count: int, generator: np.random.Generator) -> Integers:
        """A random order of the rows in which units are adjacent, and periods follow each other."""
        if self.units is None or not self.has_shared_units():
            order = generator.permutation(row_count)
        else:
            draws = generator.permutation(int(self.units.max()) + 1)
            order = np.argsort(draws[self.units], kind="stable")
        if self.times is None:
            return order
        return order[np.argsort(assign_periods(self.times)[order], kind="stable")]


INDEPENDENT = RowStructure()


def assign_periods(times: Array, period_count: int = PERIOD_COUNT) -> Integers:
    """Number from 0 up to ``period_count`` periods of about equal size. Equal times share one."""
    _, inverse, counts = np.unique(times, return_inverse=True, return_counts=True)
    periods = (counts.cumsum() - counts) * period_count // len(times)
    return np.unique(periods, return_inverse=True)[1][inverse]


def get_start_times(units: Integers, times: Array) -> Array:
    """For each row, the earliest time of its unit."""
    starts = np.full(units.max() + 1, times.max())
    np.minimum.at(starts, units, times)
    return starts[units]
