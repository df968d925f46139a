"""Importance as the harm that shuffling a column does to a metric."""

from typing import Any

import numpy as np

from hornbeam.data.alignment import check_index_alignment
from hornbeam.data.ingest import open_table
from hornbeam.data.vectors import read_columns, read_ranks, read_weights
from hornbeam.explain.importance import split_totals
from hornbeam.explain.judge import Judge, loss_parameters
from hornbeam.explain.variation import Variations
from hornbeam.model.scoring import Scorer
from hornbeam.param_values import checked_integer
from hornbeam.runtime.arrays import Array


def permutation_importance(
    scorer: Scorer,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    groups: Any = None,
    metric: Any = None,
    n_repeats: int = 5,
    random_state: Any = None,
) -> Array:
    checked_integer("n_repeats", n_repeats, 1)
    vectors = {"y": y, "sample_weight": sample_weight, "offset": offset, "groups": groups}
    check_index_alignment({"X": X, **vectors})
    params, source = loss_parameters(scorer, metric, random_state), open_table(X)
    y = read_columns(y, "y", source.n_rows)
    weights = None if sample_weight is None else read_weights(sample_weight, source.n_rows)
    groups = None if groups is None else read_ranks(groups, "groups", source.n_rows)
    judge = Judge(scorer, params, source, y, weights, groups, offset)
    variations, bound = Variations(scorer.schema, judge.source), judge.metric()

    def loss(table: Any) -> float:
        judge.predict(table)
        return -bound.compute() if bound.higher_is_better else bound.compute()

    unshuffled, random = loss(variations.source), np.random.default_rng(params.random_state)
    harm = np.zeros(len(scorer.schema.columns))
    used = np.flatnonzero(split_totals(scorer, "split")).tolist()
    for _ in range(n_repeats):
        order = random.permutation(judge.target.n_rows)
        for at in used:
            harm[at] += loss(variations.replacing(at, variations.read(at).take(order))) - unshuffled
    return harm / n_repeats
