"""Links rows by a key: a few static columns within which the target is constant.

`links` needs enough static columns to identify a row among all rows. With fewer, the target is
the evidence: it is constant wherever the key is, and the key has far fewer distinct values than
its columns would have if rows were independent.
"""

from collections.abc import Sequence

import numpy as np

from hornbeam.runtime.arrays import Array, Floats, Integers
from hornbeam.training.dependence.links import find_first_rows, get_max_unit_rows

_SAMPLE_ROWS = 5_000
_MAX_KEY_COLUMNS = 8
_MIN_SHARED_ROWS = 0.5
# Variances of the target within a key, as shares of its total variance.
_MAX_KEY_VARIANCE = 0.02
_MIN_ADJACENT_VARIANCE = 0.2
# How many times more pairs of rows share a key than would with independent columns.
_MIN_PAIR_RATIO = 3.0
_MIN_STATIC_AGREEMENT = 0.95


def _encode(values: Array) -> Integers:
    return np.unique(values, return_inverse=True)[1]


def _combine(keys: Integers, codes: Integers) -> Integers:
    return keys * (codes.max() + 1) + codes


def _count_pairs(keys: Integers) -> int:
    """The number of ordered pairs of rows with equal ``keys``."""
    is_dense = keys.max() < 8 * len(keys)
    sizes = np.bincount(keys) if is_dense else np.unique(keys, return_counts=True)[1]
    return int(sizes @ sizes) - len(keys)


def _compute_within_variance(keys: Integers, signal: Floats) -> float:
    sizes = np.bincount(keys)
    residuals = signal - (np.bincount(keys, signal) / sizes)[keys]
    return float(residuals @ residuals) / max(len(keys) - len(sizes), 1)


def _is_mostly_shared(keys: Integers) -> bool:
    return bool(np.mean(np.bincount(keys)[keys] > 1) >= _MIN_SHARED_ROWS)


def _identifies_alone(values: Array, signal: Floats) -> bool:
    """Whether a column is a measurement, and the target is no smooth function of it."""
    if not (values[np.isfinite(values)] % 1).any():
        return False
    codes = _encode(values)
    means = np.bincount(codes, signal) / np.bincount(codes)
    return bool(np.mean(np.diff(means) ** 2) / 2 > _MIN_ADJACENT_VARIANCE)


def _find_key(columns: Sequence[Array], signal: Floats) -> list[int]:
    """Add the column that agrees most within the key, until the key determines ``signal``."""
    row_count, pair_count = len(signal), len(signal) * (len(signal) - 1)
    codes = {index: _encode(values) for index, values in enumerate(columns)}
    codes = {
        index: column_codes
        for index, column_codes in codes.items()
        if column_codes.any() and _is_mostly_shared(column_codes)
    }
    chances = {
        index: _count_pairs(column_codes) / pair_count for index, column_codes in codes.items()
    }

    def compute_agreement(keys: Integers) -> dict[int, float]:
        """Each column's agreement among rows with equal ``keys``: 0 is chance and 1 is always."""
        total = max(_count_pairs(keys), 1)
        return {
            index: (_count_pairs(_combine(keys, column_codes)) / total - chances[index])
            / (1 - chances[index])
            for index, column_codes in codes.items()
        }

    if not codes:
        return []
    # An id or a static measurement is a key by itself. Otherwise the search starts from the best.
    variances = {
        index: _compute_within_variance(column_codes, signal)
        for index, column_codes in codes.items()
    }
    key = [min(variances, key=variances.__getitem__)]
    keys = codes.pop(key[0])
    while _compute_within_variance(keys, signal) > _MAX_KEY_VARIANCE:
        if not codes or len(key) == _MAX_KEY_COLUMNS:
            return []
        agreement = compute_agreement(keys)
        key.append(max(agreement, key=agreement.__getitem__))
        keys = _encode(_combine(keys, codes.pop(key[-1])))
        if not _is_mostly_shared(keys):
            return []
    if np.bincount(keys).max() > get_max_unit_rows(row_count):
        return []
    key += [i for i, value in compute_agreement(keys).items() if value >= _MIN_STATIC_AGREEMENT]
    if len(key) == 1:
        return key if _identifies_alone(columns[key[0]], signal) else []
    expected_pairs = pair_count * np.prod([chances[index] for index in key])
    return key if _count_pairs(keys) >= _MIN_PAIR_RATIO * expected_pairs else []


def link_rows_by_key(columns: Sequence[Array], signal: Floats) -> Integers | None:
    """For each row, the first row with its key, or None. ``signal`` is the standardized target."""
    row_count = len(signal)
    rows = np.random.default_rng(0).choice(row_count, min(row_count, _SAMPLE_ROWS), False)
    if not (key := _find_key([values[rows] for values in columns], signal[rows])):
        return None
    keys = np.zeros(row_count, np.intp)
    for index in key:
        keys = _encode(_combine(keys, _encode(columns[index])))
    return find_first_rows(keys)
