"""Huber's loss, rescaled each round so that steps keep up with the residuals.

Far beyond ``delta`` the loss is flat, and its plain derivatives would move a margin by about
``delta`` a round: a fit to house prices with the default ``delta`` would learn almost nothing.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from hornbeam.objectives.base import Target
from hornbeam.objectives.pointwise import Pointwise
from hornbeam.objectives.sweeps import (
    WORTH_SHARING,
    Rows,
    bind_mean,
    make_rows,
    put_derivatives,
    stripe_of,
    sum_of,
)
from hornbeam.rules.losses import huber_derivatives, log_distance
from hornbeam.runtime.arrays import Floats2D, Floats3D
from hornbeam.runtime.jit import Task
from hornbeam.runtime.memory import item
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.team import STRIPE

# In the geometric mean, a residual counts as at least this share of delta.
_LEAST_DISTANCE = 0.01
# No float has a logarithm of larger size.
_LARGEST_LOG = 750


@Task
def fill_huber_gradients(rows: Rows, index: int) -> None:
    """The settings are each output's stride, and then delta."""
    n_outputs, n_rows = rows.scores.shape
    gradients, delta = rows.gradients, item(rows.settings, n_outputs)
    for start in range(index * STRIPE, n_rows, rows.team_size * STRIPE):
        for output in range(n_outputs):
            y, margins, weights, count = stripe_of(rows, output, start)
            stride = item(rows.settings, output)
            for row in range(count):
                pair = huber_derivatives(item(y, row), item(margins, row), delta, stride)
                put_derivatives(gradients, output * n_rows + start + row, pair, item(weights, row))


class Huber(Pointwise):
    name, default_metric, task = "huber", "huber", fill_huber_gradients

    def bind(
        self, target: Target, scores: Floats2D, gradients: Floats3D, processor: Processor
    ) -> Callable[[], None]:
        (delta,) = self.settings
        rows = make_rows(target, scores, processor, (delta,) * (self.n_outputs + 1), STRIPE)
        rows.gradients = gradients
        sweep = processor.bind(self.task, rows, scores.size < WORTH_SHARING)
        task, least = sum_of(log_distance), (delta * _LEAST_DISTANCE,)
        log_distances = [
            bind_mean(
                task, replace(target, values=y), margins, processor, least, bound=_LARGEST_LOG
            )
            for y, margins in zip(target.values[:, None], scores[:, None], strict=True)
        ]

        def update() -> None:
            for output, mean in enumerate(log_distances):
                rows.settings[output] = max(delta, math.exp(mean()))
            sweep()

        return update
