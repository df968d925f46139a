"""What sweeps rows, in whose memory the scores and gradients lie: a team of threads, or a GPU."""

import abc
from collections.abc import Callable

from hornbeam.runtime.arrays import Array
from hornbeam.runtime.jit import Task
from hornbeam.runtime.struct import Struct


class Processor(abc.ABC):
    """Its arrays take NumPy's functions, but may not be mixed with those of the host."""

    # How many of the host's threads need scratch.
    size: int

    @abc.abstractmethod
    def bind(self, task: Task, state: Struct, alone: bool = False) -> Callable[[], None]:
        """A function that runs a task. From now on the state's arrays are this processor's.

        ``alone`` is for work too small to be worth sharing.
        """

    def send(self, array: Array) -> Array:
        """An array of the host as one of this processor, copied only if it must be."""
        return array

    def fetch(self, array: Array) -> Array:
        """The reverse of `send`."""
        return array

    def running_sums(self, values: Array) -> Array:
        """Cumulative sums that round the same way on every run."""
        return values.cumsum()
