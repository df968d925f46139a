"""What the boosting loop asks of a loss."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from hornbeam.runtime.arrays import Array, Floats, Floats2D, Floats3D, Integers
from hornbeam.runtime.peers import ALONE, Peers
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.sums import exact_sums


@dataclass(frozen=True)
class Target:
    """The truth about some rows, none of which has weight zero.

    ``values`` has shape (target columns, rows); a class is its position among the labels.
    ``groups`` numbers the rows' groups from 0, and a group's rows need not be adjacent.
    Where ``peers`` hold other rows, ``positions`` numbers these in the whole table.
    """

    values: Floats2D
    weights: Floats | None = None
    groups: Integers | None = None
    peers: Peers = ALONE
    positions: Integers | None = None
    # Not `cached_property`: before Python 3.12 all instances share its lock, so a worker that waits
    # for its peers would block any other worker or fit in the same process.
    _totals: dict[str, float] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[1])

    @property
    def total_rows(self) -> int:
        if "rows" not in self._totals:
            self._totals["rows"] = sum(self.peers.gather(self.n_rows))
        return int(self._totals["rows"])

    @property
    def total_weight(self) -> float:
        if self.weights is None:
            return float(self.total_rows)
        if "weight" not in self._totals:
            (total,) = exact_sums(self.weights.__getitem__, self.n_rows, self.peers)
            self._totals["weight"] = float(total)
        return self._totals["weight"]

    def weighted_sums(self, lines: Callable[[slice], Array]) -> Floats:
        """The sum of each line of ``lines(rows)`` over all workers, exact in any order."""
        weights = self.weights
        terms = lines if weights is None else lambda rows: lines(rows) * weights[rows]
        return exact_sums(terms, self.n_rows, self.peers)

    def anywhere(self, holds: Array) -> Array:
        """For each line of a condition on the rows, whether any worker has a row that meets it."""
        return np.any(self.peers.gather(holds.any(axis=-1)), axis=0)

    def take(self, rows: Array) -> "Target":
        weights, groups, positions = (
            None if each is None else each[rows]
            for each in (self.weights, self.groups, self.positions)
        )
        return Target(self.values.take(rows, axis=1), weights, groups, self.peers, positions)


class Objective(abc.ABC):
    name: str
    link: str = "identity"
    default_metric: str
    n_outputs: int = 1
    # One tree a round for all outputs, instead of one tree for each.
    vector_leaves: bool = False
    # The limit on a leaf, before shrinkage, unless the user sets max_delta_step.
    max_delta_step: float | None = None
    # If set, each leaf of output k is refitted to this quantile of its rows' residuals.
    leaf_quantiles: tuple[float, ...] | None = None

    @property
    def width(self) -> int:
        """The number of outputs in a leaf."""
        return self.n_outputs if self.vector_leaves else 1

    @abc.abstractmethod
    def check(self, target: Target) -> None:
        """Raise a `DataError` if the target is outside the loss's range."""

    @abc.abstractmethod
    def best_constant(self, target: Target, offset: Floats2D | None) -> Floats:
        """The margin, one for each output, with the least loss when added to the offset.

        No bit of it may depend on the order of the rows, or on which worker holds them.
        """

    @abc.abstractmethod
    def bind(
        self, target: Target, scores: Floats2D, gradients: Floats3D, processor: Processor
    ) -> Callable[[], None]:
        """A function, called once a round, that overwrites ``gradients`` from ``scores``.

        ``scores`` has shape (outputs, rows). ``gradients`` has shape (outputs, rows, 2): the first
        and second derivative (never negative), times the row's weight. The result must not depend
        on the size of the team, or on which worker holds a row.
        """
