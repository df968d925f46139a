"""Every step that one tree takes as a single feature crosses a threshold.

A tree tells apart only a few values of each feature. A set of rows is therefore a `Region`: for
each feature that a path has tested, a bit for each of those values that is still possible.
"""

from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

import numpy as np

from hornbeam.data.columns import UNSEEN
from hornbeam.data.schema import Schema
from hornbeam.formats.trees import NO_EXCEPTIONS, Tree
from hornbeam.model.forest import LEAF
from hornbeam.runtime.arrays import Array

Region = dict[int, int]
_ANY = -1


class Step(NamedTuple):
    """The change in a tree's value as ``feature`` goes from ``below`` to the next value, ``above``.

    It is at its ``least`` for rows like ``least_at``, and at its ``most`` for rows like
    ``most_at``. Only at the root does it happen to every row.
    """

    feature: int
    below: float
    above: float
    is_root: bool
    least: float
    most: float
    least_at: Mapping[int, float]
    most_at: Mapping[int, float]


def _neighbours(threshold: float, unordered: Set[float]) -> tuple[float, float]:
    """The nearest ordinary floats on the two sides of a threshold."""
    below, above = threshold, float(np.nextafter(threshold, np.inf))
    while below in unordered and below > -np.inf:
        below = float(np.nextafter(below, -np.inf))
    while above in unordered and above < np.inf:
        above = float(np.nextafter(above, np.inf))
    return below, above


class TreeSteps:
    """``unordered`` holds, for each feature with an order, the values that stand outside it."""

    def __init__(self, tree: Tree, schema: Schema, unordered: Mapping[int, Set[float]]) -> None:
        self._left, self._right = tree.left.tolist(), tree.right.tolist()
        self._feature, self._value = tree.feature.tolist(), tree.value[:, 0].tolist()
        self._sides: dict[int, tuple[float, float]] = {}
        self._candidates: dict[int, Array] = {}
        self._sent_left: dict[int, int] = {}
        for feature in set(self._feature) - {LEAF}:
            nodes = np.flatnonzero(tree.feature == feature).tolist()
            listed = np.concatenate([tree.exceptions.get(node, NO_EXCEPTIONS) for node in nodes])
            if feature in unordered:
                for node in nodes:
                    self._sides[node] = _neighbours(tree.threshold[node], unordered[feature])
                others = np.ravel([self._sides[node] for node in nodes])
            else:
                # Enough codes to hold one that no split lists, if there is such a category.
                n_codes = min(len(schema.columns[feature].categories), len(listed) + 1)
                others = np.arange(UNSEEN, n_codes)
            candidates = self._candidates[feature] = np.append(np.union1d(listed, others), np.nan)
            for node in nodes:
                bits = np.packbits(tree.goes_left(node, candidates), bitorder="little")
                self._sent_left[node] = int.from_bytes(bits.tobytes(), "little")

    def __iter__(self) -> Iterator[Step]:
        for node, region in self._reached(0, {}):
            if node in self._sides and (step := self._step(node, region)) is not None:
                yield step

    def _reached(self, start: int, region: Region) -> Iterator[tuple[int, Region]]:
        """Each node from ``start`` down that some row of the region reaches, with those rows."""
        pending = [(start, region)]
        while pending:
            node, region = pending.pop()
            yield node, region
            if (feature := self._feature[node]) != LEAF:
                possible = region.get(feature, (1 << len(self._candidates[feature])) - 1)
                if to_left := possible & self._sent_left[node]:
                    pending.append((self._left[node], region | {feature: to_left}))
                if to_right := possible ^ to_left:
                    pending.append((self._right[node], region | {feature: to_right}))

    def _step(self, node: int, region: Region) -> Step | None:
        """Follows both children with the same rows. None if no row can cross here."""
        feature, (below, above) = self._feature[node], self._sides[node]
        low, high = (1 << int(at) for at in self._candidates[feature].searchsorted([below, above]))
        possible, sent_left = region.get(feature, _ANY), self._sent_left[node]
        if not (low & possible & sent_left and high & possible & ~sent_left):
            return None
        changes = {
            self._value[after] - self._value[before]: shared
            for before, rows in self._reached(self._left[node], region | {feature: low})
            if self._feature[before] == LEAF
            for after, shared in self._reached(self._right[node], rows | {feature: high})
            if self._feature[after] == LEAF
        }
        least, most = min(changes), max(changes)
        examples = self._example(changes[least]), self._example(changes[most])
        return Step(feature, below, above, node == 0, least, most, *examples)

    def _example(self, region: Region) -> dict[int, float]:
        return {
            feature: self._candidates[feature][(bits & -bits).bit_length() - 1]
            for feature, bits in region.items()
        }
