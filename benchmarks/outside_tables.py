"""Small tables that are not in the panel on which the automatic mode's rules were first chosen."""

from dataclasses import replace

import numpy as np
import pandas as pd
import tables
from sklearn import datasets
from sklearn.model_selection import train_test_split

_MOST_REAL_ROWS = 12_000
_BUNDLED = {
    "iris": "multiclass",
    "wine": "multiclass",
    "breast_cancer": "binary",
    "diabetes": "regression",
    "digits": "multiclass",
}


def quarter_split(table, seed):
    rows, strata = np.arange(len(table.y)), None if table.task == "regression" else table.y
    parts = train_test_split(rows, test_size=0.25, random_state=seed, stratify=strata)
    return [table.take(part) for part in parts]


def _smooth(rows, seed):
    return datasets.make_regression(rows, 30, n_informative=15, noise=60, random_state=seed)


def _clusters(classes, flipped, columns):
    return lambda rows, seed: datasets.make_classification(
        rows, columns, n_informative=8, n_classes=classes, flip_y=flipped, random_state=seed
    )


def _steps(rows, seed):
    """Rules with sharp edges, which suit trees."""
    random = np.random.default_rng(seed)
    X, triples = random.normal(size=(rows, 15)), random.integers(0, 15, (12, 3))
    holds = (X[:, triples] > random.normal(-0.3, 0.5, (12, 3))).all(axis=2)
    return X, holds @ random.normal(0, 2, 12) + random.normal(size=rows)


def _levels(rows, seed):
    """Categories with a long tail of levels, two of which interact."""
    random = np.random.default_rng(seed)
    codes = [(count * random.random(rows) ** 3).astype(int) for count in (5, 8, 40, 300, 2000)]
    margin = sum(random.normal(0, 0.6, 2000)[each] for each in codes)
    margin += random.normal(size=(5, 8))[codes[0], codes[1]] + (x := random.normal(size=rows))
    X = pd.DataFrame({f"c{at}": pd.Categorical(each.astype(str)) for at, each in enumerate(codes)})
    return X.assign(x=x), (margin + random.logistic(size=rows) > 0).astype(int)


def _friedman(make, **settings):
    return lambda rows, seed: make(rows, random_state=seed, **settings)


# Training rows, the task, and a function of the rows and a seed.
_GENERATED = {
    "linear_400": (400, "regression", _smooth),
    "linear_5000": (5000, "regression", _smooth),
    "friedman1_200": (200, "regression", _friedman(datasets.make_friedman1, noise=1)),
    "friedman1_noisy_3000": (3000, "regression", _friedman(datasets.make_friedman1, noise=5)),
    "friedman2_2000": (2000, "regression", _friedman(datasets.make_friedman2, noise=20)),
    "friedman3_800": (800, "regression", _friedman(datasets.make_friedman3, noise=0.1)),
    "steps_4000": (4000, "regression", _steps),
    "hastie_2000": (2000, "binary", _friedman(datasets.make_hastie_10_2)),
    "moons_500": (500, "binary", _friedman(datasets.make_moons, noise=0.3)),
    "clusters_wide_600": (600, "binary", _clusters(2, 0.02, 100)),
    "clusters_noisy_5000": (5000, "binary", _clusters(2, 0.3, 20)),
    "clusters_5_classes_2000": (2000, "multiclass", _clusters(5, 0.05, 15)),
    "levels_6000": (6000, "binary", _levels),
}
_NAMED = ("8000x12-rare", "3000x12-outliers", "4000x16-mixed-binary", "5000x10-missing")


def _recast(table):
    """Counts become whether there was a claim, lifetimes a death, and grades plain numbers."""
    if table.task == "poisson":
        X = table.X.assign(exposure=table.exposure)
        return tables.Table(X, (table.y > 0).astype(int), "binary")
    if table.task == "survival":
        return tables.Table(table.X, table.y[:, 1].astype(int), "binary")
    return replace(table, task="regression")


def splits(folder, seed):
    """Each table's name, and its pairs of training and test rows."""
    for name, task in _BUNDLED.items():
        table = tables.Table(*getattr(datasets, f"load_{name}")(return_X_y=True), task)
        repeats = 4 if len(table.y) < 1000 else 1  # a few dozen test rows say little
        yield name, [quarter_split(table, 4 * seed + each) for each in range(repeats)]
    for name, (rows, task, make) in _GENERATED.items():
        X, y = make(rows + tables.TEST_ROWS, seed)
        table = tables.Table(X, y if task == "regression" else y.clip(0).astype(int), task)
        yield name, [[table.take(part) for part in np.split(np.arange(len(y)), [rows])]]
    for name in _NAMED:
        yield name, [tables.split(folder, name, seed)]
    for name, entry in tables.real_tables(folder).items():
        if entry["task"] in ("poisson", "survival", "ranking"):
            train, test = map(_recast, tables.split(folder, name, seed))
            yield name, [[train.take(slice(_MOST_REAL_ROWS)), test.take(slice(100_000))]]
