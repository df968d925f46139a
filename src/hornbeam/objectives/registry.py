"""From parameters to an `Objective`."""

from collections.abc import Callable

from hornbeam.errors import DataError
from hornbeam.objectives import pointwise
from hornbeam.objectives.base import Objective
from hornbeam.objectives.custom import Custom
from hornbeam.objectives.huber import Huber
from hornbeam.objectives.ranking import Ranking
from hornbeam.objectives.softmax import Softmax
from hornbeam.objectives.survival import AcceleratedFailure, Cox
from hornbeam.params import Params


def make_objective(params: Params, target_columns: int, n_classes: int | None) -> Objective:
    """``n_classes`` is set when the target holds the positions of classes."""
    if callable(params.objective):
        return Custom(params.objective, target_columns, n_classes)
    if params.objective == "softmax" and n_classes is None and target_columns == 1:
        raise DataError("objective 'softmax' needs classes, or a column of probabilities for each")
    makers: dict[str, Callable[[], Objective]] = {
        "squared_error": lambda: pointwise.SquaredError(target_columns),
        "absolute_error": lambda: pointwise.AbsoluteError(target_columns),
        "huber": lambda: Huber(target_columns, params.huber_delta),
        "quantile": lambda: pointwise.Quantile(*params.quantiles),
        "poisson": lambda: pointwise.Poisson(target_columns, 1),
        "gamma": lambda: pointwise.Gamma(target_columns, 2),
        "tweedie": lambda: pointwise.Tweedie(target_columns, params.tweedie_power),
        "logistic": lambda: pointwise.Logistic(target_columns),
        "softmax": lambda: Softmax(n_classes or target_columns),
        "lambdarank": lambda: Ranking("lambdarank"),
        "pairwise": lambda: Ranking("pairwise"),
        "cox": Cox,
        "aft": lambda: AcceleratedFailure(params.aft_distribution, params.aft_scale),
    }
    return makers[params.objective]()
