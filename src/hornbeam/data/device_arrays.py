"""A user's arrays that are already on a GPU: CuPy's, PyTorch's, and others that share memory."""

from typing import Any

import numpy as np

from hornbeam.errors import DataTypeError
from hornbeam.runtime.arrays import Array

# DLPack's codes for a card's own memory, and for memory that CUDA manages.
_CUDA_MEMORY = (2, 13)


def detached(values: Any) -> Any:
    """PyTorch shares no tensor that is part of a gradient computation."""
    return values.detach() if getattr(values, "requires_grad", False) is True else values


def is_on_device(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return False
    if hasattr(values, "__dlpack_device__"):
        return values.__dlpack_device__()[0] in _CUDA_MEMORY
    return hasattr(values, "__cuda_array_interface__")


class DeviceMatrix:
    """``array`` is a CuPy view of the user's memory, on whichever card that is.

    Its work is finished before each call returns, since the next may come from another thread.
    """

    def __init__(self, values: Any, name: str = "X") -> None:
        from hornbeam.runtime.cuda import xp

        try:
            if isinstance(values, xp.ndarray):
                self.array = values
            elif hasattr(values, "__dlpack_device__"):
                with xp.cuda.Device(values.__dlpack_device__()[1]):
                    self.array = xp.from_dlpack(detached(values))
            else:
                self.array = xp.asarray(values)
        except (BufferError, TypeError, ValueError) as error:
            raise DataTypeError(f"{name} is on a GPU, but cannot be read there: {error}") from None
        self.array.device.synchronize()

    def card(self) -> Any:
        """A context in which the array's own card is the current one."""
        return type(self.array.device)(self.array.device.id)

    def take(self, rows: Array | slice) -> "DeviceMatrix":
        with self.card():
            return DeviceMatrix(self.array[rows])

    def fetch(self, index: Any = ...) -> Array:
        """A copy in host memory."""
        with self.card():
            return self.array[index].get()

    @property
    def fits_floats(self) -> bool:
        """Whether float64 holds any value of this type exactly."""
        return self.array.dtype.kind == "f" or self.array.dtype.itemsize < 8
