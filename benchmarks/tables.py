"""The tables that training benchmarks share: real ones from a folder, and synthetic ones.

A synthetic table is named ROWSxCOLUMNS, then any of the words in `TARGETS` and `TRAITS`, as in
50000x20-binary-missing. Those in `FORMS` and `weights` can follow a real table's name too.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import losses
import numpy as np
import pandas as pd
import scipy.sparse

OBJECTIVES = {
    "regression": "squared_error",
    "binary": "logistic",
    "multiclass": "softmax",
    "poisson": "poisson",
    "ranking": "lambdarank",
    "survival": "cox",
}
TEST_ROWS = 20_000


@dataclass(frozen=True)
class Table:
    """The rows of a query are adjacent, and ``groups`` ascends."""

    X: Any
    y: np.ndarray
    task: str
    weights: np.ndarray | None = None
    exposure: np.ndarray | None = None
    groups: np.ndarray | None = None

    @property
    def categories(self):
        return list(self.X.select_dtypes("category")) if isinstance(self.X, pd.DataFrame) else []

    @property
    def query_sizes(self):
        return None if self.groups is None else np.unique(self.groups, return_counts=True)[1]

    def take(self, rows):
        X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        vectors = {name: getattr(self, name) for name in ("y", "weights", "exposure", "groups")}
        return replace(self, X=X, **{name: v[rows] for name, v in vectors.items() if v is not None})

    def loss(self, predicted, settings=None):
        settings = {"objective": OBJECTIVES[self.task]} | (settings or {})
        measure = losses.BY_OBJECTIVE[settings["objective"]]
        return float(measure(self, np.asarray(predicted, float), settings))


def real_tables(folder: Path) -> dict:
    """The entries of the folder's datasets.json, by name."""
    return {entry["name"]: entry for entry in json.loads((folder / "datasets.json").read_text())}


def read_table(folder: Path, name: str, gap: str | None = "?") -> Table:
    """A missing category becomes ``gap``, since CatBoost refuses one."""
    entry = real_tables(folder)[name]
    X = pd.read_parquet(folder / entry["file"])
    y, exposure, groups, event = (
        X.pop(entry[role]).to_numpy() if entry.get(role) else None
        for role in ("target", "exposure", "group", "event")
    )
    for column in entry["categorical"]:
        text = X[column].astype("string")
        X[column] = (text.fillna(gap) if gap else text).astype(object).astype("category")
    y = y if event is None else np.column_stack([y, event]).astype(float)
    groups = None if groups is None else pd.factorize(groups)[0]
    return Table(X, y, entry["task"], exposure=exposure, groups=groups)


def _grades(y, *shares):
    """Cut where Friedman's function has these shares of its rows below."""
    return np.digitize(y, np.quantile(y, shares))


def _ranking(y, random):
    queries = np.sort(random.integers(0, len(y) // 100, len(y)))
    return _grades(y + random.normal(0, 4, len(y)), 0.5, 0.8, 0.95), "ranking", None, None, queries


def _survival(y, random):
    lifetime, seen = np.exp(y / 5 + random.normal(size=len(y))), random.exponential(40, len(y))
    return np.column_stack([np.minimum(lifetime, seen), lifetime <= seen]), "survival"


# From Friedman's function to the target and the rest of a `Table`.
TARGETS = {
    "regression": lambda y, random: (y, "regression"),
    "binary": lambda y, random: (np.digitize(y, [12]), "binary"),
    "rare": lambda y, random: (_grades(y + random.logistic(size=len(y)), 0.995), "binary"),
    "multiclass": lambda y, random: (np.digitize(y, [8, 11, 13, 16]), "multiclass"),
    "40classes": lambda y, random: (_grades(y, *np.arange(1, 40) / 40), "multiclass"),
    "outliers": lambda y, random: (y + random.standard_t(2, len(y)), "regression"),
    "outputs": lambda y, random: (np.sin(y[:, None] / np.arange(2, 8)), "regression"),
    "ranking": _ranking,
    "survival": _survival,
}


def _few_values(X, random):
    return np.floor(X * (8 - np.arange(X.shape[1], dtype=np.float32) % 7))


def _with_categories(X, random, step=1, most=1000):
    """Every ``step``-th column becomes a category, whose levels are in no useful order."""
    frame = pd.DataFrame(X).add_prefix("x")
    chosen = frame.columns[step - 1 :: step]
    for name, count in zip(chosen, np.geomspace(most, 3, len(chosen)).astype(int), strict=True):
        shuffled = np.random.default_rng(count).permutation(count)
        codes = shuffled[(frame[name].to_numpy(float) * count).astype(int)]
        frame[name] = pd.Categorical.from_codes(codes, [f"level {at:04}" for at in range(count)])
    return frame


def _mixed(X, random):
    frame = _with_categories(X, random, step=4, most=40)
    numbers = frame.select_dtypes("number").astype(float).round(5)
    return frame.assign(**numbers.mask(numbers > 0.97))


def _zeros(X, random):
    X[:, 4:] *= random.random(X[:, 4:].shape, dtype=np.float32) < 0.02
    return scipy.sparse.csr_matrix(X)


# From evenly spread numbers to the columns that a library sees.
TRAITS = {
    "few_values": _few_values,
    "heavy_tails": lambda X, random: np.tan(np.pi * (X - 0.5)) ** 3,
    "missing": lambda X, random: np.where(random.random(X.shape) < 0.4, np.float32("nan"), X),
    "sorted": lambda X, random: X,
    "categories": _with_categories,
    "mixed": _mixed,
    "zeros": _zeros,
}


def _as_frame(X):
    return X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).add_prefix("x")


def _as_polars(X):
    import polars

    return polars.from_pandas(_as_frame(X))


def _as_arrow(X):
    import pyarrow

    return pyarrow.Table.from_pandas(_as_frame(X), preserve_index=False)


FORMS = {
    "float64": lambda X: X.astype(float),
    "fortran": np.asfortranarray,
    "bytes": lambda X: X.astype(np.uint8),
    "text": lambda X: X.astype(dict.fromkeys(X.select_dtypes("category"), "str")),
    "pandas": _as_frame,
    "polars": _as_polars,
    "arrow": _as_arrow,
}


def friedman(rows: int, columns: int, seed: int, words=()) -> Table:
    """Four useful columns. With `diffuse` among the words, all the others matter a little."""
    random = np.random.default_rng(seed)
    X = random.random((rows, columns), dtype=np.float32)
    if "sorted" in words:
        X = X[np.argsort(X[:, 3])]
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    y = y + random.normal(size=rows)
    if "diffuse" in words:
        y += (X - 0.5) @ np.random.default_rng(0).normal(0, 20 / columns**0.5, columns)
    for word in words:
        X = TRAITS[word](X, random) if word in TRAITS else X
    target = next((word for word in words if word in TARGETS), "regression")
    return Table(X, *TARGETS[target](y, random))


def one_hot(rows: int, columns: int, seed: int) -> Table:
    """Fifty sparse blocks with skewed levels, each empty in half of the rows."""
    random, levels = np.random.default_rng(seed), columns // 50
    row, block = np.nonzero(random.random((rows, 50)) < 0.5)
    column = block * levels + (levels * random.random(len(row)) ** 3).astype(int)
    X = scipy.sparse.csr_matrix((np.ones(len(row), np.float32), (row, column)), (rows, columns))
    effects = np.random.default_rng(0).normal(size=columns)
    return Table(X, (X @ effects + random.logistic(size=rows) > 0).astype(int), "binary")


def _split_at_random(table, seed):
    """A quarter is for testing, and a query stays whole."""
    random = np.random.default_rng(seed)
    if table.groups is None:
        order = random.permutation(len(table.y))
        return [table.take(part) for part in np.split(order, [len(order) * 3 // 4])]
    table = table.take(np.argsort(table.groups, kind="stable"))
    held = random.random(table.groups.max() + 1)[table.groups] < 0.25
    return [table.take(~held), table.take(held)]


def split(folder: Path, name: str, seed: int) -> list[Table]:
    """Training and test rows."""
    first, *words = name.split("-")
    if unknown := set(words) - {*TARGETS, *TRAITS, *FORMS, "one_hot", "diffuse", "weights"}:
        raise ValueError(f"{name} has unknown words: {unknown}")
    if first[0].isdigit():
        rows, columns = map(int, first.split("x"))
        sizes = (rows, columns, 2 * seed), (TEST_ROWS, columns, 2 * seed + 1)
        parts = [one_hot(*size) if "one_hot" in words else friedman(*size, words) for size in sizes]
    else:
        parts = _split_at_random(read_table(folder, first), seed)
    if "weights" in words:
        random = np.random.default_rng(seed)
        parts = [replace(part, weights=random.lognormal(size=len(part.y))) for part in parts]
    for word in filter(FORMS.get, words):
        parts = [replace(part, X=FORMS[word](part.X)) for part in parts]
    return parts
