"""The players that Shapley values are shared among, and the way back from them to columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.model.planes import ragged_range
from hornbeam.runtime.arrays import Array, records, starts_of

# Output cell ``cell`` of a row gets ``weight`` times the sum that a kernel keeps in ``slot``.
TRANSFER = records(slot=np.int64, cell=np.int64, weight=np.float64)


class Terms(NamedTuple):
    """``weight`` times a ``slot`` goes to the columns ``row`` and ``column``: one, for a value."""

    slot: Array
    row: Array
    column: Array
    weight: Array


class Players:
    """A column plays together with every feature derived from it alone, which keeps its value
    exact. The features derived from one set of several columns are a further, *combined*
    player. The columns are the first players.
    """

    def __init__(self, schema: Schema) -> None:
        self.n_columns = n_columns = len(schema.columns)
        sets: dict[tuple[int, ...], int] = {}
        derived = []
        for lookup in schema.derived:
            columns = tuple(sorted(set(lookup.columns)))
            is_own = len(columns) == 1
            derived.append(
                columns[0] if is_own else sets.setdefault(columns, n_columns + len(sets))
            )
        self.of_feature = np.append(np.arange(n_columns), np.array(derived, np.int64))
        self._members = np.concatenate([np.arange(n_columns), *sets])
        self._sizes = np.array([1] * n_columns + [*map(len, sets)])

    def __len__(self) -> int:
        return len(self._sizes)

    def is_combined(self, players: Any) -> Any:
        return players >= self.n_columns

    def _columns_of(self, players: Array) -> tuple[Array, Array, Array]:
        """An entry for each column of each player: its place in ``players``, column and share."""
        sizes = self._sizes[players]
        place, member = ragged_range(sizes)
        first_member = starts_of(self._sizes)[players]
        return place, self._members[first_member[place] + member], 1 / sizes[place]

    def column_totals(self, feature_totals: Array) -> Array:
        feature, column, share = self._columns_of(self.of_feature)
        return np.bincount(column, feature_totals[feature] * share, self.n_columns)

    def list_values(self, slot_players: Array) -> Terms:
        """The terms of slots that each hold a player's value, divided equally among its columns."""
        slot, column, share = self._columns_of(slot_players)
        return Terms(slot, column, column, share)

    def list_interactions(
        self, first_slot: int, first: Array, second: Array, sensitivities: Array | None
    ) -> Terms:
        """The terms of consecutive slots that each hold the interaction of two players.

        A pair's part is divided by its ``sensitivities``, shape (players, 2), unless they are zero.
        """
        first_index, row, row_share = self._divide_players(first, sensitivities)
        index, column, share = self._divide_players(second[first_index], sensitivities)
        return Terms(
            first_slot + first_index[index], row[index], column, row_share[index] * share / 2
        )

    def _divide_players(
        self, players: Array, sensitivities: Array | None
    ) -> tuple[Array, Array, Array]:
        index, column, share = self._columns_of(players)
        if sensitivities is not None:
            share[sensitivities[players[index]].any(axis=1)] = sensitivities[
                players[sensitivities[players].any(axis=1)]
            ].ravel()
        return index, column, share

    def list_pair_terms(
        self, slots: Array, players: Array, side_offset: int
    ) -> tuple[Terms, Terms]:
        """The further terms of the values, and of the interactions, of pairs that have references.

        Slot ``slots + side_offset * (1 + side)`` holds the pair's worth with one column known.
        """
        low, high = self._columns_of(players)[1].reshape(-1, 2).T
        low_slots, high_slots = slots + side_offset, slots + 2 * side_offset
        columns = np.concatenate([low, high, low, high])
        values = Terms(
            np.concatenate([low_slots, low_slots, high_slots, high_slots]),
            columns,
            columns,
            np.repeat([0.5, -0.5, -0.5, 0.5], len(slots)),
        )
        interactions = Terms(
            np.concatenate([slots, low_slots, high_slots]),
            np.tile(low, 3),
            np.tile(high, 3),
            np.repeat([0.5, -0.5, -0.5], len(slots)),
        )
        return values, interactions


def build_value_transfers(values: Sequence[Terms], slot_outputs: Array, n_outputs: int) -> Array:
    """Transfers to cells of shape (columns, outputs)."""
    slot, column, _, weight = map(np.concatenate, zip(*values, strict=True))
    return _merged(slot, column * n_outputs + slot_outputs[slot], weight)


def build_interaction_transfers(
    values: Sequence[Terms],
    interactions: Sequence[Terms],
    slot_outputs: Array,
    n_columns: int,
    n_outputs: int,
) -> Array:
    """Transfers to cells of shape (columns, columns, outputs).

    Each term of ``interactions`` goes to both of its cells, and is subtracted from the diagonal.
    """
    terms = list(values)
    for slot, row, column, weight in interactions:
        terms += [Terms(slot, row, column, weight), Terms(slot, column, row, weight)]
        terms += [Terms(slot, row, row, -weight), Terms(slot, column, column, -weight)]
    slot, row, column, weight = map(np.concatenate, zip(*terms, strict=True))
    return _merged(slot, (row * n_columns + column) * n_outputs + slot_outputs[slot], weight)


def _merged(slot: Array, cell: Array, weight: Array) -> Array:
    n_slots = slot.max(initial=0) + 1
    keys, position = np.unique(cell * n_slots + slot, return_inverse=True)
    transfers = np.empty(len(keys), TRANSFER)
    transfers["cell"], transfers["slot"] = np.divmod(keys, n_slots)
    transfers["weight"] = np.bincount(position, weight)
    return transfers
