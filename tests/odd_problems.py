"""Seeded problems that combine odd tables, targets and settings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse

import hornbeam as hb
from hornbeam.params import OBJECTIVES

OPTIONS = {
    "grow_policy": ["depthwise", "symmetric"],
    "boosting": ["ordered", "dart", "forest"],
    "tree_method": ["exact", "approx"],
    "sampling": ["goss", "mvs"],
    "subsample": [0.01, 0.5],
    "learning_rate": [1e-9, 1],
    "max_bins": [2, 300, 65_535],
    "max_leaves": [2, 7, 500],
    "max_depth": [1, 9],
    "min_samples_leaf": [1, 1, 1000],
    "min_child_weight": [0, 5],
    "min_split_gain": [0.5],
    "max_delta_step": [0.1],
    "reg_lambda": [0, 0, 1e9],
    "reg_alpha": [1],
    "newton": [False],
    "bundle_features": [False],
    "colsample_bytree": [0.01, 0.6],
    "colsample_bylevel": [0.5],
    "colsample_bynode": [0.5],
    "max_thresholds": [1, 5],
    "categorical_method": ["onehot", "partition", "target"],
    "category_smoothing": [0],
    "max_split_categories": [1, 4096],
    "min_samples_category": [1],
    "special_values": [{0: [-7, 0]}],
    "monotone_constraints": [{0: 1}, {0: -1}],
    "interaction_constraints": [[[0]]],
}
LOSS_OPTIONS = {
    "quantile": {"quantiles": [0.001, 0.9, (0.1, 0.5, 0.9)]},
    "huber": {"huber_delta": [1e-6, 100]},
    "tweedie": {"tweedie_power": [1.01, 1.99]},
    "aft": {"aft_distribution": ["logistic", "extreme"], "aft_scale": [0.05, 10]},
}


@dataclass
class OddProblem:
    """``numbers`` is the table as an array, if it holds nothing else."""

    X: Any
    numbers: np.ndarray | None
    y: np.ndarray
    extras: dict
    settings: dict

    def dataset(self):
        return hb.Dataset(self.X, self.y, **self.extras)


class Draws:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.rows = self.pick(1, 2, 5, 39, 40, 300, 300, 1500, 2049, 4500)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def some(self, options, chance):
        chosen = [name for name in options if self.random.random() < chance]
        return {name: self.pick(*options[name]) for name in chosen}

    def column(self):
        random, rows = self.random, self.rows
        normal = random.normal(size=rows)
        return self.pick(
            normal,
            normal * 1e300,
            normal * 1e-320,
            np.sort(normal),
            np.zeros(rows),
            np.full(rows, np.nan),
            np.where(normal > 0, np.nan, 1.0),
            np.where(normal > 1, np.inf, np.where(normal < -1, -np.inf, normal)),
            np.where(normal > 1, normal, 0),
            np.where(normal > 2, 1, -0.0),
            np.where(normal > 0, -7, normal.round()),
            random.integers(0, 3, rows),
            random.integers(0, 1 + rows // 2, rows),
        )

    def frame(self, numbers):
        """With columns of text, times and huge integers after the numbers."""
        levels = self.random.integers(0, self.pick(2, 30, 600), self.rows)
        return (
            pd.DataFrame(numbers)
            .add_prefix("x")
            .assign(
                text=pd.Series(levels).astype(str).mask(levels == 1),
                time=pd.to_datetime(levels * self.pick(1, 10**15) + 10**18),
                id=levels + 2**60,
            )
        )

    def target(self, objective, numbers):
        """Grades that depend on the first and last columns, so that trees grow."""
        ranks = numbers[:, [0, -1]].argsort(0, kind="stable").argsort(0).sum(1) / self.rows
        grades = (ranks * self.pick(0, 1, 3) + self.random.random(self.rows) * 2).astype(int)
        if objective in ("softmax", "lambdarank", "pairwise"):
            return grades
        if objective == "logistic":
            return self.pick(grades > 0, grades == grades.max(), grades / 8)
        y = self.pick(grades + 1.0, grades + 1.0, 1e-9 * (grades + 1), np.exp(3.0 * grades))
        if objective in ("cox", "aft"):
            return np.column_stack([y, self.random.random(self.rows) < self.pick(0.1, 0.7)])
        return self.pick(y, y, y - y.min(), np.column_stack([y, y[::-1], y]))


def odd_problem(seed):
    draws = Draws(seed)
    random, rows, pick = draws.random, draws.rows, draws.pick
    numbers = np.column_stack([draws.column() for _ in range(pick(1, 2, 8, 9, 20, 40))])
    objective = pick(*OBJECTIVES, "squared_error", "logistic")
    y, frame = draws.target(objective, numbers), draws.frame(numbers)
    counts = random.integers(0, 3, rows) + (np.arange(rows) == 0)
    extras = {"groups": random.integers(0, 1 + rows // pick(8, 400), rows)}
    extras |= draws.some({"sample_weight": [counts, random.lognormal(0, 8, rows)]}, 0.4)
    extras |= draws.some({"offset": [0.5, random.normal(size=rows)], "time": [counts]}, 0.1)
    options = OPTIONS | {"categorical_features": [[0], [numbers.shape[1] - 1]]}
    settings = {"objective": objective, "n_estimators": pick(3, 3, 3, 3, 12, "auto")}
    settings |= draws.some(options, 0.15) | draws.some(LOSS_OPTIONS.get(objective, {}), 0.5)
    X = pick(numbers, pd.DataFrame(numbers), scipy.sparse.csr_array(numbers), frame, None)
    X = pl.from_pandas(frame) if X is None else X
    return OddProblem(X, numbers if X.shape == numbers.shape else None, y, extras, settings)
