"""What evaluation sets report: named metrics and users' own, each knowing its direction."""

import dataclasses
import math
import numbers
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.errors import DataError, ParameterError
from hornbeam.objectives.base import Objective, Target
from hornbeam.objectives.checks import require_one_worker
from hornbeam.objectives.custom import bind_user_function, rows_first, signature_of
from hornbeam.objectives.named_metrics import HIGHER_IS_BETTER, METRICS, Request, standard_name
from hornbeam.objectives.survival import Cox, time_bounds
from hornbeam.params import Params
from hornbeam.runtime.arrays import Array, Floats2D
from hornbeam.runtime.processor import Processor

# A perfect probability stops this short of 0 and 1, where a metric may take its logarithm.
_DOUBT = 1e-6


@dataclass(frozen=True)
class Metric:
    """A metric of your own: ``function(y, prediction)`` returns a number.

    Predictions are as `Model.predict` gives them, and a class is its position among the sorted
    labels. On a weighted set, the function must also take ``sample_weight``.
    """

    name: str
    function: Callable[..., Any]
    higher_is_better: bool

    def __post_init__(self) -> None:
        is_flag = isinstance(self.higher_is_better, bool | np.bool_)
        if not (isinstance(self.name, str) and callable(self.function) and is_flag):
            raise ParameterError("Metric takes a name, a function, and True or False")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


@dataclass(frozen=True)
class BoundMetric:
    """``compute`` scores one evaluation set's margins as they are at the time."""

    name: str
    higher_is_better: bool
    compute: Callable[[], float]


def bind_metrics(
    params: Params, objective: Objective, target: Target, scores: Floats2D, processor: Processor
) -> list[BoundMetric]:
    """``scores`` has shape (outputs, rows). A name that repeats gets a number."""
    bound = []
    seen: Counter[str] = Counter()
    for metric in params.metric or (objective.default_metric,):
        request = Request(_name_of(metric), params, objective, target, scores, processor)
        each = _bind_named(request) if isinstance(metric, str) else _bind_function(metric, request)
        seen[each.name] += 1
        if seen[each.name] > 1:
            each = dataclasses.replace(each, name=f"{each.name}_{seen[each.name]}")
        bound.append(each)
    return bound


def _name_of(metric: Any) -> str:
    if isinstance(metric, str | Metric):
        return metric if isinstance(metric, str) else metric.name
    function = getattr(metric, "func", metric)  # functools.partial hides its function's name
    return str(getattr(function, "__name__", type(function).__name__))


def _bind_named(request: Request) -> BoundMetric:
    name = standard_name(request.name)
    return BoundMetric(request.name, name in HIGHER_IS_BETTER, METRICS[name](request))


def _bind_function(metric: Callable[..., Any], request: Request) -> BoundMetric:
    require_one_worker(request.target, request.user, "use a metric that has a name")
    function = metric.function if isinstance(metric, Metric) else metric
    keywords = _weight_keywords(function, request)
    score = bind_user_function(function, request.objective, request.target, **keywords)
    name = request.name
    direction = getattr(metric, "higher_is_better", getattr(metric, "greater_is_better", None))
    if direction is None:
        name, direction = _find_direction(score, request)

    def compute() -> float:
        value = _value(score(rows_first(request.host_predictions())), request)
        if math.isnan(value):
            raise DataError(f"metric {name!r} returned NaN")
        return value

    return BoundMetric(name, bool(direction), compute)


def _weight_keywords(function: Callable[..., Any], request: Request) -> dict[str, Array]:
    parameters, weights = signature_of(function).parameters, request.target.weights
    named = parameters.get("sample_weight")
    if weights is None:
        is_required = named is not None and named.default is named.empty
        return {"sample_weight": np.ones(request.target.n_rows)} if is_required else {}
    if named is None and not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        raise ParameterError(
            f"the evaluation set has weights, so {request.user} must take sample_weight"
        )
    return {"sample_weight": weights}


def _value(returned: Any, request: Request) -> float:
    """From a number, or from (name, number) with or without a direction."""
    value = returned[1] if _is_named(returned) else returned
    if not isinstance(np.asarray(value)[()], numbers.Real):
        raise ParameterError(f"{request.user} must return one number, not {type(value).__name__}")
    return float(value)


def _is_named(returned: Any) -> bool:
    return isinstance(returned, tuple) and len(returned) in (2, 3) and isinstance(returned[0], str)


def _perfect_prediction(objective: Objective, target: Target) -> Floats2D:
    y, n_outputs = target.values, objective.n_outputs
    if objective.link == "softmax":
        shares = y if len(y) > 1 else y == np.arange(n_outputs)[:, None]
        return shares * (1 - _DOUBT) + _DOUBT / n_outputs
    if objective.link == "logit":
        return y.clip(_DOUBT, 1 - _DOUBT)
    if isinstance(objective, Cox):
        y = 1 / (1 + np.unique(y[0], return_inverse=True)[1][None])
    elif len(y) > n_outputs:
        lower, upper = time_bounds(target)
        y = np.where(np.isinf(upper), lower, upper)[None]
    if objective.link == "log":
        y = np.where(y > 0, y, _DOUBT * (y.mean() or 1))
    return np.broadcast_to(y, (n_outputs, target.n_rows))


def _find_direction(score: Callable[[Array], Any], request: Request) -> tuple[str, bool]:
    """Unless the function says, see whether perfect predictions beat useless ones or trail them.

    Constants on both sides of the mean expose a signed error, which has no direction. Shuffled
    predictions serve the metrics that are undefined on a constant.
    """
    lines = _perfect_prediction(request.objective, request.target)
    ends = lines[:, [lines[0].argmin(), lines[0].argmax()]]
    useless = [
        rows_first(np.broadcast_to((end + lines.mean(axis=1))[:, None] / 2, lines.shape))
        for end in ends.T
    ]
    useless.append(np.random.default_rng(0).permutation(rows_first(lines)))
    with warnings.catch_warnings(action="ignore"):
        returned = score(rows_first(lines))
        name = returned[0] if _is_named(returned) else request.name
        if _is_named(returned) and len(returned) == 3:
            return name, returned[2]
        best = _value(returned, request)
        others = [_value(score(each), request) for each in useless]
    verdicts = {
        best > other
        for other in others
        if not (math.isnan(best - other) or math.isclose(best, other))
    }
    if len(verdicts) != 1:
        raise ParameterError(
            f"cannot tell whether higher is better for {request.user}: pass "
            f"hornbeam.Metric({name!r}, function, higher_is_better=...)"
        )
    return name, verdicts.pop()
