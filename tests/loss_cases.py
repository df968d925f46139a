"""Every loss, written again in plain NumPy, with data to try it on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from hornbeam.objectives.base import Target
from hornbeam.objectives.registry import make_objective
from hornbeam.params import parse_params
from hornbeam.runtime.team import Team

ROWS = 1237
NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}


def objective_of(name, columns=1, n_classes=None, **settings):
    return make_objective(parse_params({"objective": name, **settings}), columns, n_classes)


def target_of(*columns, weights=None, groups=None):
    return Target(np.array(columns, float), weights, groups)


def derivatives(objective, target, scores, team=None):
    scores = np.array(scores, float, ndmin=2)
    gradients = np.full((*scores.shape, 2), np.nan)
    update = objective.bind(target, scores, gradients, team or Team(1))
    update()
    update()  # nothing may be left over from a round
    return gradients[..., 0], gradients[..., 1]


def numbers(random, n, columns=1):
    return random.normal(2, 3, (columns, n))


def counts(random, n, columns=1):
    return random.poisson(1.5, (columns, n)).astype(float)


def times_and_events(random, n):
    return np.array([random.integers(1, 30, n), random.random(n) < 0.7], float)


def intervals(random, n):
    lower, kind = random.lognormal(size=n), random.integers(4, size=n)
    upper = np.choose(kind, [lower, lower * random.uniform(1.1, 4, n), lower, np.inf])
    return np.array([np.where(kind == 2, 0, lower), upper])


def pinball(*levels):
    level = np.array(levels)[:, None]
    return lambda y, f: np.where(y > f, level * (y - f), (1 - level) * (f - y))


def logistic(y, f):
    return np.logaddexp(0, f) - y * f


def softmax(y, f):
    shares = y if len(y) > 1 else y == np.arange(len(f))[:, None]
    return shares * -special.log_softmax(f, axis=0)


def lifetime(noise, scale):
    def loss(y, f):
        lower, upper = y if y[1].max() > 1 else (y[0], np.where(y[1] == 1, y[0], np.inf))
        with np.errstate(divide="ignore", invalid="ignore"):
            low, high = (np.log(lower) - f) / scale, (np.log(upper) - f) / scale
            above = noise.logsf(low) + np.log(-np.expm1(noise.logsf(high) - noise.logsf(low)))
            below = noise.logcdf(high) + np.log(-np.expm1(noise.logcdf(low) - noise.logcdf(high)))
            known = noise.logpdf(low) - np.log(scale * lower)
        return -np.where(lower == upper, known, np.where(low > 0, above, below))

    return loss


def quartic(y, margins):
    return (margins - y) ** 3, 3 * (margins - y) ** 2


@dataclass
class Case:
    """``curvature`` is the hessian's ratio to the second derivative, if it has a fixed one."""

    settings: dict
    draw: Callable
    loss: Callable
    curvature: float | None = 1.0
    n_classes: int | None = None

    def make(self, n=ROWS):
        random = np.random.default_rng(0)
        y = np.array(self.draw(random, n), float)
        objective = make_objective(parse_params(self.settings), len(y), self.n_classes)
        target = Target(y, random.integers(1, 4, n).astype(float))
        objective.check(target)
        return objective, target, random.normal(size=(objective.n_outputs, n))


CASES = {
    "squared": Case({"objective": "squared_error"}, numbers, lambda y, f: (y - f) ** 2 / 2),
    "squared, 3 columns": Case(
        {"objective": "squared_error"}, lambda r, n: numbers(r, n, 3), lambda y, f: (y - f) ** 2 / 2
    ),
    "absolute, 2 columns": Case(
        {"objective": "absolute_error"},
        lambda r, n: numbers(r, n, 2),
        lambda y, f: abs(y - f),
        None,
    ),
    "quantile": Case({"objective": "quantile", "quantiles": 0.8}, counts, pinball(0.8), None),
    "quantiles": Case(
        {"objective": "quantile", "quantiles": [0.1, 0.5, 0.9]},
        numbers,
        pinball(0.1, 0.5, 0.9),
        None,
    ),
    "huber": Case(
        {"objective": "huber", "huber_delta": 2},
        lambda r, n: r.lognormal(size=(2, n)),
        lambda y, f: special.huber(2, y - f),
        None,
    ),
    "poisson": Case(
        {"objective": "poisson"}, lambda r, n: counts(r, n, 2), lambda y, f: np.exp(f) - y * f
    ),
    "gamma": Case(
        {"objective": "gamma"}, lambda r, n: r.gamma(2, 3, (1, n)), lambda y, f: y / np.exp(f) + f
    ),
    "tweedie": Case(
        {"objective": "tweedie", "tweedie_power": 1.3},
        counts,
        lambda y, f: y * np.exp(-0.3 * f) / 0.3 + np.exp(0.7 * f) / 0.7,
    ),
    "logistic": Case({"objective": "logistic"}, lambda r, n: r.random((1, n)) < 0.2, logistic),
    "soft labels, 3 columns": Case(
        {"objective": "logistic"}, lambda r, n: r.random((3, n)), logistic
    ),
    "softmax": Case({"objective": "softmax"}, lambda r, n: counts(r, n) % 4, softmax, 4 / 3, 4),
    "soft classes": Case(
        {"objective": "softmax"}, lambda r, n: r.dirichlet([1, 2, 3], n).T.copy(), softmax, 3 / 2
    ),
    "aft, events": Case({"objective": "aft"}, times_and_events, lifetime(stats.norm, 1)),
    **{
        f"aft, {name}": Case(
            {"objective": "aft", "aft_distribution": name, "aft_scale": 0.8},
            intervals,
            lifetime(noise, 0.8),
        )
        for name, noise in NOISES.items()
    },
    "function": Case(
        {"objective": quartic}, lambda r, n: numbers(r, n, 2), lambda y, f: (y - f) ** 4 / 4
    ),
}
COX = Case({"objective": "cox"}, times_and_events, None)
