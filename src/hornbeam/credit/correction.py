"""Takes probabilities back to the population after a fit that overstated the bads."""

from typing import Any

from hornbeam.credit.inputs import number_above, read_probabilities
from hornbeam.errors import ParameterError
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Floats


def correct_probabilities(probability: Any, oversampling: float) -> Floats:
    """Divide the odds of a bad outcome by ``oversampling``.

    That is 10 if the fit kept all bads and one good in ten, or gave each bad ten times the weight.
    """
    bad = read_probabilities(probability)
    return bad / (bad + (1 - bad) * number_above(oversampling, "oversampling"))


def class_weight_ratio(model: Scorer, bad: int) -> float:
    """The weight that the fit's ``class_weight`` gave a bad, as a multiple of a good's."""
    recorded = dict(model.parameters.get("class_weight") or ())
    weights = [recorded.get(label, 1.0) for label in model.classes or (0, 1)]
    if not all(weights):
        raise ParameterError("the model's class_weight left out a class, so it predicts no odds")
    return weights[bad] / weights[1 - bad]
