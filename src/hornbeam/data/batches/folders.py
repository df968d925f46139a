"""The files of a folder of Parquet, as Spark, Dask, pandas and databases lay them out."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hornbeam.data.ingest import matched
from hornbeam.errors import DataError

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PARQUET_NAME = re.compile(r"(?i).*\.(parquet|parq|pq|pqt)")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Part:
    """A file, and the columns that folders named like ``year=2024`` give to all its rows."""

    path: Path
    constants: dict[str, str | int | None]


def is_index(name: str) -> bool:
    """What pandas and Dask call an index that has no name. It is no feature."""
    return name.startswith(("__index_level_", "__null_dask_index__"))


def _read_magic(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4)


def _mask_numbering(path: Path) -> str:
    """Return the name without its counters and UUIDs, which vary between the parts of a table."""
    return re.sub(r"[0-9a-f]*[0-9][0-9a-f]*", "0", path.name)


def _select_parts(files: Sequence[Path]) -> list[Path]:
    """Select by content too, since some writers give no suffix.

    A damaged part has no magic number. It is selected by its name, so that reading it fails.
    """
    magics = {
        path: b"PAR1" if _PARQUET_NAME.fullmatch(path.name) else _read_magic(path) for path in files
    }
    intact = [path for path in files if magics[path] == b"PAR1"]
    patterns, suffixes = set(map(_mask_numbering, intact)), {"", *(path.suffix for path in intact)}
    return [
        path
        for path, magic in magics.items()
        if magic == b"PAR1"
        or _mask_numbering(path) in patterns
        or (b"PAR1".startswith(magic.strip(b"\0")) and path.suffix in suffixes)
    ]


def _natural_order(path: Path) -> list[Any]:
    """So that part 2 comes before part 10."""
    pieces = re.split(r"([0-9]+)", path.name)
    return [[int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], path.name]


def _files_in(folder: Path) -> Iterator[Path]:
    if (folder / "_delta_log").exists():
        raise DataError(f"{folder} is a Delta table, whose files also hold deleted rows: export it")
    for path in sorted(folder.iterdir(), key=_natural_order):
        # Hadoop marks a directory on S3 with an empty file.
        if not path.name.startswith((".", "_")) and not path.name.endswith("_$folder$"):
            yield from _files_in(path) if path.is_dir() else [path]


def find_parts(path: str | os.PathLike[str]) -> list[Part]:
    """The Parquet files at any depth of a folder, in order; or a file alone."""
    root = Path(path)
    if not root.is_dir():
        root.stat()
        return [Part(root, {})]
    files = _select_parts(list(_files_in(root)))
    if not files:
        raise DataError(f"{root} holds no Parquet files")
    constants: list[dict[str, Any]] = []
    for file in files:
        pairs = (name.split("=", 1) for name in file.relative_to(root).parent.parts if "=" in name)
        constants.append(
            {unquote(key): None if text == _NULL else unquote(text) for key, text in pairs}
        )
    for key in set().union(*constants):
        holders = [each for each in constants if each.get(key) is not None]
        if all(_INTEGER.fullmatch(each[key]) for each in holders):
            for each in holders:
                each[key] = int(each[key])
    return list(map(Part, files, constants))


def common_names(parts: Sequence[Part], stored: Sequence[Sequence[str]]) -> list[str]:
    """The columns of the first part, given those ``stored`` in each. All must have the same."""
    first, *others = (
        [name for name in dict.fromkeys([*names, *part.constants]) if not is_index(name)]
        for part, names in zip(parts, stored, strict=True)
    )
    for part, names in zip(parts[1:], others, strict=True):
        matched(str(part.path), names, str(parts[0].path), first)
    return first
