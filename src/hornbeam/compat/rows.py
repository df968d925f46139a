"""What LightGBM's `Dataset` and XGBoost's `DMatrix` share: a table and the arrays beside it."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from hornbeam.data.ingest import Source, open_table
from hornbeam.data.raw import Name
from hornbeam.data.schema import Schema, infer_schema
from hornbeam.data.table import Table
from hornbeam.data.vectors import finite_numbers, read_columns, read_weights
from hornbeam.errors import DataError, DataTypeError
from hornbeam.objectives.base import Target
from hornbeam.objectives.custom import rows_first
from hornbeam.runtime.arrays import Array, Floats, Floats2D


def open_data(data: Any) -> Source:
    if isinstance(data, str | os.PathLike):
        raise DataTypeError(f"data files are not read: load {data} into an array or a frame")
    return open_table(data)


def with_names(source: Source, names: Sequence[str] | None) -> Source:
    """The peers' column names are always text."""
    if names is None and not source.named:
        return source
    texts = [str(name) for name in (source.names if names is None else names)]
    if len(set(texts)) < len(texts) or len(texts) != len(source.names):
        raise DataError(f"the feature names must be {len(source.names)} distinct names")
    return replace(source, names=texts, named=True)


def aligned(source: Source, schema: Schema, strict: bool) -> Source:
    """Columns are matched by name. Unless ``strict``, a table with other names goes by position."""
    try:
        positions = list(schema.positions_in(source))
    except DataError:
        if strict:
            raise
        return replace(source, named=False)
    if source.matrix is None or positions == list(range(len(source.names))):
        return source
    return open_table(source.matrix[:, positions])


class Rows:
    """``arrays`` have the rows on their last axis. ``kept`` holds work for later fits to reuse."""

    absent_is_missing: ClassVar[bool]
    # How a flat array of all outputs for all rows is laid out.
    flat_order: ClassVar[Any]

    def __init__(self, source: Source, names: Sequence[str] | None) -> None:
        self.source = with_names(source, names)
        self.arrays: dict[str, Array] = {}
        self.kept: dict[str, Any] = {}

    def categorical_columns(self) -> list[Name]:
        """Those that the user declared, besides any of a categorical type."""
        return []

    def infer_schema(self) -> Schema:
        schema = infer_schema(self.source, self.categorical_columns(), format_version=1)
        return replace(schema, loose_names=schema.named, absent_is_missing=self.absent_is_missing)

    def coded_columns(self, schema: Schema) -> list[int]:
        """The categories of ``schema`` that these rows give as plain numbers, which are codes."""
        source = aligned(self.source, schema, strict=False)
        return [
            position
            for position, at in enumerate(schema.positions_in(source))
            if schema.columns[position].kind == "category" and source.read(at).kind == "number"
        ]

    def valid_codes(self, name: Name, codes: Sequence[Any]) -> tuple[int, ...]:
        """As integers, which is how the peers' model files hold them."""
        for code in codes:
            if not 0 <= code < 2**31 or code % 1:
                raise DataError(f"column {name!r} holds {code}, which is not a category code")
        return tuple(map(int, codes))

    def encode(self, schema: Schema, strict: bool) -> Table:
        return schema.encode(aligned(self.source, schema, strict))

    def shift(self, base_margin: Floats) -> Floats2D | None:
        """What these rows add to the margins of a model that starts from ``base_margin``."""
        offset = self.arrays.get("offset")
        if offset is not None and len(offset) != len(base_margin):
            raise DataError(
                f"the initial margins must have {len(base_margin)} column(s), not {len(offset)}"
            )
        return offset

    def target(self, objective: str) -> Target:
        """``objective`` is our name for it."""
        if not self.source.n_rows:
            raise DataError(f"a {type(self).__name__} needs rows for training and evaluation")
        return Target(self.truth(objective), self.row_weights(), self.arrays.get("groups"))

    def truth(self, objective: str) -> Floats2D:
        if "label" not in self.arrays:
            raise DataError(f"a {type(self).__name__} needs a label for training and evaluation")
        return self.arrays["label"]

    def row_weights(self) -> Floats | None:
        weights = self.arrays.get("weight")
        if weights is not None and len(weights) != self.source.n_rows:
            raise DataError(f"there are {self.source.n_rows} rows, but {len(weights)} weights")
        return weights

    def take(self, rows: Any) -> Self:
        rows, part = np.asarray(rows, np.intp), copy.copy(self)
        part.source = replace(
            self.source.take(rows), names=self.source.names, named=self.source.named
        )
        arrays = self.arrays | ({"weight": self.row_weights()} if "weight" in self.arrays else {})
        part.arrays = {name: np.take(each, rows, axis=-1) for name, each in arrays.items()}  # type: ignore[arg-type]
        if "groups" in arrays:
            part.arrays["groups"] = numbered_runs(part.arrays["groups"])
        part.kept = {}
        return part

    def _put(self, field: str, values: Array | None) -> Self:
        self.kept = {}
        self.arrays.pop(field, None)
        if values is not None:
            self.arrays[field] = values
        return self

    def _put_numbers(self, field: str, values: Any, name: str, infinite: bool = False) -> Self:
        if values is not None:
            values = finite_numbers(read_columns(values, name, self.source.n_rows), name, infinite)
        return self._put(field, values)

    def _put_offset(self, values: Any, name: str) -> Self:
        n_rows = self.source.n_rows
        if np.ndim(values) == 1 and len(values) > n_rows > 0 and len(values) % n_rows == 0:
            values = np.reshape(np.asarray(values), (n_rows, -1), order=self.flat_order)
        return self._put_numbers("offset", values, name)

    def _get(self, field: str, dtype: Any) -> Array | None:
        values = self.arrays.get(field)
        return None if values is None else rows_first(np.atleast_2d(values)).astype(dtype)

    def set_label(self, label: Any) -> Self:
        return self._put_numbers("label", label, "label")

    def set_weight(self, weight: Any) -> Self:
        return self._put(
            "weight", None if weight is None else read_weights(weight, np.size(weight))
        )

    def set_group(self, group: Any) -> Self:
        """``group`` holds the number of rows in each query."""
        if group is None:
            return self._put("groups", None)
        sizes = np.asarray(group).ravel()
        if sizes.sum() != self.source.n_rows or (sizes < 0).any() or (sizes % 1).any():
            raise DataError(f"group must be counts that add up to the {self.source.n_rows} rows")
        sizes = sizes[sizes > 0].astype(np.intp)
        return self._put("groups", np.repeat(np.arange(len(sizes)), sizes))

    def group_sizes(self) -> Array | None:
        return np.bincount(self.arrays["groups"]) if "groups" in self.arrays else None


def numbered_runs(ids: Array) -> Array:
    """Numbers each run of equal ids, from 0."""
    return np.concatenate([[0], np.cumsum(ids[1:] != ids[:-1])])[: len(ids)]
