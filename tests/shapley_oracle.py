"""Shapley values straight from their definition, by trying every coalition."""

import functools
import itertools
import math

import numpy as np

from hornbeam.model.forest import LEAF


def _goes_left(forest, node, values):
    listed = forest.exceptions[forest.exception_start[node] : forest.exception_start[node + 1]]
    to_left = values <= forest.threshold[node]
    if len(listed):
        to_left ^= (values[..., None] == listed).any(axis=-1)
    return np.where(np.isnan(values), forest.missing_left[node], to_left)


def expected_margins(forest, rows, known):
    """Margins of encoded rows when only the ``known`` features are, and covers decide the rest."""

    def expect(root, node):
        feature = forest.feature[node]
        if feature == LEAF:
            return forest.value[node]
        left, right = root + forest.left[node], root + forest.right[node]
        total = forest.cover[left] + forest.cover[right]
        share = forest.cover[left] / total if total else 0.5
        if known[feature]:
            share = _goes_left(forest, node, rows[:, [feature]])
        return share * expect(root, left) + (1 - share) * expect(root, right)

    margins = np.tile(forest.base_margin, (len(rows), 1))
    for root, output in zip(forest.tree_start, forest.tree_output, strict=False):
        margins[:, output : output + forest.value.shape[1]] += expect(root, root)
    return margins


def _encoded(model, X):
    table = model.schema.encode(X)
    return np.column_stack([table.column(at) for at in range(table.n_features)]).astype(float)


def _coalitions(players):
    for size in range(len(players) + 1):
        yield from map(frozenset, itertools.combinations(players, size))


def _derive_features(schema, columns):
    """All features of rows whose encoded columns are the last axis of ``columns``."""
    flat = columns.reshape(-1, len(schema.columns))
    derived = [feature.compute(flat.T[list(feature.columns)]) for feature in schema.derived]
    return np.column_stack([flat, *derived])


def _compute_index(worth, players, group):
    """The Shapley value of one player, or the interaction index of two."""
    rest = [player for player in players if player not in group]
    return sum(
        (-1) ** (len(group) - len(present))
        * worth(coalition | present)
        / ((len(rest) + 1) * math.comb(len(rest), len(coalition)))
        for coalition in _coalitions(rest)
        for present in _coalitions(group)
    )


def _solve_game(worth, players):
    """Values, and half of each interaction with a zero diagonal."""
    worth = functools.cache(worth)
    values = np.stack([_compute_index(worth, players, [player]) for player in players], axis=1)
    pairs = np.zeros((len(values), len(players), *values.shape[1:]))
    for first, second in itertools.combinations(range(len(players)), 2):
        half = _compute_index(worth, players, [players[first], players[second]]) / 2
        pairs[:, first, second] = pairs[:, second, first] = half
    return values, pairs


def _solve_interventional(model, rows, background):
    schema, column_count = model.schema, len(model.schema.columns)

    def compute_worth(coalition):
        known = np.isin(np.arange(column_count), list(coalition))
        mixed = np.where(known, rows[:, None, :column_count], background[None, :, :column_count])
        features = _derive_features(schema, mixed)
        margins = expected_margins(model.forest, features, np.ones(schema.n_features, bool))
        return margins.reshape(len(rows), len(background), -1).mean(axis=1)

    return compute_worth(frozenset())[0], *_solve_game(compute_worth, range(column_count))


def _compute_sensitivities(model, pair, references, is_pair_feature):
    forest, grid = model.forest, np.zeros((32, 32, len(model.schema.columns)))
    grid[..., pair[0]], grid[..., pair[1]] = references[0][:, None], references[1]
    features, variances = _derive_features(model.schema, grid), np.zeros(2)
    for node in np.flatnonzero(np.isin(forest.feature, np.flatnonzero(is_pair_feature))):
        outcomes = _goes_left(forest, node, features[:, forest.feature[node]]).reshape(32, 32)
        variances += outcomes.var(axis=0).mean(), outcomes.var(axis=1).mean()
    return variances / variances.sum() if variances.any() else np.full(2, 0.5)


def _solve_path_dependent(model, rows):
    """The two-level game of docs/explaining.md."""
    forest, schema, column_count = model.forest, model.schema, len(model.schema.columns)
    owners = [frozenset([index]) for index in range(column_count)]
    owners += [frozenset(feature.columns) for feature in schema.derived]
    # A player without a split changes no other player's value, so it only costs time.
    used = [owners[feature] for feature in forest.feature if feature != LEAF]
    players = list(dict.fromkeys([owners[0], *used]))

    def compute_worth(features, coalition):
        return expected_margins(forest, features, [owner in coalition for owner in owners])

    def compute_replaced_value(player, replacements):
        """The player's mean value when its features alone see the replaced columns."""
        count = len(next(iter(replacements.values())))
        features = np.repeat(rows, count, axis=0)
        columns = features[:, :column_count].copy()
        for index, column_values in replacements.items():
            columns[:, index] = np.tile(column_values, len(rows))
        is_replaced = [owner == player for owner in owners]
        features = np.where(is_replaced, _derive_features(schema, columns), features)
        value = _compute_index(functools.partial(compute_worth, features), players, [player])
        return value.reshape(len(rows), count, -1).mean(axis=1)

    player_values, player_pairs = _solve_game(functools.partial(compute_worth, rows), players)
    shares = np.zeros((len(players), column_count))
    values = np.zeros((len(rows), column_count, forest.n_outputs))
    pairs = np.zeros((len(rows), column_count, *values.shape[1:]))
    for index, player in enumerate(players):
        members, total = sorted(player), player_values[:, index]
        profiles = [schema.columns[member].profile for member in members]
        if len(members) != 2 or not all(
            profile and profile.reference_values for profile in profiles
        ):
            shares[index, members] = 1 / len(members)
            values[:, members] += total[:, None] / len(members)
            continue
        (a, b), references = members, [np.array(profile.reference_values) for profile in profiles]
        is_pair_feature = [owner == player for owner in owners]
        shares[index, members] = _compute_sensitivities(model, members, references, is_pair_feature)
        grid = {a: np.repeat(references[0], 32), b: np.tile(references[1], 32)}
        neither = compute_replaced_value(player, grid)
        only_a = compute_replaced_value(player, {b: references[1]}) - shares[index, b] * neither
        only_b = compute_replaced_value(player, {a: references[0]}) - shares[index, a] * neither
        values[:, a] += (only_a + total - only_b) / 2
        values[:, b] += (only_b + total - only_a) / 2
        pairs[:, a, b] = pairs[:, b, a] = (total - only_a - only_b) / 2
    pairs += np.einsum("rpqk,pc,qd->rcdk", player_pairs, shares, shares)
    return compute_worth(rows, frozenset())[0], values, pairs


def brute_force(model, X, background=None):
    """Base value, values and interactions, each with a last axis of outputs."""
    rows = _encoded(model, X)
    if background is None:
        base, values, pairs = _solve_path_dependent(model, rows)
    else:
        base, values, pairs = _solve_interventional(model, rows, _encoded(model, background))
    diagonal = np.arange(values.shape[1])
    pairs[:, diagonal, diagonal] += values - pairs.sum(axis=2)
    return base, values, pairs
