"""A file with its target, to train on or to judge a model by."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hornbeam
from hornbeam.cli import libsvm
from hornbeam.cli.cells import CellReader
from hornbeam.cli.columns import Columns, Parse
from hornbeam.cli.conventions import merge_flags, record_options, record_units
from hornbeam.cli.file_options import FileOptions
from hornbeam.cli.files import ParquetFile, TableFile
from hornbeam.cli.inputs import (
    check_offset,
    feature_positions,
    open_file,
    refuse_columns,
)
from hornbeam.cli.labelled import Labelled
from hornbeam.cli.messages import listed, note
from hornbeam.cli.options import Reading, Roles, Scoring, Truth
from hornbeam.cli.settings import scalar, with_columns
from hornbeam.data.columns import Column
from hornbeam.data.ingest import Source, source_of
from hornbeam.data.raw import as_category, is_fractional, used_levels
from hornbeam.errors import DataError, ParameterError
from hornbeam.runtime.peers import ALONE
from hornbeam.runtime.threads import usable_cores

if TYPE_CHECKING:
    from hornbeam.data.schema import Schema
    from hornbeam.model.scoring import Scorer
    from hornbeam.training.dataset import Dataset

# Up to this many distinct integers may well be classes.
_FEW_VALUES = 20
_ROLES = ("target", "weight", "offset", "groups", "time", "ignore")
_KIND_PLURALS = {
    "number": "numbers",
    "category": "categories",
    "datetime": "dates",
    "duration": "durations",
}
_PARSERS: dict[str, Parse] = {
    "weight": CellReader.numbers,
    "offset": CellReader.numbers,
    "groups": CellReader.codes,
}


def _find_roles(file: TableFile, flags: Truth) -> dict[str, list[int]]:
    if not flags.target:
        raise ParameterError(f"name the target with --target: {file.path} has {listed(file.names)}")
    roles = {role: file.find_each(getattr(flags, role, None)) for role in _ROLES}
    for role, positions in roles.items():
        if len(positions) > 1 and role in ("weight", "groups", "time"):
            raise ParameterError(f"--{role} takes one column")
        if role != "target" and set(positions) & set(roles["target"]):
            raise ParameterError(f"--target and --{role} name the same column")
    return roles


def _role_parsers(roles: Mapping[str, list[int]]) -> dict[int, Parse]:
    return {
        at: _PARSERS.get(role, CellReader.infer)
        for role, positions in roles.items()
        if role != "ignore"
        for at in positions
    }


def _objective(dataset: Dataset) -> str | None:
    """None leaves it to the library, which classifies text and regresses numbers."""
    target = dataset.y[0]
    if len(dataset.y) > 1 or target.kind != "number":
        return None
    distinct = target.distinct()
    if len(distinct) == 2:
        return "logistic"
    if len(distinct) <= _FEW_VALUES and not is_fractional(target):
        raise ParameterError(
            f"the target has the values {listed(distinct.tolist())}: pass --objective softmax if "
            "they are classes, or --objective squared_error, poisson or lambdarank if not"
        )
    return None


def _for_target(settings: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    settings = settings | {"objective": settings.get("objective") or _objective(dataset)}
    if isinstance(weights := settings.get("class_weight"), Mapping):
        labels = used_levels(as_category(dataset.y[0]))
        settings["class_weight"] = {label_among(labels, key): each for key, each in weights.items()}
    return settings


def label_among(labels: Sequence[Any], text: str | None) -> Any:
    return text if text in labels else scalar(text)


def cache_for(path: Path, cache_dir: Path | None) -> Path | None:
    """A folder is always streamed, and a file only if there is a place for its cache."""
    return cache_dir or (Path(tempfile.gettempdir()) if path.is_dir() else None)


def _open(
    path: Path,
    flags: Truth,
    reading: Reading,
    threads: int,
    cache_dir: Path | None,
    schema: Schema | None,
) -> TableFile | None:
    file = open_file(path, reading, flags.target, threads, schema)
    if cache_dir and not isinstance(file, ParquetFile):
        raise ParameterError(f"--cache-dir streams Parquet only, which {path} is not")
    return file


def training_set(
    path: Path,
    flags: Roles,
    reading: Reading,
    settings: dict[str, Any],
    threads: int,
    cache_dir: Path | None = None,
) -> tuple[Dataset, dict[str, Any], FileOptions]:
    """The rows, the settings in terms of their columns and target, and how the file was read."""
    file = _open(path, flags, reading, threads, cache_dir, None)
    if file is None:
        refuse_columns(flags, path)
        rows = libsvm.read_sparse(path, reading.get_encoding())
        compact = libsvm.drop_unused_columns(rows.matrix)
        dataset = hornbeam.Dataset(compact or rows.matrix, rows.labels, groups=rows.queries)
        options = replace(merge_flags(reading), has_index_names=compact is not None)
        return dataset, _for_target(with_columns(settings, scalar), dataset), options
    roles = _find_roles(file, flags)
    taken = {at for positions in roles.values() for at in positions}
    features = [file.find(name) for at, name in enumerate(file.names) if name and at not in taken]
    if not features:
        raise DataError(f"{path} has no column left to learn from, of {listed(file.names)}")
    settings = with_columns(settings, lambda name: file.names[file.find(str(name))])
    categorical = [file.find(name) for name in settings.get("categorical_features", ())]
    numeric = file.find_each(flags.numeric) + file.find_each(
        list(settings.get("special_values", ()))
    )
    parsers = _role_parsers(roles) | dict.fromkeys(features, CellReader.infer)
    has_classes = settings.get("objective") == "softmax"
    if file.is_text:
        read_target = functools.partial(
            CellReader.read_target, has_classes=has_classes, kept_classes=flags.keep_class
        )
        parsers |= dict.fromkeys(categorical, CellReader.codes)
        parsers |= dict.fromkeys(roles["target"], read_target)
    columns = Columns(
        file,
        parsers | dict.fromkeys(numeric, CellReader.numbers),
        reading,
        text_indexes=categorical + roles["groups"],
        target_indexes=() if has_classes else roles["target"],
    )
    dataset = Labelled(columns, [file.names[at] for at in features], features, roles).dataset(
        cache_dir
    )
    _describe(file, dataset, features, categorical)
    units = record_units(file, columns.readers)
    if units:
        note(f"  units: {listed([f'{name} in {unit}' for name, unit in units.items()])}")
    options = replace(record_options(file, reading, columns.readers), units=units)
    return dataset, _for_target(settings, dataset), options


def _describe(
    file: TableFile, dataset: Dataset, features: list[int], categorical: list[int]
) -> None:
    X = dataset.X if isinstance(dataset.X, Source) else dataset.X.outline(ALONE)
    kinds: dict[str, list[str]] = {}
    for index, at in enumerate(features):
        kind: str = "category" if at in categorical else X.read(index).kind
        kinds.setdefault(kind, []).append(file.names[at])
    note(f"Read {dataset.n_rows:,} rows and {len(features):,} features from {file.path}")
    for kind, plural in _KIND_PLURALS.items():
        if kind in kinds:
            note(f"  {plural}: {listed(kinds[kind])}")
    if unnamed := [at + 1 for at, name in enumerate(file.names) if not name]:
        note(f"  left out, having no name: column {listed(unnamed)}")


def labelled_set(
    path: Path,
    schema: Schema,
    classes: tuple[Any, ...] | None,
    flags: Truth,
    reading: Reading,
    threads: int,
    cache_dir: Path | None = None,
) -> tuple[Dataset, FileOptions]:
    """Rows with the types that the columns and labels had in training, and how they were read."""
    file = _open(path, flags, reading, threads, cache_dir, schema)
    if file is None:
        refuse_columns(flags, path)
        rows = libsvm.read_sparse(path, reading.get_encoding())
        matrix = libsvm.align_columns(rows.matrix, schema.names, reading.saved)
        return hornbeam.Dataset(matrix, rows.labels, groups=rows.queries), merge_flags(reading)
    roles = _find_roles(file, flags)
    features = feature_positions(file, schema, [at for each in roles.values() for at in each])
    label = Column("y", "category", classes) if classes else Column("y")
    like = dict(zip(features, schema.columns, strict=True)) | dict.fromkeys(roles["target"], label)
    numeric = {index: Column(index) for index in roles["weight"] + roles["offset"]}
    columns = _open_model_columns(file, numeric | like, reading, _role_parsers(roles))
    dataset = Labelled(columns, schema.names, features, roles).dataset(cache_dir)
    return dataset, record_options(file, reading, columns.readers)


def _open_model_columns(
    file: TableFile, expected: Mapping[int, Column], reading: Reading, others: dict[int, Parse]
) -> Columns:
    """``expected`` has the model's column, and ``others`` a parser, for each index in ``file``."""
    parsers = others | {index: _like(column) for index, column in expected.items()}
    text_indexes = [index for index, column in expected.items() if True in column.has_text]
    return Columns(file, parsers, reading, expected, text_indexes)


def _like(column: Column) -> Parse:
    return lambda reader, cells: reader.like(column, cells)


def judging_set(path: Path, model: Scorer, flags: Truth, reading: Reading) -> Dataset:
    check_offset(model, flags.offset)
    return labelled_set(path, model.schema, model.classes, flags, reading, usable_cores())[0]


def population(path: Path, schema: Schema, flags: Scoring, reading: Reading, threads: int) -> Any:
    """Rows without a target, with the types that the columns had in training."""
    file = open_file(path, reading, list(map(str, schema.names)), threads, schema)
    if file is None:
        matrix = libsvm.read_sparse(path, reading.get_encoding()).matrix
        return libsvm.align_columns(matrix, schema.names, reading.saved)
    others = [] if schema.named else file.find_each(flags.id + flags.offset)
    features = feature_positions(file, schema, others)
    expected = dict(zip(features, schema.columns, strict=True))
    columns = _open_model_columns(file, expected, reading, {}).whole()
    return source_of(schema.names, [columns[at] for at in features])
