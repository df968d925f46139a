"""Columns of a file that has types of its own."""

import numpy as np
import pyarrow as pa

from hornbeam.cli.arrow import factorize, to_numpy
from hornbeam.data.raw import Kind, RawColumn, plain_level
from hornbeam.errors import DataTypeError

_KINDS: dict[str, Kind] = {"M": "datetime", "m": "duration"}


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _convert_intervals(array: pa.Array, name: str) -> RawColumn:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    layout = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "m8[ns]")])
    fields = np.frombuffer(array.buffers()[1] or b"", layout, len(array), 16 * array.offset)
    missing = to_numpy(array.is_null())
    fields = np.where(missing, np.zeros((), layout), fields)
    if fields["months"].any():
        raise DataTypeError(f"column {name!r} has intervals of months, which have no fixed length")
    values = fields["days"].astype("m8[D]") + fields["nanoseconds"].astype("m8[us]")
    return RawColumn("duration", values, missing)


def typed_column(array: pa.Array, name: str) -> RawColumn:
    kind = array.type
    if pa.types.is_interval(kind):
        return _convert_intervals(array, name)
    if pa.types.is_nested(kind):
        raise DataTypeError(f"column {name!r} has the type {kind}, which cannot be used")
    if pa.types.is_decimal(kind):
        # By way of text, the float is the one nearest to the decimal.
        exact = kind.scale == 0 and kind.precision <= 18
        array = array.cast(pa.int64()) if exact else array.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_date(kind):
        array = array.cast(pa.timestamp("s"))
    elif pa.types.is_time(kind):
        array = array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    missing = to_numpy(array.is_null()) if array.null_count else None
    if pa.types.is_primitive(array.type):
        values = to_numpy(array)
        if missing is not None:
            values = np.where(missing, np.zeros((), values.dtype), values)
        return RawColumn(_KINDS.get(values.dtype.kind, "number"), values, missing)
    positions, distinct = factorize(array)
    return RawColumn("category", positions, levels=list(map(plain_level, distinct.to_pylist())))
