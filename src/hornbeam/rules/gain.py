"""Leaf values and split gains. Each function takes scalars or vectors.

A leaf with sums G and H and value w changes the loss by about ``G w + (H + λ) w² / 2 + α |w|``.
Its score is minus twice that, and a split's gain is its children's scores less its parent's.
"""

import math
from typing import Any

from hornbeam.runtime.jit import helper
from hornbeam.runtime.vectors import bits_of, float_from_bits, maximum, minimum

# Gains are compared without their lowest bits, so that rounding cannot decide a tie.
TIE_BITS = 22
# A gain this small beside its parent's score is rounding error.
NOISE = 2.0**-44


@helper
def _soft_threshold(gradient: Any, l1: float) -> Any:
    return gradient - minimum(maximum(gradient, -l1), l1)


@helper
def leaf_value(gradient: Any, curvature: Any, l1: float, lower: float, upper: float) -> Any:
    """``curvature`` is H + λ."""
    return minimum(maximum(0.0 - _soft_threshold(gradient, l1) / curvature, lower), upper)


@helper
def leaf_score(gradient: Any, curvature: Any, l1: float, value: Any) -> Any:
    return (
        0.0 - value * (2.0 * gradient + curvature * value) - 2.0 * l1 * maximum(value, 0.0 - value)
    )


@helper
def free_terms(gradient: float, curvature: float) -> tuple[float, float, float, float]:
    """What `free_lift` needs of a node, and its children's score if their values were equal.

    ``curvature`` is the sum of both children's.
    """
    root = math.sqrt(curvature)
    return root, gradient / root, curvature, gradient * gradient / curvature


@helper
def free_lift(left: Any, left_curvature: Any, terms: tuple[float, ...]) -> tuple[Any, Any]:
    """The numerator and denominator of what a split adds to that score, with no L1 or bounds.

    With curvatures a + b = c, L²/a + (G - L)²/b is G²/c + (L c - G a)² / (a b c).
    """
    lead = left * terms[0] - left_curvature * terms[1]
    return lead * lead, left_curvature * (terms[2] - left_curvature)


@helper
def tie_bits(gain: Any) -> Any:
    """The bits of a gain, rounded so that the lowest `TIE_BITS` are zero."""
    return (bits_of(gain) + (1 << (TIE_BITS - 1))) & -(1 << TIE_BITS)


@helper
def beats(gain: float, feature: int, bin_: int, other: Any) -> bool:
    """Whether a split is better than the record ``other``. Ties go to the lower feature and bin."""
    mine, theirs = float_from_bits(tie_bits(gain)), float_from_bits(tie_bits(other.gain))
    earlier = (feature < other.feature) | ((feature == other.feature) & (bin_ < other.bin))
    return (mine > theirs) | ((mine == theirs) & earlier)
