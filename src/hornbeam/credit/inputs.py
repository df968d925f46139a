"""Reads the outcomes, scores, weights and settings that the credit functions share."""

import math
import numbers
from typing import Any

import numpy as np

from hornbeam.data.labels import class_positions, find_classes
from hornbeam.data.series import read_vector
from hornbeam.data.vectors import finite_numbers, read_weights
from hornbeam.errors import DataError, ParameterError
from hornbeam.runtime.arrays import Floats


def bad_position(classes: tuple[Any, ...], bad_label: Any) -> int:
    """Which of the classes is the bad outcome."""
    if len(classes) > 2:
        raise DataError(f"an outcome has two labels, good and bad, not {list(classes[:20])}")
    if bad_label is None and set(classes) != {0, 1}:
        raise ParameterError(
            f"the labels are {list(classes)}: say which is the bad outcome with bad_label="
        )
    wanted = 1 if bad_label is None else bad_label
    if wanted not in classes:
        raise ParameterError(f"bad_label must be one of {list(classes)}, not {wanted!r}")
    return classes.index(wanted)


def read_outcomes(y: Any, bad_label: Any) -> Floats:
    """1 for each bad outcome, and 0 for each good one."""
    labels = read_vector(y, "y")
    if not len(labels.values):
        raise DataError("y has no rows")
    classes = find_classes(labels)
    positions = class_positions(labels, classes)
    return (positions == bad_position(classes, bad_label)).astype(np.float64)


def read_numbers(values: Any, name: str, n_rows: int | None = None) -> Floats:
    result = finite_numbers([read_vector(values, name)], name)[0]
    if n_rows is not None and len(result) != n_rows:
        raise DataError(f"y has {n_rows} rows, but {name} has {len(result)}")
    return result


def read_probabilities(values: Any, n_rows: int | None = None) -> Floats:
    result = read_numbers(values, "probability", n_rows)
    if (outside := (result < 0) | (result > 1)).any():
        row = outside.argmax()
        raise DataError(f"probability must be between 0 and 1, but is {result[row]} in row {row}")
    return result


def weights_or_ones(weights: Any, n_rows: int) -> Floats:
    return np.ones(n_rows) if weights is None else read_weights(weights, n_rows)


def number_above(value: Any, name: str, least: float = 0) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ParameterError(f"{name} must be a finite number, not {value!r}")
    if value <= least:
        raise ParameterError(f"{name} must be above {least}, not {value!r}")
    return float(value)
