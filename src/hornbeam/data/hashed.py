"""The columns and derived features of a model from CatBoost, which knows a category by its hash."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from hornbeam.data.columns import UNSEEN, Column
from hornbeam.data.derived import CategoryLookup, look_up
from hornbeam.data.raw import RawColumn, as_category, used_levels
from hornbeam.runtime.arrays import Array, Floats, Integers

# Keys keep the low bits of CatBoost's hash, so that `MAX_TERMS` of them add up without overflow.
KEY_MODULUS = 2**56
MAX_TERMS = 64


def category_hash(level: Any) -> int:
    """The low half, signed, of CityHash 1.0 of its text. A whole number has no point."""
    from clickhouse_cityhash.cityhash import CityHash64

    is_whole = not isinstance(level, str) and float(level).is_integer()
    low = CityHash64(str(int(level) if is_whole else level).encode()) % 2**32
    return int(low - 2**32 * (low >= 2**31))


@dataclass(frozen=True)
class HashedColumn(Column):
    """Categories are matched by their ``hashes``. Where the file gave no label, it is ``#hash``."""

    hashes: tuple[int, ...] = ()

    @functools.cached_property
    def _by_hash(self) -> dict[int, float]:
        return {value: float(code) for code, value in enumerate(self.hashes)}

    @property
    def is_labelled(self) -> bool:
        pairs = zip(self.categories, self.hashes, strict=True)
        return all(label != f"#{value}" for label, value in pairs)

    def code_of(self, level: Any) -> float:
        if level is None or level != level:
            return np.nan
        return self._by_hash.get(category_hash(level), UNSEEN)

    def with_categories_of(self, raw: RawColumn) -> "HashedColumn":
        found = {category_hash(level): level for level in used_levels(as_category(raw))}
        new = sorted(set(found) - set(self.hashes))
        labels = (*self.categories, *(found[value] for value in new))
        return replace(self, categories=labels, hashes=(*self.hashes, *new))


@dataclass(frozen=True, eq=False)
class Term:
    """What a column adds to a key: ``amounts[code]`` for a category, and nothing for other codes.

    With a ``threshold`` the column is a number, which adds ``amounts[0]`` if it is above that, or
    if it is missing and ``missing_above``.
    """

    column: int
    amounts: Integers
    threshold: float | None = None
    missing_above: bool = False

    def compute(self, values: Array) -> Integers:
        if self.threshold is not None:
            above = values > np.float64(self.threshold)
            return self.amounts[0] * (above | (np.isnan(values) & self.missing_above))
        known = (values >= 0) & (values < len(self.amounts))
        return self.amounts[np.where(known, values, 0).astype(np.intp)] * known

    def compute_one(self, value: float) -> int:
        if self.threshold is not None:
            above = self.missing_above if value != value else float(value) > self.threshold
            return self.amounts.item(0) * above
        return self.amounts.item(int(value)) if 0 <= value < len(self.amounts) else 0


@dataclass(frozen=True, eq=False)
class CombinationLookup:
    """Like `CategoryLookup`, for a key that is the sum of ``terms`` modulo `KEY_MODULUS`."""

    terms: tuple[Term, ...]
    label: str
    keys: Integers
    values: Floats
    default: float
    has_missing: ClassVar[bool] = True  # as for `CategoryLookup`; an imported model does not say

    @functools.cached_property
    def columns(self) -> tuple[int, ...]:
        return tuple(sorted({term.column for term in self.terms}))

    def compute(self, encoded: Sequence[Array]) -> Floats:
        sources = dict(zip(self.columns, encoded, strict=True))
        return self._look_up(sum(term.compute(sources[term.column]) for term in self.terms))

    def compute_one(self, features: Sequence[float]) -> float:
        total = sum(term.compute_one(features[term.column]) for term in self.terms)
        return float(self._look_up(total))

    def _look_up(self, totals: Any) -> Floats:
        return look_up(self.keys, self.values, self.default, totals % KEY_MODULUS)


Lookup = CategoryLookup | CombinationLookup
