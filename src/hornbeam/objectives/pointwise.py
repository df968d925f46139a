"""Losses that score each output of each row alone."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from hornbeam.objectives import constants
from hornbeam.objectives.base import Objective, Target
from hornbeam.objectives.checks import require, require_columns, require_finite
from hornbeam.objectives.constants import lines_of, residuals_of
from hornbeam.objectives.sweeps import bind_gradients, gradients_by
from hornbeam.rules import losses
from hornbeam.runtime.arrays import Floats, Floats2D, Floats3D
from hornbeam.runtime.jit import Task
from hornbeam.runtime.processor import Processor


class Pointwise(Objective):
    """Several target columns share one tree a round."""

    task: ClassVar[Task]

    def __init__(self, n_columns: int, *settings: float) -> None:
        self.n_columns = self.n_outputs = n_columns
        self.vector_leaves = n_columns > 1
        self.settings = settings

    def check(self, target: Target) -> None:
        user, y = f"objective {self.name!r}", target.values
        require_columns(target, self.n_columns, user)
        require_finite(y, user, target.peers)
        self.check_range(target, user)

    @staticmethod
    def check_range(target: Target, user: str) -> None:
        """Any number will do, unless a subclass says otherwise."""

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        """A search from the median, unless a subclass has a formula."""
        levels = (0.5,) * self.n_outputs
        medians = constants.weighted_quantiles(target, residuals_of(target, offset), levels)
        return constants.solve(self, target, offset, medians)

    def bind(
        self, target: Target, scores: Floats2D, gradients: Floats3D, processor: Processor
    ) -> Callable[[], None]:
        return bind_gradients(self.task, target, scores, gradients, processor, self.settings)


class SquaredError(Pointwise):
    name, default_metric = "squared_error", "rmse"
    task = gradients_by(losses.squared_derivatives)

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        return constants.weighted_mean(target, residuals_of(target, offset))


class Quantile(Pointwise):
    """An output, and a tree a round, for each level."""

    name, default_metric = "quantile", "pinball"
    task = gradients_by(losses.pinball_derivatives)

    def __init__(self, *levels: float) -> None:
        super().__init__(1, *levels)
        self.n_outputs, self.leaf_quantiles = len(levels), levels
        self.link = "sorted" if len(levels) > 1 else "identity"

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        return constants.weighted_quantiles(target, residuals_of(target, offset), self.settings)


class AbsoluteError(Quantile):
    """The median of each target column, with a tree a round for each."""

    name, default_metric = "absolute_error", "mae"
    task = gradients_by(losses.absolute_derivatives)

    def __init__(self, n_columns: int) -> None:
        super().__init__(*[0.5] * n_columns)
        self.n_columns, self.link = n_columns, "identity"


class LogLink(Pointwise):
    """A loss whose variance is a power of its mean."""

    link = "log"
    max_delta_step = constants.LOG_LINK_STEP

    def __init__(self, n_columns: int, power: float) -> None:
        super().__init__(n_columns, power)

    @staticmethod
    def check_range(target: Target, user: str) -> None:
        y = target.values
        require(y >= 0, y, user, "targets of 0 or more", target.peers)

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        # The gradients sum to zero at the mean of y / exposure, weighted by exposure**(2 - power).
        y, (power,) = target.values, self.settings
        if offset is None:
            shift = np.zeros(len(y))
            observed, expected = target.weighted_sums(lines_of(y)), np.array([target.total_weight])
        else:
            shift = np.max(target.peers.gather(offset.max(axis=1)), axis=0)

            def terms(rows: slice) -> Floats2D:
                relative = np.maximum(offset[:, rows] - shift[:, None], -500)
                falling, rising = np.exp((1 - power) * relative), np.exp((2 - power) * relative)
                return np.concatenate([y[:, rows] * falling, rising])

            observed, expected = np.split(target.weighted_sums(terms), [len(y)])
        return np.log(np.where(observed > 0, observed / expected, constants.RAREST)) - shift


class Poisson(LogLink):
    name, default_metric = "poisson", "poisson_deviance"
    task = gradients_by(losses.poisson_derivatives)


class Gamma(LogLink):
    name, default_metric = "gamma", "gamma_deviance"
    task = gradients_by(losses.gamma_derivatives)

    @staticmethod
    def check_range(target: Target, user: str) -> None:
        y = target.values
        require(y > 0, y, user, "targets above 0", target.peers)


class Tweedie(LogLink):
    name, default_metric = "tweedie", "tweedie_deviance"
    task = gradients_by(losses.tweedie_derivatives)


class Logistic(Pointwise):
    name, link, default_metric = "logistic", "logit", "log_loss"
    task = gradients_by(losses.logistic_derivatives)

    @staticmethod
    def check_range(target: Target, user: str) -> None:
        y = target.values
        require((y >= 0) & (y <= 1), y, user, "targets from 0 to 1", target.peers)

    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        share = constants.weighted_mean(target, lines_of(target.values))
        log_odds = constants.log_share(share) - constants.log_share(1 - share)
        if offset is None:
            return log_odds
        start = log_odds - constants.weighted_mean(target, lines_of(offset))
        return np.where(
            (share > 0) & (share < 1), constants.solve(self, target, offset, start), start
        )
