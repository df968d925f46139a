"""Python functions to PTX and to a card's machine code. None of it needs a GPU or a driver."""

import contextlib
import functools
import importlib
import importlib.metadata
import sys
import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import types

from hornbeam.runtime.jit import cached_binary
from hornbeam.runtime.struct import Struct, StructModel, StructType, view_of

_WORD = ir.IntType(64)
_GLOBAL_MEMORY = 1
# The attributes of ``numba.config`` that change only the GPU's machine code.
_CODEGEN_SETTINGS = ("CUDA_DEBUGINFO_DEFAULT", "CUDA_ENABLE_NRT")

Capability = tuple[int, int]


def import_cuda() -> Any:
    with warnings.catch_warnings():
        # It uses parts of NumPy that are on their way out.
        warnings.simplefilter("ignore", DeprecationWarning)
        return importlib.import_module("numba.cuda")


def _global_pointer(builder: Any, address: Any) -> Any:
    """Knowing that memory is global, the compiler picks faster loads and atomic operations."""
    from numba.cuda.cudadrv import nvrtc

    # Told so, CUDA 12.9's compiler never finishes the kernel that scans histograms.
    if nvrtc._get_nvrtc_version() < (13, 0):
        return builder.inttoptr(address, _WORD.as_pointer())
    pointer = builder.inttoptr(address, ir.PointerType(_WORD, _GLOBAL_MEMORY))
    return builder.addrspacecast(pointer, _WORD.as_pointer())


def _read_field(context: Any, builder: Any, struct: StructType, pointer: Any, name: str) -> Any:
    word, kind = struct.fields[name]
    words = _global_pointer(builder, builder.ptrtoint(pointer, _WORD))
    first, *shape = loads = [
        builder.load(builder.gep(words, [_WORD(word + step)]))
        for step in range(1 + getattr(kind, "ndim", 0))
    ]
    # No kernel writes a field, so a loop need not read it again after each store.
    for load in loads:
        load.set_metadata("invariant.load", builder.module.add_metadata([]))
    if isinstance(kind, types.Array):
        return view_of(context, builder, kind, _global_pointer(builder, first), shape)
    if isinstance(kind, StructType):
        return builder.inttoptr(first, _WORD.as_pointer())
    return builder.bitcast(first, context.get_value_type(kind))


def _write_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    raise TypeError(f"a GPU kernel cannot set the field {name}: write to an array")


@functools.cache
def _prepare_target() -> None:
    from numba.cuda.descriptor import cuda_target
    from numba.cuda.extending import lower_getattr_generic, lower_setattr_generic, register_model

    # numba-cuda 0.30 refers to this name, which NumPy 2.5 has dropped.
    vars(np).setdefault("row_stack", np.vstack)
    register_model(StructType)(StructModel)
    # The CPU's way with fields is taken over first. Of two ways, the later one wins.
    cuda_target.target_context.refresh()
    lower_getattr_generic(StructType)(_read_field)
    lower_setattr_generic(StructType)(_write_field)


@contextlib.contextmanager
def _compiling_for(capability: Capability) -> Iterator[None]:
    """Change how Numba compiles helpers, for as long as no other code can be compiled."""
    from numba.cuda import dispatcher
    from numba.cuda.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:
        _prepare_target()
        originals = dispatcher.get_current_device, dispatcher.compile_cuda
        # It would ask the driver, and open the first card to answer.
        dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
        # Only a function marked as inlined may return a view of an array.
        dispatcher.compile_cuda = lambda *arguments, **options: originals[1](
            *arguments, **options | {"inline": "always"}
        )
        try:
            yield
        finally:
            dispatcher.get_current_device, dispatcher.compile_cuda = originals


def entry_name(function: Callable[..., Any]) -> str:
    return f"hornbeam_{function.__name__}"


def compile_ptx(
    function: Callable[..., Any], state: type[Struct], bounds: tuple[int, ...], card: Capability
) -> str:
    """``bounds`` has the most threads in a block and, if given, the blocks on one processor."""
    from numba.cuda.compiler import compile_cuda, kernel_fixup
    from numba.cuda.cudadrv import nvvm

    # Fusing a multiply with an add would round differently from the CPU.
    options = {"opt": 3, "fma": False}
    with _compiling_for(card):
        compiled = compile_cuda(
            function, types.void, (state.numba_type,), nvvm_options=options, cc=card
        )
        kernel = compiled.library.get_function(compiled.fndesc.llvm_func_name)
        kernel_fixup(kernel, debug=False)
        nvvm.set_launch_bounds(kernel, bounds)
        return compiled.library.get_asm_str(card).replace(kernel.name, entry_name(function))


def assemble(ptx: str, card: Capability) -> bytes:
    """Machine code, which unlike PTX loads on a driver that is older than the toolkit."""
    from numba.cuda.cudadrv.driver import _Linker

    linker = _Linker(cc=card)
    linker.add_ptx(ptx.encode())
    return bytes(linker.complete().code)


@functools.cache
def _toolchain() -> str:
    from numba.cuda.cudadrv import nvrtc, nvvm

    numba_cuda = importlib.metadata.version("numba-cuda")
    return f"{numba_cuda} {nvvm.NVVM().get_version()} {nvrtc._get_nvrtc_version()}"


def compile_binary(
    function: Callable[..., Any], state: type[Struct], bounds: tuple[int, ...], card: Capability
) -> bytes:
    def build() -> bytes:
        return assemble(compile_ptx(function, state, bounds, card), card)

    settings = [bool(getattr(numba.config, name, False)) for name in _CODEGEN_SETTINGS]
    # This module is a dependency because it holds the compiler's options and the field access.
    target = state, bounds, card, _toolchain(), settings, sys.modules[__name__]
    return cached_binary(function, target, build)
