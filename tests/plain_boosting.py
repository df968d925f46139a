"""Slow, obvious boosting in float64 NumPy: the oracle for the engine."""

import numpy as np


def leaf(gradient, hessian, settings):
    """The value and score of a leaf, for each output."""
    shrunk = np.sign(gradient) * np.maximum(np.abs(gradient) - settings["reg_alpha"], 0)
    curvature = hessian + settings["reg_lambda"]
    limit = settings["max_delta_step"] or np.inf
    value = np.clip(-shrunk / curvature, -limit, limit)
    change = gradient * value + curvature * value**2 / 2 + settings["reg_alpha"] * np.abs(value)
    return value, -2 * change.sum()


def candidates(column):
    """Every way to send rows left: by a threshold, with the missing ones on either side."""
    missing = np.isnan(column)
    for value in np.unique(column[~missing]):
        yield column <= value
        if missing.any():
            yield (column <= value) | missing


def split_gain(rows, left, gradients, hessians, settings):
    sides = rows[left], rows[~left]
    for side in sides:
        if (
            len(side) < settings["min_samples_leaf"]
            or hessians[side].sum() < settings["min_child_weight"]
        ):
            return 0.0
    first, second, parent = (
        leaf(gradients[each].sum(0), hessians[each].sum(0), settings)[1] for each in (*sides, rows)
    )
    gain = first + second - parent
    return gain if gain > max(settings["min_split_gain"], 1e-11 * parent) else 0.0


def grow(X, gradients, hessians, settings):
    """The rows of each leaf."""

    def gain(rows, left):
        return split_gain(rows, left[rows], gradients, hessians, settings)

    tests = [left for column in X.T for left in candidates(column)]
    if settings["grow_policy"] == "symmetric":
        leaves = [np.arange(len(X))]
        for _ in range(settings["max_depth"]):
            left = max(tests, key=lambda left: sum(gain(rows, left) for rows in leaves))
            parts = [
                [rows[left[rows]], rows[~left[rows]]] if gain(rows, left) else [rows]
                for rows in leaves
            ]
            leaves = [rows for part in parts for rows in part]
        return leaves

    def opened(rows, depth):
        left = max(tests, key=lambda left: gain(rows, left))
        return rows, depth, left, gain(rows, left) * (depth < settings["max_depth"])

    leaves = [opened(np.arange(len(X)), 0)]
    by_level = settings["grow_policy"] == "depthwise"
    while len(leaves) < settings["max_leaves"] and any(each[3] for each in leaves):
        leaves.sort(key=lambda each: (each[3] > 0, -each[1] * by_level, each[3]))
        rows, depth, left, _ = leaves.pop()
        leaves += [opened(rows[side[rows]], depth + 1) for side in (left, ~left)]
    return [each[0] for each in leaves]


def boost(X, derivatives, margins, weights, settings):
    """Training margins of shape (rows, outputs), with one vector-leaf tree a round."""
    margins = margins.copy()
    for _ in range(settings["n_estimators"]):
        gradients, hessians = (each * weights[:, None] for each in derivatives(margins))
        curvatures = hessians if settings["newton"] else weights[:, None] + 0 * hessians
        for rows in grow(X, gradients, curvatures, settings):
            value, _ = leaf(gradients[rows].sum(0), hessians[rows].sum(0), settings)
            margins[rows] += settings["learning_rate"] * value
    return margins
