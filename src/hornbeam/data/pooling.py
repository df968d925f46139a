"""Pools rare category levels with unseen ones, so that a model does not disclose them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hornbeam.data.batches.table import AnyTable, batches_of
from hornbeam.data.columns import Column
from hornbeam.data.profile import MIN_LEARNED_ROWS, ColumnProfile
from hornbeam.data.raw import RawColumn
from hornbeam.data.schema import Schema
from hornbeam.runtime.arrays import Array, Integers
from hornbeam.runtime.peers import Peers

_MISSING_INDEX, _UNSEEN_INDEX, _FIRST_LEVEL_INDEX = range(3)


def _count_column(column: Column, values: Array) -> Integers:
    """The rows that are missing, that are unseen, and that have each level or special value."""
    if column.kind == "category":
        indexes = np.fmax(values + _FIRST_LEVEL_INDEX, _MISSING_INDEX).astype(np.intp)
        return np.bincount(indexes, minlength=_FIRST_LEVEL_INDEX + len(column.categories))
    special = [np.count_nonzero(values == code) for code in column.encoded_special_values]
    return np.array([np.count_nonzero(values != values), 0, *special])


def _count_values(
    columns: Sequence[Column], indexes: list[int], table: AnyTable, peers: Peers
) -> list[Integers]:
    totals = [_count_column(columns[index], np.empty(0)) for index in indexes]
    for _, batch in batches_of(table):
        for total, index in zip(totals, indexes, strict=True):
            total += _count_column(columns[index], batch.column(index))
    return [np.sum(counts, axis=0) for counts in zip(*peers.gather(totals), strict=True)]


def _pool_column(column: Column, earlier: Column | None, counts: Integers, min_rows: int) -> Column:
    """``earlier`` is the column in the model being continued, whose levels all stay."""
    value_counts, has_missing = counts[_FIRST_LEVEL_INDEX:], bool(counts[_MISSING_INDEX])
    if column.kind != "category":
        absent = tuple(np.flatnonzero(value_counts == 0).tolist())
        profile = ColumnProfile(has_missing=has_missing, absent_special_values=absent)
    else:
        earlier_count = len(earlier.categories) if earlier else 0
        is_kept = (value_counts >= min_rows) | column.ordered
        is_kept[:earlier_count] = True
        unseen_rows = int(counts[_UNSEEN_INDEX] + value_counts[~is_kept].sum())
        profile = ColumnProfile(
            unseen_share=unseen_rows / int(counts.sum()),
            has_unseen=unseen_rows >= MIN_LEARNED_ROWS,
            has_missing=has_missing,
        )
        if not is_kept.all():
            levels = [column.categories[code] for code in np.flatnonzero(is_kept).tolist()]
            if earlier is None:
                column = replace(column, categories=tuple(levels))
            else:
                new_codes = np.arange(earlier_count, len(levels))
                column = earlier.with_categories_of(RawColumn("category", new_codes, None, levels))
    if earlier is None:
        return replace(column, profile=profile)
    return replace(column, profile=earlier.profile and earlier.profile.merge(profile))


def pool_rare_levels(
    schema: Schema, earlier_schema: Schema | None, table: AnyTable, min_rows: int, peers: Peers
) -> Schema:
    """Drop the new levels that have under ``min_rows`` rows in ``table``, which ``schema`` encoded.

    Each column of categories or special values also gets its `ColumnProfile`.
    """
    columns = list(schema.columns)
    indexes = [
        index
        for index, column in enumerate(columns)
        if column.kind == "category" or column.special_values
    ]
    if not indexes:
        return schema
    for index, counts in zip(indexes, _count_values(columns, indexes, table, peers), strict=True):
        earlier = earlier_schema.columns[index] if earlier_schema else None
        columns[index] = _pool_column(columns[index], earlier, counts, min_rows)
    return replace(schema, columns=tuple(columns))
