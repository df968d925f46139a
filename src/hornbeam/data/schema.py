"""The columns a model was fitted on. Every input, at fit and at predict, is encoded through it."""

import difflib
import functools
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np

from hornbeam.data.arithmetic import Arithmetic
from hornbeam.data.batches.table import AnyTable, BatchSource, BatchTable
from hornbeam.data.bulk import read_numbers
from hornbeam.data.columns import UNSEEN, Column, infer_column, may_merge, to_floats
from hornbeam.data.device_table import DeviceTable
from hornbeam.data.hashed import Lookup
from hornbeam.data.ingest import Source, is_sparse, open_table, to_column_name
from hornbeam.data.lazy_columns import LazyColumns
from hornbeam.data.raw import Name, RawColumn
from hornbeam.data.table import DenseTable, SparseTable, Table
from hornbeam.errors import DataError, ParameterError
from hornbeam.runtime.arrays import Array
from hornbeam.runtime.peers import ALONE, Peers


@dataclass(frozen=True, eq=False)
class Schema:
    """Trees split on features: the ``columns`` first, then those ``derived`` from them.

    Frames are matched by name if the model was fitted on one (``named``), and otherwise by
    position. The columns of an array are called 0, 1, 2 and so on.

    Imported models keep three habits of their libraries. With ``loose_names``, a column also
    answers to its name as text and with underscores for spaces. With ``absent_is_missing``, an
    entry that a sparse matrix does not store is missing instead of zero. With
    ``integers_as_float32``, the numbers in a NumPy array of integers are rounded to float32.
    """

    columns: tuple[Column, ...]
    named: bool
    derived: tuple[Lookup | Arithmetic, ...] = ()
    loose_names: bool = False
    absent_is_missing: bool = False
    integers_as_float32: bool = False

    @functools.cached_property
    def names(self) -> list[Name]:
        if isinstance(self.columns, LazyColumns):
            return list(range(len(self.columns)))
        return [column.name for column in self.columns]

    @property
    def n_features(self) -> int:
        return len(self.columns) + len(self.derived)

    @functools.cached_property
    def transformed_indexes(self) -> list[int]:
        """The columns whose values are not their own encoding."""
        if isinstance(self.columns, LazyColumns):
            return self.columns.list_category_indexes()
        return [at for at, column in enumerate(self.columns) if not column.passes_through]

    @functools.cached_property
    def _plain(self) -> list[int]:
        return np.delete(np.arange(len(self.columns)), self.transformed_indexes).tolist()

    def feature_name(self, feature: int) -> Name:
        if feature < len(self.columns):
            return self.columns[feature].name
        lookup = self.derived[feature - len(self.columns)]
        names = [str(self.names[at]) for at in lookup.columns]
        if isinstance(lookup, Arithmetic):
            return f" {lookup.label} ".join(names)
        return f"{lookup.label} by " + " and ".join(names)

    def with_aliases(self, named: Mapping[Name, Any]) -> Mapping[Name, Any]:
        """A user's columns, also under the names that an imported model may know them by."""
        if not self.loose_names:
            return named
        texts: dict[Name, Any] = {str(name): value for name, value in named.items()}
        return {**{str(text).replace(" ", "_"): value for text, value in texts.items()}, **texts}

    def positions_in(self, source: Source) -> Sequence[int]:
        """Where each of our columns is in a user's table."""
        if self.named and source.named:
            if source.names == self.names:
                return range(len(self.columns))
            return self.pick({name: at for at, name in enumerate(source.names)})
        self.check_width(len(source.names))
        return range(len(self.columns))

    def pick(self, named: Mapping[Name, Any]) -> list[Any]:
        """What a mapping holds for each of our columns."""
        found = self.with_aliases(named)
        if any(name not in found for name in self.names):
            # A row from a frame keeps its labels, such as the tuples of a MultiIndex.
            found = self.with_aliases(
                {to_column_name(label): cell for label, cell in named.items()}
            )
            if absent := [name for name in self.names if name not in found]:
                raise DataError(f"X lacks columns that the model was fitted on: {absent[:20]}")
        return [found[name] for name in self.names]

    def check_width(self, width: int) -> None:
        if width != len(self.columns):
            raise DataError(
                f"X has {width} features, but Hornbeam is expecting "
                f"{len(self.columns)} features as input"
            )

    def round_integers(self, array: Array) -> Array:
        """Apply ``integers_as_float32`` to an array with the columns on its last axis."""
        is_rounded = self.integers_as_float32 and array.dtype.kind in "iu"
        if not is_rounded or array.shape[-1] != len(self.columns):
            return array
        rounded = array.astype(np.float32)
        if self.transformed_indexes:
            rounded = rounded.astype(np.float64)
            rounded[..., self.transformed_indexes] = array[..., self.transformed_indexes]
        return rounded

    def encode(self, X: Any, threads: int = 1) -> Table:
        source = open_table(X)
        positions = self.positions_in(source)
        if self.integers_as_float32 and isinstance(source.matrix, np.ndarray):
            source = open_table(self.round_integers(source.matrix))
        table: Table
        if is_sparse(source.matrix):
            table = self._encode_sparse(source.matrix)
        elif source.device_matrix is not None:
            encoded = {
                at: self.columns[at].encode(source.read(at)) for at in self.transformed_indexes
            }
            table = DeviceTable(source.device_matrix, encoded)
        elif source.matrix is not None and not self.transformed_indexes:
            table = DenseTable(to_floats(source.matrix).T, source.n_rows)
        else:
            table = DenseTable(self._encode_columns(source, positions, threads), source.n_rows)
        return self.derive(table)

    def encode_rows(self, source: Source | BatchSource, threads: int = 1) -> AnyTable:
        """Batches are only checked now, and encoded whenever they are read."""
        if isinstance(source, Source):
            return self.encode(source, threads)
        if source.n_rows:
            outline = source.outline(ALONE)
            for column, at in zip(self.columns, self.positions_in(outline), strict=True):
                column.encode(outline.read(at))
        return BatchTable(source, self.encode, self.n_features)

    @overload
    def derive(self, table: Table) -> Table: ...
    @overload
    def derive(self, table: AnyTable) -> AnyTable: ...
    def derive(self, table: AnyTable) -> AnyTable:
        """Add the derived features that an encoded table still lacks."""
        if isinstance(table, BatchTable):
            return BatchTable(table.source, self.encode, self.n_features)
        lacking = self.derived[table.n_features - len(self.columns) :]
        columns = [each.compute([table.column(at) for at in each.columns]) for each in lacking]
        return table.with_columns(columns) if columns else table

    def _encode_columns(
        self, source: Source, positions: Sequence[int], threads: int
    ) -> list[Array] | Array:
        def encode(at: int) -> Array:
            return self.columns[at].encode(source.read(positions[at]))

        numbers = read_numbers(source, [positions[at] for at in self._plain])
        if numbers is None:
            return source.map_columns(encode, len(self.columns), threads)
        found, values = numbers
        if len(found) == len(self.columns):
            return to_floats(values)
        done = [self._plain[index] for index in found]
        matrix = np.empty((len(self.columns), source.n_rows))
        matrix[done] = values
        for at in sorted(set(range(len(self.columns))).difference(done)):
            matrix[at] = encode(at)
        return matrix

    def _encode_sparse(self, matrix: Any) -> SparseTable:
        extent = matrix.shape[matrix.format == "csr"]
        if matrix.nnz and not 0 <= matrix.indices.min() <= matrix.indices.max() < extent:
            raise DataError("X is a sparse matrix with indices outside its shape")
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        absent = np.full(len(self.columns), np.nan if self.absent_is_missing else 0.0)
        if not self.transformed_indexes:
            return SparseTable(matrix.astype(np.float64, copy=False), absent)
        matrix = matrix.tocsc()
        encoded = matrix.astype(np.float64)
        for at in self.transformed_indexes:
            span = slice(matrix.indptr[at], matrix.indptr[at + 1])
            values = np.append(
                matrix.data[span],
                np.zeros(
                    int(np.diff(matrix.indptr[at : at + 2])[0] < matrix.shape[0]), matrix.dtype
                ),
            )
            values = self.columns[at].encode(RawColumn("number", values))
            encoded.data[span], absent[at] = values[: span.stop - span.start], values[-1:].sum()
        if self.absent_is_missing:
            absent[:] = np.nan
        return SparseTable(encoded, absent)

    def with_ranks(self, indexes: Collection[int]) -> "Schema":
        """The schema for binning the codes of these ordered categories as numbers.

        `UNSEEN` is then a special value, which is outside the order.
        """
        columns = list(self.columns)
        for index in indexes:
            columns[index] = Column(self.names[index], special_values=(UNSEEN,))
        return replace(self, columns=tuple(columns)) if indexes else self

    def _outline(self, source: BatchSource, peers: Peers) -> Source:
        pairs = zip(self.columns, self.positions_in(source.outline(peers)), strict=True)
        return source.outline(peers, {at for column, at in pairs if column.kind == "category"})

    def with_categories_of(self, source: Source | BatchSource, peers: Peers = ALONE) -> "Schema":
        """The schema with the new categories of a table appended."""
        if isinstance(source, BatchSource):
            source = self._outline(source, peers)
        columns = [
            column.with_categories_of(source.read(at))
            if column.kind == "category" or column.blank
            else column
            for column, at in zip(self.columns, self.positions_in(source), strict=True)
        ]
        return replace(self, columns=tuple(columns))


def find_column(names: Sequence[Name], wanted: Any, parameter: str) -> int:
    """The position of a column that a parameter gives by name or by position."""
    if not isinstance(wanted, bool):
        if wanted in names:
            return names.index(wanted)
        is_position = isinstance(wanted, numbers.Integral) and 0 <= int(wanted) < len(names)
        if is_position and all(isinstance(name, str) for name in names):
            return int(wanted)
    near = difflib.get_close_matches(str(wanted), [str(name) for name in names], 1)
    hint = f" (did you mean {near[0]!r}?)" if near and isinstance(wanted, str) else ""
    raise ParameterError(f"{parameter} names column {wanted!r}, which X does not have{hint}")


def infer_schema(
    source: Source | BatchSource,
    categorical_features: Iterable[Name] = (),
    special_values: Mapping[Name, Mapping[Any, str]] | None = None,
    peers: Peers = ALONE,
    threads: int = 1,
    *,
    format_version: int = 2,
) -> Schema:
    """With ``format_version`` 1, columns are typed and keyed as that model format did it."""
    if isinstance(source, BatchSource):
        draft = infer_schema(
            source.outline(peers),
            categorical_features,
            special_values,
            format_version=format_version,
        )
        source = draft._outline(source, peers)
    names = source.names
    categorical = {
        find_column(names, name, "categorical_features") for name in categorical_features
    }
    special = {
        find_column(names, name, "special_values"): codes
        for name, codes in (special_values or {}).items()
    }
    matrix = source.matrix
    plain = matrix is not None and not may_merge(matrix.data if is_sparse(matrix) else matrix)
    plain |= source.device_matrix is not None and source.device_matrix.fits_floats

    def infer(at: int) -> Column:
        if plain and at not in categorical and at not in special:
            return Column(names[at])
        return infer_column(
            names[at], source.read(at), at in categorical, special.get(at, {}), format_version
        )

    columns = source.map_columns(infer, len(names), 1 if is_sparse(matrix) else threads)
    return Schema(tuple(columns), source.named)
