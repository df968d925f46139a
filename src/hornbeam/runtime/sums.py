"""Sums over rows that are the same to the last bit however the rows are ordered or divided."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np

from hornbeam.runtime.arrays import Array, Floats, Integers
from hornbeam.runtime.jit import kernel
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.peers import Peers
from hornbeam.runtime.vectors import bits_of, maximum, minimum

# Rows are taken this many at a time, so that temporary arrays stay in the cache.
_PIECE = 2**15
# Any float is a whole number of 2**-1074, which this many digits of 32 bits can hold.
_DIGITS = 66
_LEAST_POWER = 1074
_LARGEST = Fraction(np.finfo(float).max)


def pieces(n_rows: int) -> Iterator[slice]:
    return (slice(start, start + _PIECE) for start in range(0, n_rows, _PIECE))


def as_floats(values: Array) -> Floats:
    """In the one form that kernels are compiled for."""
    return np.require(values, np.float64, ["C", "W"])


@kernel
def _add_digits(terms: Floats, digits: Integers) -> None:
    """Nothing is carried: a digit has 31 spare bits, which is more than a table has rows."""
    for index in range(terms.size):
        bits = bits_of(item(terms, index))
        exponent, sign = (bits >> 52) & 2047, (bits >> 63) | 1
        mantissa = sign * ((bits & (2**52 - 1)) | (minimum(exponent, 1) << 52))
        power = maximum(exponent - 1, 0)
        place, shift = power >> 5, power & 31
        upper = mantissa >> (32 - shift)
        set_item(digits, place, item(digits, place) + ((mantissa << shift) & (2**32 - 1)))
        set_item(digits, place + 1, item(digits, place + 1) + (upper & (2**32 - 1)))
        set_item(digits, place + 2, item(digits, place + 2) + (upper >> 32))


def exact_sums(terms: Callable[[slice], Array], n_rows: int, peers: Peers) -> Floats:
    """The sum over all workers' rows of each line of ``terms(rows)``, rounded only once.

    A sum too large for a float is the largest float.
    """
    digits = np.zeros((len(np.atleast_2d(terms(slice(0)))), _DIGITS), np.int64)
    for rows in pieces(n_rows):
        for line, own in zip(np.atleast_2d(terms(rows)), digits, strict=True):
            _add_digits(as_floats(line), own)
    return np.array([_value(line) for line in zip(*peers.gather(digits), strict=True)])


def _value(workers_digits: tuple[Integers, ...]) -> float:
    whole = sum(
        digit << 32 * place
        for digits in workers_digits
        for place, digit in enumerate(digits.tolist())
        if digit
    )
    return float(max(-_LARGEST, min(Fraction(whole, 1 << _LEAST_POWER), _LARGEST)))


def rounder_for(total: float) -> float:
    """Adding this to a term and taking it away again rounds the term to a grid.

    If the terms' sizes sum to at most ``total``, plain sums on that grid are exact, in any order.
    Its step is under 2**-50 of ``total``.
    """
    return math.ldexp(1.5, min(math.frexp(total)[1] + 1, 1023))
