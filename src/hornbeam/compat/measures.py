"""The peers' metrics: ours where the definition is the same, and otherwise their formula."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.objectives.named_metrics import HIGHER_IS_BETTER, METRICS, Compute, Request
from hornbeam.runtime.arrays import Array

# Binds a metric to one evaluation set, and says whether higher is better.
Measure = Callable[[Request], tuple[Compute, bool]]
Loss = Callable[[Array, Array], Array]
_TINY = 1e-15


def ours(name: str, **settings: Any) -> Measure:
    def bind(request: Request) -> tuple[Compute, bool]:
        stem = name.partition("@")[0]
        request = replace(request, name=name, params=replace(request.params, **settings))
        return METRICS[stem](request), stem in HIGHER_IS_BETTER

    return bind


def mean_of(loss: Loss, finish: Callable[[float], float] = float, total: bool = False) -> Measure:
    """``loss`` takes labels and predictions, each of shape (columns, rows)."""

    def bind(request: Request) -> tuple[Compute, bool]:
        target = request.target
        weights = np.ones(target.n_rows) if target.weights is None else target.weights
        shares = weights if total else weights / weights.sum()

        def compute() -> float:
            losses = loss(target.values, request.host_predictions())
            return finish(float(np.einsum("ij,j->", losses, shares)) / len(losses))

        return compute, False

    return bind


def _by_link(link: str, name: str, loss: Loss) -> Measure:
    """Under any other link, the peers take whatever is predicted for a probability."""

    def bind(request: Request) -> tuple[Compute, bool]:
        measure = ours(name) if request.objective.link == link else mean_of(loss)
        return measure(request)

    return bind


def safe_log(values: Array) -> Array:
    return np.log(np.maximum(values, _TINY))


def misses_at(threshold: float) -> Loss:
    return lambda y, predicted: np.where(predicted > threshold, 1 - y, y)


def _of_label(y: Array, predicted: Array) -> Array:
    return np.take_along_axis(predicted, y.astype(np.intp), axis=0)


def poisson_loss(y: Array, mean: Array) -> Array:
    return mean - y * safe_log(mean)


def gamma_loss(y: Array, mean: Array) -> Array:
    return y / mean + safe_log(mean)


def gamma_deviance(y: Array, mean: Array) -> Array:
    return 2 * (y / mean - safe_log(y / mean) - 1)


def tweedie_loss(power: float) -> Loss:
    def loss(y: Array, mean: Array) -> Array:
        falling = np.maximum(mean, _TINY) ** (1 - power)
        return falling * (mean / (2 - power) - y / (1 - power))

    return loss


BINARY_LOG_LOSS = _by_link(
    "logit", "log_loss", lambda y, p: -y * safe_log(p) - (1 - y) * safe_log(1 - p)
)
BINARY_ERROR = _by_link("logit", "error", misses_at(0.5))
MULTI_LOG_LOSS = _by_link("softmax", "log_loss", lambda y, p: -safe_log(_of_label(y, p)))
MULTI_ERROR = _by_link("softmax", "error", lambda y, p: 1.0 * (p.argmax(axis=0) != y))
