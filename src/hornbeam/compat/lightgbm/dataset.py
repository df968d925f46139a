"""LightGBM's `Dataset`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from hornbeam.compat.lightgbm.parameters import LIGHTGBM
from hornbeam.compat.rows import Rows, open_data, with_names
from hornbeam.compat.vocabulary import listed, numbers_in
from hornbeam.data.columns import UNSEEN
from hornbeam.data.raw import Name
from hornbeam.data.schema import Schema, find_column
from hornbeam.data.table import SparseTable, Table
from hornbeam.runtime.arrays import Array


def feature_names(names: Any, named: bool) -> list[str]:
    return [str(name).replace(" ", "_") if named else f"Column_{name}" for name in names]


def _unless_auto(value: Any) -> Any:
    return None if isinstance(value, str) and value == "auto" else value


class Dataset(Rows):
    """``reference`` and ``free_raw_data`` have no meaning here.

    Evaluation sets always use the bins of the training set, and the data is kept, uncopied.
    """

    absent_is_missing, flat_order = False, "F"

    def __init__(
        self,
        data: Any,
        label: Any = None,
        reference: "Dataset | None" = None,
        weight: Any = None,
        group: Any = None,
        init_score: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        params: Mapping[str, Any] | None = None,
        free_raw_data: bool = True,
        position: Any = None,
    ) -> None:
        if position is not None:
            raise LIGHTGBM.refusal("position", position)
        super().__init__(open_data(data), _unless_auto(feature_name))
        self.params = dict(params or {})
        self.set_label(label).set_weight(weight).set_group(group).set_init_score(init_score)
        self.set_categorical_feature(categorical_feature)

    def categorical_columns(self) -> list[Name]:
        names, chosen = self.source.names, self.categorical_feature
        if isinstance(chosen, str) and chosen.startswith("name:"):
            chosen = chosen.removeprefix("name:")
        elif isinstance(chosen, str):
            chosen = numbers_in("categorical_feature", _unless_auto(chosen), int)
        return [names[find_column(names, each, "categorical_feature")] for each in listed(chosen)]

    def infer_schema(self) -> Schema:
        """LightGBM casts an array of integers to float32."""
        schema = super().infer_schema()
        if isinstance(self.source.matrix, np.ndarray):
            columns = tuple(
                replace(column, knots=()) if column.knots else column for column in schema.columns
            )
            schema = replace(schema, columns=columns)
        return replace(schema, integers_as_float32=True)

    def valid_codes(self, name: Name, codes: Sequence[Any]) -> tuple[int, ...]:
        """A negative code is left unseen, and so becomes missing."""
        return super().valid_codes(name, [code for code in codes if code >= 0])

    def encode(self, schema: Schema, strict: bool) -> Table:
        """LightGBM takes an unseen category for a missing one."""
        table = super().encode(schema, strict)
        for at, column in enumerate(schema.columns):
            if column.kind == "category":
                codes = table.stored(at)[1] if isinstance(table, SparseTable) else table.column(at)
                codes[codes == UNSEEN] = np.nan
        return table

    def has_categories(self) -> bool:
        source = self.source
        columns = range(len(source.names) if source.matrix is None else 0)
        return bool(self.categorical_columns()) or any(
            source.read(at).kind == "category" for at in columns
        )

    def set_categorical_feature(self, categorical_feature: Any) -> Self:
        self.categorical_feature, self.kept = categorical_feature, {}
        return self

    def set_feature_name(self, feature_name: Any) -> Self:
        self.source, self.kept = with_names(self.source, _unless_auto(feature_name)), {}
        return self

    def set_init_score(self, init_score: Any) -> Self:
        return self._put_offset(init_score, "init_score")

    def get_label(self) -> Array | None:
        return self._get("label", np.float32)

    def get_weight(self) -> Array | None:
        return self._get("weight", np.float32)

    def get_init_score(self) -> Array | None:
        return self._get("offset", np.float64)

    def get_group(self) -> Array | None:
        return self.group_sizes()

    def get_feature_name(self) -> list[str]:
        return feature_names(self.source.names, self.source.named)

    label = property(get_label)
    weight = property(get_weight)
    feature_name = property(get_feature_name)

    def num_data(self) -> int:
        return self.source.n_rows

    def num_feature(self) -> int:
        return len(self.source.names)

    def construct(self) -> Self:
        """Binning waits for the first fit, which says how many bins it wants."""
        return self

    def create_valid(self, data: Any, label: Any = None, **fields: Any) -> "Dataset":
        return Dataset(data, label, self, **fields)

    def subset(self, used_indices: Any) -> Self:
        return self.take(np.sort(used_indices))
