"""The population stability index: how far a column's distribution has moved."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.credit.bands import Bands
from hornbeam.credit.inputs import weights_or_ones
from hornbeam.credit.special_values import labelled_codes
from hornbeam.data.columns import infer_column
from hornbeam.data.raw import Name
from hornbeam.data.schema import Schema
from hornbeam.data.series import read_vector
from hornbeam.data.table import Table
from hornbeam.errors import DataError, blaming
from hornbeam.runtime.arrays import Floats

# Stands in for any smaller share, as an empty band would make the index infinite.
_LEAST_SHARE = 1e-4


@dataclass(frozen=True, eq=False)
class Stability:
    """The share of each sample in each band that either has rows in."""

    bands: list[str]
    expected: Floats
    actual: Floats

    @property
    def psi(self) -> float:
        return stability_index(self.expected, self.actual)


def stability_index(expected: Floats, actual: Floats) -> float:
    expected, actual = np.maximum(expected, _LEAST_SHARE), np.maximum(actual, _LEAST_SHARE)
    return float((actual - expected) @ np.log(actual / expected))


def psi(
    expected: Any,
    actual: Any,
    *,
    bins: int = 10,
    special_values: Any = (),
    expected_weight: Any = None,
    actual_weight: Any = None,
) -> float:
    """The index between two samples of one column: numbers, times or categories.

    Numbers fall into ``bins`` bands of equal weight in ``expected``. Each of the
    ``special_values`` has a band of its own, and so have missing values.
    """
    old, new = read_vector(expected, "expected"), read_vector(actual, "actual")
    codes = labelled_codes({"expected": special_values})["expected"]
    column = infer_column("expected", old, False, codes)
    old_weights = _weights("expected", expected_weight, len(old.values))
    new_weights = _weights("actual", actual_weight, len(new.values))
    before, after = column.encode(old), column.encode(new)
    bands = Bands(column, before, old_weights, bins)
    return stability_index(bands.shares(before, old_weights), bands.shares(after, new_weights))


def column_stability(
    schema: Schema, old: Table, new: Table, bins: int, expected_weight: Any, actual_weight: Any
) -> dict[Name, Stability]:
    old_weights = _weights("expected", expected_weight, old.n_rows)
    new_weights = _weights("actual", actual_weight, new.n_rows)
    result = {}
    for at, column in enumerate(schema.columns):
        bands = Bands(column, old.column(at), old_weights, bins)
        before = bands.shares(old.column(at), old_weights)
        after = bands.shares(new.column(at), new_weights)
        used = np.flatnonzero(before + after)
        labels = [bands.labels[band] for band in used]
        result[column.name] = Stability(labels, before[used], after[used])
    return result


def _weights(sample: str, weights: Any, n_rows: int) -> Floats:
    if not n_rows:
        raise DataError(f"{sample} has no rows")
    with blaming(f"{sample}_weight"):
        return weights_or_ones(weights, n_rows)
