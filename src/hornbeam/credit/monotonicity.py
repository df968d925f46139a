"""Proves from the trees themselves which way a model moves with each numeric column.

With the other columns fixed, the margin changes only where the column crosses a threshold, by the
sum of the trees' steps there. If even the least possible sum is never negative, the margin cannot
fall for any row at all. Otherwise the worst steps are tried on the whole model, to find a row for
which it does fall. Missing and special values have no place in the order, and are left out of it.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hornbeam.credit.steps import Step, TreeSteps
from hornbeam.data.raw import Name
from hornbeam.data.schema import Schema
from hornbeam.errors import ParameterError
from hornbeam.explain.labels import scale_label
from hornbeam.formats.trees import trees_of
from hornbeam.model.predictor import Predictor
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Floats2D

Shape = Literal["flat", "increasing", "decreasing", "both ways", "undecided"]
_TRIED_STEPS = 64


@dataclass(frozen=True)
class Monotonicity:
    """What is known of the model's output as one column grows and all the others stay the same.

    ``never_falls`` and ``never_rises`` are proofs. ``falls_at`` and ``rises_at`` are values of the
    column past which some row was seen to do so. ``constraint`` is the fit's 1, -1 or 0.
    """

    constraint: int
    never_falls: bool
    never_rises: bool
    falls_at: str | None
    rises_at: str | None

    @property
    def shape(self) -> Shape:
        if self.never_falls:
            return "flat" if self.never_rises else "increasing"
        if self.never_rises:
            return "decreasing"
        return "both ways" if self.falls_at and self.rises_at else "undecided"

    @property
    def constraint_proved(self) -> bool:
        return {1: self.never_falls, -1: self.never_rises, 0: True}[self.constraint]


def check_monotonicity(model: Any) -> dict[Name, Monotonicity]:
    """The result for each column that has an order, of a `Model` or a fitted estimator."""
    model = getattr(model, "model_", model)
    if not isinstance(model, Scorer) or model.forest.n_outputs != 1:
        raise ParameterError("model must be a Model or a fitted estimator, with one output")
    schema, unordered = model.schema, _unordered_values(model)
    steps = defaultdict(list)
    for tree in trees_of(model.forest):
        for step in TreeSteps(tree, schema, unordered):
            steps[step.feature].append(step)
    constraints = dict(model.parameters.get("monotone_constraints") or ())
    # The steps that a column takes through a derived feature are unknown, so nothing is proved.
    indirect = {
        source
        for feature, lookup in enumerate(schema.derived, len(schema.columns))
        if feature in steps
        for source in lookup.columns
    }
    predictor, results = Predictor(model.forest, schema), {}
    for at, column in enumerate(schema.columns):
        if at in unordered:
            never_falls, falls_at = _examine(schema, predictor, steps[at], -1)
            never_rises, rises_at = _examine(schema, predictor, steps[at], 1)
            if at in indirect:
                never_falls = never_rises = False
            results[column.name] = Monotonicity(
                constraints.get(column.name, 0), never_falls, never_rises, falls_at, rises_at
            )
    return results


def _unordered_values(model: Scorer) -> dict[int, set[float]]:
    """For each feature with an order: its codes, or a zero that an imported model calls missing."""
    forest, columns = model.forest, model.schema.columns
    owner = np.repeat(forest.feature, np.diff(forest.exception_start))
    unordered: dict[int, set[float]] = {
        feature: set()
        for feature in range(model.schema.n_features)
        if feature >= len(columns) or columns[feature].kind != "category"
    }
    kept = np.isin(owner, list(unordered))
    for feature, value in zip(owner[kept].tolist(), forest.exceptions[kept].tolist(), strict=True):
        unordered[feature].add(value)
    return unordered


def _examine(
    schema: Schema, predictor: Predictor, steps: Sequence[Step], sign: int
) -> tuple[bool, str | None]:
    """Whether the margin provably never moves in this direction, and else where it was seen to."""
    moves = [
        (step.most, step, step.most_at) if sign > 0 else (-step.least, step, step.least_at)
        for step in steps
    ]
    bounds: defaultdict[float, float] = defaultdict(float)
    for size, step, _ in moves:
        bounds[step.below] += size if step.is_root else max(size, 0.0)
    suspects = [move for move in moves if bounds[move[1].below] > 0]
    if not suspects:
        return True, None
    tried = heapq.nlargest(_TRIED_STEPS, suspects, key=lambda move: move[0])
    rows = [
        {**example, step.feature: value}
        for _, step, example in tried
        for value in (step.below, step.above)
    ]
    margins = predictor.margins_of_rows(_complete(schema, rows), None)[:, 0]
    changes = sign * (margins[1::2] - margins[::2])
    worst = tried[changes.argmax()][1]
    label = scale_label(schema.columns[worst.feature], worst.below)
    return False, label if changes.max() > 0 else None


def _complete(schema: Schema, rows: Sequence[Mapping[int, float]]) -> Floats2D:
    """Rows that could occur: any column not given is missing, and derived features follow."""
    features = np.full((schema.n_features, len(rows)), np.nan)
    for at, row in enumerate(rows):
        features[list(row), at] = list(row.values())
    for at, lookup in enumerate(schema.derived, len(schema.columns)):
        features[at] = lookup.compute([features[source] for source in lookup.columns])
    return np.ascontiguousarray(features.T)
