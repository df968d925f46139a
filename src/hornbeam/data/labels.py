"""Class labels, and the weights of classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hornbeam.data.columns import UNSEEN, Column
from hornbeam.data.joining import distinct_values, join_columns
from hornbeam.data.raw import RawColumn, is_fractional
from hornbeam.errors import DataError, ParameterError
from hornbeam.runtime.arrays import Array, Floats
from hornbeam.runtime.peers import ALONE, Peers
from hornbeam.runtime.sums import rounder_for

MAX_CLASSES = 10_000
# Past this many distinct whole numbers, with so few rows for each, they are amounts and not labels.
_MANY_NUMBERS, _FEW_ROWS = 100, 3


def _distinct(labels: RawColumn) -> Array:
    """The labels in order, without the missing one."""
    if labels.kind == "category":
        return np.array(Column("y", "category").with_categories_of(labels).categories, object)
    if labels.kind != "number":
        raise DataError(f"Unknown label type: y holds {labels.kind}s, not class labels")
    distinct = labels.distinct()
    return distinct[distinct == distinct]


def find_classes(labels: RawColumn, peers: Peers = ALONE) -> tuple[Any, ...]:
    n_rows = sum(peers.gather(len(labels.values)))
    if peers.size > 1:
        # So many are refused below, however many more there are.
        own = distinct_values(labels).take(slice(MAX_CLASSES + 1))
        labels = join_columns(peers.gather(own), "y")
    distinct = _distinct(labels)
    if len(distinct) > 2 and is_fractional(labels):
        raise DataError(
            "Unknown label type: y is continuous, but a classifier needs class labels. "
            "Use a Regressor (with objective='logistic' if y holds probabilities)"
        )
    if labels.kind == "number" and len(distinct) > max(_MANY_NUMBERS, n_rows / _FEW_ROWS):
        raise DataError(
            f"y looks continuous: it has {len(distinct):,} different numbers in {n_rows:,} rows. "
            "Use a Regressor, or pass y as text if these are classes"
        )
    if len(distinct) > MAX_CLASSES:
        raise DataError(f"y has {len(distinct):,} classes, and the limit is {MAX_CLASSES:,}")
    classes = tuple(distinct.tolist())
    if len({isinstance(label, str) for label in classes}) > 1:
        raise DataError(f"y mixes numbers ({classes[0]!r}) and text ({classes[-1]!r})")
    if np.inf in classes or -np.inf in classes:
        raise DataError("y contains infinity")
    if len(classes) == 1 and classes[0] in (0, 1):  # so that a probability is always that of 1
        return type(classes[0])(0), type(classes[0])(1)
    return classes


def class_positions(
    labels: RawColumn, classes: tuple[Any, ...], allow_unseen: bool = False
) -> Floats:
    if len(classes) == 2 and labels.kind == "number" and labels.missing is None:
        # Two comparisons are many times quicker than a look-up.
        is_first, is_second = (labels.values == label for label in classes)
        if (is_first ^ is_second).all():
            return is_second.astype(np.float64)
    positions = Column("y", "category", classes).encode(labels).astype(np.float64)
    if np.isnan(positions).any():
        raise DataError(
            f"y contains NaN (a missing label), first in row {np.isnan(positions).argmax()}"
        )
    if not allow_unseen and (positions == UNSEEN).any():
        label = _distinct(labels.take(positions == UNSEEN)).item(0)
        raise DataError(
            f"y has the label {label!r}, which is not among the classes {list(classes[:20])}"
        )
    return positions


def _class_totals(positions: Array, weights: Floats | None, n_classes: int, peers: Peers) -> Array:
    """The same to the last bit, however the rows are divided among workers."""
    counts = np.sum(peers.gather(np.bincount(positions, minlength=n_classes)), axis=0)
    if weights is None:
        return counts
    largest = np.zeros(n_classes)
    np.maximum.at(largest, positions, weights)
    bounds = counts * np.max(peers.gather(largest), axis=0)
    rounders = np.array([rounder_for(bound) for bound in bounds])[positions]
    totals = np.bincount(positions, (weights + rounders) - rounders, n_classes)
    return np.sum(peers.gather(totals), axis=0)


def class_weights(
    setting: str | Mapping[Any, float],
    classes: tuple[Any, ...],
    positions: Array,
    weights: Floats | None,
    peers: Peers,
) -> Floats:
    """A multiplier for each class."""
    if isinstance(setting, str):
        totals = _class_totals(positions, weights, len(classes), peers)
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    if unknown := [label for label in setting if label not in classes]:
        raise ParameterError(
            f"class_weight names {unknown}, but the classes are {list(classes[:20])}"
        )
    return np.array([setting.get(label, 1.0) for label in classes], np.float64)
