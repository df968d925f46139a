"""Vector conversions, scattered loads and stack buffers for compiled code."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from hornbeam.runtime.struct import view_of
from hornbeam.runtime.vectors import Vector, element_pointer

GROUP = 8
_WORD = ir.IntType(64)


@intrinsic
def resize_lanes(typing: Any, vector: Any, dtype: Any) -> Any:
    """Each integer lane cut down, or padded with zeros, to the NumPy type ``dtype``."""
    kind = Vector(dtype.instance_type, vector.lanes)

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        resize = builder.trunc if kind.dtype.bitwidth < vector.dtype.bitwidth else builder.zext
        return resize(arguments[0], context.get_value_type(kind))

    return kind(vector, dtype), emit


@intrinsic
def count_lanes(typing: Any, condition: Any) -> Any:
    """In how many of up to 64 lanes a comparison holds."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(condition.lanes))
        return builder.ctpop(builder.zext(bits, _WORD))

    return types.int64(condition), emit


@intrinsic(prefer_literal=True)
def stack_array(typing: Any, size: Any, dtype: Any) -> Any:
    """``size`` (a small constant) unset items that last until the compiled function returns."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    kind = types.Array(dtype.instance_type, 1, "C")

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        items = ir.ArrayType(context.get_data_type(kind.dtype), size.literal_value)
        with builder.goto_entry_block():
            memory = builder.alloca(items)
        memory.align = 64
        address = builder.ptrtoint(memory, _WORD)
        return view_of(context, builder, kind, address, [_WORD(size.literal_value)])

    return kind(size, dtype), emit


def _assemble(context: Any, builder: Any, kind: Vector, pointers: list[Any]) -> Any:
    """Separate loads, since gather instructions are slower than that on many processors."""
    vector = context.get_value_type(kind)(ir.Undefined)
    for lane, pointer in enumerate(pointers):
        vector = builder.insert_element(vector, builder.load(pointer, align=1), _WORD(lane))
    return vector


@intrinsic
def read_spaced(typing: Any, address: Any, stride: Any, dtype: Any) -> Any:
    """`GROUP` floats of NumPy type ``dtype`` that lie ``stride`` bytes apart, as float64."""
    stored, kind = Vector(dtype.instance_type, GROUP), Vector(types.float64, GROUP)

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        first = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())
        pointer = context.get_data_type(stored.dtype).as_pointer()
        offsets = (builder.mul(arguments[1], _WORD(lane)) for lane in range(GROUP))
        pointers = [builder.bitcast(builder.gep(first, [offset]), pointer) for offset in offsets]
        return builder.fpext(
            _assemble(context, builder, stored, pointers), context.get_value_type(kind)
        )

    return kind(types.int64, types.int64, dtype), emit


@intrinsic
def gather(typing: Any, array: Any, positions: Any, start: Any) -> Any:
    """``array.flat[positions[start : start + GROUP]]`` as a vector."""
    kind = Vector(array.dtype, GROUP)

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        first = element_pointer(context, builder, positions, arguments[1:], GROUP)
        indices = (builder.load(builder.gep(first, [_WORD(lane)])) for lane in range(GROUP))
        pointers = [
            element_pointer(context, builder, array, (arguments[0], builder.zext(index, _WORD)), 1)
            for index in indices
        ]
        return _assemble(context, builder, kind, pointers)

    return kind(array, positions, types.int64), emit
