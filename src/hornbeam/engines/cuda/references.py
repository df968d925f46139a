"""The masks of `explain.references`, computed on the device."""

from typing import Annotated

import numpy as np

from hornbeam.data.table import Table
from hornbeam.explain.mixed_features import MixedFeatures, compute_pair
from hornbeam.explain.predicates import PREDICATE, evaluate_value
from hornbeam.explain.references import REFERENCE_COUNT, MaskPlan
from hornbeam.runtime.arrays import Array, Floats, Floats2D, Integers, Integers2D
from hornbeam.runtime.cuda import DeviceKernel, blocks_for, cuda, to_device, xp
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.struct import Struct


class _MaskState(Struct):
    """The last axis of ``columns``, ``values`` and ``masks`` is the row. The first is the plan's
    column; the feature, side and reference; and the predicate and side, respectively."""

    mixed: MixedFeatures
    references: Floats2D
    predicates: Annotated[Array, PREDICATE, 1]
    predicate_features: Integers
    exceptions: Floats
    columns: Floats2D
    values: Floats2D
    masks: Integers2D


@helper
def compute_mass(mask: int, baseline: float) -> float:
    """The fraction of the references that are in the 32-bit ``mask``, less ``baseline``."""
    counts = mask - ((mask >> 1) & 0x55555555)
    counts = (counts & 0x33333333) + ((counts >> 2) & 0x33333333)
    counts = (counts + (counts >> 4)) & 0x0F0F0F0F
    return ((counts * 0x01010101 >> 24) & 0xFF) / REFERENCE_COUNT - baseline


@DeviceKernel
def _mix_values(state: _MaskState) -> None:
    mixed, columns, references = state.mixed, state.columns, state.references
    row_count = columns.shape[1]
    for task in range(cuda.grid(1), len(state.values) * row_count, cuda.gridsize(1)):
        line, row = task // row_count, task % row_count
        reference, side = line % REFERENCE_COUNT, line // REFERENCE_COUNT % 2
        feature = mixed.features[line // (2 * REFERENCE_COUNT)]
        first_input = mixed.members[feature.first_member].input
        second_input = mixed.members[feature.first_member + 1].input
        first = item(references, reference * references.shape[1] + first_input)
        second = item(references, reference * references.shape[1] + second_input)
        if (first_input > second_input) == (side == 1):
            first = item(columns, first_input * row_count + row)
        else:
            second = item(columns, second_input * row_count + row)
        set_item(state.values, task, compute_pair(mixed, feature, first, second))


@DeviceKernel
def _fill_masks(state: _MaskState) -> None:
    row_count = state.masks.shape[1]
    for task in range(cuda.grid(1), len(state.masks) * row_count, cuda.gridsize(1)):
        line, row = task // row_count, task % row_count
        predicate, feature = state.predicates[line // 2], item(state.predicate_features, line // 2)
        first_line, mask = (2 * feature + line % 2) * REFERENCE_COUNT, 0
        for reference in range(REFERENCE_COUNT):
            value = item(state.values, (first_line + reference) * row_count + row)
            if evaluate_value(predicate, state.exceptions, value):
                mask |= 1 << reference
        set_item(state.masks, task, mask)


class DeviceMaskPlan:
    """A `MaskPlan` on the current device. Each row of a chunk takes ``row_bytes`` there."""

    def __init__(self, plan: MaskPlan) -> None:
        self._columns, feature_count = plan.columns, len(plan.mixed.features)
        self._value_count = 2 * REFERENCE_COUNT * feature_count
        self._mask_count = 2 * len(plan.predicates)
        self.row_bytes = 8 * (len(self._columns) + self._value_count + self._mask_count)
        arrays = {name: to_device(getattr(plan.mixed, name)) for name in MixedFeatures.dtypes}
        features = np.repeat(np.arange(feature_count), np.diff(plan.predicate_ranges)[:, 0])
        self._state = _MaskState(
            mixed=MixedFeatures(**arrays),
            references=to_device(plan.references),
            predicates=to_device(plan.predicates),
            predicate_features=to_device(features),
            exceptions=to_device(plan.exceptions),
        )

    def compute_masks(self, table: Table, rows: slice) -> Integers2D:
        """Shape (predicates * sides, rows), on the device."""
        chunk = table.take(rows)
        columns = np.array([chunk.column(index) for index in self._columns], np.float64)
        state = self._state.replace(
            columns=to_device(columns),
            values=xp.empty((self._value_count, chunk.n_rows), np.float64),
            masks=xp.empty((self._mask_count, chunk.n_rows), np.int64),
        )
        _mix_values.launch(state, blocks_for(self._value_count * chunk.n_rows))
        _fill_masks.launch(state, blocks_for(self._mask_count * chunk.n_rows))
        return state.masks
