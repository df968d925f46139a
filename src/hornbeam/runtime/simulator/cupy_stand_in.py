"""CuPy's interface on NumPy's memory, with two simulated cards.

Like CuPy, it refuses to turn a device array into a host array unasked, or to mix the two kinds.
"""

import contextlib
import operator
import threading
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from hornbeam.runtime.arrays import Array

CARDS = 2
_DLPACK_CUDA = 2
_current = threading.local()


def _card() -> int:
    return getattr(_current, "card", 0)


class Device:
    def __init__(self, card: int | None = None) -> None:
        self.id = _card() if card is None else card
        self.attributes = {"MultiProcessorCount": 1}

    def __enter__(self) -> "Device":
        self._previous, _current.card = _card(), self.id
        return self

    def __exit__(self, *failure: object) -> None:
        _current.card = self._previous

    def synchronize(self) -> None:
        """Simulated work is finished when its call returns."""


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


def scribbled(array: Array) -> Array:
    """New memory on a GPU holds anything, whereas NumPy's often holds zeros."""
    array.ravel("K").view(np.uint8).fill(0xA5)
    return array


def _inward(value: Any, from_host: bool = False) -> Any:
    if isinstance(value, DeviceArray):
        if value.device.id != _card():
            raise ValueError(f"an array on cuda:{value.device.id} is used on cuda:{_card()}")
        return value._memory
    if isinstance(value, list | tuple):
        return type(value)(_inward(each, from_host) for each in value)
    if isinstance(value, np.ndarray) and not from_host:
        raise TypeError("a host array is mixed with device arrays")
    return value


def _outward(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_outward, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


class _OnDevice:
    """A function or module of NumPy's that takes and returns device arrays."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        keywords = {name: _inward(value) for name, value in keywords.items()}
        try:
            with np.errstate(all="ignore"):
                return _outward(self._original(*_inward(arguments), **keywords))
        except MemoryError as error:
            raise OutOfMemoryError(str(error)) from None

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._original, name)
        wraps = isinstance(found, ModuleType) or (callable(found) and not isinstance(found, type))
        return _OnDevice(found) if wraps else _outward(found) if name == "T" else found


class DeviceArray:
    def __init__(self, memory: Array) -> None:
        self._memory, self.device = memory, Device()
        self.data = SimpleNamespace(ptr=memory.ctypes.data)

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("a device array does not turn into a host array unasked: use get()")

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        return _OnDevice(getattr(function, method))(*operands, **keywords)

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, keywords: Any) -> Any:
        return getattr(xp, function.__name__)(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "ctypes":
            raise AttributeError(name)
        with Device(self.device.id):
            return getattr(_OnDevice(self._memory), name)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._memory.__array_interface__

    def __dlpack__(self) -> "DeviceArray":
        return self

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.device.id

    def get(self) -> Array:
        return self._memory.copy()

    def set(self, array: Array) -> None:
        if not self._memory.flags.c_contiguous or not isinstance(array, np.ndarray):
            raise RuntimeError("set() copies a host array into a contiguous device array")
        np.copyto(_inward(self), array, "no")

    def __len__(self) -> int:
        return len(self._memory)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            raise TypeError("only kernels can read the fields of records on a device")
        with Device(self.device.id):
            return _outward(self._memory[_inward(index, from_host=True)])

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(value, list | tuple):
            raise TypeError("only a number or a device array can be stored in a device array")
        _inward(self)[_inward(index, from_host=True)] = _inward(value)

    def __repr__(self) -> str:
        return f"DeviceArray({self._memory!r})"


def _method(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    call = _OnDevice(function)
    return lambda *operands: call(*operands[:: -1 if reflected else 1])


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(DeviceArray, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
    setattr(DeviceArray, f"__i{_name}__", _method(getattr(operator, f"__i{_name}__")))
    setattr(DeviceArray, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", "matmul"):
    setattr(DeviceArray, f"__{_name}__", _method(getattr(operator, _name)))
for _kind in (bool, int, float):
    setattr(DeviceArray, f"__{_kind.__name__}__", _method(_kind))


class _CuPy(_OnDevice):
    ndarray = DeviceArray
    cuda = SimpleNamespace(
        Device=Device,
        Stream=SimpleNamespace(null=contextlib.nullcontext()),
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        runtime=SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError, getDevice=_card, getDeviceCount=lambda: CARDS
        ),
    )
    empty = _OnDevice(lambda *shape, **kind: scribbled(np.empty(*shape, **kind)))
    empty_like = _OnDevice(lambda *like, **kind: scribbled(np.empty_like(*like, **kind)))

    def asarray(self, value: Any, dtype: Any = None, order: Any = None) -> DeviceArray:
        """Host data, and an array on another card, are copied."""
        if not isinstance(value, DeviceArray) and hasattr(value, "__cuda_array_interface__"):
            shared = SimpleNamespace(__array_interface__=value.__cuda_array_interface__, base=value)
            value = DeviceArray(np.asarray(shared))
        if isinstance(value, DeviceArray):
            copy = None if value.device.id == _card() else True
            return DeviceArray(np.array(value._memory, dtype, copy=copy, order=order or "K"))
        return DeviceArray(np.array(value, dtype, order=order or "K"))

    def array(self, value: Any, dtype: Any = None) -> DeviceArray:
        return self.asarray(value, dtype).copy()

    def from_dlpack(self, value: Any) -> DeviceArray:
        return value.__dlpack__()

    def asnumpy(self, array: DeviceArray) -> Array:
        return array.get()


xp = _CuPy(np)
