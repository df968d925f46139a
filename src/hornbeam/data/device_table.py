"""Encoded features of a matrix that stays on its GPU."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from hornbeam.data.columns import to_floats
from hornbeam.data.device_arrays import DeviceMatrix
from hornbeam.data.table import DenseTable
from hornbeam.runtime.arrays import Array


class DeviceTable(DenseTable):
    """A feature is its column of ``matrix``, unless ``encoded`` holds it in host memory.

    GPU code reads ``matrix`` in place. To CPU code this is a `DenseTable`, fetched as it is read.
    """

    def __init__(self, matrix: DeviceMatrix, encoded: Mapping[int, Array]) -> None:
        self.matrix, self.encoded = matrix, encoded
        self.n_rows, width = matrix.array.shape
        self.n_features = max(width, max(encoded, default=-1) + 1)

    @functools.cached_property
    def columns(self) -> Sequence[Array] | Array:  # type: ignore[override]
        plain = to_floats(self.matrix.fetch()).T
        features = range(self.n_features)
        return [self.encoded[at] if at in self.encoded else plain[at] for at in features]

    def column(self, feature: int) -> Array:
        if feature in self.encoded:
            return self.encoded[feature]
        return to_floats(self.matrix.fetch(np.s_[:, int(feature)]))

    def take(self, rows: Array | slice) -> "DeviceTable":
        encoded = {feature: column[rows] for feature, column in self.encoded.items()}
        return DeviceTable(self.matrix.take(rows), encoded)

    def with_columns(self, extra: Sequence[Array]) -> "DeviceTable":
        return DeviceTable(self.matrix, {**self.encoded, **dict(enumerate(extra, self.n_features))})
