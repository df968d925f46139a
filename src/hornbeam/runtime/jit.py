"""The ways to compile a function. Each of them uses the disk cache in `compile_cache`.

Compiled code runs without the GIL and without Numba's allocator: callers pass every buffer in.
That removes reference counting from loops and about halves compile time.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.extending import register_jitable

from hornbeam.runtime import numba_adapter
from hornbeam.runtime.compile_cache.entries import announce_compilation, load_entry, save_entry
from hornbeam.runtime.compile_cache.sources import record_sources

_OPTIONS = {"error_model": "numpy", "_nrt": False}


class _DiskCache(numba_adapter.OverloadCache):
    """The cache of one function. Numba calls it for each new signature, not at import."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    def _list_dependencies(self, signature: Any, context: Any) -> tuple[Any, ...]:
        return self._function, signature, self._options, numba_adapter.describe_cpu(context)

    def load_overload(self, signature: Any, context: Any) -> Any:
        payload = load_entry(self._list_dependencies(signature, context))
        if payload is not None:
            # Unpickling can raise any exception, for example if a module has been removed.
            with contextlib.suppress(Exception):
                return numba_adapter.deserialize_result(payload, context)
        announce_compilation()
        numba_adapter.randomize_symbol_names()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        payload = numba_adapter.serialize_result(result)
        if payload is not None:
            save_entry(self._list_dependencies(signature, result.target_context), payload)


def cached_binary(
    function: Callable[..., Any], target: object, build: Callable[[], bytes]
) -> bytes:
    """Return the machine code of ``function`` for a GPU, from the cache or else from ``build``.

    ``target`` holds whatever else the result depends on: strings, numbers, classes and modules,
    or a tuple of them.
    """
    binary = load_entry((function, target))
    if binary is None:
        announce_compilation()
        binary = build()
        save_entry((function, target), binary)
    return binary


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, once for each combination of argument types."""
    record_sources(function.__module__)
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    numba_adapter.set_cache(dispatcher, _DiskCache(function, dispatcher.targetoptions))
    return cast(Function, dispatcher)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Let compiled code call a function, inlined. From Python it stays an ordinary function."""
    record_sources(function.__module__)
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def view_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """A `helper` that returns a view of an array, which Numba allows only with its allocator on."""
    record_sources(function.__module__)
    return cast(
        Function, register_jitable(forceinline=True, **(_OPTIONS | {"_nrt": True}))(function)
    )


class Task:
    """A function of ``(state, index)`` that a `Team` calls by address.

    ``state`` is the `Struct` subclass named in the first annotation. Calling by address keeps
    each task a separate unit, compiled once and only if a fit needs it.
    """

    def __init__(self, function: Callable[[Any, int], None]) -> None:
        record_sources(function.__module__)
        self._function = function

    @functools.cached_property
    def address(self) -> int:
        state = next(iter(self._function.__annotations__.values())).numba_type
        signature = numba.types.void(state, numba.types.int64)
        cache = _DiskCache(self._function, _OPTIONS)
        self._compiled = numba_adapter.compile_callback(self._function, signature, _OPTIONS, cache)
        return int(self._compiled.address)
