"""XGBoost's `DMatrix` and `QuantileDMatrix`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.compat.rows import Rows, numbered_runs, open_data, with_names
from hornbeam.compat.xgboost.parameters import XGBOOST
from hornbeam.data.device_table import DeviceTable
from hornbeam.data.ingest import Source, is_sparse, open_table
from hornbeam.data.raw import Name, RawColumn
from hornbeam.data.schema import Schema
from hornbeam.data.table import DenseTable, SparseTable, Table
from hornbeam.errors import DataError
from hornbeam.objectives.base import Target
from hornbeam.runtime.arrays import Array, Floats, Floats2D
from hornbeam.training.problem import RANKING


def _copy_of_column(column: RawColumn, missing: float) -> RawColumn:
    gaps = column.missing
    if column.kind == "number" and missing == missing:
        gaps = (column.values == missing) | (gaps is not None and gaps)
    return replace(column, values=column.values.copy(), missing=gaps)


def read_data(data: Any, missing: float | None, copy: bool) -> Source:
    """The table with ``missing`` read as NaN. If ``copy``, later changes to it do not show."""
    source, missing = open_data(data), np.nan if missing is None else missing
    matrix = source.matrix
    if missing != missing and not copy:
        return source
    if matrix is None:
        columns = [_copy_of_column(source.read(at), missing) for at in range(len(source.names))]
        return replace(source, read=columns.__getitem__)
    if missing != missing:
        matrix = matrix.copy()
    elif is_sparse(matrix):
        matrix = matrix.copy()
        matrix.data = np.where(matrix.data == missing, np.nan, matrix.data)
    else:
        matrix = np.where(matrix == missing, np.nan, matrix)
    return replace(open_table(matrix), names=source.names, named=source.named)


@np.errstate(over="ignore")
def _round_to_float32(table: Table, schema: Schema) -> Table:
    """Round the columns of plain numbers. A table on a GPU is left in place."""
    if isinstance(table, DeviceTable):
        return table
    if isinstance(table, SparseTable):
        return SparseTable(table.matrix.astype(np.float32).astype(np.float64), table.absent)
    is_plain = [column.passes_through for column in schema.columns]
    if isinstance(table.columns, np.ndarray) and all(is_plain):
        return DenseTable(table.columns.astype(np.float32, copy=False), table.n_rows)
    columns = [
        values.astype(np.float32, copy=False)
        if index < len(is_plain) and is_plain[index]
        else values
        for index, values in enumerate(table.columns)
    ]
    return DenseTable(columns, table.n_rows)


class DMatrix(Rows):
    """A copy of the data. ``silent`` and ``nthread`` have no meaning here."""

    absent_is_missing, flat_order = True, "C"
    _copies = True

    def __init__(
        self,
        data: Any,
        label: Any = None,
        weight: Any = None,
        *,
        missing: float | None = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        enable_categorical: bool = True,
        silent: bool = False,
        nthread: int | None = None,
        **info: Any,
    ) -> None:
        """``info`` is that of `set_info`."""
        if getattr(data, "ndim", 2) == 1 and not is_sparse(data):
            data = np.asarray(data)[:, None]
        super().__init__(read_data(data, missing, self._copies), feature_names)
        source, self.feature_types = self.source, feature_types
        if feature_types is not None and len(feature_types) != len(source.names):
            raise DataError(f"feature_types must have an entry for all {len(source.names)} columns")
        for at in range(0 if enable_categorical or source.matrix is not None else self.num_col()):
            if source.read(at).kind == "category":
                raise DataError(f"column {source.names[at]!r} needs enable_categorical=True")
        self.set_info(label=label, weight=weight, **info)

    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
    ) -> None:
        if feature_weights is not None:
            raise XGBOOST.refusal("feature_weights", feature_weights)
        if qid is not None:
            group = np.bincount(numbered_runs(np.asarray(qid).ravel()))
            if len(group) != len(np.unique(qid)):
                raise DataError("qid must be sorted, so that a query's rows are together")
        for setter, values in (
            (self.set_label, label),
            (self.set_weight, weight),
            (self.set_base_margin, base_margin),
            (self.set_group, group),
        ):
            if values is not None:
                setter(values)
        for name, values in (("lower", label_lower_bound), ("upper", label_upper_bound)):
            if values is not None:
                self.set_float_info(f"label_{name}_bound", values)

    def set_float_info(self, field: str, data: Any) -> None:
        if field in ("label_lower_bound", "label_upper_bound"):
            self._put_numbers(field, data, field, infinite=True)
        else:
            self.set_info(**{field: data})

    def get_float_info(self, field: str) -> Array:
        values = self._get("offset" if field == "base_margin" else field, np.float32)
        return np.empty(0, np.float32) if values is None else values

    def set_base_margin(self, margin: Any) -> None:
        self._put_offset(margin, "base_margin")

    def get_label(self) -> Array:
        return self.get_float_info("label")

    def get_weight(self) -> Array:
        return self.get_float_info("weight")

    def get_base_margin(self) -> Array:
        return self.get_float_info("base_margin")

    def get_group(self) -> Array:
        sizes = self.group_sizes()
        return np.array(() if sizes is None else sizes, np.uint32)

    def num_row(self) -> int:
        return self.source.n_rows

    def num_col(self) -> int:
        return len(self.source.names)

    def slice(self, rindex: Any) -> "DMatrix":
        return self.take(rindex)

    @property
    def feature_names(self) -> list[Name] | None:
        return list(self.source.names) if self.source.named else None

    @feature_names.setter
    def feature_names(self, names: Sequence[str]) -> None:
        self.source, self.kept = with_names(self.source, names), {}

    def categorical_columns(self) -> list[Name]:
        kinds = () if self.feature_types is None else self.feature_types
        return [self.source.names[at] for at, kind in enumerate(kinds) if kind == "c"]

    def infer_schema(self) -> Schema:
        """Large integers are rounded like any other number, so they need no knots."""
        schema = super().infer_schema()
        columns = [
            replace(column, knots=()) if column.knots and column.kind == "number" else column
            for column in schema.columns
        ]
        return replace(schema, columns=tuple(columns))

    def encode(self, schema: Schema, strict: bool) -> Table:
        """XGBoost bins float32 values, and its model file can split no others."""
        return _round_to_float32(super().encode(schema, strict), schema)

    def coded_columns(self, schema: Schema) -> list[int]:
        coded = super().coded_columns(schema)
        if 0 < len(coded) < sum(column.kind == "category" for column in schema.columns):
            raise DataError(
                f"column {schema.names[coded[0]]!r} holds codes, but other categories have a "
                "categorical type: give them all that type"
            )
        return coded

    def shift(self, base_margin: Floats) -> Floats2D | None:
        """XGBoost's ``base_margin`` takes the place of the model's own."""
        offset = super().shift(base_margin)
        return None if offset is None else offset - base_margin[:, None]

    def row_weights(self) -> Floats | None:
        """With queries, XGBoost takes a weight for each."""
        weights, groups = self.arrays.get("weight"), self.arrays.get("groups")
        if weights is not None and groups is not None and len(weights) == groups[-1] + 1:
            return weights[groups]
        return super().row_weights()

    def target(self, objective: str) -> Target:
        target = super().target(objective)
        if objective in RANKING and target.groups is None:
            return replace(target, groups=np.zeros(target.n_rows, np.int64))
        return target

    def truth(self, objective: str) -> Floats2D:
        if objective == "aft":
            bounds = [self.arrays.get(f"label_{side}_bound") for side in ("lower", "upper")]
            if bounds[0] is None or bounds[1] is None:
                raise DataError("survival:aft needs label_lower_bound and label_upper_bound")
            return np.concatenate([bounds[0], bounds[1]])
        labels = super().truth(objective)
        # A negative time is a censored one.
        return np.concatenate([abs(labels), labels > 0]) if objective == "cox" else labels


class QuantileDMatrix(DMatrix):
    """A `DMatrix` whose ``max_bin`` is the default in training. ``ref`` has no meaning here."""

    def __init__(
        self, *arguments: Any, max_bin: int | None = None, ref: DMatrix | None = None, **fields: Any
    ) -> None:
        super().__init__(*arguments, **fields)
        self.max_bin = max_bin


class BorrowedMatrix(DMatrix):
    """A `DMatrix` for the length of one call, which therefore needs no copy."""

    _copies = False
