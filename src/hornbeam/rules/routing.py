"""Which way a value goes at a split."""

from hornbeam.runtime.arrays import Floats
from hornbeam.runtime.jit import helper


@helper
def is_listed(value: float, listed: Floats, start: int, stop: int) -> bool:
    """Binary search of the sorted range ``listed[start:stop]``."""
    while start < stop:
        middle = (start + stop) >> 1
        if listed[middle] == value:
            return True
        if listed[middle] < value:
            start = middle + 1
        else:
            stop = middle
    return False


@helper
def goes_left(value: float, threshold: float, missing_left: bool, is_exception: bool) -> bool:
    """An exception goes to the other side than the threshold would send it.

    That one rule covers special values, and categories too: their threshold is minus infinity.
    """
    if value != value:
        return missing_left
    return (value <= threshold) != is_exception
