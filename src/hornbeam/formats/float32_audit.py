"""Finds the columns in which rounding to float32 moves training rows across a threshold.

A threshold does not show how close the values beside it were. So a fit records these columns, and
the writers for libraries that round their input refuse the model.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from hornbeam.data.batches.table import AnyTable, BatchSource, BatchTable
from hornbeam.data.ingest import Source
from hornbeam.data.profile import ColumnProfile
from hornbeam.data.table import DenseTable, SparseTable, Table
from hornbeam.formats.precision import align_to_float32
from hornbeam.model.forest import LEAF
from hornbeam.model.scoring import Scorer

_MAX_SAMPLED_ROWS = 2**14
# In a larger sample, one row of a continuous column lies that close to a threshold by chance.
_MAX_ROWS_WITHOUT_TOLERANCE = 1000


def record_float32_conflicts[Model: Scorer](
    model: Model, table: AnyTable, source: Source | BatchSource
) -> Model:
    """Return ``model`` with the conflicts in its columns' profiles.

    ``table`` is the encoded form of the training rows ``source``. Batches are not checked, as that
    would take another pass over them.
    """
    conflicts = [] if isinstance(table, BatchTable) else _find_conflicts(model, table)
    if not conflicts:
        return model
    matrix = source.matrix if isinstance(source, Source) else None
    is_integer_array = matrix is not None and matrix.dtype.kind in "iu"
    columns = list(model.schema.columns)
    for index in conflicts:
        profile = columns[index].profile or ColumnProfile()
        profile = replace(profile, float32_conflict=True, is_integer_array=is_integer_array)
        columns[index] = replace(columns[index], profile=profile)
    return replace(model, schema=replace(model.schema, columns=tuple(columns)))


def get_float32_conflicts(model: Scorer, only_integer_arrays: bool = False) -> list[int]:
    """The indexes of the columns that `record_float32_conflicts` marked, among those in use."""
    columns = model.schema.columns
    return [
        index
        for index in np.unique(model.forest.feature).tolist()
        if 0 <= index < len(columns)
        and (profile := columns[index].profile)
        and profile.float32_conflict
        and (profile.is_integer_array or not only_integer_arrays)
    ]


def _find_conflicts(model: Scorer, sample: Table) -> list[int]:
    is_matrix = type(sample) is DenseTable and isinstance(sample.columns, np.ndarray)
    if is_matrix and sample.column(0).dtype == np.float32:
        return []
    if sample.n_rows > _MAX_SAMPLED_ROWS:
        # Random, because a fixed stride can miss values of a periodic column.
        rows = np.random.default_rng(0).choice(sample.n_rows, _MAX_SAMPLED_ROWS, replace=False)
        sample = sample.take(np.sort(rows))
    tolerance = int(sample.n_rows > _MAX_ROWS_WITHOUT_TOLERANCE)
    columns, forest, conflicts = model.schema.columns, model.forest, []
    nodes = np.flatnonzero((forest.feature != LEAF) & (forest.feature < len(columns)))
    nodes = nodes[np.argsort(forest.feature[nodes])]
    indexes, starts = np.unique(forest.feature[nodes], return_index=True)
    # Shape (2, nodes): each threshold, and the one that acts on float64 as it does on float32.
    limits = np.array([forest.threshold[nodes], align_to_float32(forest.threshold[nodes])])
    for index, span in zip(indexes.tolist(), pairwise([*starts, len(nodes)]), strict=True):
        if columns[index].kind != "number":
            continue
        values = (
            sample.stored(index)[1] if isinstance(sample, SparseTable) else sample.column(index)
        )
        if values.dtype != np.float32:
            exact, rounded = np.sort(values).searchsorted(limits[:, slice(*span)], "right")
            if abs(exact - rounded).max() > tolerance:
                conflicts.append(index)
    return conflicts
