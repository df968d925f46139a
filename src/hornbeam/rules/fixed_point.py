"""Gradient sums as integers, so that the order of adding cannot change them.

A sum is two int64: the gradient, and the hessian shifted above a count of rows. Scales are powers
of two chosen from the totals of each round, so a sum keeps 50 bits whatever the target's range.
These functions take scalars or vectors.
"""

import math
from typing import Any

from hornbeam.rules.elementary import ROUNDER, ROUNDER_BITS, uniform
from hornbeam.runtime.jit import helper
from hornbeam.runtime.vectors import bits_of, float_from_bits

SUM_BITS = 50
MAX_ROWS = 2**28 - 1
# A cluster may hold more. Its hessians then have a few units a row, and are rounded at random.
MAX_TOTAL_ROWS = 2**30 - 1
DITHERED_BITS = 29


@helper
def scale_for(total: float, bits: int, largest_exponent: int) -> float:
    """The largest power of two that keeps ``total`` below ``2**bits``.

    A total that is a power of two gets the same scale however its terms were rounded.
    """
    return math.ldexp(1.0, min(bits - math.frexp(total * (1 + 1e-7))[1], largest_exponent))


@helper
def dither(key: int, position: int) -> float:
    """Added before rounding, it makes the mean of the result exact."""
    return uniform(~key + 1, position) - 0.5


@helper
def to_integer(scaled: Any) -> Any:
    return bits_of(scaled + ROUNDER) - ROUNDER_BITS


@helper
def to_float(integer: Any) -> Any:
    """Exact below 2**51. AVX2 has no instruction for it."""
    return float_from_bits(integer + ROUNDER_BITS) - ROUNDER


@helper
def hessian_of(packed: Any, count_bits: int) -> Any:
    return to_float(packed >> count_bits)


@helper
def count_of(packed: Any, count_bits: int) -> Any:
    return packed & ((1 << count_bits) - 1)
