"""Seeded random models whose trees split on features of several columns."""

from dataclasses import replace

import numpy as np
from forests import numeric_model

from hornbeam.data.arithmetic import Arithmetic
from hornbeam.data.hashed import CombinationLookup, Term
from hornbeam.data.profile import ColumnProfile


def build_pair_model(seed, with_combination=False, **options):
    """Columns x0, x1, score, city and grade, with overlapping pairs in both orders."""
    rng = np.random.default_rng(seed)
    model = numeric_model(seed, **{"n_rounds": 2, "n_numbers": 2, "max_leaves": 14} | options)
    derived = [
        *model.schema.derived,
        Arithmetic((0, 1), "-", (1.0, 2.0)),
        Arithmetic((1, 0), "/", (1.0, 1.0)),
        Arithmetic((0, 1), "+", (4.0, 1.0)),
        Arithmetic((2, 1), "*", (1.0, 0.5)),
    ]
    if with_combination:
        terms = (
            Term(3, rng.integers(0, 20, 6)),
            Term(0, np.array([3]), 0.1, missing_above=True),
            Term(4, rng.integers(0, 20, 4) + 2**55),
            Term(0, np.array([2**55]), -0.5),
            Term(1, np.array([5]), 0.0),
        )
        derived.append(CombinationLookup(terms, "count", np.arange(30), rng.normal(size=30), 0.3))
    schema, forest = replace(model.schema, derived=tuple(derived)), model.forest
    # Category tests keep their column. Some lists of special values move to a derived feature.
    is_moved = np.isin(forest.feature, [0, 1, 2, 5]) & (rng.random(len(forest.feature)) < 0.6)
    feature = np.where(is_moved, rng.integers(6, schema.n_features, len(is_moved)), forest.feature)
    return replace(model, schema=schema, forest=replace(forest, feature=feature))


def add_reference_values(model, X):
    """Give the columns of multi-column features reference values from ``X``, where absent."""
    schema, table = model.schema, model.schema.encode(X)
    columns, ranks = list(schema.columns), (2 * np.arange(32) + 1) * table.n_rows // 64
    for feature in schema.derived:
        for index in feature.columns if len(feature.columns) > 1 else ():
            profile = columns[index].profile or ColumnProfile()
            if not profile.reference_values:
                values = tuple(np.sort(table.column(index))[ranks].tolist())
                profile = replace(profile, reference_values=values)
                columns[index] = replace(columns[index], profile=profile)
    return replace(model, schema=replace(schema, columns=tuple(columns)))
