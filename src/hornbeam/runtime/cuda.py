"""NVIDIA GPUs: choosing a card, moving arrays, and launching kernels.

Numba compiles the kernels. CuPy, as ``xp``, owns the card, its memory and the launches, so all
work is ordered on one stream. With ``NUMBA_ENABLE_CUDASIM=1`` both are simulated instead.
Import this module only once a GPU has been asked for.
"""

import contextlib
import functools
import importlib
import importlib.util
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numba
import numpy as np

from hornbeam.errors import DeviceError
from hornbeam.runtime.arrays import Array, starts_of
from hornbeam.runtime.cuda_compiler import compile_binary, compile_ptx, entry_name, import_cuda
from hornbeam.runtime.struct import Struct

SIMULATED = bool(numba.config.ENABLE_CUDASIM)
BLOCK = 4 if SIMULATED else 256
_BLOCKS_A_PROCESSOR = 2 if SIMULATED else 8
_MOST_BLOCKS = (2**31 - 1, 2**16 - 1, 2**16 - 1)

Extent = int | tuple[int, ...]


def _require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise DeviceError(
            f"a GPU needs the package {package}: in Hornbeam's folder, run pip install '.[cuda12]' "
            "or '.[cuda13]', whichever matches the CUDA version that nvidia-smi shows"
        )


class _CuPy:
    """CuPy, imported at first use, so that kernels can be compiled where it is absent."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        _require("cupy")
        found = self.__dict__[name] = getattr(importlib.import_module("cupy"), name)
        return found


_require("numba_cuda")
cuda: Any = import_cuda()
xp: Any = _CuPy()
if SIMULATED:
    from hornbeam.runtime.simulator import cupy_stand_in, threads

    cuda, xp = threads.cuda, cupy_stand_in.xp


def count_cards() -> int:
    """How many GPUs this process sees. Having none is an error."""
    runtime = xp.cuda.runtime
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        raise DeviceError(f"no NVIDIA GPU can be used ({error}): set device='cpu'") from None


def current_card() -> int:
    return int(xp.cuda.runtime.getDevice())


@contextlib.contextmanager
def on_card(device: str) -> Iterator[None]:
    """Work on ``cuda:N``, or for plain ``cuda`` on this thread's current card."""
    count, number = count_cards(), device.partition(":")[2]
    card = int(number) if number else current_card()
    if card >= count:
        raise DeviceError(f"there is no {device}: the last GPU here is cuda:{count - 1}")
    try:
        # A stream that the caller chose would be this thread's alone, and others share the arrays.
        with xp.cuda.Device(card), xp.cuda.Stream.null:
            yield
    except xp.cuda.memory.OutOfMemoryError as error:
        raise DeviceError(
            f"cuda:{card} has too little memory ({error}): use fewer rows, or device='cpu'"
        ) from None


@functools.cache
def _processors(card: int) -> int:
    return int(xp.cuda.Device(card).attributes["MultiProcessorCount"])


def blocks_for(count: int) -> int:
    """Blocks of `BLOCK` threads for a grid-stride loop over ``count`` items."""
    return max(1, min(-(-int(count) // BLOCK), _BLOCKS_A_PROCESSOR * _processors(current_card())))


def copy_to_device(destination: Any, array: Array) -> None:
    """Overwrite a contiguous device array. ``array`` may be changed as soon as this returns."""
    if array.shape != destination.shape or array.dtype != destination.dtype:
        raise TypeError(
            f"cannot copy {array.dtype} {array.shape} to {destination.dtype} {destination.shape}"
        )
    if array.size:
        destination.set(np.ascontiguousarray(array).reshape(array.shape))


def to_device(array: Any) -> Any:
    """A host array, of records too, in C order on the card. What is so already is not copied."""
    if isinstance(array, xp.ndarray):
        return array if array.flags.c_contiguous else array.copy("C")
    copy = xp.empty(array.shape, array.dtype)
    copy_to_device(copy, array)
    return copy


def to_host(array: Any) -> Array:
    """A C-ordered copy, made once all earlier launches have finished."""
    return array.get()


def _family(struct: Struct) -> list[Struct]:
    """A struct and all that it holds, parents first."""
    family = [struct]
    for member in family:
        family += [value for value in vars(member).values() if isinstance(value, Struct)]
    return family


def _check_array(array: Any, name: str, card: int) -> None:
    if isinstance(array, np.ndarray):
        raise TypeError(f"{name} is a host array, which a GPU cannot read")
    if array.size and array.device.id != card:
        raise TypeError(f"{name} is on cuda:{array.device.id}, but the launch is on cuda:{card}")
    if array.size and array.data.ptr % array.dtype.alignment:
        raise TypeError(f"{name} does not start on a multiple of {array.dtype.alignment} bytes")


class _Image:
    """The words of a struct and those it holds, end to end on a card, pointing at one another.

    It serves until a field that is not a number changes. It must not refer to the struct itself.
    """

    def __init__(self, struct: Struct, card: int) -> None:
        family = _family(struct)
        self.card, self._parts, self._sent = card, [member._words.data for member in family], b""
        starts = dict(zip(family, starts_of([len(part) for part in self._parts]), strict=False))
        words = np.concatenate(self._parts)
        self._on_card = xp.empty(words.shape, np.int64)
        self.address = np.int64(self._on_card.data.ptr)
        self._linked, self._is_number = words.copy(), np.zeros(len(words), bool)
        for member, start in starts.items():
            for name, (word, kind) in member.numba_type.fields.items():
                value = vars(member).get(name)
                self._is_number[start + word] = isinstance(kind, numba.types.Number)
                if isinstance(value, Struct):
                    self._linked[start + word] = self.address + 8 * starts[value]
                elif value is not None:
                    _check_array(value, f"{type(member).__name__}.{name}", card)
        self._skeleton = words[~self._is_number].tobytes()

    def refresh(self) -> bool:
        """Upload the words, in one copy, if any has changed. False if a new image is needed."""
        current = b"".join(self._parts)
        if current != self._sent:
            words = np.frombuffer(current, np.int64)
            if words[~self._is_number].tobytes() != self._skeleton:
                return False
            self._on_card.set(np.where(self._is_number, words, self._linked))
            self._sent = current
        return True


_images: weakref.WeakKeyDictionary[Struct, _Image] = weakref.WeakKeyDictionary()


def _dimensions(extent: Extent) -> tuple[int, ...]:
    return tuple(map(int, extent)) if isinstance(extent, tuple) else (int(extent),)


class DeviceKernel:
    """A GPU kernel whose one argument is the `Struct` subclass named in its annotation.

    It may read that struct's numbers, and read and write its arrays.
    """

    defined: ClassVar[list["DeviceKernel"]] = []

    def __init__(self, function: Callable[[Any], None], bounds: tuple[int, ...] = (256,)) -> None:
        self.function, self._bounds = function, bounds
        self._state = next(iter(function.__annotations__.values()))
        self._loaded: dict[int, Any] = {}
        self.defined.append(self)

    @classmethod
    def bounded(cls, threads: int, blocks: int) -> Callable[[Any], "DeviceKernel"]:
        """For more than 256 threads a block, or so few registers that ``blocks`` run together."""
        return functools.partial(cls, bounds=(threads, blocks))

    def ptx(self, capability: tuple[int, int] = (7, 5)) -> str:
        """Needs no GPU, but does not work on the simulator."""
        return compile_ptx(self.function, self._state, self._bounds, capability)

    def _load(self, card: int) -> Any:
        if SIMULATED:
            return functools.partial(threads.run_grid, self.function, self._state)
        capability = divmod(int(xp.cuda.Device(card).compute_capability), 10)
        module = xp.cuda.Module()
        module.load(compile_binary(self.function, self._state, self._bounds, capability))
        return module.get_function(entry_name(self.function))

    def launch(self, state: Struct, blocks: Extent, threads: Extent = BLOCK) -> None:
        """Queue the kernel on the current card. A grid without blocks does nothing."""
        grid, block, name = _dimensions(blocks), _dimensions(threads), self.function.__name__
        if type(state) is not self._state:
            raise TypeError(f"{name} takes a {self._state.__name__}, not a {type(state).__name__}")
        if not 0 < math.prod(block) <= self._bounds[0] or any(map(int.__gt__, grid, _MOST_BLOCKS)):
            raise ValueError(f"{name} cannot run as {grid} blocks of {block} threads")
        if min(grid) <= 0:
            return
        card = current_card()
        if card not in self._loaded:
            self._loaded[card] = self._load(card)
        image = _images.get(state)
        while image is None or image.card != card or not image.refresh():
            image = _images[state] = _Image(state, card)
        self._loaded[card](grid, block, (image.address,))
