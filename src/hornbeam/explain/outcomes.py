"""Which way each split sends each mix of an explained row and a background row, as bitsets.

A bitset has a bit for each background row of a batch, set if the mix goes left. A predicate on k
columns has one for each of its 2**k variants but the last, in which the explained row alone
decides. For that, bitset 0 is empty and bitset 1 is full. Only variant 0 is the same for all rows.
"""

from typing import Annotated

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.explain.mixed_features import (
    LookupCache,
    MixedFeatures,
    Operands,
    clear_lookup_cache,
    compile_features,
    compute_operands,
    create_lookup_cache,
    mix_values,
)
from hornbeam.explain.predicates import (
    BATCH_SIZE,
    PREDICATE,
    evaluate_batch,
    evaluate_value,
    read_rows,
)
from hornbeam.runtime.arrays import (
    Array,
    Bytes,
    Floats,
    Floats2D,
    Indices2D,
    Integers,
    Integers2D,
    aligned_zeros,
    starts_of,
)
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.struct import Struct

VECTOR_WORDS = 8
_VECTOR_BITS = 64 * VECTOR_WORDS
MAX_BATCH_ROWS = 7 * _VECTOR_BITS
_MAX_BATCH_BYTES = 1 << 24


class OutcomePlan(Struct):
    """Predicate ``p`` tests input ``predicate_inputs[p]``, and its bitsets start at
    ``bitset_start[p]``. Mixed feature ``f`` has the predicates ``predicate_ranges[f]``."""

    inputs: Integers
    predicates: Annotated[Array, PREDICATE, 1]
    predicate_inputs: Integers
    exceptions: Floats
    bitset_start: Integers
    mixed: MixedFeatures
    predicate_ranges: Integers2D


class BackgroundBatch(Struct):
    """Some background rows, padded to whole vectors. Only variant 0 of ``bitsets`` is filled."""

    row_count: int
    operands: Operands
    bitsets: Indices2D


class Outcomes(Struct):
    """One thread's bitsets, shape (bitsets, words), which ``half_words`` also views.
    ``row_goes_left`` is the explained row's own result for each predicate."""

    words: Integers2D
    half_words: Indices2D
    row_goes_left: Bytes
    values: Floats
    cache: LookupCache


def plan_outcomes(
    schema: Schema, exceptions: Floats, predicates: Array, combined_features: Array
) -> OutcomePlan:
    """``combined_features`` are the sorted multi-column features that ``predicates`` test."""
    derived = [schema.derived[feature - len(schema.columns)] for feature in combined_features]
    inputs = np.unique(np.concatenate([predicates["feature"], *(f.columns for f in derived)]))
    bitset_counts = np.ones(schema.n_features, np.int64)
    bitset_counts[combined_features] = [(1 << len(feature.columns)) - 1 for feature in derived]
    return OutcomePlan(
        inputs=inputs,
        predicates=predicates,
        predicate_inputs=np.searchsorted(inputs, predicates["feature"]),
        exceptions=exceptions,
        bitset_start=2 + starts_of(bitset_counts[predicates["feature"]]),
        mixed=compile_features(derived, inputs),
        predicate_ranges=np.searchsorted(
            predicates["feature"], combined_features[:, None] + np.arange(2)
        ),
    )


def count_row_bytes(plan: OutcomePlan) -> int:
    """The size of a `BackgroundBatch`, for each of its rows."""
    return int(plan.bitset_start[-1]) // 8 + 8 * len(plan.mixed.members)


def choose_batch_rows(plan: OutcomePlan, row_count: int) -> int:
    """A multiple of the vector size that divides ``row_count`` rows into nearly equal batches."""
    max_rows = _MAX_BATCH_BYTES // (count_row_bytes(plan) + 8 * len(plan.inputs))
    max_vectors = max(1, min(max_rows, MAX_BATCH_ROWS) // _VECTOR_BITS)
    vector_count = -(-row_count // _VECTOR_BITS)
    batch_count = -(-vector_count // max_vectors)
    return -(-vector_count // batch_count) * _VECTOR_BITS


def prepare_batch(plan: OutcomePlan, background: Table, start: int, stop: int) -> BackgroundBatch:
    rows = read_rows(background, start, stop, plan.inputs)
    padded = np.pad(rows, [(0, -len(rows) % BATCH_SIZE), (0, 0)])
    half_word_count = -(-len(rows) // _VECTOR_BITS) * _VECTOR_BITS // BATCH_SIZE
    bitsets = np.zeros((plan.bitset_start[-1], half_word_count), np.uint32)
    bitsets[1] = ~bitsets[0]
    _fill_background_outcomes(plan, np.ascontiguousarray(padded.T), bitsets)
    operands = compute_operands(plan.mixed, padded)
    return BackgroundBatch(row_count=len(rows), operands=operands, bitsets=bitsets)


def create_outcomes(plan: OutcomePlan, batch: BackgroundBatch) -> Outcomes:
    half_words = aligned_zeros(batch.bitsets.shape, np.uint32)
    half_words[:] = batch.bitsets
    return Outcomes(
        words=half_words.view(np.int64),
        half_words=half_words,
        row_goes_left=np.empty(len(plan.predicates), np.uint8),
        values=aligned_zeros(batch.operands.numbers.shape[1:], np.float64),
        cache=create_lookup_cache(),
    )


@helper
def _fill_bitset(
    plan: OutcomePlan, index: int, variant: int, values: Floats, bitsets: Indices2D
) -> None:
    predicate, exceptions = plan.predicates[index], plan.exceptions
    start = (item(plan.bitset_start, index) + variant) * bitsets.shape[1]
    for offset in range(len(values) // BATCH_SIZE):
        bits = evaluate_batch(predicate, exceptions, values, offset * BATCH_SIZE)
        set_item(bitsets, start + offset, np.uint32(bits))


@kernel
def _fill_background_outcomes(plan: OutcomePlan, columns: Floats2D, bitsets: Indices2D) -> None:
    for index in range(len(plan.predicates)):
        _fill_bitset(plan, index, 0, columns[plan.predicate_inputs[index]], bitsets)


@kernel
def fill_row_outcomes(
    plan: OutcomePlan, batch: BackgroundBatch, row: Floats, outcomes: Outcomes
) -> None:
    """Update ``outcomes`` for the explained ``row``, which holds the plan's inputs."""
    predicates, row_goes_left = plan.predicates, outcomes.row_goes_left
    for index in range(len(predicates)):
        value = item(row, item(plan.predicate_inputs, index))
        row_goes_left[index] = evaluate_value(predicates[index], plan.exceptions, value)
    mixed, values = plan.mixed, outcomes.values
    for feature_index in range(len(mixed.features)):
        feature = mixed.features[feature_index]
        first, last = plan.predicate_ranges[feature_index]
        full_variant = (1 << feature.member_count) - 1
        clear_lookup_cache(outcomes.cache)
        for variant in range(1, full_variant):
            mix_values(mixed, feature, variant, row, batch.operands, outcomes.cache, values)
            for index in range(first, last):
                _fill_bitset(plan, index, variant, values, outcomes.half_words)
