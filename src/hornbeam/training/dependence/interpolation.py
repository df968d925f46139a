"""Links rows that were interpolated between two rows of their class, as SMOTE's are.

Such a row agrees with no other on any continuous column, so `links` cannot find it. It lies on
the segment between its two source rows, which in three or more dimensions is never by chance.
"""

from collections.abc import Sequence

import numpy as np

from hornbeam.runtime.arrays import Array, Floats2D, Integers
from hornbeam.runtime.jit import helper, kernel
from hornbeam.training.dependence.links import MIN_LINKED_SHARE

_MIN_COLUMNS = 3
_MAX_COLUMNS = 8
# The search is quadratic in the rows of a class.
_MAX_CLASS_ROWS = 20_000
_PROBE_COUNT = 24
# In standard deviations. It allows for rounding to float32.
_TOLERANCE = 1e-5


@helper
def _locate_on_line(points: Floats2D, origin: int, end: int, row: int) -> float:
    """The position of ``row`` on the line where ``origin`` is 0 and ``end`` is 1, or else 0."""
    product, length, distance, differing_count = 0.0, 0.0, 0.0, 0
    for column in range(points.shape[1]):
        step = points[end, column] - points[origin, column]
        offset = points[row, column] - points[origin, column]
        product += step * offset
        length += step * step
        distance += offset * offset
        differing_count += step != 0
    if differing_count < _MIN_COLUMNS:
        return 0.0
    position = product / length
    is_on_line = distance - position * product <= (_TOLERANCE * max(1.0, abs(position))) ** 2
    return position if is_on_line else 0.0


@kernel
def _find_sources(points: Floats2D, rows: Integers, slots: Integers, sources: Integers) -> None:
    """Set ``sources`` to the nearer end of the segment that each of ``rows`` lies on, if any.

    ``slots`` is a hash table of rows by their direction, with a power of two of entries.
    """
    for index in range(len(rows)):
        row, end = rows[index], -1
        slots[:] = -1
        for other in range(len(points)):
            first, second = points[other, 0] - points[row, 0], points[other, 1] - points[row, 1]
            if first == 0 or second == 0:
                continue
            slope = (second if first > 0 else -second) / (abs(first) + abs(second))
            slot = int((slope + 1) / 2 * (len(slots) - 1))
            if slots[slot] >= 0 and _locate_on_line(points, row, other, slots[slot]) < 0:
                end = other
                break
            slots[slot] = other
        if end < 0:
            continue
        low, high, start, stop = 0.0, 0.0, row, row
        for other in range(len(points)):
            position = _locate_on_line(points, row, end, other)
            if position < low:
                low, start = position, other
            if position > high:
                high, stop = position, other
        sources[index] = start if -low < high else stop


def _get_sources(points: Floats2D, rows: Integers) -> Integers:
    sources = rows.copy()
    _find_sources(points, rows, np.empty(4 << len(points).bit_length(), np.int64), sources)
    return sources


def link_interpolated_rows(columns: Sequence[Array], labels: Array) -> Integers | None:
    """For each row, its nearer source row, or itself. None if few rows are interpolated."""
    classes, sizes = np.unique(labels, return_counts=True)
    if len(columns) < _MIN_COLUMNS or sizes.max() > _MAX_CLASS_ROWS:
        return None
    generator = np.random.default_rng(0)
    sample = generator.integers(len(labels), size=500)
    columns = [values for values in columns if (abs(values) < 1e100).all() and values.std()]
    if len(columns) < _MIN_COLUMNS:
        return None
    columns.sort(key=lambda values: -len(np.unique(values[sample])))
    points = np.column_stack([values / values.std() for values in columns[:_MAX_COLUMNS]])
    class_rows, shares = [np.flatnonzero(labels == label) for label in classes], []
    for rows in class_rows:
        probes = generator.integers(len(rows), size=_PROBE_COUNT)
        shares.append(np.mean(_get_sources(points[rows], probes) != probes))
    # Discrete or collinear columns put rows on segments in every class, and oversampling does not.
    if min(shares) > 0 or max(shares) < 2 * MIN_LINKED_SHARE:
        return None
    units = np.arange(len(labels))
    for rows, share in zip(class_rows, shares, strict=True):
        if share:
            units[rows] = rows[_get_sources(points[rows], np.arange(len(rows)))]
    return units[units]
