"""Finds sums, differences, products and ratios of columns that trees make good use of.

A tree needs many splits to follow a slanted boundary that one such feature gives at once.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hornbeam.data.arithmetic import Arithmetic
from hornbeam.data.schema import find_column
from hornbeam.data.table import SparseTable
from hornbeam.model.forest import LEAF, Forest
from hornbeam.params import Params
from hornbeam.runtime.arrays import Array
from hornbeam.training.features import may_combine_columns
from hornbeam.training.loop import Run
from hornbeam.training.problem import Problem
from hornbeam.training.subsets import for_training, positions_of, subset

_ROWS = 12_000
_LEAST_ROWS = 1_000
_WIDEST = 300
_TREES = 30
_COLUMNS = 8
_FEATURES = 16
_LEAST_VALUES = 10


def _spreads(problem: Problem) -> dict[int, float]:
    """Of the columns that may be combined: plain, unconstrained numbers with many values."""
    schema, target, spreads = problem.schema, problem.examples.target, {}
    rows = np.flatnonzero(positions_of(target) % (1 + target.total_rows // 1024) == 0)
    table = problem.examples.table.take(rows)
    constraints = problem.params.monotone_constraints or {}
    constrained = {find_column(schema.names, name, "monotone_constraints") for name in constraints}
    plain = [at for at, column in enumerate(schema.columns) if column.passes_through]
    # Sorted column by column, so that no row travels between workers.
    own = {at: np.sort(table.column(at)) for at in plain if at not in constrained}
    everyone = target.peers.gather(own)
    for position in own:
        values = np.sort(np.concatenate([each[position] for each in everyone])).astype(np.float64)
        values = values[np.abs(values) < 1e305]
        if np.count_nonzero(np.diff(values)) >= _LEAST_VALUES:
            tail = len(values) // 20
            spread = values[-1 - tail] - values[tail] or values[-1] - values[0]
            spreads[position] = float(spread)
    return spreads


def _candidates(first: int, second: int, spreads: dict[int, float]) -> Iterator[Arithmetic]:
    columns, units = (first, second), (spreads[first], spreads[second])
    # Only the ratio of the units matters, so they can be moved within the range that files allow.
    shift = 2.0**-32 if max(units) > 1e299 else 2.0**32 if min(units) < 1e-299 else 1.0
    units = units[0] * shift, units[1] * shift
    if not all(1e-299 <= unit <= 1e299 for unit in units):
        return
    # Dividing by a power of two is exact, so results that are equal stay equal.
    exact = math.ldexp(1, math.frexp(units[0])[1]), math.ldexp(1, math.frexp(units[1])[1])
    yield from (Arithmetic(columns, label, exact) for label in "*/")
    yield from (Arithmetic(columns, label, units) for label in "+-")
    if 1 / 8 < units[0] / units[1] < 8:  # they may be in the same unit
        yield Arithmetic(columns, "-", (exact[0], exact[0]))


def _quick_forest(problem: Problem, params: Params) -> Forest:
    run = Run(replace(problem, params=params), {})
    with run.team:
        for _ in range(max(8, _TREES // problem.objective.n_outputs)):
            run.step()
    return run.booster.forest(run.rounds)


def _worth(forest: Forest, n_features: int, first_node: int) -> Array:
    """The root of each split's gain, so that the first few splits do not drown the others."""
    feature, gain = forest.feature[first_node:], forest.gain[first_node:]
    return np.bincount(feature[feature != LEAF], np.sqrt(gain[feature != LEAF]), n_features)


def propose_features(problem: Problem, params: Params) -> list[Arithmetic]:
    examples, target = problem.examples, problem.examples.target
    if (
        isinstance(examples.table, SparseTable)
        or params.interaction_constraints is not None
        or not may_combine_columns(replace(problem, params=params))
        or target.total_rows < _LEAST_ROWS
        or examples.table.n_features > _WIDEST
    ):
        return []
    if target.total_rows > _ROWS:
        rows = np.random.default_rng(params.random_state).choice(target.total_rows, _ROWS, False)
        drawn = for_training(target, np.isin(positions_of(target), rows))
        problem = replace(problem, examples=subset(examples, drawn))
    spreads, n_features = _spreads(problem), problem.schema.n_features
    if len(spreads) < 2:
        return []
    params = replace(params, max_bins=min(params.max_bins, 63))
    earlier = len(problem.start.forest.feature) if problem.start else 0
    chosen = list(spreads)
    if len(chosen) > _COLUMNS:
        worth = _worth(_quick_forest(problem, params), n_features, earlier)
        chosen = sorted(sorted(chosen, key=lambda position: -worth[position])[:_COLUMNS])
    candidates = [
        each for pair in itertools.combinations(chosen, 2) for each in _candidates(*pair, spreads)
    ]
    forest = _quick_forest(problem.with_features(candidates), params)
    worth = _worth(forest, n_features + len(candidates), earlier)[
        n_features : n_features + len(candidates)
    ]
    return [
        candidates[at] for at in np.sort(np.argsort(-worth, kind="stable")[:_FEATURES]) if worth[at]
    ]
