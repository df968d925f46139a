"""The folds of the peers' ``cv``: from the same seed, the same rows."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from sklearn.model_selection import StratifiedKFold

from hornbeam.compat.rows import Rows
from hornbeam.errors import ParameterError
from hornbeam.runtime.arrays import Array

Data = TypeVar("Data", bound=Rows)


def _dealt(units: Array, n_folds: int, shuffle: bool, seed: int) -> Iterator[tuple[Array, Array]]:
    """``units`` numbers what stays together: rows, or queries."""
    count = units.max() + 1
    if not 2 <= n_folds <= count:
        raise ParameterError(f"nfold must be from 2 to {count}, not {n_folds}")
    order = np.random.RandomState(seed).permutation(count) if shuffle else np.arange(count)
    for chosen in np.array_split(order, n_folds):
        held = np.isin(units, chosen)
        yield np.flatnonzero(~held), np.flatnonzero(held)


def fold_rows(
    rows: Rows, folds: Any, n_folds: int, stratified: bool, shuffle: bool, seed: int
) -> Any:
    """Pairs of training and held rows. ``folds`` is None, such pairs, or a splitter."""
    groups, n_rows = rows.arrays.get("groups"), rows.source.n_rows
    if folds is None and stratified:
        folds = StratifiedKFold(n_folds, shuffle=shuffle, random_state=seed if shuffle else None)
        groups = None
    if folds is None:
        return _dealt(np.arange(n_rows) if groups is None else groups, n_folds, shuffle, seed)
    if hasattr(folds, "split"):
        return folds.split(np.empty(n_rows), rows.truth("")[0], groups)
    return folds


def fold_data[Data: Rows](
    rows: Data, pairs: Any, params: Any, prepare: Callable[..., Any] | None
) -> list[tuple[Data, Data, Any]]:
    """Each fold's training rows, held rows and parameters, after the user's ``prepare``."""
    parts = [(*(rows.take(np.sort(each)) for each in pair), dict(params)) for pair in pairs]
    if not parts:
        raise ParameterError("folds is empty")
    return [prepare(*each) for each in parts] if prepare else parts  # type: ignore[return-value]
