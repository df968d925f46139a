"""Multiply and add in one instruction, where the last bit may differ between machines."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def multiply_add(typing: Any, first: Any, second: Any, third: Any) -> Any:
    """``first * second + third``, for three vectors of the same float type."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        name = f"llvm.fmuladd.v{first.lanes}f{first.dtype.bitwidth}"
        signature = ir.FunctionType(kind, [kind] * 3)
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, name), arguments
        )

    return first(first, first, first), emit
