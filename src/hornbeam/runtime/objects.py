"""Reads the numbers in a list or a dict through Python's C interface, with no loop in Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types

from hornbeam.runtime.arrays import Floats2D, Integers
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.lanes import stack_array
from hornbeam.runtime.memory import item, read_address, set_item

NUMBER_TYPES = (float, int, bool, np.float64, np.float32, np.int64, np.int32, np.int16, np.int8)

# An object is passed as its ``id``, which is its address. Its header ends with its type.
_OBJECT, _TYPE_OFFSET = types.intp, object.__basicsize__ - 8
_dict_item = types.ExternalFunction("PyDict_GetItem", _OBJECT(_OBJECT, _OBJECT))
_next_entry = types.ExternalFunction("PyDict_Next", types.intc(_OBJECT, *[types.intp] * 3))
_compare = types.ExternalFunction(
    "PyObject_RichCompareBool", types.intc(_OBJECT, _OBJECT, types.intc)
)
_list_item = types.ExternalFunction("PyList_GetItem", _OBJECT(_OBJECT, types.intp))
_from_float = types.ExternalFunction("PyFloat_AsDouble", types.float64(_OBJECT))
_from_int = types.ExternalFunction("PyLong_AsDouble", types.float64(_OBJECT))
_has_error = types.ExternalFunction("PyErr_Occurred", _OBJECT())
_clear_error = types.ExternalFunction("PyErr_Clear", types.void())

_EQUALS = 2
_TYPE_IDS = np.array([id(kind) for kind in (type(None), int, *NUMBER_TYPES)], np.int64)
_NO_KEYS = np.empty(0, np.int64)


@helper
def _type_of(thing: int) -> int:
    return read_address(thing + _TYPE_OFFSET, np.int64)


@helper
def _next_has_key(cells: int, key: int, cursor: Integers) -> bool:
    """Move ``cursor``, which is a position, a key and a value, to a dict's next entry."""
    address = np.int64(cursor.ctypes.data)
    if not _next_entry(cells, address, address + 8, address + 16):
        return False
    # Comparing two strings, or two integers, can neither fail nor run a user's code.
    found = item(cursor, 1)
    return _type_of(found) == _type_of(key) and _compare(found, key, _EQUALS) == 1


@kernel
def _read(cells: int, keys: Integers, count: int, type_ids: Integers, out: Floats2D) -> bool:
    # A dict most often has our keys in our order, and walking it is quicker than looking them up.
    cursor, is_in_order = stack_array(3, np.int64), True
    set_item(cursor, 0, 0)
    for at in range(count):
        if len(keys):
            is_in_order = is_in_order and _next_has_key(cells, item(keys, at), cursor)
            cell = item(cursor, 2) if is_in_order else _dict_item(cells, item(keys, at))
        else:
            cell = _list_item(cells, at)
        if not cell:
            return False
        kind, index = _type_of(cell), 0
        while kind != item(type_ids, index):
            index += 1
            if index == len(type_ids):
                return False
        value = np.nan if index == 0 else _from_int(cell) if index == 1 else _from_float(cell)
        if value == -1 and _has_error():
            _clear_error()
            return False
        set_item(out, at, value)
    return True


# Python's objects may be read only while holding the GIL.
_read.targetoptions["nogil"] = False  # type: ignore[attr-defined]


def read_list(cells: list[Any], out: Floats2D) -> bool:
    """Fill the front of ``out``, unless a cell is neither None nor one of `NUMBER_TYPES`."""
    return _read(id(cells), _NO_KEYS, len(cells), _TYPE_IDS, out)


class DictReader:
    def __init__(self, keys: Sequence[str | int]) -> None:
        # The tuple keeps the keys alive.
        self._keys, self._ids = tuple(keys), np.array([id(key) for key in keys], np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        return DictReader, (self._keys,)

    def read(self, cells: dict[Any, Any], out: Floats2D) -> bool:
        """`read_list` of the keys' values. It fails too if a key is absent."""
        return _read(id(cells), self._ids, len(self._keys), _TYPE_IDS, out)
