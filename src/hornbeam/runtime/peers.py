"""The workers that share a fit, each with some of the rows."""

from typing import TypeVar

from hornbeam.runtime.arrays import Array

Value = TypeVar("Value")


class Peers:
    """One worker alone; a cluster overrides all of it.

    Every worker makes the same calls in the same order, and each gets the same result.
    """

    rank = 0
    size = 1

    def gather(self, value: Value) -> list[Value]:
        """Each worker's value, by rank. The values must not be changed afterwards."""
        return [value]

    def add(self, array: Array) -> None:
        """Replace a contiguous array by its sum over the workers."""


ALONE = Peers()
