"""A checkpoint as checksummed bytes, and the file that keeps them."""

import contextlib
import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hornbeam.errors import ModelFileError, ParameterError
from hornbeam.formats.checks import parsing
from hornbeam.formats.files import write_file
from hornbeam.param_values import NOT_NEGATIVE

_MAGIC = b"HBRESUME"
_SEAL_SIZE = len(_MAGIC) + hashlib.sha256().digest_size
_INTERVAL = 60.0


@dataclass(frozen=True)
class Checkpoint:
    """A fit resumes from ``content``, and gives ``write`` a newer one every ``interval`` seconds.

    Workers that share a fit all need the same content, and only the first of them writes.
    """

    name: str
    interval: float
    content: bytes | None
    write: Callable[[bytes], None]


def seal(body: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(body).digest() + body


def unseal(content: bytes) -> memoryview:
    body = memoryview(content)[_SEAL_SIZE:]
    if content[:_SEAL_SIZE] != _MAGIC + hashlib.sha256(body).digest():
        raise ModelFileError("its checksum does not match: it is truncated or altered")
    return body


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Blames whatever is malformed on the checkpoint of this name."""
    try:
        with parsing("checkpoint"):
            yield
    except ModelFileError as error:
        raise ModelFileError(f"cannot resume from {name}: {error}") from None


def _seal_at(path: Path) -> bytes | None:
    if not path.exists():
        return None
    if not path.is_file():
        raise OSError(f"cannot keep a checkpoint at {path}: it is not a regular file")
    with path.open("rb+") as file:  # so that a read-only file is refused
        return file.read(_SEAL_SIZE)


class _Writer:
    """A failure only warns, since the fit is worth more than its checkpoint."""

    def __init__(self, path: Path, content: bytes | None) -> None:
        self._path, self._seals = path, {None, content and content[:_SEAL_SIZE]}

    def __call__(self, content: bytes) -> None:
        self._seals.add(content[:_SEAL_SIZE])
        try:
            if _seal_at(self._path) not in self._seals:
                raise FileExistsError("something else has written to that path")
            write_file(self._path, content)
        except OSError as error:
            warnings.warn(f"the checkpoint {self._path} was not updated: {error}", stacklevel=2)


def _content_at(path: Path) -> bytes | None:
    found = _seal_at(path)
    if found is None:
        return None
    with reading(str(path)):
        if not found.startswith(_MAGIC):
            raise ModelFileError("it is not a checkpoint, and will not be overwritten")
        unseal(content := path.read_bytes())
    return content


def open_checkpoint(path: Any, interval: Any) -> Checkpoint | None:
    """From the user's two arguments. A path that cannot be used fails here, before any work."""
    if path is None:
        if interval is not None:
            raise ParameterError("checkpoint_interval needs a checkpoint")
        return None
    if not isinstance(path, str | os.PathLike):
        raise ParameterError(f"checkpoint cannot be {path!r}: it takes the path of a file")
    try:
        seconds = _INTERVAL if interval is None else NOT_NEGATIVE.parse(interval)
    except ValueError:
        raise ParameterError(
            f"checkpoint_interval cannot be {interval!r}: it takes seconds, 0 or more"
        ) from None
    path = Path(path).resolve()
    content = _content_at(path)
    try:
        with tempfile.TemporaryFile(dir=path.parent) as trial:
            trial.write(_MAGIC)
    except OSError as error:
        raise type(error)(f"cannot keep a checkpoint at {path}: {error.strerror}") from None
    return Checkpoint(str(path), seconds, content, _Writer(path, content))
