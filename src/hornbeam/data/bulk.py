"""Reads many numeric columns in one call, where a call for each would take longer than the data."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from hornbeam.data.ingest import Source
from hornbeam.runtime.arrays import Array

_ROWS_WORTH_COPYING = 4096
_CELLS_WORTH_COPYING = 1 << 23
# Polars and Arrow join any of these, with their nulls, in a type that loses no more than float64.
_POLARS_NUMBERS = {"Float32", "Float64", "Int8", "Int16", "Int32", "Int64", "UInt8", "UInt32"}
_ARROW_NUMBERS = {"float", "double", "int8", "int16", "int32", "int64", "uint8", "uint32"}

Numbers = tuple[Sequence[int], Array]


def read_numbers(source: Source, positions: list[int]) -> Numbers | None:
    """Which of ``positions`` were read, and their values by column. None if it would not pay."""
    frame, is_short = source.frame, source.n_rows <= _ROWS_WORTH_COPYING
    if not positions or not 0 < source.n_rows * len(positions) <= _CELLS_WORTH_COPYING:
        return None
    if nw.dependencies.is_pandas_dataframe(frame):
        return _from_pandas(frame, positions, is_short)
    if not is_short:
        return None
    if nw.dependencies.is_polars_dataframe(frame):
        return _from_polars(frame, positions)
    if nw.dependencies.is_pyarrow_table(frame):
        return _from_arrow(frame, positions)
    return None if source.matrix is None else (range(len(positions)), source.matrix[:, positions].T)


def _choose(is_number: list[bool], positions: list[int]) -> tuple[list[int], list[int] | None]:
    """Which of ``positions`` hold numbers, and the columns to select unless that is all."""
    found = [index for index, at in enumerate(positions) if is_number[at]]
    chosen = [positions[index] for index in found]
    return found, None if chosen == [*range(len(is_number))] else chosen


def _from_pandas(frame: Any, positions: list[int], is_short: bool) -> Numbers | None:
    dtypes = frame.dtypes.tolist()
    is_number = [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes]
    found, chosen = _choose(is_number, positions)
    if chosen is None and len(set(dtypes)) == 1:
        # Such a frame is most often one block, which needs no copy at all.
        return found, frame.to_numpy().T
    if not (is_short and found):
        return None
    return found, (frame if chosen is None else frame.take(chosen, axis=1)).to_numpy(np.float64).T


def _from_polars(frame: Any, positions: list[int]) -> Numbers | None:
    is_number = [type(dtype).__name__ in _POLARS_NUMBERS for dtype in frame.dtypes]
    found, chosen = _choose(is_number, positions)
    if not found:
        return None
    return found, (frame if chosen is None else frame[:, chosen]).to_numpy().T


def _from_arrow(table: Any, positions: list[int]) -> Numbers | None:
    found, chosen = _choose([str(each) in _ARROW_NUMBERS for each in table.schema.types], positions)
    if not found:
        return None
    (batch,) = (table if chosen is None else table.select(chosen)).combine_chunks().to_batches()
    return found, batch.to_tensor(null_to_nan=True).to_numpy().T
