"""The metrics that have a name, and the objectives that each fits."""

import difflib
import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hornbeam.errors import DataError, ParameterError
from hornbeam.objectives import measures, pointwise, softmax
from hornbeam.objectives.base import Objective, Target
from hornbeam.objectives.checks import require, require_one_worker
from hornbeam.objectives.custom import Custom
from hornbeam.objectives.links import INVERSE_LINKS
from hornbeam.objectives.masses import class_masses, shared_masses
from hornbeam.objectives.queries import check_gains, check_ranking_target
from hornbeam.objectives.ranking import Ranking
from hornbeam.objectives.ranking_metrics import bind_ranking_metric
from hornbeam.objectives.survival import AcceleratedFailure, Cox, time_bounds
from hornbeam.objectives.sweeps import Rule, bind_mean, sum_of
from hornbeam.params import Params
from hornbeam.rules import losses
from hornbeam.runtime.arrays import Floats, Floats2D
from hornbeam.runtime.processor import Processor

Compute = Callable[[], float]


@dataclass(frozen=True)
class Request:
    """A metric, spelt as the user did, on one evaluation set."""

    name: str
    params: Params
    objective: Objective
    target: Target
    scores: Floats2D
    processor: Processor

    @property
    def user(self) -> str:
        return f"metric {self.name!r}"

    def misfit(self, needed: str) -> ParameterError:
        return ParameterError(
            f"{self.user} does not fit objective {self.objective.name!r}: it needs {needed}"
        )

    def predictions(self) -> Floats2D:
        return INVERSE_LINKS[self.objective.link](self.scores.T).T

    def host_predictions(self) -> Floats2D:
        return self.processor.fetch(self.predictions())

    def mean(self, rule: Rule, scores: Floats2D, *settings: float) -> Compute:
        """The mean of a loss over rows and outputs."""
        total = bind_mean(sum_of(rule), self.target, scores, self.processor, settings)
        n_outputs = len(scores)
        return total if n_outputs == 1 else lambda: total() / n_outputs

    def mean_of_predictions(self, rule: Rule, *settings: float) -> Compute:
        n_compared = max(len(self.target.values), len(settings))
        if len(self.scores) != n_compared or isinstance(self.objective, Ranking):
            raise self.misfit("one prediction of each column of y")
        if self.objective.link == "identity":
            return self.mean(rule, self.scores, *settings)
        predictions = np.empty_like(self.scores)
        mean = self.mean(rule, predictions, *settings)

        def compute() -> float:
            predictions[:] = self.predictions()
            return mean()

        return compute


def _mse(request: Request) -> Compute:
    half = request.mean_of_predictions(losses.squared_loss)
    return lambda: 2 * half()


def _rmse(request: Request) -> Compute:
    mse = _mse(request)
    return lambda: math.sqrt(mse())


def _mape(request: Request) -> Compute:
    compute, y = request.mean_of_predictions(losses.relative_error), request.target.values
    require(y != 0, y, request.user, "targets other than 0", request.target.peers)
    return compute


def _deviance(family: type[pointwise.LogLink], rule: Rule, request: Request) -> Compute:
    """Twice the loss above that of a perfect prediction."""
    if not isinstance(request.objective, pointwise.LogLink):
        raise request.misfit("objective 'poisson', 'gamma' or 'tweedie'")
    y, power = request.target.values, request.params.tweedie_power
    family.check_range(request.target, request.user)
    perfect = np.log(y, where=y > 0, out=np.full(y.shape, np.finfo(float).min))
    least, loss = request.mean(rule, perfect, power)(), request.mean(rule, request.scores, power)
    return lambda: 2 * (loss() - least)


def _of_classes(
    binary: Rule, multiclass: Callable[[Target, Floats2D, Processor], Compute], request: Request
) -> Compute:
    if request.objective.link == "softmax":
        return multiclass(request.target, request.scores, request.processor)
    if request.objective.link != "logit":
        raise request.misfit("predicted probabilities")
    return request.mean(binary, request.scores)


_error = functools.partial(_of_classes, losses.misclassified, softmax.bind_error)


def _accuracy(request: Request) -> Compute:
    error = _error(request)
    return lambda: 1 - error()


def _one_against_rest(measure: Callable[[Floats, Floats], float], request: Request) -> Compute:
    """The mean over the classes or labels that some rows have and some lack."""
    target, is_softmax = request.target, request.objective.link == "softmax"
    y = target.values
    if is_softmax and len(y) == 1:
        y = y == np.arange(len(request.scores))[:, None]
    if len(y) != len(request.scores) or isinstance(request.objective, Ranking):
        raise request.misfit("one score for each class or label")
    pointwise.Logistic.check_range(replace(target, values=y), request.user)
    outputs = np.flatnonzero(target.anywhere(y > 0) & target.anywhere(y < 1))
    if not len(outputs):
        raise DataError(f"{request.user} is undefined on an evaluation set of only one class")
    processor = request.processor
    shares = processor.send(y)
    weights = None if target.weights is None else processor.send(target.weights)

    def compute() -> float:
        scores = request.predictions() if is_softmax else request.scores
        own = (class_masses(shares[each], scores[each], weights, processor) for each in outputs)
        masses = shared_masses(own, target.peers, processor)
        return sum(measure(*each) for each in masses) / len(outputs)

    return compute


def _of_queries(name: str, request: Request) -> Compute:
    if len(request.scores) != 1:
        raise request.misfit("one score a row")
    check_ranking_target(request.target, request.user)
    # The pairwise loss takes any grades, and its default metric must then serve.
    if name == "ndcg" and request.objective.name != "pairwise":
        check_gains(request.target, request.user)
    depth = int(request.name.partition("@")[2] or 0) or None
    return bind_ranking_metric(name, depth, request.target, request.scores, request.processor)


def _concordance(request: Request) -> Compute:
    if len(request.scores) != 1 or isinstance(request.objective, Ranking):
        raise request.misfit("one predicted time or risk a row")
    require_one_worker(request.target, request.user, "use the objective's own metric")
    y, (margins,) = request.target.values, request.scores
    lower, upper = time_bounds(request.target) if len(y) == 2 else (y[0], y[0])
    index = measures.Concordance(lower, upper, request.target.weights, request.processor)
    if not index.comparable:
        raise DataError(f"{request.user} is undefined: no two times in y have a known order")
    sign = -1 if isinstance(request.objective, Cox) else 1
    return lambda: index(sign * margins)


def _own_loss(
    family: type[Cox | AcceleratedFailure | Custom], needed: str, request: Request
) -> Compute:
    if not isinstance(request.objective, family):
        raise request.misfit(needed)
    return request.objective.bind_loss(request.target, request.scores, request.processor)


LOWER_IS_BETTER: dict[str, Callable[[Request], Compute]] = {
    "rmse": _rmse,
    "mse": _mse,
    "mae": lambda request: request.mean_of_predictions(losses.absolute_loss),
    "mape": _mape,
    "huber": lambda request: request.mean_of_predictions(
        losses.huber_loss, request.params.huber_delta
    ),
    "pinball": lambda request: request.mean_of_predictions(
        losses.pinball_loss, *request.params.quantiles
    ),
    "poisson_deviance": functools.partial(_deviance, pointwise.Poisson, losses.poisson_loss),
    "gamma_deviance": functools.partial(_deviance, pointwise.Gamma, losses.gamma_loss),
    "tweedie_deviance": functools.partial(_deviance, pointwise.Tweedie, losses.tweedie_loss),
    "log_loss": functools.partial(_of_classes, losses.logistic_loss, softmax.bind_log_loss),
    "error": _error,
    "cox_loss": functools.partial(_own_loss, Cox, "objective 'cox'"),
    "aft_loss": functools.partial(_own_loss, AcceleratedFailure, "objective 'aft'"),
    "loss_change": functools.partial(_own_loss, Custom, "an objective function"),
}
HIGHER_IS_BETTER: dict[str, Callable[[Request], Compute]] = {
    "accuracy": _accuracy,
    "auc": functools.partial(_one_against_rest, measures.auc),
    "average_precision": functools.partial(_one_against_rest, measures.average_precision),
    "ndcg": functools.partial(_of_queries, "ndcg"),
    "map": functools.partial(_of_queries, "map"),
    "concordance": _concordance,
}
METRICS = LOWER_IS_BETTER | HIGHER_IS_BETTER
_SPELLINGS = {name.replace("_", ""): name for name in METRICS} | {
    "rocauc": "auc",
    "aucpr": "average_precision",
    "cindex": "concordance",
}


def standard_name(name: str) -> str:
    """The key in `METRICS` of a name in any case, with or without separators and a depth."""
    stem, at, depth = re.sub(r"[-_ ]", "", name.lower()).partition("@")
    if stem not in _SPELLINGS:
        near = difflib.get_close_matches(stem, _SPELLINGS, 1)
        hint = f"did you mean {_SPELLINGS[near[0]]!r}? " if near else ""
        raise ParameterError(f"unknown metric {name!r}: {hint}The names are {', '.join(METRICS)}")
    if at and not (stem in ("ndcg", "map") and re.fullmatch(r"[^@]*@[1-9][0-9]*", name)):
        raise ParameterError(
            f"metric {name!r} cannot end in '@{depth}': only ndcg and map take a number of top "
            "ranks, of 1 or more"
        )
    return _SPELLINGS[stem]
