"""Exact weighted quantiles of values that lie anywhere: on many workers, or on a device.

A radix select. Each pass sums the weights in 256 buckets, and narrows the search to one of them,
which settles 8 of the answer's 64 bits. Only the buckets travel.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.runtime.arrays import Array, Floats, Integers
from hornbeam.runtime.jit import helper
from hornbeam.runtime.vectors import bits_of

_DIGIT_BITS = 8
BUCKETS = 1 << _DIGIT_BITS
# A share of the weight this near to a level counts as equal to it, however it was rounded.
TIE = 1e-12


@helper
def _in_order(bits: Any) -> Any:
    """A float's bits, changed to sort as the float does. Doing so twice restores them."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@helper
def bucket_of(value: float, first: int, shift: int) -> int:
    """A value outside the search gets a bucket outside ``range(BUCKETS)``."""
    return (_in_order(bits_of(value + 0.0)) >> shift) - first


def select(levels: Floats, weigh: Callable[[Integers, int], Array]) -> Floats:
    """For each level, the least value with at least that share of the weight up to it.

    ``weigh(firsts, shift)`` returns an array of shape (levels, BUCKETS), in which each value of
    search ``i`` has added its weight at ``[i, bucket_of(value, firsts[i], shift)]``. Those sums
    must be exact, as of integers. A search with no weight gives NaN.
    """
    searches = np.arange(len(levels))
    found = np.full(len(levels), -BUCKETS // 2)
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        buckets = weigh(found, shift)
        if shift == 64 - _DIGIT_BITS:
            totals = buckets.sum(axis=1)
            wanted, below = np.minimum(levels, 1) * totals, np.zeros_like(totals)
        up_to = below[:, None] + buckets.cumsum(axis=1)
        chosen = ((up_to >= wanted[:, None]) & (buckets > 0)).argmax(axis=1)
        below = (up_to - buckets)[searches, chosen]
        found = (found + chosen) << min(shift, _DIGIT_BITS)
    return np.where(totals > 0, _in_order(found).view(np.float64), np.nan)
