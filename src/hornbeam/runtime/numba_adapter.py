"""The private Numba API behind `jit` and the compile cache.

``tests/test_numba_adapter.py`` is its contract: run it first after upgrading Numba.
"""

import itertools
import os
import pickle
from collections.abc import Callable
from typing import Any

import llvmlite
import numba
from llvmlite import ir
from numba.core import bytecode, caching, compiler, serialize, types
from numba.core.ccallback import CFunc
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys
from numba.core.typing.templates import Signature
from numba.extending import _Intrinsic

# The attributes of ``numba.config`` that change machine code. `describe_cpu` covers the CPU's.
CODEGEN_SETTINGS = (
    "BOUNDSCHECK",
    "DEBUGINFO_DEFAULT",
    "DEBUG_JIT",
    "DEBUG_NRT",
    "DISABLE_INTEL_SVML",
    "ENABLE_AVX",
    "ENABLE_PROFILING",
    "EXTEND_VARIABLE_LIFETIMES",
    "JIT_COVERAGE",
    "LLVM_REFPRUNE_FLAGS",
    "LLVM_REFPRUNE_PASS",
    "LOOP_VECTORIZE",
    "NRT_STATS",
    "OPT",
    "SLP_VECTORIZE",
    "USING_SVML",
)

# Prefixes of the symbols that Numba's runtime resolves: the allocator's, and recursive calls.
_RUNTIME_SYMBOLS = (b"NRT_", b"nrt_", b".numba.unresolved")


class OverloadCache(caching.NullCache):
    """The base class of a cache. A subclass overrides ``load_overload`` and ``save_overload``."""


def describe_compiler() -> str:
    """Return the compiler's versions and the current values of `CODEGEN_SETTINGS`."""
    settings = [getattr(numba.config, name) for name in CODEGEN_SETTINGS]
    llvm_version = llvmlite.binding.llvm_version_info
    return f"{numba.__version__} {llvmlite.__version__} {llvm_version} {settings}"


def describe_cpu(context: Any) -> tuple[str, str, str]:
    """Return the target triple, CPU name and CPU features that ``context`` compiles for."""
    return context.codegen().magic_tuple()


def is_type(value: Any) -> bool:
    """Test for a Numba type. ``isinstance`` would query each of the abstract class's subclasses."""
    return types.Type in type(value).__mro__


def get_components(value: Any) -> tuple[Any, ...] | None:
    """Return the values that define one of Numba's objects, or None for any other ``value``."""
    if isinstance(value, _Intrinsic):
        return value._defn, value._prefer_literal
    if isinstance(value, Dispatcher):
        return value.py_func, value.targetoptions, value.locals
    if isinstance(value, ir.Type):
        return (str(value),)
    if isinstance(value, Signature):
        return value.return_type, value.args
    if is_type(value):
        # The name of a `StructType` does not include its fields.
        return value.name, value.key, getattr(value, "fields", None)
    return None


def serialize_result(result: Any) -> bytes | None:
    """Serialize a compile result, or return None if it embeds addresses of this process."""
    if result.library.has_dynamic_globals:
        return None
    return serialize.dumps(result._reduce())


def deserialize_result(payload: bytes, context: Any) -> Any:
    """Load the machine code in ``payload``, which must be trusted, into ``context``."""
    # Numba's own cache calls ``context.refresh()``, which imports the whole compiler and compiles
    # the runtime. Only code that links against the runtime needs the latter.
    if any(symbol in payload for symbol in _RUNTIME_SYMBOLS):
        rtsys.initialize(context)
    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))


def randomize_symbol_names() -> None:
    """Make the symbols of the following compilations unique among all processes.

    A symbol is a function's name, argument types and a counter that starts at 1 in each process.
    Two closures compiled by different processes could share one, and then run each other's code.
    """
    bytecode.FunctionIdentity._unique_ids = itertools.count(int.from_bytes(os.urandom(7)))


def set_cache(dispatcher: Any, cache: OverloadCache) -> None:
    dispatcher._cache = cache


def compile_callback(
    function: Callable[..., Any], signature: Any, options: dict[str, Any], cache: OverloadCache
) -> Any:
    """Load or compile a C function. Its ``address`` is valid while the result is referenced."""
    callback = CFunc(function, (signature.args, signature.return_type), {}, dict(options))
    set_cache(callback, cache)
    callback.compile()
    return callback
