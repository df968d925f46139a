"""Portable SIMD values for compiled code.

A vector takes Python's arithmetic, bitwise and comparison operators, with a vector or a scalar
on the other side. `where`, `maximum` and `minimum` take scalars too, so one formula serves both.
LLVM splits a vector that is wider than the machine's registers.
"""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

_LANE = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        item = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(item, kind.lanes))


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_LANE, len(lanes))(lanes))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Cast a scalar, spreading it over every lane if the target is a vector."""
    if isinstance(source, Vector) or not isinstance(target, Vector):
        return context.cast(builder, value, source, target)
    empty = context.get_value_type(target)(ir.Undefined)
    scalar = context.cast(builder, value, source, target.dtype)
    first = builder.insert_element(empty, scalar, _LANE(0))
    return _shuffle(builder, first, empty, [0] * target.lanes)


def _common(*kinds: Any) -> Any:
    vectors = [kind for kind in kinds if isinstance(kind, Vector)]
    if vectors:
        return vectors[0]
    return types.float64 if any(isinstance(kind, types.Float) for kind in kinds) else types.int64


def _compare(builder: Any, kind: Any, symbol: str, left: Any, right: Any) -> Any:
    dtype = kind.dtype if isinstance(kind, Vector) else kind
    if isinstance(dtype, types.Float):
        return builder.fcmp_ordered(symbol, left, right)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, left, right)


def _operator(functions: tuple[Any, ...], integer: str, real: str = "") -> None:
    """``integer`` and ``real`` name LLVM instructions, or ``integer`` is a comparison symbol."""
    compares = not integer[0].isalpha()

    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            kind = _common(*arguments)
            if not isinstance(kind, Vector):
                return None
            return signature(Vector(types.boolean, kind.lanes) if compares else kind, *arguments)

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        kind = _common(*call.args)
        left, right = (
            _convert(context, builder, value, source, kind)
            for value, source in zip(arguments, call.args, strict=True)
        )
        if compares:
            return _compare(builder, kind, integer, left, right)
        name = real if isinstance(kind.dtype, types.Float) else integer
        return getattr(builder, name)(left, right)

    for function in functions:
        infer_global(function)(type("Typing", (Typing,), {"key": function}))
        for scalar in (types.Number, types.Boolean):
            lower_builtin(function, Vector, scalar)(emit)
            lower_builtin(function, scalar, Vector)(emit)
        lower_builtin(function, Vector, Vector)(emit)


_operator((operator.add, operator.iadd), "add", "fadd")
_operator((operator.sub, operator.isub), "sub", "fsub")
_operator((operator.mul, operator.imul), "mul", "fmul")
_operator((operator.truediv,), "sdiv", "fdiv")
_operator((operator.and_, operator.iand), "and_")
_operator((operator.or_, operator.ior), "or_")
_operator((operator.xor,), "xor")
_operator((operator.lshift,), "shl")
_operator((operator.rshift,), "lshr")  # fills with zeros: AVX2 has no 64-bit signed shift
for _function, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _operator((getattr(operator, _function),), _symbol)


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """``chosen if condition else otherwise``, lane by lane and without a branch."""
    kind = _common(chosen, otherwise)
    if isinstance(condition, Vector) and not isinstance(kind, Vector):
        kind = Vector(kind, condition.lanes)

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        first, second = (
            _convert(context, builder, arguments[i], call.args[i], kind) for i in (1, 2)
        )
        return builder.select(arguments[0], first, second)

    return kind(condition, chosen, otherwise), emit


def _extreme(symbol: str) -> Any:
    def define(typing: Any, first: Any, second: Any) -> Any:
        kind = _common(first, second)

        def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
            left, right = (
                _convert(context, builder, arguments[i], call.args[i], kind) for i in (0, 1)
            )
            return builder.select(_compare(builder, kind, symbol, left, right), left, right)

        return kind(first, second), emit

    return intrinsic(define)


maximum = _extreme(">")
minimum = _extreme("<")


def element_pointer(context: Any, builder: Any, kind: Any, arguments: Any, count: int) -> Any:
    """Emit the address of ``count`` items, checked when bounds checks are on.

    The first two ``arguments`` are an array and a flat index."""
    view, index = context.make_array(kind)(context, builder, arguments[0]), arguments[1]
    if context.enable_boundscheck:
        for end in (index, builder.add(index, index.type(count - 1))):
            cgutils.do_boundscheck(context, builder, end, view.nitems)
    return builder.gep(view.data, [index])


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """``lanes`` (a constant) items of a contiguous array, from a flat index."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    kind = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, array, arguments, kind.lanes)
        return builder.load(
            builder.bitcast(pointer, context.get_value_type(kind).as_pointer()), align=1
        )

    return kind(array, types.int64, lanes), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> None:
        pointer = element_pointer(context, builder, array, arguments, vector.lanes)
        builder.store(
            arguments[2], builder.bitcast(pointer, arguments[2].type.as_pointer()), align=1
        )

    return types.void(array, types.int64, Vector(array.dtype, vector.lanes)), emit


@intrinsic(prefer_literal=True)
def spread(typing: Any, value: Any, lanes: Any) -> Any:
    """A scalar in every one of ``lanes`` (a constant) lanes."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    kind = Vector(types.unliteral(value), lanes.literal_value)

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return _convert(context, builder, arguments[0], value, kind)

    return kind(value, lanes), emit


@intrinsic
def pair(typing: Any, first: Any, second: Any) -> Any:
    """A vector of two scalars."""
    kind = Vector(_common(first, second), 2)

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        vector = context.get_value_type(kind)(ir.Undefined)
        for lane, value in enumerate(arguments):
            vector = builder.insert_element(vector, value, _LANE(lane))
        return vector

    return kind(kind.dtype, kind.dtype), emit


def _every_other(start: int) -> Any:
    def define(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
            return _shuffle(builder, arguments[0], arguments[0], [*range(start, vector.lanes, 2)])

        return Vector(vector.dtype, vector.lanes // 2)(vector), emit

    return intrinsic(define)


even_lanes = _every_other(0)
odd_lanes = _every_other(1)


def _reinterpret(dtype: Any) -> Any:
    def define(typing: Any, value: Any) -> Any:
        kind = Vector(dtype, value.lanes) if isinstance(value, Vector) else dtype

        def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(kind))

        return kind(value), emit

    return intrinsic(define)


bits_of = _reinterpret(types.int64)
float_from_bits = _reinterpret(types.float64)


@intrinsic
def lane_bits(typing: Any, condition: Any) -> Any:
    """A comparison of up to 64 lanes as an integer, lane 0 in the lowest bit."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(condition.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(condition), emit
