"""Gradients with the hessians that XGBoost 3.5 uses, for one row of weight one.

Most of these hessians bound the curvature along a step, and so are not second derivatives. The
signatures are those of `rules.losses`.
"""

import math

from hornbeam.rules.elementary import exp, log
from hornbeam.rules.losses import Derivatives
from hornbeam.runtime.jit import helper
from hornbeam.runtime.vectors import maximum

# Added to a squared residual, so that a perfect fit has a finite log variance.
VARIANCE_EPSILON = 2.0**-23


@helper
def compute_poisson_derivatives(y: float, margin: float, setting: float) -> Derivatives:
    mean = exp(margin)
    return mean - y, (2 * mean + y) * (1 / 3)


@helper
def compute_gamma_derivatives(y: float, margin: float, setting: float) -> Derivatives:
    ratio = y * exp(-margin)
    return 1 - ratio, (1 + 2 * ratio) * (1 / 3)


@helper
def compute_tweedie_derivatives(y: float, margin: float, power: float) -> Derivatives:
    observed, expected = y * exp((1 - power) * margin), exp((2 - power) * margin)
    return expected - observed, ((3 - power) * expected + power * observed) * (1 / 3)


@helper
def compute_pseudo_huber_derivatives(y: float, margin: float, slope: float) -> Derivatives:
    residual = margin - y
    hessian = slope / math.sqrt(slope * slope + residual * residual)
    return residual * hessian, hessian


@helper
def compute_squared_log_derivatives(y: float, margin: float, setting: float) -> Derivatives:
    shifted = maximum(margin + 1, 1e-6)
    error = log(shifted / (y + 1))
    return error / shifted, maximum((1 - error) / (shifted * shifted), 1e-6)


@helper
def compute_softmax_derivatives(y: float, probability: float, n_classes: int) -> Derivatives:
    return probability - y, abs(probability - y)


@helper
def compute_normal_derivatives(
    y: float, mean: float, log_variance: float
) -> tuple[Derivatives, Derivatives]:
    """Return the derivatives in ``mean``, and those in ``log_variance``."""
    residual, precision = mean - y, exp(-log_variance)
    ratio = (residual * residual + VARIANCE_EPSILON) * precision
    return (residual * precision, precision), ((1 - ratio) * 0.5, (1 + 2 * ratio) * (1 / 6))
