"""The columns that cost each applicant the most points."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from hornbeam.data.columns import Column
from hornbeam.data.raw import Name
from hornbeam.data.table import Table
from hornbeam.explain.labels import value_label
from hornbeam.runtime.arrays import Array, Floats2D, records

# A smaller loss is rounding error.
_LEAST_POINTS = 1e-9
_NO_REASON = -1
_ENTRY = records(column=np.int64, encoded=np.float64, points=np.float64)


class Reason(NamedTuple):
    """An applicant lost ``points`` for holding ``value``, which for a code is its label."""

    column: Name
    value: str
    points: float


def rank_losses(losses: Floats2D, rows: Table, top: int) -> Array:
    """Each row's ``top`` largest losses, for `Reasons`. Ties go to the earlier column."""
    order = np.argsort(-losses, axis=1, kind="stable")[:, :top]
    entries = np.zeros((len(losses), top), _ENTRY)
    entries["column"] = _NO_REASON
    ranked, points = entries[:, : order.shape[1]], np.take_along_axis(losses, order, axis=1)
    adverse = points > _LEAST_POINTS
    ranked["column"], ranked["points"] = np.where(adverse, order, _NO_REASON), points
    for at in set(order[adverse].tolist()):
        np.copyto(ranked["encoded"], rows.column(at)[:, None], where=order == at)
    return entries


class Reasons(Sequence[list[Reason]]):
    """For each row, a list of `Reason` from the costliest. Few or no columns may be adverse."""

    def __init__(self, columns: Sequence[Column], entries: Array) -> None:
        self._columns, self._entries = columns, entries

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, row: int) -> list[Reason]: ...
    @overload
    def __getitem__(self, row: slice) -> "Reasons": ...
    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return Reasons(self._columns, self._entries[row])
        return [
            Reason(self._columns[at].name, value_label(self._columns[at], encoded), points)
            for at, encoded, points in self._entries[operator.index(row)].tolist()
            if at != _NO_REASON
        ]

    def table(self) -> dict[str, Array]:
        """Arrays ``reason_1``, ``value_1``, ``points_1`` and so on, with None and NaN for gaps."""
        names = np.array([*(column.name for column in self._columns), None], object)
        positions, values = self._entries["column"], np.full(self._entries.shape, None, object)
        for at in np.setdiff1d(positions, [_NO_REASON]):
            distinct, which = np.unique(
                self._entries["encoded"][positions == at], return_inverse=True
            )
            labels = [value_label(self._columns[at], each) for each in distinct.tolist()]
            values[positions == at] = np.array(labels, object)[which]
        points = np.where(positions == _NO_REASON, np.nan, self._entries["points"])
        parts = {"reason": names[positions], "value": values, "points": points}
        return {
            f"{part}_{rank + 1}": np.ascontiguousarray(cells[:, rank])
            for rank in range(positions.shape[1])
            for part, cells in parts.items()
        }

    def __repr__(self) -> str:
        shown = [f"  {row}," for row in self[:5]] + ["  ..."] * (len(self) > 5)
        return "\n".join([f"Reasons for {len(self):,} rows [", *shown, "]"])
