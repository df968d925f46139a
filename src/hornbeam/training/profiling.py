"""Records in a model's schema what its training rows held, for scorecards and explanations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hornbeam.data.arithmetic import Arithmetic
from hornbeam.data.profile import ColumnProfile
from hornbeam.data.schema import Schema
from hornbeam.planner.state import NODE, NONE
from hornbeam.training.assembly import GrownTree
from hornbeam.training.problem import Examples
from hornbeam.training.subsets import positions_of

_REFERENCE_VALUE_COUNT = 32
_SAMPLE_ROWS = 4096


def add_reference_values(schema: Schema, examples: Examples) -> Schema:
    """Summarize each column that a derived feature combines with another."""
    combined = {index for each in schema.derived if len(each.columns) > 1 for index in each.columns}
    profiles = {index: schema.columns[index].profile or ColumnProfile() for index in combined}
    indexes = sorted(index for index, profile in profiles.items() if not profile.reference_values)
    if not indexes:
        return schema
    target, columns = examples.target, list(schema.columns)
    draws = positions_of(target) * 0.6180339887498949 % 1  # evenly spread, with no period
    table = examples.table.take(np.flatnonzero(draws < _SAMPLE_ROWS / target.total_rows))
    # Sorted column by column, so that no row travels between workers.
    everyone = target.peers.gather([np.sort(table.column(index)) for index in indexes])
    for index, parts in zip(indexes, zip(*everyone, strict=True), strict=True):
        values = np.sort(np.concatenate(parts)).astype(np.float64)
        ranks = (np.arange(_REFERENCE_VALUE_COUNT) + 0.5) * len(values) / _REFERENCE_VALUE_COUNT
        reference = tuple(values[ranks.astype(np.intp)].tolist())
        columns[index] = replace(
            columns[index], profile=replace(profiles[index], reference_values=reference)
        )
    return replace(schema, columns=tuple(columns))


def mark_missing_features(
    schema: Schema, trees: Sequence[GrownTree], earlier: Schema | None
) -> Schema:
    """Record for each numeric feature in ``trees`` whether any of its splits saw a missing value.

    ``earlier`` is the schema of the model being continued, whose knowledge stays.
    """
    nodes = np.frombuffer(b"".join(tree.nodes for tree in trees), NODE)
    splits = nodes[nodes["left"] != NONE]
    # The only bin of a plain number that can be absent from a node is that of NaN.
    missing_counts = np.bincount(splits["feature"], splits["absent"] == 0)
    columns, derived = list(schema.columns), list(schema.derived)
    for feature in np.unique(splits["feature"]).tolist():
        has_missing, index = bool(missing_counts[feature]), feature - len(columns)
        if index >= 0:
            if isinstance(each := derived[index], Arithmetic):
                has_missing |= bool(earlier and feature < earlier.n_features and each.has_missing)
                derived[index] = replace(each, has_missing=has_missing)
        elif columns[feature].kind != "category" and not columns[feature].special_values:
            profile = columns[feature].profile or ColumnProfile()
            if earlier is not None:
                has_missing |= (earlier.columns[feature].profile or ColumnProfile()).has_missing
            columns[feature] = replace(
                columns[feature], profile=replace(profile, has_missing=has_missing)
            )
    return replace(schema, columns=tuple(columns), derived=tuple(derived))
