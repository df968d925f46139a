"""Finds the `RowStructure` of a table, from the user's ``groups`` and ``time`` or from the data.

Workers gather what is tested, so they find what one process would.
"""

import functools
import itertools
import math

import numpy as np

from hornbeam.data.batches.table import in_memory
from hornbeam.data.schema import Schema
from hornbeam.data.table import SparseTable
from hornbeam.runtime.arrays import Array, Floats, Integers
from hornbeam.training.dependence import links, neighbours
from hornbeam.training.dependence.interpolation import link_interpolated_rows
from hornbeam.training.dependence.keys import link_rows_by_key
from hornbeam.training.dependence.structure import (
    PERIOD_COUNT,
    ROW_ORDER,
    RowStructure,
    StructureChoice,
    assign_periods,
)
from hornbeam.training.problem import Examples
from hornbeam.training.row_hashes import row_hashes, stirred
from hornbeam.training.subsets import gathered, positions_of, units_of

# With fewer distinct rows than this, repeats are the nature of the table and not copies.
_MIN_DISTINCT_ROWS = 100
# Among copies, targets may differ this often relative to two random rows.
_MAX_CONFLICT_SHARE = 0.2
_HASHED_COLUMNS = 64
_TESTED_COLUMNS = 48
_MIN_TESTED_ROWS = 200
_MAX_TIME_COLUMNS = 8
_MIN_UNIT_CORRELATION = 0.1
_UNIT_TARGET_CORRELATION = 0.95
_MIN_Z_SCORE = 5.0
_MIN_SERIAL_CORRELATION = 0.3
# A further kind of link is used if it leaves at most this share of the units.
_MAX_UNIT_RATIO = 0.9
_MAX_CLASS_COUNT = 20
_MAX_CLOCK_VALUE = 1e19


def _standardize_ranks(values: Array) -> Floats:
    """The mean rank of each value, with mean 0 and variance 1, or all zeros for a constant."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2 - len(values) / 2)[inverse]
    return ranks / (ranks.std() or 1.0)


def _sum_serial_products(values: Floats) -> tuple[float, float]:
    """Sum each of the standardized ``values`` times the previous one, and times its period's mean.

    Divided by the row count, each sum is a correlation.
    """
    periods = np.arange(len(values)) * PERIOD_COUNT // len(values)
    period_sum = np.sum(np.bincount(periods, values) ** 2 / np.bincount(periods))
    return float(values[1:] @ values[:-1]), float(period_sum)


def _compute_serial_z_score(values: Floats) -> float:
    """How clearly standardized ``values`` resemble their neighbours, or others of their period."""
    adjacent_sum, chi_square = _sum_serial_products(values)
    return max(
        adjacent_sum / math.sqrt(len(values)),
        math.sqrt(2 * chi_square) - math.sqrt(2 * PERIOD_COUNT),
    )


def _is_monotone(values: Floats) -> bool:
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def _is_sorted_measurement(values: Floats) -> bool:
    """Whether a column is a sort key that is no clock, whose steps are whole or similar."""
    values = values[abs(values) < _MAX_CLOCK_VALUE]
    if not _is_monotone(values) or not (values % 1).any():
        return False
    steps = np.diff(np.unique(values))
    return bool(len(steps) > PERIOD_COUNT and steps.std() > 2 * steps.mean())


def compute_design_effect(examples: Examples) -> float:
    """How many rows carry the information of one independent row, given their units (Kish)."""
    units, target = examples.structure.units, examples.target
    if units is None:
        return 1.0
    sums = np.bincount(
        gathered(target, units), _standardize_ranks(gathered(target, target.values[0]))
    )
    return max(1.0, float(sums @ sums) / target.total_rows)


class StructureDetector:
    """Tests one table. ``examples.structure`` holds the user's times, if there are any."""

    def __init__(self, examples: Examples, schema: Schema) -> None:
        self._examples, self._target = examples, examples.target
        self._columns, self._table = schema.columns, in_memory(examples.table)
        self._row_count = examples.target.total_rows
        step = -(-len(self._columns) // _TESTED_COLUMNS)
        # A sparse row has too few values to identify it.
        is_sparse = isinstance(self._table, SparseTable)
        is_tested = self._row_count >= _MIN_TESTED_ROWS and not is_sparse
        self._tested_columns = range(0, len(self._columns) * is_tested, step)

    def _gather_column(self, index: int) -> Array:
        return gathered(self._target, self._table.column(index).astype(np.float64))

    @functools.cached_property
    def _copies(self) -> Integers | None:
        """For each row, the first row with the same features and target."""
        own = row_hashes(self._table, _HASHED_COLUMNS)
        features = gathered(self._target, own)
        feature_count = 1 + np.count_nonzero(np.diff(np.sort(features)))
        if feature_count == self._row_count:
            return None
        labelled = gathered(self._target, stirred(own, self._target.values[0]))
        # Numbered by position and not by hash, so that rescaling a column leaves draws as they are.
        _, first, inverse = np.unique(labelled, return_index=True, return_inverse=True)
        # Equal features with different targets show that rows repeat by chance.
        shares = np.unique(self._targets, return_counts=True)[1] / self._row_count
        max_conflict_rate = _MAX_CONFLICT_SHARE * (1 - shares @ shares)
        is_by_chance = len(first) - feature_count > max_conflict_rate * (
            self._row_count - len(first)
        )
        return None if is_by_chance or len(first) < _MIN_DISTINCT_ROWS else first[inverse]

    @functools.cached_property
    def _distinct_rows(self) -> Integers:
        """The rows without their later copies, which would pass for any kind of dependence."""
        rows = np.arange(self._row_count)
        return rows if self._copies is None else np.flatnonzero(self._copies == rows)

    @functools.cached_property
    def _signal(self) -> Floats:
        """The target of the distinct rows."""
        return _standardize_ranks(self._targets[self._distinct_rows])

    @functools.cached_property
    def _targets(self) -> Floats:
        return gathered(self._target, self._target.values[0])

    @functools.cached_property
    def _tested_values(self) -> list[Array]:
        """All workers' rows of each tested column."""
        return list(map(self._gather_column, self._tested_columns))

    @functools.cached_property
    def _is_ordered(self) -> Array:
        """For each tested column, whether close values are similar."""
        return np.array([self._columns[index].kind != "category" for index in self._tested_columns])

    @functools.cached_property
    def _distinct_columns(self) -> list[Array]:
        if self._copies is None:
            return self._tested_values
        return [values[self._distinct_rows] for values in self._tested_values]

    @functools.cached_property
    def _keyed_units(self) -> Integers | None:
        return link_rows_by_key(self._distinct_columns, self._signal)

    def has_key(self) -> bool:
        """Whether static columns identify units whose target is constant."""
        return self._keyed_units is not None

    def _link_by_target(self, searches_neighbours: bool) -> Integers | None:
        """Units of the distinct rows, from the first test with the target that finds any."""
        columns, signal, units = self._distinct_columns, self._signal, self._keyed_units
        if units is None and len(np.unique(signal)) <= _MAX_CLASS_COUNT:
            units = link_interpolated_rows(
                list(itertools.compress(columns, self._is_ordered)), signal
            )
        if units is None and searches_neighbours and len(signal) <= neighbours.MAX_ROWS:
            units = neighbours.link_neighbours(list(map(_standardize_ranks, columns)), signal)
        return units

    @functools.cached_property
    def _linked_units(self) -> Integers | None:
        if not self._tested_columns:
            return None
        rows = self._distinct_rows
        units = links.link_rows(self._tested_values, self._is_ordered)
        unit_count = len(rows if units is None else np.unique(units[rows]))
        others = self._link_by_target(unit_count > _MAX_UNIT_RATIO * len(rows))
        if others is not None and len(np.unique(others)) < _MAX_UNIT_RATIO * unit_count:
            units = np.arange(self._row_count)
            units[rows] = rows[others]
        return units if units is None or self._copies is None else units[self._copies]

    @functools.cached_property
    def _unit_correlation(self) -> float:
        """The correlation of linked rows' targets. 0 without links, or if they are mere copies."""
        units = self._linked_units
        if units is None:
            return 0.0
        units, signal = units[self._distinct_rows], self._signal
        sizes = np.bincount(units)
        is_shared = sizes > 1
        if sizes[is_shared].sum() < links.MIN_LINKED_SHARE / 2 * len(units):
            return 0.0
        sums, squares = (np.bincount(units, terms)[is_shared] for terms in (signal, signal**2))
        covariance = np.sum((sums**2 - squares) / (sizes[is_shared] - 1))
        return float(covariance / (squares.sum() or 1.0))

    def _get_times(self, time_column: int) -> Array:
        if time_column == ROW_ORDER:
            return np.arange(self._row_count) if self._copies is None else self._copies
        return np.nan_to_num(self._gather_column(time_column), nan=-np.inf)

    def _find_time_column(self) -> int | None:
        """The datetime column along which the target is most dependent, or else the row order."""
        if not self._tested_columns:
            return None
        datetimes = [
            index for index, column in enumerate(self._columns) if column.kind == "datetime"
        ]
        shuffled, scores = np.random.default_rng(0).permutation(len(self._signal)), {}
        for index in datetimes[:_MAX_TIME_COLUMNS]:
            times = self._get_times(index)[self._distinct_rows]
            if assign_periods(times).max() + 1 >= PERIOD_COUNT // 4:
                # Ties are shuffled, since their order in the table is not an order in time.
                order = shuffled[np.argsort(times[shuffled], kind="stable")]
                scores[index] = _compute_serial_z_score(self._signal[order])
        if max(scores.values(), default=0) > _MIN_Z_SCORE:
            return max(scores, key=scores.__getitem__)
        # In a shuffled table the first copy of a row comes early, and a random one anywhere. If the
        # copies were appended it is the reverse. So both must show the order.
        samples = [self._distinct_rows]
        if self._copies is not None:
            rows = np.random.default_rng(0).permutation(self._row_count)
            samples.append(np.sort(rows[np.unique(self._copies[rows], return_index=True)[1]]))
        return ROW_ORDER if all(map(self._is_in_time_order, samples)) else None

    def _is_in_time_order(self, rows: Integers) -> bool:
        signal = _standardize_ranks(self._targets[rows])
        if _compute_serial_z_score(signal) <= _MIN_Z_SCORE:
            return False
        # A table that is sorted by its target, or joined class by class, is not in time order.
        change_count = np.count_nonzero(np.diff(signal))
        if _is_monotone(signal) or change_count < 2 * min(len(np.unique(signal)), PERIOD_COUNT):
            return False
        numbers = [
            values[rows] for values in itertools.compress(self._tested_values, self._is_ordered)
        ]
        if any(map(_is_sorted_measurement, numbers)):
            return False
        # Trees can tell one period from another only through a number that follows the order.
        return any(
            max(_sum_serial_products(ranks)) > _MIN_SERIAL_CORRELATION * len(rows)
            and _compute_serial_z_score(ranks) > _MIN_Z_SCORE
            for ranks in map(_standardize_ranks, numbers)
        )

    def detect(self) -> StructureChoice:
        """What the data suggests. The user's ``groups`` settle it instead."""
        if self._target.groups is not None:
            return StructureChoice()
        # The user's times settle it too, unless later rows only repeat their unit's target.
        if self._examples.structure.times is not None:
            return StructureChoice(self._unit_correlation > _UNIT_TARGET_CORRELATION)
        return StructureChoice(
            self._unit_correlation > _MIN_UNIT_CORRELATION, self._find_time_column()
        )

    def build_structure(self, choice: StructureChoice) -> RowStructure:
        """The structure of this worker's rows: the user's, completed by ``choice``."""
        target, times = self._target, self._examples.structure.times
        own_rows = positions_of(target)
        if times is None and choice.time_column is not None and target.groups is None:
            times = self._get_times(choice.time_column)[own_rows]
        if target.groups is not None:
            return RowStructure(units_of(target), times)
        units = self._linked_units if choice.links else None
        units = self._copies if units is None else units
        return RowStructure(None if units is None else units[own_rows], times)


def describe_choice(choice: StructureChoice, schema: Schema, user: str) -> tuple[str, ...]:
    """Tell the user what ``user``, such as "the folds", assumed and which argument settles it."""
    notices = []
    if choice.links:
        notices.append(
            "many rows agree with a few others on many columns and have similar targets, as "
            f"snapshots of one account do, so {user} kept such rows together to suit new accounts. "
            "Pass groups= with each row's account id, or with the row number if later rows come "
            "from these same accounts"
        )
    if choice.time_column is not None:
        is_row_order = choice.time_column == ROW_ORDER
        order = "the order of X" if is_row_order else f"column {schema.names[choice.time_column]!r}"
        notices.append(
            f"rows that are close in {order} have similar targets, so {user} kept periods together "
            "to suit later dates. Pass time= with each row's date, or groups= with the row number "
            "if the rows are independent"
        )
    return tuple(notices)
