"""CatBoost's tables of counts by category, and the features ("CTRs") that it computes from them.

A table's key mixes the hashes of some categories and the outcomes of some splits. The mix is linear
modulo 2**64, so each part is a term of its own, and one unknown part can be solved for.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.data.derived import CategoryLookup
from hornbeam.data.hashed import KEY_MODULUS, MAX_TERMS, CombinationLookup, Lookup, Term
from hornbeam.errors import ModelFileError
from hornbeam.formats.checks import counted, numbers
from hornbeam.runtime.arrays import Array

_MULTIPLIER = 0x4906BA494954CB65
_WORD = 2**64
_EMPTY_SLOT = _WORD - 1
# Sums tried for one table, and for all of them.
_MAX_SEARCH, _MAX_TOTAL_SEARCH = 2**22, 2**25
# Even two solutions for one key are a rare chance.
_MAX_SOLUTIONS = 16


@dataclass(frozen=True)
class Part:
    """A category's hash, whether that is ``equal_to`` one, or whether a number is above a limit."""

    column: int
    equal_to: int | None = None
    threshold: float | None = None
    missing_above: bool = False

    @property
    def is_hash(self) -> bool:
        return self.equal_to is None and self.threshold is None


class CountTable:
    def __init__(self, parts: Sequence[Part], entry: Any) -> None:
        counted(len(parts), MAX_TERMS, "parts in a combination")
        self.parts = parts
        self.factors = [pow(_MULTIPLIER, len(parts) + 1 - at, _WORD) for at in range(len(parts))]
        cells, stride = entry["hash_map"], int(entry["hash_stride"])
        if stride < 2 or len(cells) % stride or not cells:
            raise ModelFileError("a table of counts is damaged")
        keys = np.array(list(map(int, cells[::stride])), np.uint64)
        counts = [numbers(cells[at::stride], np.float64) for at in range(1, stride)]
        self.keys, self.counts = keys[keys != _EMPTY_SLOT], np.array(counts)[:, keys != _EMPTY_SLOT]
        self.denominator = int(entry["counter_denominator"])

    def search_size(self, unknown: Part, known: Mapping[int, Array]) -> float:
        """How many values the other parts can take together."""
        others = [part for part in self.parts if part is not unknown]
        if any(part.is_hash and part.column not in known for part in others):
            return math.inf
        return math.prod(len(known[part.column]) if part.is_hash else 2 for part in others)

    def solve(self, unknown: Part, known: Mapping[int, Array]) -> tuple[Array, bool]:
        """The hashes of ``unknown`` that make a key, and whether every key has one.

        A chance solution is one for CatBoost too.
        """
        inverse = pow(self.factors[self.parts.index(unknown)], -1, _WORD)
        others = np.zeros(1, np.uint64)
        for part, factor in zip(self.parts, self.factors, strict=True):
            if part is not unknown:
                values = known[part.column] if part.is_hash else np.arange(2)
                others = np.add.outer(others, _times(values, factor * inverse)).ravel()
        others.sort()
        # A target is one of the others plus a 32-bit hash, so that one is the next after its reach.
        targets = _times(self.keys, inverse)
        position = np.searchsorted(others, targets - np.uint64(2**31 - 1))
        found = [np.empty(0, np.int64)]
        for step in range(min(len(others), _MAX_SOLUTIONS)):
            hashes = (targets - others[(position + step) % len(others)]).view(np.int64)
            fits = hashes == hashes.astype(np.int32)
            if not fits.any():
                break
            found.append(hashes[fits])
            targets, position = targets[fits], position[fits]
        is_complete = len(self.keys) in map(len, found)
        return np.unique(np.concatenate(found)), is_complete

    def lookup(self, counter: Any, hashes: Mapping[int, Array]) -> Lookup:
        """``counter`` is one of the file's "ctrs". ``hashes`` are each column's, sorted."""
        kind = counter["ctr_type"]
        shares = self._shares(kind, int(counter["target_border_idx"]))
        prior, weight, shift, scale = numbers(
            [counter[name] for name in ("prior_numerator", "prior_denomerator", "shift", "scale")],
            np.float32,
        )
        good, total = (np.asarray(each, np.float32) for each in shares)
        *values, default = (((good + prior) / (total + weight) + shift) * scale).tolist()
        label = "frequency" if kind in ("Counter", "FeatureFreq") else "target statistic"
        terms = tuple(map(_term, self.parts, self.factors, [hashes] * len(self.parts)))
        keys = (self.keys % KEY_MODULUS).astype(np.int64)
        order = np.argsort(keys)
        if not len(keys) or not np.diff(keys[order]).all():
            raise ModelFileError("a table of counts is empty or repeats a key")
        lookup = CombinationLookup(terms, label, keys[order], np.array(values)[order], default)
        if len(terms) > 1:
            return lookup
        codes = np.arange(len(terms[0].amounts))
        return CategoryLookup(lookup.columns, label, codes + 1, lookup.compute([codes]), default)

    def _shares(self, kind: str, border: int) -> tuple[Array, Any]:
        """The numerator and denominator of each key, and last those of any other key."""
        counts = np.pad(self.counts, ((0, 0), (0, 1)))
        if kind in ("Counter", "FeatureFreq"):
            return counts[0], self.denominator
        if kind == "Borders":
            return counts[border + 1 :].sum(axis=0), counts.sum(axis=0)
        if kind == "Buckets":
            return counts[border], counts.sum(axis=0)
        if kind in ("BinarizedTargetMeanValue", "FloatTargetMeanValue"):
            return counts[0], counts[1]
        raise ModelFileError(f"it has a CTR of the unknown type {kind!r:.80}")


def _times(values: Array, factor: int) -> Array:
    return values.astype(np.uint64) * np.uint64(factor % _WORD)


def _term(part: Part, factor: int, hashes: Mapping[int, Array]) -> Term:
    if part.threshold is not None:
        values = np.ones(1, int)
    else:
        values = hashes[part.column] if part.is_hash else hashes[part.column] == part.equal_to
    amounts = (_times(values, factor) % KEY_MODULUS).astype(np.int64)
    return Term(part.column, amounts, part.threshold, part.missing_above)


def hashes_in(tables: Sequence[CountTable], is_blend: bool) -> dict[int, Array]:
    """The sorted hashes of the categories of each column that the tables count by.

    Each table of one fit has every category seen in training, so the simplest table of a column
    will do. The members of a blend may have seen different categories, so all its keys are solved.
    """
    known: dict[int, Array] = {}
    places = [(table, part) for table in tables for part in table.parts if part.is_hash]
    places.sort(key=lambda place: len(place[0].parts))
    unsolved = {table for table, _ in places if is_blend or len(table.parts) == 1}
    budget: float = _MAX_TOTAL_SEARCH
    # Twice, as a column may be combined only with one that comes later.
    for table, part in 2 * places:
        size = table.search_size(part, known)
        if (part.column not in known or table in unsolved) and size <= min(budget, _MAX_SEARCH):
            hashes, is_complete = table.solve(part, known)
            known[part.column] = np.union1d(known.get(part.column, np.empty(0, np.int64)), hashes)
            budget -= size
            if is_complete:
                unsolved.discard(table)
    if (is_blend and unsolved) or not all(len(known.get(part.column, ())) for _, part in places):
        raise ModelFileError(
            "its categories cannot be recovered from their combinations: fit it with a lower "
            "max_ctr_complexity"
        )
    return known
