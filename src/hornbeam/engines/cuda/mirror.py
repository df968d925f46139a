"""Arrays of the host with twins on the device, all moved by a single copy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hornbeam.runtime.arrays import Array, starts_of
from hornbeam.runtime.cuda import copy_to_device, to_host, xp


class Mirror:
    """A copy costs the same few microseconds for one small array as for a dozen."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        starts = starts_of([-(-array.nbytes // 16) * 16 for array in arrays.values()]).tolist()
        self._staged = np.zeros(starts[-1], np.uint8)
        self._buffer = xp.zeros(starts[-1], np.uint8)
        self._spans: list[tuple[Array, slice]] = []
        self.twins: dict[str, Any] = {}
        for start, (name, array) in zip(starts, arrays.items(), strict=False):
            span = slice(start, start + array.nbytes)
            self._spans.append((array.reshape(-1).view(np.uint8), span))
            self.twins[name] = view_as(self._buffer[span], array.shape, array.dtype)

    def send(self) -> None:
        for array, span in self._spans:
            self._staged[span] = array
        copy_to_device(self._buffer, self._staged)

    def fetch(self) -> None:
        staged = to_host(self._buffer)
        for array, span in self._spans:
            array[:] = staged[span]


def view_as(memory: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    return memory.view(dtype).reshape(shape) if memory.size else xp.empty(shape, dtype)
