"""Outcomes by band of risk. A table is a dict of arrays, which ``pandas.DataFrame`` accepts."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from hornbeam.credit.bands import band_tops
from hornbeam.credit.inputs import read_numbers, read_outcomes, read_probabilities, weights_or_ones
from hornbeam.data.alignment import check_index_alignment
from hornbeam.errors import ParameterError
from hornbeam.runtime.arrays import Array, Floats, Integers

# Of a standard normal variable, 95% lies within this distance of zero.
_Z = 1.959963984540054
_UNGRADED = "(ungraded)"


def outcomes_by_band(
    band: Integers, count: int, bad: Floats, weights: Floats, probability: Floats | None
) -> dict[str, Array]:
    """The rates of an empty band are NaN.

    The interval is Wilson's, on the effective number of rows, so that no scaling of the weights
    can narrow it.
    """
    totals, bads = np.bincount(band, weights, count), np.bincount(band, weights * bad, count)
    scale = weights.max()
    with np.errstate(invalid="ignore"):
        rate = bads / totals
        inverse_rows = np.bincount(band, (weights / scale) ** 2, count) / (totals / scale) ** 2
        predicted = {}
        if probability is not None:
            predicted["predicted"] = np.bincount(band, weights * probability, count) / totals
    spread = _Z**2 * inverse_rows
    centre = (rate + spread / 2) / (1 + spread)
    radius = np.sqrt(rate * (1 - rate) * spread + spread**2 / 4) / (1 + spread)
    return {
        "weight": totals,
        "share": totals / totals.sum(),
        "bads": bads,
        **predicted,
        "bad_rate": rate,
        "bad_rate_low": np.maximum(centre - radius, 0),
        "bad_rate_high": np.minimum(centre + radius, 1),
    }


def calibration_table(
    y: Any, probability: Any, sample_weight: Any = None, *, bins: int = 10, bad_label: Any = None
) -> dict[str, Array]:
    """The ``predicted`` and observed bad rate in bands of equal weight, from the safest.

    ``probability`` is that of the bad outcome. The observed rate has a 95% interval.
    """
    check_index_alignment({"y": y, "probability": probability, "sample_weight": sample_weight})
    bad = read_outcomes(y, bad_label)
    probability = read_probabilities(probability, len(bad))
    weights = weights_or_ones(sample_weight, len(bad))
    tops = band_tops(probability, weights, bins)
    table = {"up_to": np.append(tops, probability.max())}
    band = np.searchsorted(tops, probability)
    table |= outcomes_by_band(band, len(tops) + 1, bad, weights, probability)
    return {name: values[table["weight"] > 0] for name, values in table.items()}


def grade_floors(
    grades: int | Mapping[str, float], score: Floats, weights: Floats
) -> dict[str, float]:
    """The least score of each grade, from the best. A count of grades leaves no score ungraded."""
    if not isinstance(grades, Mapping):
        floors = -band_tops(-score, weights, grades, "grades")
        floors = np.append(floors[floors > score[weights > 0].min()], -np.inf)
        return {str(rank): floor for rank, floor in enumerate(floors.tolist(), 1)}
    for name, floor in grades.items():
        if not isinstance(floor, numbers.Real) or math.isnan(floor):
            raise ParameterError(f"grades must give {name!r} its least score, not {floor!r}")
    if not grades or len(set(grades.values())) < len(grades):
        raise ParameterError("grades must give each grade a least score of its own")
    return {str(name): float(grades[name]) for name in sorted(grades, key=lambda n: -grades[n])}


def grade_table(
    y: Any,
    score: Any,
    sample_weight: Any = None,
    *,
    grades: int | Mapping[str, float] = 10,
    probability: Any = None,
    bad_label: Any = None,
) -> dict[str, Array]:
    """Outcomes by grade, from the most points down, and the effect of a cut-off below each grade.

    ``grades`` is ``{name: least score}``, or a number of grades of equal weight. With each row's
    ``probability``, the table has the ``predicted`` bad rate too.
    """
    vectors = {"score": score, "probability": probability, "sample_weight": sample_weight}
    check_index_alignment({"y": y, **vectors})
    bad = read_outcomes(y, bad_label)
    score = read_numbers(score, "score", len(bad))
    weights = weights_or_ones(sample_weight, len(bad))
    probability = None if probability is None else read_probabilities(probability, len(bad))
    floors = grade_floors(grades, score, weights)
    if score.min() < min(floors.values()):
        floors[_UNGRADED] = -np.inf
    least = np.array(list(floors.values()))
    table = {"grade": np.array(list(floors), object), "least_score": least}
    table |= outcomes_by_band(
        np.searchsorted(-least, -score), len(least), bad, weights, probability
    )
    with np.errstate(invalid="ignore"):
        table["approved_share"] = table["share"].cumsum()
        table["approved_bad_rate"] = table["bads"].cumsum() / table["weight"].cumsum()
    return table
