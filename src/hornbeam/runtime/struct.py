"""Named arrays and numbers that Python and compiled code share through one pointer.

Passing dozens of arrays to a kernel costs microseconds a call and seconds of compile time.
"""

import functools
import inspect
from typing import Any, ClassVar, NoReturn, Self, get_args

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, models, register_model, unbox
from numba.np.arrayobj import populate_array

from hornbeam.runtime.arrays import Array, aligned_zeros

_WORD = ir.IntType(64)


class StructType(types.Type):
    """``fields`` maps a name to its first word and its type."""

    def __init__(self, name: str, fields: dict[str, tuple[int, Any]]) -> None:
        self.fields = fields
        super().__init__(name)


def _compiled_type(annotation: Any) -> Any:
    if annotation in (int, bool):
        return types.int64
    if annotation is float:
        return types.float64
    if isinstance(annotation, type):
        return annotation.numba_type  # type: ignore[attr-defined]
    _, dtype, dimensions = get_args(annotation)
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C")


class Struct:
    """Subclass it and annotate fields: int, bool, float, another Struct, or an array alias.

    A field that is never set is zero, or an array with no elements. The arrays are either all
    NumPy's, for the CPU, or all on a GPU, for a `DeviceKernel`. A subclass has its base's fields
    too, so helpers written for the base take it.
    """

    declared: ClassVar[dict[str, Any]] = {}
    numba_type: ClassVar[StructType]
    dtypes: ClassVar[dict[str, np.dtype[Any]]]
    _size: ClassVar[int]
    _words: Array
    _reals: Array
    _on_device = False

    def __init_subclass__(cls) -> None:
        fields, cls._size, cls.dtypes = {}, 0, {}
        cls.declared = cls.declared | inspect.get_annotations(cls)
        for name, annotation in cls.declared.items():
            kind = _compiled_type(annotation)
            fields[name] = (cls._size, kind)
            cls._size += 1 + getattr(kind, "ndim", 0)
            if isinstance(kind, types.Array):
                cls.dtypes[name] = np.dtype(get_args(annotation)[1])
            setattr(cls, name, _Field(name, *fields[name]))
        cls.numba_type = StructType(f"{cls.__module__}.{cls.__name__}", fields)
        cls._numba_type_ = cls.numba_type  # type: ignore[attr-defined]

    def __init__(self, **values: Any) -> None:
        self._occupy(aligned_zeros((self._size,), np.int64))
        self.update(**values)

    def _occupy(self, words: Array) -> None:
        self._words, self._reals = words, words.view(np.float64)
        self.__dict__.pop("address", None)

    def _leave_host(self) -> None:
        self._on_device = True
        self.__dict__.pop("address", None)

    @functools.cached_property
    def address(self) -> int:
        if self._on_device:
            raise TypeError(f"this {type(self).__name__} holds GPU arrays, which a CPU cannot read")
        return self._words.ctypes.data

    def update(self, **values: Any) -> None:
        for name, value in values.items():
            getattr(type(self), name).__set__(self, value)

    def replace(self, **values: Any) -> Self:
        """A copy with some fields changed. It shares the other arrays."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        other._occupy(self._words.copy())
        other.update(**values)
        return other

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Struct holds addresses, so it cannot be copied or pickled")

    @classmethod
    def spaced(cls, count: int) -> tuple[list[Self], int]:
        """Structs at equal steps in memory, on separate cache lines, and the step in bytes."""
        block = aligned_zeros((count, (cls._size // 16 + 1) * 16), np.int64)
        structs = [cls() for _ in block]
        for struct, words in zip(structs, block, strict=True):
            struct._occupy(words)
        return structs, block.strides[0]


class _Field:
    def __init__(self, name: str, word: int, kind: Any) -> None:
        self.name, self.word, self.kind = name, word, kind
        self.is_integer, self.is_real = kind == types.int64, kind == types.float64

    def __get__(self, struct: Struct | None, owner: type) -> Any:
        if struct is None:
            return self
        if self.is_integer:
            return struct._words.item(self.word)
        return struct._reals.item(self.word) if self.is_real else struct.__dict__[self.name]

    def __set__(self, struct: Struct, value: Any) -> None:
        if self.is_integer:
            struct._words[self.word] = value
        elif self.is_real:
            struct._reals[self.word] = value
        elif isinstance(value, Struct):
            struct.__dict__[self.name] = value
            struct._words[self.word] = value._words.ctypes.data
            if value._on_device:
                struct._leave_host()
        else:
            dtype, dimensions = struct.dtypes[self.name], self.kind.ndim
            if value.dtype != dtype or value.ndim != dimensions or not value.flags.c_contiguous:
                raise TypeError(f"{self.name} must be a contiguous {dimensions}-d array of {dtype}")
            struct.__dict__[self.name] = value
            if isinstance(value, np.ndarray):
                address = value.ctypes.data
            else:
                address = value.data.ptr
                struct._leave_host()
            struct._words[self.word : self.word + 1 + dimensions] = address, *value.shape


@register_model(StructType)
class StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: StructType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        return types.int64 if name == "address" else struct.fields.get(name, (0, None))[1]


@unbox(StructType)
def _unbox(kind: StructType, struct: Any, api: Any) -> NativeValue:
    address = api.pyapi.object_getattr_string(struct, "address")
    builder, refused = api.builder, cgutils.is_null(api.builder, address)
    word = cgutils.alloca_once_value(builder, _WORD(0))
    with builder.if_then(builder.not_(refused)):
        builder.store(api.pyapi.long_as_longlong(address), word)
        api.pyapi.decref(address)
    return NativeValue(builder.inttoptr(builder.load(word), _WORD.as_pointer()), refused)


def view_of(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    """Emit a C-ordered array at an integer or a pointer. Something else keeps it alive."""
    item = context.get_data_type(kind.dtype)
    strides = [_WORD(context.get_abi_sizeof(item))]
    for extent in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], extent))
    array = context.make_array(kind)(context, builder)
    convert = builder.inttoptr if address.type == _WORD else builder.bitcast
    data = convert(address, item.as_pointer())
    populate_array(array, data, shape, strides, strides[-1], meminfo=None)
    return array._getvalue()


@lower_getattr_generic(StructType)
def _get(context: Any, builder: Any, struct: StructType, pointer: Any, name: str) -> Any:
    if name == "address":
        return builder.ptrtoint(pointer, _WORD)
    word, kind = struct.fields[name]
    first, *shape = (
        builder.load(builder.gep(pointer, [_WORD(word + step)]))
        for step in range(1 + getattr(kind, "ndim", 0))
    )
    if isinstance(kind, types.Array):
        return view_of(context, builder, kind, first, shape)
    if isinstance(kind, StructType):
        return builder.inttoptr(first, _WORD.as_pointer())
    return builder.bitcast(first, context.get_value_type(kind))


@lower_setattr_generic(StructType)
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    word, kind = signature.args[0].fields[name]
    value = context.cast(builder, arguments[1], signature.args[1], kind)
    builder.store(builder.bitcast(value, _WORD), builder.gep(arguments[0], [_WORD(word)]))
