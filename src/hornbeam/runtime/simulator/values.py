"""A kernel's values and functions as plain Python that computes what compiled code would.

Integers are 64 bits wide and wrap around, and floats follow IEEE 754 instead of raising.
"""

import builtins
import ctypes
import functools
import math
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from hornbeam.runtime import memory, vectors
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.struct import Struct

_WIDER: dict[type, Any] = dict.fromkeys(
    (int, np.int8, np.int16, np.int32, np.uint8, np.uint16, np.uint32), np.int64
) | {float: np.float64}


def _widened(value: Any) -> Any:
    convert = _WIDER.get(type(value))
    return value if convert is None else convert(value)


def _stored(value: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(value, Record | KernelArray):
        return value._memory
    return value if dtype.itemsize == 8 else np.asarray(value).astype(dtype)


class Record:
    _memory: Any

    def __init__(self, record: np.void) -> None:
        self.__dict__["_memory"] = record

    def __getattr__(self, name: str) -> Any:
        return _widened(self._memory[name])

    def __setattr__(self, name: str, value: Any) -> None:
        self._memory[name] = _stored(value, self._memory.dtype[name])

    __getitem__, __setitem__ = __getattr__, __setattr__


class KernelArray:
    """Indexing only: a kernel cannot allocate the result of arithmetic on whole arrays."""

    def __init__(self, array: Array) -> None:
        self._memory = array
        self.shape, self.size, self.ndim = array.shape, array.size, array.ndim
        self.dtype = array.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        value = self._memory[index]
        return _WIDER.get(type(value), _unchanged)(value)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._memory[index] = _stored(value, self.dtype)

    @functools.cached_property
    def flattened(self) -> "KernelArray":
        if not self._memory.flags.c_contiguous:
            raise TypeError("a flat index needs a contiguous array")
        return KernelArray(self._memory.reshape(-1))


def _unchanged(value: Any) -> Any:
    return value


_WIDER |= {np.void: Record, np.ndarray: KernelArray}


def _memory_at(address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(
        shape
    )


class KernelStruct:
    """The fields of a `Struct`, read as a GPU would: from the words that were uploaded."""

    def __init__(self, kind: type[Struct], address: int) -> None:
        if not address:
            raise TypeError(f"a field of type {kind.__name__} was never set")
        words = _memory_at(address, (kind._size,), np.dtype(np.int64))
        self.__dict__.update(_kind=kind, _words=words)

    def __getattr__(self, name: str) -> Any:
        annotation = self._kind.declared[name]
        word, kind = self._kind.numba_type.fields[name]
        value = self._words[word]
        if name in self._kind.dtypes:
            shape = tuple(self._words[word + 1 : word + 1 + kind.ndim].tolist())
            value = KernelArray(_memory_at(int(value), shape, self._kind.dtypes[name]))
        elif annotation is float:
            value = value.view(np.float64)
        elif issubclass(annotation, Struct):
            value = KernelStruct(annotation, int(value))
        self.__dict__[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        raise TypeError(f"a GPU kernel cannot set the field {name}: write to an array")


def _within(array: KernelArray, start: int, count: int) -> int:
    if not 0 <= start <= start + count <= array.size:
        raise IndexError(f"{count} items from {start} are outside an array of {array.size}")
    return int(start)


def _item(array: KernelArray, index: int) -> Any:
    return array.flattened[_within(array, index, 1)]


def _set_item(array: KernelArray, index: int, value: Any) -> None:
    array.flattened[_within(array, index, 1)] = value


def _part(array: KernelArray, start: int, count: int) -> Any:
    return array.flattened[_within(array, start, count) : start + count]


def _read_address(address: int, dtype: Any) -> Any:
    return _widened(_memory_at(int(address), (1,), np.dtype(dtype))[0])


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    real = isinstance(chosen, float | np.float32) or isinstance(otherwise, float | np.float32)
    return (np.float64 if real else np.int64)(chosen if condition else otherwise)


def _ieee(name: str) -> Callable[..., Any]:
    """Python's function, which gives the C library's bits, or NumPy's where Python would raise."""
    exact = getattr(math, name)

    def function(*arguments: Any) -> Any:
        try:
            return _widened(exact(*arguments))
        except (ValueError, OverflowError):
            return getattr(np, name)(*arguments)

    return function


_MATH = SimpleNamespace(
    **{name: _ieee(name) if callable(value) else value for name, value in vars(math).items()}
)
_MATH.ldexp = np.ldexp

_REPLACEMENTS: dict[Any, Any] = {
    math: _MATH,
    memory.item: _item,
    memory.set_item: _set_item,
    memory.part: _part,
    memory.read_address: _read_address,
    vectors.where: _where,
    vectors.maximum: lambda first, second: _where(first > second, first, second),
    vectors.minimum: lambda first, second: _where(first < second, first, second),
    vectors.bits_of: lambda value: np.float64(value).view(np.int64),
    vectors.float_from_bits: lambda bits: np.int64(bits).view(np.float64),
}


class _Globals(dict[str, Any]):
    """A module's names, each turned into its simulated form when a kernel first uses it."""

    def __init__(self, names: dict[str, Any]) -> None:
        super().__init__(__builtins__=builtins)
        self._names = names

    def __missing__(self, name: str) -> Any:
        found = self[name] = _simulated_value(self._names[name])
        return found

    def __getattr__(self, name: str) -> Any:
        return self[name]


def _simulated_value(value: Any) -> Any:
    if isinstance(value, FunctionType):
        return simulated(value)
    if isinstance(value, ModuleType) and value.__name__.startswith("hornbeam."):
        return _Globals(vars(value))
    if isinstance(value, ModuleType | type(memory.item)):
        return _REPLACEMENTS.get(value, value)
    return value


@functools.cache
def simulated(function: FunctionType) -> Callable[..., Any]:
    """A copy of a kernel or helper that calls such copies in turn. The original is untouched."""
    cells = tuple(
        CellType(_simulated_value(cell.cell_contents)) for cell in function.__closure__ or ()
    )
    names = _Globals(function.__globals__)
    copy = FunctionType(function.__code__, names, None, function.__defaults__, cells)

    def call(*arguments: Any, **keywords: Any) -> Any:
        return copy(*map(_widened, arguments), **keywords)

    return call
