"""Reads one column: a series of any library, an array or a list."""

import functools
import sys
import weakref
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from hornbeam.data.device_arrays import DeviceMatrix, detached, is_on_device
from hornbeam.data.raw import (
    FEW_CELLS,
    TIME_TYPES,
    Levels,
    Name,
    RawColumn,
    as_numbers,
    category_of,
    convert_times,
    is_missing,
    plain_level,
)
from hornbeam.errors import DataError, DataTypeError
from hornbeam.runtime.arrays import Array

# By the identity of a pandas index, while it lives. Slices of a frame share that index.
_PANDAS_LEVELS: dict[int, Levels] = {}


def is_dask(value: Any) -> bool:
    from_dask = type(value).__module__.startswith("dask.")
    return from_dask and bool(sys.modules["dask"].is_dask_collection(value))


def as_array(values: Any, name: str) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        return values
    if is_on_device(values):
        return DeviceMatrix(values, name).fetch()
    if is_dask(values):  # NumPy would pull all of it into this process
        raise DataTypeError(
            f"{name} is a Dask collection: use hornbeam.dask, or an estimator with X in Dask too, "
            "or call its compute() first"
        )
    try:
        array = np.asarray(detached(values))
    except ValueError as error:
        raise DataError(f"{name} is not rectangular: {error}") from None
    # NumPy would turn the numbers in a list that also holds text into text.
    mixed = array.dtype.kind == "U" and not isinstance(values, np.ndarray)
    return np.array(values, object) if mixed else array


def read_vector(values: Any, name: Name) -> RawColumn:
    """One column, given as a series, an array or a list."""
    if nw.dependencies.is_into_series(values):
        return read_series(values, name)
    array = as_array(values, str(name))
    if array.ndim != 1:
        raise DataError(f"{name} must hold one value a row, but has shape {array.shape}")
    return read_array(array, name)


def read_array(values: Array, name: Name) -> RawColumn:
    missing = None
    if isinstance(values, np.ma.MaskedArray):
        values, missing = values.data, np.ma.getmaskarray(values)
    letter = values.dtype.kind
    if letter in "biuf":
        return RawColumn("number", values, missing)
    if letter in "Mm":
        missing = np.isnat(values) if missing is None else missing | np.isnat(values)
        return RawColumn("datetime" if letter == "M" else "duration", values, missing)
    if letter not in "OUST":
        raise DataTypeError(f"column {name!r} has type {values.dtype}, which cannot be used")
    codes, levels = _factorize_objects(values.tolist(), name)
    if missing is not None:
        codes[missing] = -1
    return _from_objects(codes, levels, name)


def read_series(native: Any, name: Name) -> RawColumn:
    if nw.dependencies.is_pandas_series(native):
        # The commonest pandas columns need none of Narwhals' work, which dwarfs a small batch.
        dtype = native.dtype
        if isinstance(dtype, np.dtype) and dtype.kind != "O":
            return read_array(native.to_numpy(), name)
        if isinstance(dtype, np.dtype):
            return _from_objects(*_factorize(native, name), name)
        if dtype.name == "category":
            levels = _pandas_levels(dtype.categories)
            order = functools.partial(_list_levels, levels) if dtype.ordered else None
            return RawColumn(
                "category", native.array.codes, None, levels, levels.times, True, order
            )
        if dtype.type is str:
            return category_of(*_factorize(native, name))
        if dtype.name.startswith("period["):
            codes, periods = native.factorize()
            texts, starts = list(map(str, periods)), periods.to_timestamp().to_numpy()
            return RawColumn("category", codes, None, texts, starts)
        if dtype.name.startswith("dictionary<"):
            column = category_of(*_factorize(native, name), is_declared=True)
            return _with_arrow_order(column, native.array.__arrow_array__())
    if nw.dependencies.is_polars_series(native) and native.dtype.is_float():
        return RawColumn("number", native.to_numpy())
    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    if dtype == nw.String:
        return category_of(*_factorize(native, name))
    if dtype in (nw.Categorical, nw.Enum):
        return _read_categorical(native, name)
    if dtype.is_integer() and dtype in (nw.Int128, nw.UInt128):
        series = _narrow_integers(series, name)
    if dtype.is_float():
        return RawColumn("number", series.to_numpy())
    if dtype.is_integer() or dtype == nw.Boolean:
        if not series.null_count():
            return RawColumn("number", series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return RawColumn("number", filled.to_numpy(), series.is_null().to_numpy())
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (nw.Datetime, nw.Duration, nw.Date):
        return read_array(series.to_numpy(), name)
    if (extension := _read_pandas_extension(native, name)) is not None:
        return extension
    if dtype.is_nested():
        raise _unusable_cell(name)
    return read_array(np.fromiter(series.to_list(), object, len(series)), name)


def _list_levels(levels: Levels) -> RawColumn:
    return RawColumn("category", np.arange(len(levels)), None, levels, levels.times)


def _read_polars_order(dtype: Any) -> RawColumn:
    return category_of(np.arange(len(dtype.categories)), dtype.categories.to_list())


def _read_arrow_order(dictionary: Any) -> RawColumn:
    values = dictionary.to_pandas() if _is_pandas_extension(dictionary.type) else dictionary
    return category_of(np.arange(len(values)), values.tolist())


def _with_arrow_order(column: RawColumn, array: Any) -> RawColumn:
    """Chunks whose dictionaries differ declare no common order."""
    if not (array.type.ordered and array.num_chunks):
        return column
    first, *others = (chunk.dictionary for chunk in array.chunks)
    if not all(map(first.equals, others)):
        return column
    return replace(column, read_order=functools.partial(_read_arrow_order, first))


def _read_categorical(native: Any, name: Name) -> RawColumn:
    """A Polars categorical or enum, or an Arrow dictionary."""
    if nw.dependencies.is_polars_series(native):
        column = category_of(*_factorize(native, name), is_declared=True)
        if not isinstance(native.dtype, sys.modules["polars"].Enum):
            return column
        return replace(column, read_order=functools.partial(_read_polars_order, native.dtype))
    if _is_pandas_extension(value_type := native.type.value_type):
        chunks = [chunk.dictionary_decode() for chunk in native.chunks]
        decoded = sys.modules["pyarrow"].chunked_array(chunks, value_type)
        column = replace(read_series(decoded, name), is_declared=True)
    else:
        column = category_of(*_factorize(native, name), is_declared=True)
    return _with_arrow_order(column, native)


def _is_pandas_extension(arrow_type: Any) -> bool:
    return getattr(arrow_type, "extension_name", None) in ("pandas.period", "pandas.interval")


def _read_pandas_extension(native: Any, name: Name) -> RawColumn | None:
    """Periods or intervals that pandas converted to Arrow or Polars. None for any other type."""
    if nw.dependencies.is_polars_series(native) and hasattr(native.dtype, "ext_name"):
        native = native.to_frame().to_arrow().column(0)
    if not _is_pandas_extension(getattr(native, "type", None)):
        return None
    # pandas would turn a null into an interval if the edges are integers.
    present = native.drop_null().to_pandas()
    codes = np.full(len(native), -1)
    codes[native.is_valid().to_numpy()], distinct = present.factorize()
    column = category_of(codes, distinct.tolist())
    # Models of format version 1 took these as what Arrow stores: an integer, or two edges.
    if native.type.extension_name == "pandas.period":
        return replace(column, levels=distinct.asi8.tolist())
    edges = zip(distinct.left.tolist(), distinct.right.tolist(), strict=True)
    texts = [str({"left": left, "right": right}) for left, right in edges]
    return replace(column, version1_levels=texts)


def _narrow_integers(series: Any, name: Name) -> Any:
    """128-bit integers as 64-bit ones, since NumPy has none wider."""
    low, high = series.min() or 0, series.max() or 0
    if low >= -(2**63) and high < 2**63:
        return series.cast(nw.Int64)
    if low >= 0 and high < 2**64:
        return series.cast(nw.UInt64)
    raise DataTypeError(
        f"column {name!r} has type {series.dtype} with values from {low} to {high}, which do not "
        "fit in 64 bits: cast it to String if it holds ids, or else to Float64"
    )


def _pandas_levels(categories: Any) -> Levels:
    levels = _PANDAS_LEVELS.get(id(categories))
    if levels is None:
        values = categories.tolist()
        levels = Levels(map(plain_level, values))
        levels.times = convert_times(values)
        _PANDAS_LEVELS[id(categories)] = levels
        weakref.finalize(categories, _PANDAS_LEVELS.pop, id(categories), None)
    return levels


def _factorize(native: Any, name: Name) -> tuple[Array, list[Any]]:
    """Codes and distinct values. Narwhals has no call for this, and each library has a fast one."""
    if len(native) <= FEW_CELLS:
        if nw.dependencies.is_pandas_series(native):
            return _factorize_objects(np.asarray(native.array).tolist(), name)
        is_arrow = nw.dependencies.is_pyarrow_chunked_array(native)
        return _factorize_objects(native.to_pylist() if is_arrow else native.to_list(), name)
    if nw.dependencies.is_pandas_series(native):
        try:
            codes, levels = native.factorize()
        except TypeError:
            raise _unusable_cell(name) from None
        return codes, levels.tolist()
    if nw.dependencies.is_polars_series(native):
        polars = sys.modules["polars"]
        levels = native.drop_nulls().unique().cast(polars.String)
        codes = native.cast(polars.Enum(levels)).to_physical().cast(polars.Int64)
        return codes.fill_null(-1).to_numpy(), levels.to_list()
    encoded = native.dictionary_encode().unify_dictionaries().combine_chunks()
    return encoded.indices.cast("int64").fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()


def _factorize_objects(cells: list[Any], name: Name) -> tuple[Array, list[Any]]:
    positions: dict[Any, int] = {}
    try:
        codes = [positions.setdefault(cell, len(positions)) for cell in cells]
    except TypeError:
        raise _unusable_cell(name) from None
    return np.array(codes, int), list(positions)


def _unusable_cell(name: Name) -> DataTypeError:
    return DataTypeError(
        f"column {name!r} holds lists or other objects: each cell of the argument must be a "
        "string, a number or a time"
    )


def _from_objects(codes: Array, levels: list[Any], name: Name) -> RawColumn:
    """Give a column of Python objects the kind of its values."""
    present = (level for level in levels if not is_missing(level))
    if all(isinstance(level, TIME_TYPES) for level in present) and (
        (times := convert_times([*levels, None])) is not None
    ):
        return read_array(times[codes], name)
    column = category_of(codes, levels)
    return column if str in map(type, column.levels) else as_numbers(column, name)
