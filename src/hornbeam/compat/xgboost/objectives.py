"""The objectives whose hessian or starting margin in XGBoost differs from ours."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hornbeam.errors import ParameterError
from hornbeam.objectives import pointwise, softmax
from hornbeam.objectives.base import Objective, Target
from hornbeam.objectives.checks import require
from hornbeam.objectives.constants import lines_of, weighted_mean
from hornbeam.objectives.sweeps import (
    Rows,
    bind_gradients,
    gradients_by,
    put_derivatives,
    stripe_of,
)
from hornbeam.rules import xgboost_losses
from hornbeam.runtime.arrays import Floats, Floats2D, Floats3D
from hornbeam.runtime.jit import Task
from hornbeam.runtime.memory import item
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.team import STRIPE, Team

# XGBoost adds this to each class's share of the rows before it takes the logarithm.
_SHARE_EPSILON = 1e-6


class Poisson(pointwise.Poisson):
    task = gradients_by(xgboost_losses.compute_poisson_derivatives)


class Gamma(pointwise.Gamma):
    task = gradients_by(xgboost_losses.compute_gamma_derivatives)


class Tweedie(pointwise.Tweedie):
    task = gradients_by(xgboost_losses.compute_tweedie_derivatives)


class PseudoHuber(pointwise.Pointwise):
    name, default_metric = "reg:pseudohubererror", "mae"
    task = gradients_by(xgboost_losses.compute_pseudo_huber_derivatives)

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        """Return one Newton step from a margin of 0, which is not the minimum."""
        y, (slope,) = target.values, self.settings
        hessians = 1 / np.hypot(1, y / slope)
        total = target.weighted_sums(lines_of(hessians))
        return target.weighted_sums(lines_of(y * hessians)) / total


class SquaredLog1p(pointwise.SquaredError):
    """Squared error between the margin and ``log(1 + y)``."""

    name, link = "reg:squaredlog1perror", "log1p"

    @staticmethod
    def check_range(target: Target, user: str) -> None:
        require(target.values > -1, target.values, user, "labels above -1")

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        return super().best_constant(replace(target, values=np.log1p(target.values)), offset)

    def bind(
        self, target: Target, scores: Floats2D, gradients: Floats3D, processor: Processor
    ) -> Callable[[], None]:
        transformed = replace(target, values=np.log1p(target.values))
        return super().bind(transformed, scores, gradients, processor)


class SquaredLog(pointwise.Pointwise):
    """The loss of `SquaredLog1p`, where the margin is the prediction itself."""

    name, default_metric = "reg:squaredlogerror", "rmse"
    task = gradients_by(xgboost_losses.compute_squared_log_derivatives)
    check_range = staticmethod(SquaredLog1p.check_range)

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        return np.expm1(weighted_mean(target, lines_of(np.log1p(target.values))))


@Task
def fill_normal_gradients(rows: Rows, index: int) -> None:
    n_rows, gradients = rows.scores.shape[1], rows.gradients
    for start in range(index * STRIPE, n_rows, rows.team_size * STRIPE):
        y, means, weights, count = stripe_of(rows, 0, start)
        log_variances = stripe_of(rows, 1, start)[1]
        for row in range(count):
            of_mean, of_variance = xgboost_losses.compute_normal_derivatives(
                item(y, row), item(means, row), item(log_variances, row)
            )
            put_derivatives(gradients, start + row, of_mean, item(weights, row))
            put_derivatives(gradients, n_rows + start + row, of_variance, item(weights, row))


class Normal(pointwise.Pointwise):
    """The normal log likelihood. The outputs are the mean and the log variance."""

    name, default_metric, task = "reg:normal", "rmse", fill_normal_gradients

    def __init__(self) -> None:
        super().__init__(1)
        self.n_outputs = 2

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        mean = weighted_mean(target, lines_of(target.values))
        variance = weighted_mean(target, lines_of((target.values - mean) ** 2))
        return np.concatenate([mean, np.log(variance + xgboost_losses.VARIANCE_EPSILON)])

    def bind(
        self, target: Target, scores: Floats2D, gradients: Floats3D, processor: Processor
    ) -> Callable[[], None]:
        if not isinstance(processor, Team):
            raise ParameterError("objective='reg:normal' needs device='cpu'")
        return super().bind(target, scores, gradients, processor)


@Task
def fill_softmax_gradients(rows: Rows, index: int) -> None:
    softmax.fill_class_gradients(rows, index, xgboost_losses.compute_softmax_derivatives)


class Softmax(softmax.Softmax):
    """The hessian is the absolute value of the gradient."""

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        margins = np.log(np.exp(super().best_constant(target, None)) + _SHARE_EPSILON)
        return margins - margins.mean()

    def bind(
        self, target: Target, scores: Floats2D, gradients: Floats3D, processor: Processor
    ) -> Callable[[], None]:
        if isinstance(processor, Team):
            scratch_size = softmax.get_scratch_size(self.n_outputs)
            return bind_gradients(
                fill_softmax_gradients, target, scores, gradients, processor, (), scratch_size
            )
        # A GPU has only the native kernel, whose hessians a second kernel overwrites.
        fill_native_gradients = super().bind(target, scores, gradients, processor)

        def fill_gradients() -> None:
            fill_native_gradients()
            gradients[..., 1] = abs(gradients[..., 0])

        return fill_gradients


def create_objective(
    name: str, column_count: int, class_count: int, power: float, slope: float
) -> Objective | None:
    """Return XGBoost's objective ``name``, or None where a native objective equals it.

    ``column_count`` counts the label columns. ``power`` is Tweedie's, and ``slope`` pseudo-Huber's.
    """
    constructors: dict[str, Callable[[], Objective]] = {
        "count:poisson": lambda: Poisson(column_count, 1),
        "reg:gamma": lambda: Gamma(column_count, 2),
        "reg:tweedie": lambda: Tweedie(column_count, power),
        "reg:pseudohubererror": lambda: PseudoHuber(column_count, slope),
        "reg:squaredlogerror": lambda: SquaredLog(column_count),
        "reg:squaredlog1perror": lambda: SquaredLog1p(column_count),
        "reg:normal": Normal,
        "multi:softprob": lambda: Softmax(class_count),
        "multi:softmax": lambda: Softmax(class_count),
    }
    return constructors[name]() if name in constructors else None
