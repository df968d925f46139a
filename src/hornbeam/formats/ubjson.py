"""A reader for Universal Binary JSON, as XGBoost writes it. Typed arrays become NumPy arrays."""

import json
import struct
from typing import Any

import numpy as np

_NUMBERS = {
    marker.encode(): struct.Struct(">" + code)
    for marker, code in zip("iUIlLdD", "bBhiqfd", strict=True)
}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def _is_ubjson(content: bytes) -> bool:
    """An object's first key starts with the type of its length, where JSON has a quote."""
    return content[:1] == b"{" and content[1:2] in _NUMBERS


def loads(content: bytes) -> Any:
    """The document, whether it is in UBJSON or in plain JSON."""
    if not _is_ubjson(content):
        return json.loads(content)
    reader = _Reader(content)
    document = reader.value(reader.take(1))
    if reader.position < len(content):
        raise ValueError("bytes follow the end")
    return document


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.position = content, 0

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self.content):
            raise ValueError("a value runs past the end")
        return self.content[start : self.position]

    def skips(self, marker: bytes) -> bool:
        found = self.content.startswith(marker, self.position)
        self.position += found
        return found

    def number(self, marker: bytes) -> Any:
        layout = _layout(marker)
        return layout.unpack(self.take(layout.size))[0]

    def length(self) -> int:
        length = self.number(self.take(1))
        if not isinstance(length, int) or length < 0:
            raise ValueError(f"{length} is given as a length")
        return length

    def text(self) -> str:
        return self.take(self.length()).decode()

    def value(self, marker: bytes) -> Any:
        if marker == b"{":
            members = {}
            while not self.skips(b"}"):
                key = self.text()
                members[key] = self.value(self.take(1))
            return members
        if marker == b"[":
            return self.array()
        if marker == b"S":
            return self.text()
        return _CONSTANTS[marker] if marker in _CONSTANTS else self.number(marker)

    def array(self) -> Any:
        if self.skips(b"$"):
            layout = _layout(self.take(1))
            if not self.skips(b"#"):
                raise ValueError("a typed array has no length")
            return np.frombuffer(self.take(self.length() * layout.size), layout.format)
        if self.skips(b"#"):
            return [self.value(self.take(1)) for _ in range(self.length())]
        items = []
        while not self.skips(b"]"):
            items.append(self.value(self.take(1)))
        return items


def _layout(marker: bytes) -> struct.Struct:
    if marker not in _NUMBERS:
        raise ValueError(f"the marker {marker!r} is unknown")
    return _NUMBERS[marker]
