"""Writes a model in a format that other software can run."""

import importlib
import inspect
import os
from pathlib import Path
from typing import Any

from hornbeam.errors import ParameterError
from hornbeam.formats.files import write_file
from hornbeam.model.scoring import Scorer

FORMATS = {".onnx": "onnx", ".txt": "lightgbm", ".json": "xgboost", ".sql": "sql"}


def choose_format(path: str | os.PathLike[str], format: str | None) -> str:
    """``format`` if it is given, and otherwise that of the suffix."""
    chosen = format or FORMATS.get(Path(path).suffix.lower())
    if chosen is None or chosen not in FORMATS.values():
        known = ", ".join(f"{name!r} ({suffix})" for suffix, name in FORMATS.items())
        raise ParameterError(f"format must be one of {known}, not {format or os.fspath(path)!r}")
    return chosen


def export_model(
    model: Scorer, path: str | os.PathLike[str], format: str | None = None, **options: Any
) -> None:
    """``options`` are those of the format's writer."""
    chosen = choose_format(path, format)
    # Imported only now, as ONNX is an extra.
    write = getattr(importlib.import_module(f"hornbeam.formats.{chosen}_writer"), f"write_{chosen}")
    _, *accepted = inspect.signature(write).parameters
    if unknown := [name for name in options if name not in accepted]:
        raise ParameterError(f"format {chosen!r} has the options {accepted}, not {unknown[0]!r}")
    write_file(path, write(model, **options))
