"""Multi-column features in compiled form, for rows that mix the columns of two sources.

A feature's *members* are its columns. Each member's value becomes an *operand* independently of
the others: a scaled number for `Arithmetic`, an additive part of the key for a lookup. A *variant*
is a bit mask of the members that come from the explained row. Results equal those of ``compute``.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from hornbeam.data.arithmetic import RANGE, Arithmetic
from hornbeam.data.columns import UNSEEN
from hornbeam.data.derived import KEY_BASE, CategoryLookup
from hornbeam.data.hashed import KEY_MODULUS, Lookup
from hornbeam.runtime.arrays import Array, Floats, Floats2D, Integers, Integers2D, records
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.struct import Struct

_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _CATEGORY_LOOKUP, _COMBINATION_LOOKUP = range(6)
_OPERATIONS = {"+": _ADD, "-": _SUBTRACT, "*": _MULTIPLY, "/": _DIVIDE}
# Any sum that includes it is negative, and so matches no key.
_UNSEEN_KEY = -(KEY_BASE**2)
_CACHE_SIZE = 251

FEATURE = records(
    operation=np.int64,
    first_member=np.int64,
    member_count=np.int64,
    first_key=np.int64,
    key_count=np.int64,
    default=np.float64,
)
# ``input`` indexes the values that the caller passes for a row.
MEMBER = records(
    input=np.int64, unit=np.float64, multiplier=np.int64, first_term=np.int64, last_term=np.int64
)
# ``threshold`` is NaN for a category.
TERM = records(
    threshold=np.float64, missing_above=np.int64, first_amount=np.int64, amount_count=np.int64
)


class MixedFeatures(Struct):
    features: Annotated[Array, FEATURE, 1]
    members: Annotated[Array, MEMBER, 1]
    terms: Annotated[Array, TERM, 1]
    amounts: Integers
    keys: Integers
    values: Floats


class Operands(Struct):
    """The operands of some rows, shape (members, rows). Both fields view the same memory."""

    numbers: Floats2D
    keys: Integers2D


class LookupCache(Struct):
    """One thread's direct-mapped cache of the lookups of one feature."""

    keys: Integers
    values: Floats


def compile_features(derived: Sequence[Lookup | Arithmetic], inputs: Array) -> MixedFeatures:
    """``inputs`` are the sorted schema indexes of the values that are passed for a row."""
    features: list[tuple[Any, ...]] = []
    members: list[tuple[Any, ...]] = []
    terms: list[tuple[Any, ...]] = []
    amounts, keys, values = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], [np.zeros(0)]
    amount_count = key_count = 0
    for feature in derived:
        indexes = np.searchsorted(inputs, feature.columns).tolist()
        member_range = len(members), len(indexes)
        if isinstance(feature, Arithmetic):
            features.append((_OPERATIONS[feature.label], *member_range, 0, 0, 0.0))
            units = zip(indexes, feature.units, strict=True)
            members += [(index, unit, 0, 0, 0) for index, unit in units]
            continue
        if isinstance(feature, CategoryLookup):
            operation = _CATEGORY_LOOKUP
            members += [(indexes[0], 1.0, KEY_BASE, 0, 0), (indexes[1], 1.0, 1, 0, 0)]
        else:
            operation = _COMBINATION_LOOKUP
            for index, column in zip(indexes, feature.columns, strict=True):
                first_term = len(terms)
                for term in (term for term in feature.terms if term.column == column):
                    threshold = np.nan if term.threshold is None else term.threshold
                    terms.append((threshold, term.missing_above, amount_count, len(term.amounts)))
                    amounts.append(term.amounts)
                    amount_count += len(term.amounts)
                members.append((index, 1.0, 0, first_term, len(terms)))
        features.append((operation, *member_range, key_count, len(feature.keys), feature.default))
        keys.append(feature.keys)
        values.append(feature.values)
        key_count += len(feature.keys)
    return MixedFeatures(
        features=np.array(features, FEATURE),
        members=np.array(members, MEMBER),
        terms=np.array(terms, TERM),
        amounts=np.concatenate(amounts),
        keys=np.concatenate(keys),
        values=np.concatenate(values),
    )


def compute_operands(mixed: MixedFeatures, rows: Floats2D) -> Operands:
    """``rows`` has shape (rows, inputs)."""
    numbers = np.empty((len(mixed.members), len(rows)))
    operands = Operands(numbers=numbers, keys=numbers.view(np.int64))
    _fill_operands(mixed, rows, operands)
    return operands


def create_lookup_cache() -> LookupCache:
    return LookupCache(keys=np.empty(_CACHE_SIZE, np.int64), values=np.empty(_CACHE_SIZE))


@helper
def clear_lookup_cache(cache: LookupCache) -> None:
    """Give each entry a key that belongs in another, so that it cannot be hit."""
    keys = cache.keys
    for entry in range(_CACHE_SIZE):
        set_item(keys, entry, entry + 1)


@helper
def _scale_number(member: Any, value: float) -> float:
    size = abs(value)
    if size > member.unit * RANGE or size == np.inf:
        return np.nan
    return 0.0 if size < member.unit / RANGE else value / member.unit


@helper
def _compute_key_part(mixed: MixedFeatures, operation: int, member: Any, value: float) -> int:
    if operation == _CATEGORY_LOOKUP:
        if value == UNSEEN or value >= KEY_BASE - 1:
            return _UNSEEN_KEY
        return (int(value) + 1) * member.multiplier if value >= 0 else 0
    key = 0
    for term_index in range(member.first_term, member.last_term):
        term = mixed.terms[term_index]
        if term.threshold != term.threshold:
            if 0 <= value < term.amount_count:
                key += item(mixed.amounts, term.first_amount + int(value))
        elif value > term.threshold or (value != value and term.missing_above):
            key += item(mixed.amounts, term.first_amount)
    return key


@helper
def _apply_operation(operation: int, first: float, second: float) -> float:
    if operation == _ADD:
        return first + second
    if operation == _SUBTRACT:
        return first - second
    if operation == _MULTIPLY:
        return first * second
    return np.nan if second == 0 else first / second


@helper
def _look_up_key(mixed: MixedFeatures, feature: Any, key: int) -> float:
    if feature.operation == _COMBINATION_LOOKUP:
        key &= KEY_MODULUS - 1
    keys, index, count = mixed.keys, feature.first_key, feature.key_count
    while count > 1:
        half = count >> 1
        index += half * (item(keys, index + half) <= key)
        count -= half
    return item(mixed.values, index) if count and item(keys, index) == key else feature.default


@helper
def compute_pair(mixed: MixedFeatures, feature: Any, first: float, second: float) -> float:
    """The value of a two-column feature, given the encoded values of its members."""
    operation = feature.operation
    left, right = mixed.members[feature.first_member], mixed.members[feature.first_member + 1]
    if operation < _CATEGORY_LOOKUP:
        return _apply_operation(operation, _scale_number(left, first), _scale_number(right, second))
    key = _compute_key_part(mixed, operation, left, first)
    return _look_up_key(mixed, feature, key + _compute_key_part(mixed, operation, right, second))


@kernel
def _fill_operands(mixed: MixedFeatures, rows: Floats2D, operands: Operands) -> None:
    for feature in mixed.features:
        for index in range(feature.first_member, feature.first_member + feature.member_count):
            member = mixed.members[index]
            for row in range(len(rows)):
                value = rows[row, member.input]
                if feature.operation < _CATEGORY_LOOKUP:
                    operands.numbers[index, row] = _scale_number(member, value)
                else:
                    operands.keys[index, row] = _compute_key_part(
                        mixed, feature.operation, member, value
                    )


@helper
def _mix_numbers(
    mixed: MixedFeatures, feature: Any, variant: int, row: Floats, numbers: Floats2D, out: Floats
) -> None:
    known_index = feature.first_member + (variant >> 1)
    member, operation, count = mixed.members[known_index], feature.operation, numbers.shape[1]
    known = _scale_number(member, item(row, member.input))
    start = (feature.first_member + (variant & 1)) * count
    for index in range(count):
        other = item(numbers, start + index)
        first, second = (known, other) if variant == 1 else (other, known)
        set_item(out, index, _apply_operation(operation, first, second))


@helper
def _mix_lookups(
    mixed: MixedFeatures,
    feature: Any,
    variant: int,
    row: Floats,
    keys: Integers2D,
    cache: LookupCache,
    out: Floats,
) -> None:
    known_key, count, first_member = 0, keys.shape[1], feature.first_member
    for offset in range(feature.member_count):
        if (variant >> offset) & 1:
            member = mixed.members[first_member + offset]
            value = item(row, member.input)
            known_key += _compute_key_part(mixed, feature.operation, member, value)
    cached_keys, cached_values = cache.keys, cache.values
    member_count, other_start = feature.member_count, (first_member + (variant & 1)) * count
    for index in range(count):
        key = known_key
        if member_count == 2:
            key += item(keys, other_start + index)
        else:
            for offset in range(member_count):
                if not (variant >> offset) & 1:
                    key += item(keys, (first_member + offset) * count + index)
        entry = np.int64(np.uint64(key) % np.uint64(_CACHE_SIZE))
        if item(cached_keys, entry) != key:
            set_item(cached_keys, entry, key)
            set_item(cached_values, entry, _look_up_key(mixed, feature, key))
        set_item(out, index, item(cached_values, entry))


@helper
def mix_values(
    mixed: MixedFeatures,
    feature: Any,
    variant: int,
    row: Floats,
    operands: Operands,
    cache: LookupCache,
    out: Floats,
) -> None:
    """Write the feature's value for each row of ``operands`` to the front of ``out``, with the
    members in ``variant`` taken from ``row``. ``variant`` is neither empty nor full. ``cache``
    must have been cleared since its use with another feature."""
    if feature.operation < _CATEGORY_LOOKUP:
        _mix_numbers(mixed, feature, variant, row, operands.numbers, out)
    else:
        _mix_lookups(mixed, feature, variant, row, operands.keys, cache, out)
