"""Saves memory on a large table by keeping its codes by row only.

Partitioning a large node is several times faster from a column. So a fit copies back the columns
that its trees split large nodes on, up to half of them.
"""

import numpy as np

from hornbeam.data.codes import Codes
from hornbeam.engines.cpu.layout import Arrangement
from hornbeam.planner.state import NONE, Tree
from hornbeam.runtime.arrays import Bytes, Integers, starts_of
from hornbeam.runtime.struct import Struct

_LARGE_BYTES = 1 << 27
_LARGE_SHARE = 1 / 8


def drop_columns(codes: Codes, arrangement: Arrangement) -> tuple[Codes, Integers]:
    """The codes without those that rows hold as they are, and each one's byte in a row or NONE."""
    row_byte, byte = np.full(len(codes.width), NONE), 0
    for lane in arrangement.lanes:
        width = codes.width[lane] if isinstance(lane, int) else 1
        if isinstance(lane, int) and width == 1:
            row_byte[lane] = byte
        byte += width
    if (row_byte != NONE).sum() * codes.n_rows < _LARGE_BYTES:
        return codes, np.full_like(row_byte, NONE)
    sizes = np.diff(codes.start) * (row_byte == NONE)
    kept = [
        codes.data[start : start + size] for start, size in zip(codes.start, sizes, strict=False)
    ]
    data = np.concatenate([*kept, np.zeros(4, np.uint8)])
    return codes.replace(data=data, start=starts_of(sizes)), row_byte


class ColumnCopies(Struct):
    """A feature is at ``row_byte`` in a row and, once copied, at ``start`` in ``data``."""

    row_codes: Bytes
    row_bytes: int
    row_byte: Integers
    start: Integers
    data: Bytes

    @classmethod
    def of(
        cls, row_codes: Bytes, row_bytes: int, row_byte: Integers, n_rows: int
    ) -> "ColumnCopies":
        data = np.empty((row_byte != NONE).sum() // 2 * n_rows + 4, np.uint8)
        start = np.full_like(row_byte, NONE)
        return cls(
            row_codes=row_codes, row_bytes=row_bytes, row_byte=row_byte, start=start, data=data
        )

    def learn_from(self, tree: Tree, n_rows: int) -> None:
        nodes = tree.nodes[: tree.size]
        large = (nodes["left"] != NONE) & (nodes["cover"] >= _LARGE_SHARE * nodes["cover"][0])
        for feature in nodes["feature"][large]:
            start, byte = (self.start != NONE).sum() * n_rows, self.row_byte[feature]
            if byte != NONE and self.start[feature] == NONE and start + n_rows < len(self.data):
                self.data[start : start + n_rows] = self.row_codes[byte :: self.row_bytes][:n_rows]
                self.start[feature] = start
