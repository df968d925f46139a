"""How well a score separates bad outcomes from good ones. Both measures are exact under ties."""

from typing import Any

import numpy as np

from hornbeam.credit.inputs import read_numbers, read_outcomes, weights_or_ones
from hornbeam.data.alignment import check_index_alignment
from hornbeam.errors import DataError
from hornbeam.objectives.masses import class_masses
from hornbeam.objectives.measures import auc
from hornbeam.runtime.arrays import Floats


def gini(y: Any, score: Any, sample_weight: Any = None, *, bad_label: Any = None) -> float:
    """2 AUC - 1, for a ``score`` that rises with risk, such as the probability of default.

    Points fall with risk, so pass ``-points``. A score that ranks the wrong way round is negative.
    """
    _, bads, goods = class_masses(*_read(y, score, sample_weight, bad_label))
    return 2 * auc(bads, goods) - 1


def ks(y: Any, score: Any, sample_weight: Any = None, *, bad_label: Any = None) -> float:
    """The widest gap between the shares of bads and of goods that any cut-off rejects."""
    bads, goods = rejected_shares(*_read(y, score, sample_weight, bad_label))
    return float(np.abs(bads - goods).max())


def rejected_shares(bad: Floats, risk: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The ROC curve: the shares of bads and of goods at or above each distinct risk."""
    bads, goods = (np.append(0, mass) for mass in class_masses(bad, risk, weights)[1:])
    return bads / bads[-1], goods / goods[-1]


def has_both_outcomes(bad: Floats, weights: Floats) -> bool:
    return bool(weights @ bad > 0 and weights @ (1 - bad) > 0)


def _read(y: Any, score: Any, weights: Any, bad_label: Any) -> tuple[Floats, Floats, Floats]:
    check_index_alignment({"y": y, "score": score, "sample_weight": weights})
    bad = read_outcomes(y, bad_label)
    score, weights = read_numbers(score, "score", len(bad)), weights_or_ones(weights, len(bad))
    if not has_both_outcomes(bad, weights):
        raise DataError("y must hold both good and bad outcomes, with weights above zero")
    return bad, score, weights / weights.max()
