"""Interventional SHAP for a forest with *combined* splits: those on features of several columns.

The forest is the sum of a plain part, in which each topmost combined split is a leaf of value 0,
and the subtrees of those splits. The plain part has the tables of `population`, and the subtrees
go to `assignment_search`.
"""

import functools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.errors import ParameterError
from hornbeam.explain import assignment_search, outcomes
from hornbeam.explain.assignment_search import (
    FRAME,
    LIST_SIZE,
    NO_NODE,
    NODE,
    SOURCE_LANES,
    STATE,
    SearchBuffers,
    SearchPlan,
)
from hornbeam.explain.outcomes import BackgroundBatch
from hornbeam.explain.paths import Paths
from hornbeam.explain.predicates import find_predicates, read_rows
from hornbeam.model.forest import LEAF, NODE_TYPES, Forest
from hornbeam.runtime.arrays import Array, Floats2D, aligned_zeros, starts_of

# The cost is exponential in both numbers at worst: the problem includes counting 2-SAT solutions.
MAX_FEATURE_COLUMNS = 12
MAX_PATH_COLUMNS = 24
_MAX_PREPARED_BYTES = 1 << 27


class CombinedSplits:
    """The search plans of one forest. Safe to share between threads."""

    def __init__(self, schema: Schema, paths: Paths) -> None:
        self._paths = paths
        forest, splits, players = paths.forest, paths.splits, paths.players
        is_combined = players.is_combined(paths.player)
        features = np.unique(forest.feature[splits["node"][is_combined]]).astype(np.int64)
        members = [schema.derived[feature - len(schema.columns)].columns for feature in features]
        _check_column_counts(paths, dict(zip(features.tolist(), members, strict=True)))
        predicates, predicate_indexes = find_predicates(forest, splits["node"])
        self._outcome_plan = outcomes.plan_outcomes(schema, forest.exceptions, predicates, features)

        # Whether a combined split lies above each node, and whether one lies at or below it.
        self._is_below, self._is_above = np.zeros((2, len(forest.feature)), bool)
        self._is_above[splits["node"]] = is_combined
        on_path = is_combined.copy()
        for below, above, _ in paths.ancestors():
            on_path[below] |= is_combined[above]
            self._is_above[splits["node"][above[is_combined[below]]]] = True
        self._is_below[splits["left"]] = self._is_below[splits["right"]] = on_path
        self._is_topmost = np.zeros(len(forest.feature), bool)
        self._is_topmost[splits["node"]] = is_combined & ~self._is_below[splits["node"]]

        self._columns = np.concatenate([np.arange(len(schema.columns)), *members])
        first_column, column_count = players.of_feature.copy(), np.ones(schema.n_features, np.int64)
        column_count[features] = [len(columns) for columns in members]
        first_column[features] = len(schema.columns) + starts_of(column_count[features])[:-1]
        self._nodes = nodes = np.zeros(len(forest.feature), NODE)
        for name, values in {
            "predicate": predicate_indexes,
            "first_bitset": self._outcome_plan.bitset_start[predicate_indexes],
            "first_column": first_column[forest.feature[splits["node"]]],
            "column_count": column_count[forest.feature[splits["node"]]],
        }.items():
            nodes[name][splits["left"]] = nodes[name][splits["right"]] = values
        nodes["flip"][splits["right"]] = -1
        self._max_split_columns = int(column_count.max())
        self._max_path_columns = min(
            int(paths.n_players.max()) + MAX_PATH_COLUMNS, len(schema.columns)
        )

    @functools.cached_property
    def _value_plan(self) -> SearchPlan:
        values = self._paths.forest.value * self._is_below[:, None]
        return self._plan_search(values, self._is_below | self._is_above, has_interactions=False)

    @functools.cached_property
    def _interaction_plan(self) -> SearchPlan:
        """The tables hold no interactions, so the search covers the plain part too."""
        is_searched = np.ones(len(self._nodes), bool)
        return self._plan_search(self._paths.forest.value, is_searched, has_interactions=True)

    def _plan_search(
        self, values: Floats2D, is_searched: Array, has_interactions: bool
    ) -> SearchPlan:
        """``values`` are those of the leaves, among which a node that is not searched counts."""
        forest, splits = self._paths.forest, self._paths.splits
        is_split = is_searched & (forest.feature != LEAF)
        splits = splits[is_split[splits["node"]]]
        # One child of each split has no step. If that is a leaf, it need not be visited.
        is_left_base = ~is_split[splits["left"]]
        base = np.where(is_left_base, splits["left"], splits["right"])
        other = np.where(is_left_base, splits["right"], splits["left"])
        base_leaf = np.arange(len(values))
        base_leaf[splits["node"]] = base
        while (base_leaf[base_leaf] != base_leaf).any():
            base_leaf = base_leaf[base_leaf]
        steps, nodes = np.zeros(values.shape), self._nodes.copy()
        steps[other], nodes["has_step"][other] = (
            values[base_leaf[other]] - values[base_leaf[base]],
            True,
        )
        nodes["first_child"] = nodes["next_sibling"] = NO_NODE
        nodes["first_child"][splits["node"]] = other
        nodes["next_sibling"][other] = np.where(is_split[base], base, NO_NODE)
        weights = assignment_search.compute_weights(self._max_path_columns)
        return SearchPlan(
            nodes=nodes,
            columns=self._columns,
            steps=steps,
            first_nodes=nodes["first_child"][forest.tree_start[:-1]].astype(np.int64),
            first_outputs=forest.tree_output.astype(np.int64),
            weights=weights.ravel(),
            weight_stride=weights[0].size,
            column_count=self._paths.players.n_columns,
            output_count=forest.n_outputs,
            has_interactions=has_interactions,
        )

    def extract_plain_forest(self) -> Forest:
        forest, is_kept = self._paths.forest, ~self._is_below
        is_leaf = (self._is_topmost | (forest.feature == LEAF))[is_kept]
        arrays = {name: getattr(forest, name)[is_kept] for name in NODE_TYPES}
        new_index, roots = starts_of(is_kept), forest.tree_start[forest.tree_of_nodes()[is_kept]]
        for side in ("left", "right"):
            children = new_index[roots + arrays[side]] - new_index[roots]
            arrays[side] = np.where(is_leaf, LEAF, children)
        arrays["feature"][is_leaf] = LEAF
        arrays["value"][self._is_topmost[is_kept]] = 0
        exception_counts = np.diff(forest.exception_start)
        return replace(
            forest,
            tree_start=new_index[forest.tree_start],
            exception_start=starts_of(exception_counts[is_kept]),
            exceptions=forest.exceptions[np.repeat(is_kept, exception_counts)],
            **arrays,
        )

    def prepare_batches(self, background: Table) -> list[BackgroundBatch] | None:
        """None if they are too large to keep, in which case each use recomputes them."""
        if outcomes.count_row_bytes(self._outcome_plan) * background.n_rows > _MAX_PREPARED_BYTES:
            return None
        return list(self._generate_batches(background))

    def _generate_batches(self, background: Table) -> Iterable[BackgroundBatch]:
        step = outcomes.choose_batch_rows(self._outcome_plan, background.n_rows)
        for start in range(0, background.n_rows, step):
            yield outcomes.prepare_batch(self._outcome_plan, background, start, start + step)

    def explain_rows(
        self,
        background: Table,
        batches: list[BackgroundBatch] | None,
        interactions: bool,
        table: Table,
        start: int,
        out: Floats2D,
    ) -> None:
        """Fill ``out``, of shape (rows, cells) and initially zero, for the rows from ``start`` on:
        with the subtrees' values, or with the whole forest's interactions."""
        plan = self._interaction_plan if interactions else self._value_plan
        rows = read_rows(table, start, start + len(out), self._outcome_plan.inputs)
        for batch in batches or self._generate_batches(background):
            row_outcomes = outcomes.create_outcomes(self._outcome_plan, batch)
            buffers = self._create_buffers(batch.row_count, row_outcomes.words.shape[1])
            for row, cells in zip(rows, out, strict=True):
                outcomes.fill_row_outcomes(self._outcome_plan, batch, row, row_outcomes)
                assignment_search.search_forest(plan, buffers, row_outcomes, cells)
        out /= background.n_rows

    def _create_buffers(self, row_count: int, word_count: int) -> SearchBuffers:
        # A list is closed at `LIST_SIZE` states, and one parent state adds up to 2**k + 1.
        capacity = LIST_SIZE + (1 << self._max_split_columns) + 1
        state_count = (self._paths.depth + 1) * capacity
        position_count = -(-self._max_path_columns // SOURCE_LANES) * SOURCE_LANES
        buffers = SearchBuffers(
            frames=np.zeros(self._paths.depth + 2, FRAME),
            capacity=capacity,
            states=np.zeros(state_count, STATE),
            partition_counts=np.zeros(state_count, np.int64),
            bitsets=aligned_zeros((state_count, word_count), np.int64),
            sources=aligned_zeros((state_count, position_count), np.uint8),
            path_columns=np.zeros(position_count, np.int64),
            column_positions=np.zeros(self._paths.players.n_columns, np.int64),
            split_positions=np.zeros(self._max_split_columns, np.int64),
            sums=np.zeros(position_count),
        )
        all_rows = np.packbits(np.arange(64 * word_count) < row_count, bitorder="little")
        buffers.bitsets[0], buffers.states["row_count"][0] = all_rows.view(np.int64), row_count
        buffers.frames["state_count"][0] = 1
        return buffers


def _check_column_counts(paths: Paths, members: dict[int, tuple[int, ...]]) -> None:
    """``members`` maps each combined feature that a split tests to its columns."""
    if (column_count := max(map(len, members.values()))) > MAX_FEATURE_COLUMNS:
        raise ParameterError(
            f"background= supports derived features of at most {MAX_FEATURE_COLUMNS} columns, "
            f"but the model has one of {column_count}: explain it without a background"
        )
    if len(set().union(*members.values())) <= MAX_PATH_COLUMNS:
        return
    nodes: Array = paths.splits["node"]
    features, parents = paths.forest.feature[nodes].tolist(), paths.split_above[nodes].tolist()
    path_columns: list[frozenset[int]] = []
    for feature, parent in zip(features, parents, strict=True):
        columns = path_columns[parent] if parent >= 0 else frozenset()
        path_columns.append(columns.union(members[feature]) if feature in members else columns)
        if len(path_columns[-1]) > MAX_PATH_COLUMNS:
            raise ParameterError(
                f"background= supports at most {MAX_PATH_COLUMNS} distinct columns in the "
                "multi-column features on one path of a tree, but the model has more: "
                "explain it without a background"
            )
