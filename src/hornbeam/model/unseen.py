"""Warns when far more rows have unseen levels than the training data predicts."""

import math
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from hornbeam.data.columns import UNSEEN
from hornbeam.data.schema import Schema
from hornbeam.errors import UnseenLevelsWarning
from hornbeam.model.forest import LEAF, Forest
from hornbeam.runtime.arrays import Array

# The rows of a small batch often share one new level, so they are not independent evidence.
_MIN_UNSEEN_ROWS = 10
_SHARE_TOLERANCE = 0.02
_MAX_FALSE_ALARM_PROBABILITY = 1e-4
_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"


def is_excessive(unseen_count: int, row_count: int, expected_share: float) -> bool:
    """Whether the share of unseen rows is significantly above about twice ``expected_share``."""
    limit = min(2 * expected_share + _SHARE_TOLERANCE, (1 + expected_share) / 2)
    share = unseen_count / row_count
    if unseen_count < _MIN_UNSEEN_ROWS or share <= limit:
        return False
    # Chernoff's bound on the binomial tail is exp(-row_count * divergence).
    divergence = share * math.log(share / limit)
    if share < 1:
        divergence += (1 - share) * math.log((1 - share) / (1 - limit))
    return row_count * divergence > -math.log(_MAX_FALSE_ALARM_PROBABILITY)


class UnseenMonitor:
    """Checks the category columns that a tree uses and whose expected share is known."""

    def __init__(self, schema: Schema, forest: Forest) -> None:
        self._columns, column_count = schema.columns, len(schema.columns)
        transformed = ((index, schema.columns[index]) for index in schema.transformed_indexes)
        shares = {
            index: 0.0 if column.profile is None else column.profile.unseen_share
            for index, column in transformed
            if column.kind == "category" and (column.profile or column.key_version > 1)
        }
        used = set(np.unique(forest.feature).tolist()) - {LEAF} if shares else set()
        for feature in [feature for feature in used if feature >= column_count]:
            used.update(schema.derived[feature - column_count].columns)
        self._expected_shares = {index: shares[index] for index in shares if index in used}

    def is_active(self, row_count: int) -> bool:
        return row_count >= _MIN_UNSEEN_ROWS and bool(self._expected_shares)

    def count_unseen(self, get_column: Callable[[int], Array]) -> list[int]:
        """The unseen rows of one chunk in each checked column, given its encoded columns."""
        return [
            int(np.count_nonzero(get_column(index) == UNSEEN)) for index in self._expected_shares
        ]

    def warn_if_excessive(self, chunk_counts: Sequence[list[int]], row_count: int) -> None:
        """Issue at most one warning, given `count_unseen` of every chunk of a call."""
        counts = map(sum, zip(*chunk_counts, strict=True))
        findings = [
            f"column {self._columns[index].name!r} has unseen levels in {count:,} of "
            f"{row_count:,} rows ({count / row_count:.1%}), where training predicts {share:.1%}"
            for (index, share), count in zip(self._expected_shares.items(), counts, strict=True)
            if is_excessive(count, row_count, share)
        ]
        if findings:
            warnings.warn(
                "; ".join(findings) + ". Check that the levels are spelt as in training",
                UnseenLevelsWarning,
                skip_file_prefixes=(_PACKAGE_DIRECTORY,),
            )
