"""How much a model relies on each column."""

import numpy as np

from hornbeam.data.table import Table
from hornbeam.errors import DataError
from hornbeam.explain.explainer import explainer_of
from hornbeam.explain.players import Players
from hornbeam.model.forest import LEAF
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Array

_CHUNK_CELLS = 1 << 23


def split_totals(scorer: Scorer, kind: str) -> Array:
    """The gain, number or cover of each column's splits."""
    forest, schema = scorer.forest, scorer.schema
    splits = forest.feature != LEAF
    amounts = None if kind == "split" else getattr(forest, kind)[splits]
    totals = np.bincount(forest.feature[splits], amounts, schema.n_features)
    return Players(schema).column_totals(totals)


def mean_magnitudes(values: Array) -> Array:
    """Each column's mean absolute SHAP value, summed over any outputs."""
    return np.abs(values).sum(axis=(0, *range(2, values.ndim))) / max(1, len(values))


def shap_importance(scorer: Scorer, table: Table) -> Array:
    """`mean_magnitudes` of a table, without holding all of its values at once."""
    if not table.n_rows:
        raise DataError("X has no rows")
    totals = np.zeros(len(scorer.schema.columns))
    chunk = max(1, _CHUNK_CELLS // (len(totals) * scorer.forest.n_outputs))
    for start in range(0, table.n_rows, chunk):
        values = explainer_of(scorer).values(table.take(slice(start, start + chunk)))
        totals += mean_magnitudes(values) * len(values)
    return totals / table.n_rows
