"""Finds where a table can be cut without dividing a group, such as a query in ranking."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.data.vectors import ranks_of, read_columns
from hornbeam.errors import DataError
from hornbeam.runtime.arrays import Array


@dataclass(frozen=True)
class Outline:
    """A partition's first group, how many rows it leads with, its other groups, and its last."""

    first: Array
    n_leading: int
    others: Array
    last: Array

    @classmethod
    def of(cls, groups: Any) -> "Outline | None":
        if not (n_rows := groups.shape[0]):
            return None
        ranks = ranks_of(read_columns(groups, "groups", n_rows), "groups")
        n_leading = int(np.argmax(ranks != ranks[0])) or n_rows
        others = n_leading + np.unique(ranks[n_leading:], return_index=True)[1]
        ids = np.asarray(groups).reshape(-1)
        return cls(ids[[0]], n_leading, ids[others], ids[[-1]])


def cuts_between_groups(outlines: Sequence[Outline | None], starts: Sequence[int]) -> list[int]:
    """The partitions' starts, each moved to the end of any group that runs across it."""
    cuts, ids, previous = [], [], None
    for outline, start in zip(outlines, starts, strict=False):
        if outline is None:
            continue
        if previous is None or outline.first[0] != previous:
            cuts.append(start)
            ids.append(np.append(outline.first, outline.others[outline.others != outline.first[0]]))
        elif len(outline.others):
            cuts.append(start + outline.n_leading)
            ids.append(outline.others)
        previous = outline.last[0]
    distinct, counts = np.unique(np.concatenate(ids), return_counts=True)
    if counts.max() > 1:
        raise DataError(
            f"groups: the rows of group {distinct.item(counts.argmax())!r} are scattered over "
            "several partitions. Bring each group together first, with frame.shuffle(on=column) "
            "or frame.sort_values(column)"
        )
    return cuts
