"""Writes a model's document in XGBoost's two encodings."""

import json
import struct
from typing import Any

import numpy as np

# The least number that float32 rounds to infinity.
_OVERFLOW = 2.0**128 - 2.0**103


def as_json(document: Any) -> bytes:
    # XGBoost does not decode \u escapes.
    return json.dumps(
        document, ensure_ascii=False, separators=(",", ":"), default=np.ndarray.tolist
    ).encode()


def _text(text: str) -> bytes:
    encoded = text.encode()
    return as_ubjson(len(encoded)) + encoded


def as_ubjson(value: Any) -> bytes:
    """Universal Binary JSON. Floats become float32, which is all that XGBoost reads."""
    if isinstance(value, int):
        return struct.pack(">cq", b"L", value)
    if isinstance(value, float):
        return struct.pack(">cf", b"d", value if abs(value) < _OVERFLOW else value * np.inf)
    if isinstance(value, str):
        return b"S" + _text(value)
    if isinstance(value, dict):
        return b"{" + b"".join(_text(key) + as_ubjson(each) for key, each in value.items()) + b"}"
    items = value.tolist() if isinstance(value, np.ndarray) else value
    return b"[#" + as_ubjson(len(items)) + b"".join(map(as_ubjson, items))
