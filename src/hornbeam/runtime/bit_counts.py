"""Population counts and conversions of `vectors`, for compiled code."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from hornbeam.runtime.vectors import Vector


def _call_intrinsic(builder: Any, name: str, result_type: Any, vector: Any) -> Any:
    suffix = f"v{vector.type.count}i{vector.type.element.width}"
    signature = ir.FunctionType(result_type, [vector.type])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, [vector])


@intrinsic
def count_bits(typing: Any, vector: Any) -> Any:
    """The number of set bits in each lane of an integer vector."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return _call_intrinsic(builder, "ctpop", arguments[0].type, arguments[0])

    return vector(vector), emit


@intrinsic
def sum_lanes(typing: Any, vector: Any) -> Any:
    """The sum of the lanes of an integer vector."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        element_type = arguments[0].type.element
        return _call_intrinsic(builder, "vector.reduce.add", element_type, arguments[0])

    return vector.dtype(vector), emit


@intrinsic
def convert_to_floats(typing: Any, vector: Any) -> Any:
    """The lanes of an integer vector, read as signed, in float64."""
    result_type = Vector(types.float64, vector.lanes)

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return builder.sitofp(arguments[0], context.get_value_type(result_type))

    return result_type(vector), emit
