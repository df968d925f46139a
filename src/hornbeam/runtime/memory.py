"""Prefetching, raw addresses and atomic operations for compiled code."""

import sys
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from hornbeam.runtime.struct import view_of
from hornbeam.runtime.vectors import element_pointer

_WORD = ir.IntType(64)
_FLAG = ir.IntType(32)
_ADDRESS = ir.IntType(8).as_pointer()


def _call(builder: Any, name: str, *arguments: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching a flat index into the cache. Any index is safe."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), _ADDRESS)
        _call(builder, "llvm.prefetch.p0", pointer, _FLAG(0), _FLAG(3), _FLAG(1))

    return types.void(array, types.int64), emit


@intrinsic
def item(typing: Any, array: Any, index: Any) -> Any:
    """``array.flat[index]`` without the test for a negative index."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return builder.load(element_pointer(context, builder, array, arguments, 1))

    return array.dtype(array, types.int64), emit


@intrinsic
def set_item(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> None:
        builder.store(arguments[2], element_pointer(context, builder, array, arguments, 1))

    return types.void(array, types.int64, array.dtype), emit


@intrinsic
def part(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """``array.flat[start : start + count]`` as a view; far cheaper to compile than a slice."""
    kind = types.Array(array.dtype, 1, "C")

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        if context.enable_boundscheck:
            limit = builder.add(view.nitems, _WORD(1))
            for end in (arguments[1], builder.add(arguments[1], arguments[2])):
                cgutils.do_boundscheck(context, builder, end, limit)
        first = builder.gep(view.data, [arguments[1]])
        return view_of(context, builder, kind, first, [arguments[2]])

    return kind(array, types.int64, types.int64), emit


@intrinsic
def read_address(typing: Any, address: Any, dtype: Any) -> Any:
    """The number of NumPy type ``dtype`` at an address, which only a GPU needs aligned."""
    kind = dtype.instance_type

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], context.get_data_type(kind).as_pointer())
        return builder.load(pointer, align=None if context.strict_alignment else 1)

    return kind(types.int64, dtype), emit


@intrinsic
def read_bytes(typing: Any, array: Any, index: Any, dtype: Any) -> Any:
    """The unsigned integer of type ``dtype`` that starts at a flat index of a byte array."""
    bits = dtype.instance_type.bitwidth

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, array, arguments, bits // 8)
        value = builder.load(builder.bitcast(pointer, ir.IntType(bits).as_pointer()), align=1)
        return builder.zext(value, _WORD)

    return types.int64(array, types.int64, dtype), emit


@intrinsic
def atomic_read(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, array, arguments, 1)
        return builder.load_atomic(pointer, "acquire", 8)

    return types.int64(array, types.int64), emit


@intrinsic
def atomic_write(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> None:
        pointer = element_pointer(context, builder, array, arguments, 1)
        builder.store_atomic(arguments[2], pointer, "release", 8)

    return types.void(array, types.int64, types.int64), emit


@intrinsic
def atomic_replace(typing: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Store ``value`` if the item is still ``expected``, and say whether it was."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, array, arguments, 1)
        outcome = builder.cmpxchg(pointer, arguments[2], arguments[3], "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(array, types.int64, types.int64, types.int64), emit


@intrinsic
def yield_core(typing: Any) -> Any:
    """Let another thread run on this core, if one is waiting."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> None:
        _call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield")

    return types.void(), emit


@intrinsic
def call_task(typing: Any, task: Any, state: Any, index: Any) -> Any:
    """Call the `Task` at one address on the `Struct` at another."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_ADDRESS, _WORD])
        function = builder.inttoptr(arguments[0], kind.as_pointer())
        builder.call(function, [builder.inttoptr(arguments[1], _ADDRESS), arguments[2]])

    return types.void(types.int64, types.int64, types.int64), emit
