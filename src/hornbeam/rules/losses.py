"""Each loss and its two derivatives in the margin, for one row of weight one.

``setting`` is a loss's one parameter, if it has any, so that one loop can call them all. No formula
branches, so that the loop vectorises.
"""

from hornbeam.rules.elementary import exp, log
from hornbeam.runtime.jit import helper
from hornbeam.runtime.vectors import maximum, minimum, where

Derivatives = tuple[float, float]


@helper
def squared_loss(y: float, margin: float, setting: float) -> float:
    return 0.5 * (margin - y) * (margin - y)


@helper
def squared_derivatives(y: float, margin: float, setting: float) -> Derivatives:
    return margin - y, 1.0


@helper
def pinball_loss(y: float, margin: float, level: float) -> float:
    return maximum(level * (y - margin), (1 - level) * (margin - y))


@helper
def pinball_derivatives(y: float, margin: float, level: float) -> Derivatives:
    """The loss has no curvature, so a hessian of one only counts rows."""
    return where(margin > y, 1 - level, where(margin < y, -level, 0.0)), 1.0


@helper
def absolute_loss(y: float, margin: float, setting: float) -> float:
    return abs(margin - y)


@helper
def absolute_derivatives(y: float, margin: float, setting: float) -> Derivatives:
    return 2 * pinball_derivatives(y, margin, 0.5)[0], 1.0


@helper
def huber_loss(y: float, margin: float, delta: float) -> float:
    near = minimum(abs(margin - y), delta)
    return near * (abs(margin - y) - 0.5 * near)


@helper
def huber_derivatives(y: float, margin: float, delta: float, stride: float) -> Derivatives:
    """Of the loss times ``stride / delta``, where ``stride`` is at least ``delta``.

    Beyond ``stride``, the hessian is that of the tightest parabola above the loss.
    """
    residual = margin - y
    slope = minimum(maximum(residual, -delta), delta) * (stride / delta)
    return slope, stride / maximum(abs(residual), stride)


@helper
def log_distance(y: float, margin: float, least: float) -> float:
    return log(maximum(abs(margin - y), least))


@helper
def poisson_loss(y: float, margin: float, setting: float) -> float:
    return exp(margin) - y * margin


@helper
def poisson_derivatives(y: float, margin: float, setting: float) -> Derivatives:
    mean = exp(margin)
    return mean - y, mean


@helper
def gamma_loss(y: float, margin: float, setting: float) -> float:
    return y * exp(-margin) + margin


@helper
def gamma_derivatives(y: float, margin: float, setting: float) -> Derivatives:
    ratio = y * exp(-margin)
    return 1 - ratio, ratio


@helper
def tweedie_loss(y: float, margin: float, power: float) -> float:
    return y * exp((1 - power) * margin) / (power - 1) + exp((2 - power) * margin) / (2 - power)


@helper
def tweedie_derivatives(y: float, margin: float, power: float) -> Derivatives:
    falling, rising = y * exp((1 - power) * margin), exp((2 - power) * margin)
    return rising - falling, (power - 1) * falling + (2 - power) * rising


@helper
def logistic_loss(y: float, margin: float, setting: float) -> float:
    return log(1 + exp(-abs(margin))) + (maximum(margin, 0.0) - y * margin)


@helper
def logistic_derivatives(y: float, margin: float, setting: float) -> Derivatives:
    # Taking 1 - p from the odds keeps its digits when p is near one.
    odds_against = exp(-margin)
    probability = 1 / (1 + odds_against)
    complement = odds_against * probability
    return (1 - y) * probability - y * complement, probability * complement


@helper
def softmax_derivatives(y: float, probability: float, n_classes: int) -> Derivatives:
    """Only K - 1 of the K margins are free, so K steps taken at once are shortened by that much."""
    scale = n_classes / maximum(n_classes - 1, 1)
    return probability - y, scale * probability * (1 - probability)


@helper
def pair_derivatives(difference: float, odds: float, other_odds: float) -> Derivatives:
    """The logistic loss of a row against another, given the exponentials of both margins.

    ``difference`` is positive if the row is the more relevant.
    """
    inverse = 1 / (odds + other_odds)
    ahead, behind = odds * inverse, other_odds * inverse
    return where(difference > 0, 0 - behind, ahead), ahead * behind


@helper
def misclassified(y: float, margin: float, setting: float) -> float:
    return where(margin > 0, 1 - y, y)


@helper
def relative_error(y: float, prediction: float, setting: float) -> float:
    return abs((prediction - y) / y)
