"""The columns of a wide imported model, created when first iterated.

A model file can declare millions of unnamed columns in a few bytes. Loading it must not cost an
object for each.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hornbeam.data.columns import Column


class LazyColumns(Sequence[Column]):
    """Acts as a tuple of ``column_count`` columns that are named by index.

    Each is a plain number column, unless ``category_columns`` has its index.
    """

    def __init__(self, column_count: int, category_columns: Mapping[int, Column]) -> None:
        self._indexes, self._category_columns = range(column_count), category_columns

    def list_category_indexes(self) -> list[int]:
        return sorted(self._category_columns)

    def _create_column(self, index: int) -> Column:
        if index in self._category_columns:
            return self._category_columns[index]
        # The other fields read the class's defaults. `__init__` would store each, at far more cost.
        column = object.__new__(Column)
        object.__setattr__(column, "name", index)
        return column

    @functools.cached_property
    def _columns(self) -> tuple[Column, ...]:
        return tuple(map(self._create_column, self._indexes))

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) or "_columns" in vars(self):
            return self._columns[index]
        return self._create_column(self._indexes[index])

    def __iter__(self) -> Iterator[Column]:
        return iter(self._columns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | LazyColumns) and self._columns == tuple(other)

    def __hash__(self) -> int:
        return hash(self._columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyColumns, (len(self), self._category_columns)
