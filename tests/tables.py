"""Small tables with known structure, in each library's form."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import hornbeam as hb

FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
SERIES = {
    "list": list,
    "numpy": np.array,
    "pandas": pd.Series,
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow chunks": lambda values: pa.chunked_array([values[:7], values[7:]]),
}
# With these, one tree gives each distinguishable group of rows its own mean.
EXACT = {
    "n_estimators": 1,
    "learning_rate": 1.0,
    "reg_lambda": 0,
    "min_samples_leaf": 1,
    "max_leaves": 256,
}


def exact_fit(X, y, sample_weight=None, **params):
    return hb.Regressor(**EXACT | params).fit(X, y, sample_weight)


def numbers(n_rows=400, seed=0):
    """Four columns, of which the last is noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, 2 * X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 0] * X[:, 2] + rng.normal(0, 0.5, n_rows)


def named(X, make=pd.DataFrame, names="abcd"):
    return make(dict(zip(names, X.T.copy(), strict=True)))


def assert_same(actual, expected, tolerance=1e-7):
    """Equal but for the rounding of gradients to fixed point."""
    expected = np.asarray(expected, float)
    scale = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
