"""SHAP values together with the rows that they explain."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hornbeam.data.raw import Name
from hornbeam.data.table import Table
from hornbeam.explain.explainer import Background, Explainer
from hornbeam.explain.labels import is_on_scale, magnitudes, output_labels, value_label
from hornbeam.model.scoring import Scorer
from hornbeam.runtime.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class Attribution:
    """``base_value + values.sum(axis=1)`` is each row's margin.

    ``values`` has shape (rows, columns), and ``interactions``, if asked for, (rows, columns,
    columns). ``base_value`` is one number, or one for each row if it includes an offset. For a
    model with several outputs, each has a last axis of outputs too.
    """

    values: Array
    base_value: Any
    interactions: Array | None
    model: Scorer
    rows: Table

    @classmethod
    def of(
        cls,
        model: Scorer,
        explainer: Explainer,
        table: Table,
        background: Any = None,
        interactions: bool = False,
        offset: Any = None,
        n_jobs: int | None = None,
    ) -> Self:
        shift = model.checked_offset(offset, table.n_rows)
        explainer.check(background)
        if not (background is None or isinstance(background, Background)):
            background = Background.of(model, background, table.n_rows)
        outputs = 0 if model.forest.n_outputs == 1 else slice(None)
        values, pairs = explainer.values(table, background, n_jobs)[..., outputs], None
        if interactions:
            pairs = explainer.interactions(table, background, n_jobs)[..., outputs]
        base = explainer.base_value(background)
        base = (base if shift is None else base + shift)[..., outputs][()]
        # A copy, because the table may be the user's own memory.
        return cls(values, base, pairs, model, table.take(np.arange(table.n_rows)))

    @property
    def columns(self) -> list[Name]:
        return list(self.model.schema.names)

    def row_base_values(self) -> Array:
        return np.broadcast_to(self.base_value, (len(self.values), *self.values.shape[2:]))

    def to_shap(self) -> Any:
        """A ``shap.Explanation`` of the values, which that package's plots take."""
        import shap

        data = np.full(self.values.shape[:2], np.nan)
        shown = data.astype(object)
        for at, column in enumerate(self.model.schema.columns):
            encoded = self.rows.column(at)
            if column.kind == "category":
                data[:, at] = np.nan_to_num(encoded, nan=len(column.categories))
                codes, position = np.unique(encoded, return_inverse=True)
                shown[:, at] = np.array([value_label(column, code) for code in codes])[position]
            else:
                # A special value such as -999 would swamp the colour scale, so it counts as a gap.
                on_scale = is_on_scale(column, encoded)
                shown[:, at] = encoded
                shown[on_scale, at] = data[on_scale, at] = magnitudes(column, encoded[on_scale])
        outputs = [str(label) for label in output_labels(self.model)]
        return shap.Explanation(
            self.values,
            base_values=self.row_base_values().copy(),
            data=data,
            display_data=shown,
            feature_names=[str(name) for name in self.columns],
            output_names=outputs if len(outputs) > 1 else None,
        )
