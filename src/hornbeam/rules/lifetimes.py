"""The accelerated failure time loss: log time is the margin plus scaled noise.

Each function of the standardised noise z returns minus the log of a density or a probability, with
its two derivatives in z. Working with logs keeps rows far out in a tail exact.
"""

import math

from hornbeam.rules.elementary import exp
from hornbeam.rules.losses import logistic_derivatives, logistic_loss
from hornbeam.runtime.jit import helper

DISTRIBUTIONS = ("normal", "logistic", "extreme")
_NORMAL, _LOGISTIC = 0, 1
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Past this, erfc underflows, and a short asymptotic series is as exact.
_FAR_NORMAL_TAIL = 35.0
# The extreme-value loss grows as exp(z), which is held here so that its square stays finite.
_LARGEST_EXPONENT = 100.0
# Bounds this close, in units of the scale, count as a known time.
_NARROWEST = 1e-9

Expansion = tuple[float, float, float]


@helper
def _density(z: float, distribution: int) -> Expansion:
    if distribution == _NORMAL:
        return 0.5 * z * z + _LOG_ROOT_TWO_PI, z, 1.0
    if distribution == _LOGISTIC:
        slope, curvature = logistic_derivatives(0.5, z, 0.0)
        return 2 * logistic_loss(0.5, z, 0.0), 2 * slope, 2 * curvature
    hazard = exp(min(z, _LARGEST_EXPONENT))
    return hazard - z, hazard - 1, hazard


@helper
def _normal_tail(z: float) -> Expansion:
    if z < _FAR_NORMAL_TAIL:
        tail = 0.5 * math.erfc(z * math.sqrt(0.5))
        hazard = exp(-0.5 * z * z - _LOG_ROOT_TWO_PI) / tail
        return -math.log(tail), hazard, hazard * (hazard - z)
    small = 1 / (z * z)
    excess = (1 - small * (2 - small * (10 - 74 * small))) / z
    hazard = z + excess
    return 0.5 * z * z + _LOG_ROOT_TWO_PI + math.log(hazard), hazard, hazard * excess


@helper
def _tail(z: float, side: float, distribution: int) -> Expansion:
    """Of the noise lying above z if ``side`` is 1, and below it if -1."""
    if distribution == _NORMAL:
        value, slope, curvature = _normal_tail(side * z)
        return value, side * slope, curvature
    if distribution == _LOGISTIC:
        slope, curvature = logistic_derivatives(0.0, side * z, 0.0)
        return max(side * z, 0.0) + math.log1p(exp(-abs(z))), side * slope, curvature
    hazard = exp(min(z, _LARGEST_EXPONENT))
    if side > 0:
        return hazard, hazard, hazard
    ratio = hazard / math.expm1(hazard)
    return -math.log(-math.expm1(-hazard)), -ratio, ratio * (hazard + ratio - 1)


@helper
def _interval(lower: float, upper: float, distribution: int) -> Expansion:
    """The smaller tail that holds the interval, less what lies beyond its far end."""
    if lower > 0 or upper == math.inf:
        side, near, far = 1.0, lower, upper
    else:
        side, near, far = -1.0, upper, lower
    if math.isinf(near):
        return 0.0, 0.0, 0.0
    value, slope, curvature = _tail(near, side, distribution)
    if not math.isinf(far):
        far_value, far_slope, far_curvature = _tail(far, side, distribution)
        if far_value > value:
            beyond = 1 / math.expm1(far_value - value)
            gap = far_slope - slope
            value += math.log1p(beyond)
            slope -= beyond * gap
            curvature += beyond * (curvature - far_curvature + (1 + beyond) * gap * gap)
    return value, slope, max(curvature, 0.0)


@helper
def lifetime_loss(
    log_lower: float, log_upper: float, margin: float, scale: float, distribution: int
) -> Expansion:
    """Minus the log likelihood of a time between two bounds, and its derivatives in the margin."""
    lower, upper = (log_lower - margin) / scale, (log_upper - margin) / scale
    if upper - lower < _NARROWEST:
        value, slope, curvature = _density(lower, distribution)
        value += log_lower + math.log(scale)
    else:
        value, slope, curvature = _interval(lower, upper, distribution)
    return value, -slope / scale, curvature / (scale * scale)
