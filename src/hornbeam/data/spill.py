"""Bytes that are written once and then only read, on disk if they may not fit in memory."""

import contextlib
import mmap
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from hornbeam.runtime.arrays import Array, Bytes


class Spill:
    """``size`` bytes in a file in ``folder``, or in memory if that is None. Use it in ``with``.

    The file is private and has no name, so the system frees it when the finished array is dropped
    or the process ends in any way, and no other file is ever touched.
    """

    def __init__(self, folder: Path | None, size: int) -> None:
        self._folder, self._size = folder, int(size)
        self._memory = np.zeros(size if folder is None else 0, np.uint8)

    def __enter__(self) -> Self:
        with self._naming_folder():
            self._file = self._folder and tempfile.TemporaryFile(buffering=0, dir=self._folder)
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    @contextlib.contextmanager
    def _naming_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"{error.strerror}, while writing {self._size:,} bytes to the cache folder"
            raise OSError(error.errno, message, str(self._folder)) from None

    def write(self, offset: int, values: Array) -> None:
        """Call it from one thread at a time."""
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        if not self._file:
            self._memory[offset : offset + len(data)] = data
            return
        # Written through a map, a full disk would kill the process.
        with self._naming_folder():
            self._file.seek(offset)
            while len(data):
                data = data[self._file.write(data.data) :]

    def finish(self) -> Bytes:
        """All the bytes, which must not be changed. Those that were never written are zero."""
        if not (self._file and self._size):
            return self._memory
        self.write(end := self._file.seek(0, 2), np.zeros(self._size - end, np.uint8))
        with self._naming_folder():
            mapped = mmap.mmap(self._file.fileno(), self._size, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, np.uint8)


def spilled(folder: Path, values: Array) -> Array:
    """A read-only copy of a vector, on disk."""
    with Spill(folder, values.nbytes) as spill:
        spill.write(0, values)
        return spill.finish().view(values.dtype)
