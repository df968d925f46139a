"""Links rows whose columns all drift: near neighbours that are too near, and share their target.

Among independent rows of local dimension d, the expected number within distance r of a row is
``k * (r / r_k) ** d``, where r_k is the distance to its k-th neighbour. A neighbour for which that
is far below 1 is not there by chance. Columns are weighted by how little neighbours differ in them.
"""

import math
from collections.abc import Sequence

import numpy as np

from hornbeam.runtime.arrays import Array, Floats, Floats2D, Integers
from hornbeam.training.dependence.links import find_first_rows, get_max_unit_rows, label_components

# The search is quadratic in the rows.
MAX_ROWS = 30_000
_BLOCK_ROWS = 256
_PROBE_COUNT = 96
_WEIGHTING_PASSES = 6
_MIN_SQUARED_DIFFERENCE = 0.001
_TIE_DISTANCE = 1e-9
_LINKED_NEIGHBOURS = 3
_MAX_EXPECTED_ROWS = 0.2
_MIN_LINKED_SHARE = 0.6
# Smaller units are not a series of snapshots, and trees memorize little from them.
_MIN_UNIT_ROWS = 3
# Half the mean squared difference of standardized targets, between near and distant neighbours.
_MAX_NEAR_VARIANCE = 0.1
_MIN_DISTANT_VARIANCE = 0.3
# The same for nearest neighbours under provisional weights. Most independent tables stop here.
_MAX_SCREENING_VARIANCE = 0.5


def _compute_distances(points: Floats2D, rows: Integers) -> Floats2D:
    """Shape (len(rows), rows of ``points``). Squared, and infinite from a row to itself."""
    norms = np.einsum("ij,ij->i", points, points)
    distances = (-2 * points[rows]) @ points.T
    distances += norms
    distances += norms[rows, None]
    distances[np.arange(len(rows)), rows] = np.inf
    return distances


def _find_neighbours(points: Floats2D, rows: Integers, count: int) -> tuple[Integers, Floats2D]:
    """The ``count`` nearest rows to each of ``rows``, and their squared distances, in order."""
    distances = _compute_distances(points, rows)
    nearest = np.argpartition(distances, count, axis=1)[:, :count]
    order = np.argsort(np.take_along_axis(distances, nearest, 1), axis=1, kind="stable")
    nearest = np.take_along_axis(nearest, order, 1)
    return nearest, np.maximum(np.take_along_axis(distances, nearest, 1), _TIE_DISTANCE)


def link_neighbours(ranks: Sequence[Floats], signal: Floats) -> Integers | None:
    """For each row, the first row linked to it, or None. Both arguments are standardized."""
    row_count, points = len(signal), np.column_stack(ranks)
    count = get_max_unit_rows(row_count)
    if count < 2 * _LINKED_NEIGHBOURS:
        return None

    def compute_variance(rows: Array, others: Array) -> float:
        return float(np.mean((signal[rows] - signal[others]) ** 2) / 2)

    generator, weights = np.random.default_rng(0), np.ones(len(ranks))
    for pass_index in range(_WEIGHTING_PASSES):
        probes = generator.choice(row_count, _PROBE_COUNT, replace=False)
        nearest = _compute_distances(points * weights, probes).argmin(axis=1)
        if pass_index and compute_variance(probes, nearest) > _MAX_SCREENING_VARIANCE:
            return None
        differences = np.median((points[probes] - points[nearest]) ** 2, axis=0)
        weights = (differences + _MIN_SQUARED_DIFFERENCE) ** -0.5

    points *= weights
    nearest, distances = _find_neighbours(points, probes, 2 * count)
    if compute_variance(probes[:, None], nearest[:, count:]) < _MIN_DISTANT_VARIANCE:
        return None
    growth = np.median(np.log(distances[:, -1] / distances[:, count - 1]))
    max_ratio = (_MAX_EXPECTED_ROWS / count) ** (growth / math.log(2))
    # Equal rows are no evidence: discrete columns produce them by chance.
    is_near = (distances[:, 0] > _TIE_DISTANCE) & (
        distances[:, 0] < max_ratio * distances[:, count - 1]
    )
    if is_near.mean() < _MIN_LINKED_SHARE or (
        compute_variance(probes[is_near], nearest[is_near, 0]) > _MAX_NEAR_VARIANCE
    ):
        return None
    pairs = []
    for rows in np.split(np.arange(row_count), range(_BLOCK_ROWS, row_count, _BLOCK_ROWS)):
        nearest, distances = _find_neighbours(points, rows, count)
        # Links are now established, so one expected independent row in the radius is acceptable.
        is_linked = distances < count ** (-growth / math.log(2)) * distances[:, -1:]
        is_linked &= (signal[rows, None] - signal[nearest]) ** 2 / 2 <= _MAX_NEAR_VARIANCE
        is_linked[:, _LINKED_NEIGHBOURS:] = False
        pairs.append([rows[np.nonzero(is_linked)[0]], nearest[is_linked]])
    labels, sizes = label_components(np.hstack(pairs), row_count)
    if np.mean(sizes > count) > 0.1 or row_count < _MIN_UNIT_ROWS * (labels.max() + 1):
        return None
    return find_first_rows(labels)
