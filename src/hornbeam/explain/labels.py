"""Encoded values and outputs, in the user's own terms."""

import math
from typing import Any

import numpy as np

from hornbeam.data.columns import UNSEEN, Column
from hornbeam.errors import ParameterError
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Array

MISSING = "(missing)"
_MARGIN_UNITS = {
    "logit": "log-odds",
    "softmax": "logit",
    "log": "log prediction",
    "log1p": "log(1 + prediction)",
}
_SECONDS = {"days": 86_400, "h": 3_600, "min": 60, "s": 1}


def printable(value: Any) -> str:
    """With control characters spelt out, so that a name cannot drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(value))


def is_on_scale(column: Column, encoded: Array) -> Array:
    """Which values have a place on a number line. The others are known by their labels."""
    if column.kind == "category":
        return np.zeros(len(encoded), bool)
    return np.isfinite(encoded) & ~np.isin(encoded, column.encoded_special_values)


def magnitudes(column: Column, encoded: Array) -> Array:
    """Values on the scale as numbers or seconds. A rank becomes the nearest knot."""
    if not column.knots:
        return encoded.astype(np.float64)
    knots = np.array(column.knots, np.float64).take(encoded.astype(np.int64), mode="clip")
    return knots if column.kind == "number" else knots / 1e9


def value_label(column: Column, encoded: float) -> str:
    if math.isnan(encoded):
        return MISSING
    if column.kind == "category":
        return "(unseen)" if encoded == UNSEEN else str(column.categories[int(encoded)])
    special = column.encoded_special_values.tolist()
    if encoded in special:
        return column.special_labels[special.index(encoded)]
    return scale_label(column, encoded)


def scale_label(column: Column, encoded: float) -> str:
    """For a value or a threshold on the column's number line."""
    if math.isinf(encoded):
        return str(encoded)
    return magnitude_label(column, magnitudes(column, np.array([encoded]))[0])


def magnitude_label(column: Column, magnitude: float) -> str:
    if column.kind == "datetime":
        time = np.datetime64(round(magnitude * 1e3), "ms")
        return str(np.datetime_as_string(time, "auto")).replace("T", " ")
    if column.kind == "duration":
        unit = next((name for name, size in _SECONDS.items() if abs(magnitude) >= size), "s")
        return f"{number_label(magnitude / _SECONDS[unit])} {unit}"
    return number_label(magnitude)


def number_label(number: float, digits: int = 5) -> str:
    """Short, but never so short that 20240101 reads like 20240102."""
    if 10 ** (digits - 1) <= abs(number) < 1e15:
        return f"{number:.1f}".removesuffix(".0")
    return f"{number:.{digits}g}"


def margin_units(scorer: Scorer) -> str:
    return _MARGIN_UNITS.get(scorer.link, "prediction")


def output_labels(scorer: Scorer) -> list[Any]:
    """A multiclass model's outputs go by class, and any others by position."""
    n_outputs = scorer.forest.n_outputs
    return list(scorer.classes if scorer.classes and n_outputs > 1 else range(n_outputs))


def pick_output(scorer: Scorer, array: Array, output: Any) -> tuple[Array, str]:
    """One output of an array that ends in an axis of outputs if there are several, and the words
    that name it in a title."""
    labels = output_labels(scorer)
    if len(labels) == 1:
        if output is not None:
            raise ParameterError("output cannot be chosen: the model has only one")
        return array, f" of class {scorer.classes[1]}" if scorer.classes else ""
    if output not in labels:
        raise ParameterError(f"output must be one of {labels}, not {output!r}")
    kind = "class" if scorer.classes else "output"
    return array[..., labels.index(output)], f" of {kind} {output}"
