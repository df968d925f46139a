"""``exp``, ``log`` and keyed random numbers, in plain arithmetic that loops can vectorise."""

import math

from hornbeam.runtime.jit import helper
from hornbeam.runtime.vectors import bits_of, float_from_bits, maximum, minimum

# Adding this rounds a float below 2**51 to an integer, which then sits in the low bits of the sum.
ROUNDER = 1.5 * 2.0**52
ROUNDER_BITS = 0x4338000000000000

_LOG2_HIGH = 6.93147180369123816490e-01
_LOG2_LOW = 1.90821492927058770002e-10
_INVERSE_LOG2 = 1 / math.log(2)
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


@helper
def exp(x: float) -> float:
    """e**x to a relative 1e-14, with x held within ±700. The same bits on every processor."""
    x = minimum(maximum(x, -700.0), 700.0)
    shifted = x * _INVERSE_LOG2 + ROUNDER
    power = shifted - ROUNDER
    r = x - power * _LOG2_HIGH - power * _LOG2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = 1 + r + r2 * (1 / 2 + r * (1 / 6))
    middle = 1 / 24 + r * (1 / 120) + r2 * (1 / 720 + r * (1 / 5040))
    high = 1 / 40320 + r * (1 / 362880) + r2 * (1 / 3628800 + r * (1 / 39916800))
    return (low + r4 * (middle + r4 * high)) * float_from_bits((bits_of(shifted) + 1023) << 52)


@helper
def log(x: float) -> float:
    """The natural logarithm, to a relative 1e-14, of a finite x of at least 1e-307."""
    # x = 2**power * m with m between √½ and √2, where log m = 2 atanh((m - 1) / (m + 1)).
    power = (bits_of(x) - _ROOT_HALF_BITS) >> 52
    m = float_from_bits(bits_of(x) - (power << 52))
    s = (m - 1) / (m + 1)
    s2 = s * s
    s4 = s2 * s2
    low = 2 + s2 * (2 / 3) + s4 * (2 / 5 + s2 * (2 / 7))
    high = 2 / 9 + s2 * (2 / 11) + s4 * (2 / 13 + s2 * (2 / 15) + s4 * (2 / 17))
    doublings = float_from_bits(power + ROUNDER_BITS) - ROUNDER
    return s * (low + s4 * s4 * high) + doublings * (_LOG2_HIGH + _LOG2_LOW)


@helper
def _fold(bits: int, shift: int) -> int:
    return bits ^ ((bits >> shift) & ((1 << (64 - shift)) - 1))


@helper
def mix(key: int, index: int) -> int:
    """A new 64-bit key from a key and an index, by the SplitMix64 finaliser."""
    bits = key + (index + 1) * -0x61C8864680B583EB
    bits = _fold(bits, 30) * -0x40A7B892E31B1A47
    bits = _fold(bits, 27) * -0x6B2FB644ECCEEE15
    return _fold(bits, 31)


@helper
def uniform(key: int, index: int) -> float:
    """A number in [0, 1) that depends on nothing but its key and index, so not on threads."""
    return float_from_bits((mix(key, index) & (2**52 - 1)) | (1023 << 52)) - 1.0
