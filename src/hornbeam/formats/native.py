"""Our own model file, as `docs/model-file.md` describes it: JSON and raw arrays, checksummed."""

import dataclasses
import hashlib
import json
import math
import struct
from typing import Any, cast, get_args

import numpy as np

from hornbeam.data.arithmetic import OPERATIONS, Arithmetic
from hornbeam.data.columns import MAX_SPECIAL_VALUES, Column
from hornbeam.data.derived import KEY_BASE, CategoryLookup
from hornbeam.data.hashed import (
    KEY_MODULUS,
    MAX_TERMS,
    CombinationLookup,
    HashedColumn,
    Lookup,
    Term,
)
from hornbeam.data.lazy_columns import LazyColumns
from hornbeam.data.levels import LevelKind, infer_level_kind
from hornbeam.data.raw import Kind
from hornbeam.data.schema import Schema
from hornbeam.data.times import TIME_KINDS
from hornbeam.errors import ModelFileError
from hornbeam.formats.checks import MAX_COLUMNS, MAX_FILE_BYTES, counted, each, one, parsing
from hornbeam.formats.profiles import read_profile, write_profile
from hornbeam.model.forest import ARRAY_TYPES, Forest
from hornbeam.model.scoring import Scorer
from hornbeam.objectives.links import INVERSE_LINKS
from hornbeam.runtime.arrays import Array

MAGIC = b"HORNBEAM"
VERSION = 2
PREAMBLE = struct.Struct("<8sIQ")
_SCHEMA_FLAGS = ("named", "loose_names", "absent_is_missing", "integers_as_float32")
_KEY_FIELDS = ("key_version", "level_kind", "ordered")
_MAX_DIMENSIONS = 2
_DIGEST_SIZE = hashlib.sha256().digest_size


def _raw(array: Array) -> bytes:
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def describe_feature(lookup: Lookup | Arithmetic) -> dict[str, Any]:
    if isinstance(lookup, Arithmetic):
        columns, units = list(map(int, lookup.columns)), list(map(float, lookup.units))
        return {"label": lookup.label, "columns": columns, "units": units}
    entry = {"label": lookup.label, "default": float(lookup.default), "size": len(lookup.keys)}
    if isinstance(lookup, CategoryLookup):
        return entry | {"columns": lookup.columns}
    terms = [
        {
            "column": term.column,
            "size": len(term.amounts),
            "threshold": term.threshold,
            "missing_above": term.missing_above,
        }
        for term in lookup.terms
    ]
    return entry | {"terms": terms}


def _describe_column(column: Column) -> dict[str, Any]:
    entry = {field.name: getattr(column, field.name) for field in dataclasses.fields(column)}
    entry["profile"] = write_profile(column.profile)
    # Levels that were pooled as rare stay out of the file, unless matching depends on them.
    del entry["training_levels"]
    if column.key_version == 1:
        return {key: value for key, value in entry.items() if key not in _KEY_FIELDS}
    return entry | {"rare_spellings": column.matcher.rare_spellings if column.matcher else ()}


def _describe_columns(schema: Schema) -> dict[str, Any]:
    """Return the header's keys for the columns. Lazy columns list only their category columns."""
    if not isinstance(schema.columns, LazyColumns):
        return {"columns": list(map(_describe_column, schema.columns))}
    listed = [_describe_column(schema.columns[index]) for index in schema.transformed_indexes]
    return {"columns": listed, "column_count": len(schema.columns)}


def to_bytes(model: Scorer) -> bytes:
    schema, forest = model.schema, model.forest
    header = {
        "objective": model.objective,
        "link": model.link,
        "classes": model.classes,
        "needs_offset": model.needs_offset,
        "parameters": dict(model.parameters),
        "file_options": dict(model.file_options),
        **{flag: getattr(schema, flag) for flag in _SCHEMA_FLAGS},
        **_describe_columns(schema),
        "derived": [
            describe_feature(feature) | {"has_missing": feature.has_missing}
            for feature in schema.derived
        ],
        "trees_per_round": forest.trees_per_round,
        "averaged": forest.averaged,
        "shapes": {name: getattr(forest, name).shape for name in ARRAY_TYPES},
    }
    text = json.dumps(header, separators=(",", ":")).encode()
    arrays = [getattr(forest, name) for name in ARRAY_TYPES]
    for lookup in schema.derived:
        if isinstance(lookup, Arithmetic):
            continue
        terms = lookup.terms if isinstance(lookup, CombinationLookup) else ()
        arrays += [np.asarray(lookup.keys, np.int64), np.asarray(lookup.values, np.float64)]
        arrays += [term.amounts for term in terms]
    size = PREAMBLE.size + len(text) + sum(array.nbytes for array in arrays) + _DIGEST_SIZE
    if size > MAX_FILE_BYTES:
        raise ModelFileError(
            f"the model takes {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}: "
            "fit fewer or smaller trees"
        )
    body = b"".join([PREAMBLE.pack(MAGIC, VERSION, len(text)), text, *map(_raw, arrays)])
    return body + hashlib.sha256(body).digest()


def from_bytes(content: bytes) -> Scorer:
    if len(content) < PREAMBLE.size + _DIGEST_SIZE or not content.startswith(MAGIC):
        raise ModelFileError("it is not a Hornbeam model, or is truncated")
    _, version, header_size = PREAMBLE.unpack_from(content)
    if version > VERSION:
        raise ModelFileError(
            f"it has format version {version}, newer than {VERSION}: upgrade Hornbeam"
        )
    body = memoryview(content)[:-_DIGEST_SIZE]
    if hashlib.sha256(body).digest() != content[-_DIGEST_SIZE:]:
        raise ModelFileError("its checksum does not match: it is truncated or altered")
    header_end = PREAMBLE.size + header_size
    with parsing("Hornbeam model"):
        header = json.loads(bytes(body[PREAMBLE.size : header_end]))
        return _build(header, Arrays(body[header_end:]))


class Arrays:
    """Reads little-endian arrays that lie end to end."""

    def __init__(self, content: memoryview) -> None:
        self.rest = content

    def next(self, dtype: Any, shape: Any) -> Array:
        stored = np.dtype(dtype).newbyteorder("<")
        # Checked before the product, whose cost is quadratic in the digits of the dimensions.
        if not 0 < len(shape) <= _MAX_DIMENSIONS:
            raise ModelFileError(f"an array has {len(shape):,} dimensions; expected 1 or 2")
        is_in_range = all(0 <= extent <= MAX_FILE_BYTES for extent in each(shape, int))
        if not is_in_range or (size := math.prod(shape) * stored.itemsize) > len(self.rest):
            raise ModelFileError("an array is larger than the file")
        raw = np.frombuffer(self.rest[:size], np.uint8 if dtype is np.bool_ else stored)
        self.rest = self.rest[size:]
        return raw.astype(dtype).reshape(shape)


def _read_key_fields(entry: Any) -> dict[str, Any]:
    return {
        "key_version": one(entry.get("key_version", 1), int),
        "level_kind": one(entry.get("level_kind"), str, type(None)),
        "ordered": one(entry.get("ordered", False), bool),
        "training_levels": each(entry.get("rare_spellings", []), str, int, float, bool),
    }


def _has_valid_keys(column: Column) -> bool:
    kind, levels = column.level_kind, column.categories + column.training_levels
    if column.key_version == 1:
        return kind is None and not (column.ordered or column.training_levels)
    if column.key_version != 2 or column.kind != "category":
        return False
    if kind in TIME_KINDS:
        return all(isinstance(level, str) for level in levels)
    return kind in (None, *get_args(LevelKind)) and infer_level_kind(levels, kind) == kind


def _column(entry: Any) -> Column:
    described = (
        one(entry["name"], str, int),
        entry["kind"],
        each(entry["categories"], str, int, float, bool),
        each(entry["special_values"], int, float),
        each(entry["special_labels"], str),
        one(entry["single_precision"], bool),
        each(entry["knots"], int),
    )
    hashes = each(entry["hashes"], int) if "hashes" in entry else None
    blank = one(entry.get("blank", False), bool)
    profile = read_profile(entry.get("profile"), len(entry["special_values"]))
    if hashes is None:
        column = Column(*described, blank=blank, profile=profile, **_read_key_fields(entry))
    else:
        column = HashedColumn(*described, hashes)
    is_category = column.kind == "category"
    if (
        column.kind not in get_args(Kind)
        or (column.special_values or column.knots or blank if is_category else column.categories)
        or not _has_valid_keys(column)
        or len(column.codes) != len(column.categories)
        or (hashes is not None and len(hashes) != len(column.categories))
        or len(column.encoded_special_values) != len(column.special_labels)
        or len(column.special_values) > MAX_SPECIAL_VALUES
        or list(column.knots) != sorted(column.knots)
        or not all(-(2**63) <= knot < 2**64 for knot in column.knots)
    ):
        raise ModelFileError(f"column {column.name!r} is described inconsistently")
    return column


def _read_columns(header: Any) -> tuple[Column, ...]:
    listed = tuple(map(_column, header["columns"]))
    by_name: dict[Any, Column] = {column.name: column for column in listed}
    if len(by_name) < len(listed):
        raise ModelFileError("two of its columns have the same name")
    if "column_count" not in header:
        return listed
    column_count = counted(one(header["column_count"], int), MAX_COLUMNS, "columns")
    for name, column in by_name.items():
        if isinstance(name, str) or not 0 <= name < column_count or column.kind != "category":
            raise ModelFileError(
                f"column {name!r} is not a category column with an index below "
                f"column_count={column_count}"
            )
    return cast(tuple[Column, ...], LazyColumns(column_count, by_name))


def _require_derived(condition: Any) -> None:
    if not condition:
        raise ModelFileError("a derived feature is described inconsistently")


def read_arithmetic(entry: Any, columns: tuple[Column, ...]) -> Arithmetic:
    sources, units = each(entry["columns"], int), each(entry["units"], float)
    _require_derived(entry["label"] in OPERATIONS and len(sources) == len(units) == 2)
    _require_derived(all(at >= 0 and columns[at].passes_through for at in sources))
    _require_derived(all(0 < unit < math.inf for unit in units))
    return Arithmetic(sources, entry["label"], units, one(entry.get("has_missing", True), bool))


def _lookup(entry: Any, columns: tuple[Column, ...], arrays: Arrays) -> Lookup:
    keys, values = (arrays.next(dtype, [entry["size"]]) for dtype in (np.int64, np.float64))
    _require_derived(len(keys) and keys[0] >= 0 and (keys[1:] > keys[:-1]).all())
    table = one(entry["label"], str), keys, values, one(entry["default"], float)
    if "terms" in entry:
        _require_derived(0 < len(entry["terms"]) <= MAX_TERMS)
        return CombinationLookup(tuple(_term(t, columns, arrays) for t in entry["terms"]), *table)
    sources = each(entry["columns"], int)
    _require_derived(len(sources) in (1, 2) and keys[-1] < KEY_BASE ** len(sources))
    for at, digits in zip(sources, np.divmod(keys, KEY_BASE)[-len(sources) :], strict=True):
        _require_derived(at >= 0 and columns[at].kind == "category")
        _require_derived(digits.max() <= len(columns[at].categories))
    return CategoryLookup(sources, *table, one(entry.get("has_missing", True), bool))


def _term(entry: Any, columns: tuple[Column, ...], arrays: Arrays) -> Term:
    at, threshold = one(entry["column"], int), one(entry["threshold"], float, type(None))
    amounts = arrays.next(np.int64, [entry["size"]])
    most = len(columns[at].categories) if threshold is None else int(columns[at].passes_through)
    _require_derived(at >= 0 and 0 < len(amounts) <= most)
    _require_derived(((amounts >= 0) & (amounts < KEY_MODULUS)).all())
    return Term(at, amounts, threshold, one(entry["missing_above"], bool))


def _build(header: Any, arrays: Arrays) -> Scorer:
    forest = Forest(
        **{name: arrays.next(dtype, header["shapes"][name]) for name, dtype in ARRAY_TYPES.items()},
        trees_per_round=one(header["trees_per_round"], int),
        averaged=one(header["averaged"], bool),
    )
    columns = _read_columns(header)
    derived = tuple(
        read_arithmetic(entry, columns) if "units" in entry else _lookup(entry, columns, arrays)
        for entry in header["derived"]
    )
    header = {"integers_as_float32": False} | header  # absent from format version 1
    schema = Schema(
        columns, derived=derived, **{flag: one(header[flag], bool) for flag in _SCHEMA_FLAGS}
    )
    forest.validate(schema.n_features)
    classes = None if header["classes"] is None else each(header["classes"], str, int, float, bool)
    if len(arrays.rest) or not columns:
        raise ModelFileError("its columns or arrays do not match its header")
    if header["link"] not in INVERSE_LINKS:
        raise ModelFileError(f"it has an unknown link, {header['link']!r}")
    if classes is not None and max(len(classes), 2) != max(forest.n_outputs, 2):
        raise ModelFileError("its classes do not match its outputs")
    return Scorer(
        schema,
        forest,
        one(header["objective"], str),
        header["link"],
        classes,
        one(header["needs_offset"], bool),
        one(header["parameters"], dict),
        one(header.get("file_options", {}), dict),
    )
