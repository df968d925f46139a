"""A made-up bureau file, in which each code for "no value" carries a risk of its own."""

from pathlib import Path

import numpy as np
import pandas as pd

MAPPING = Path(__file__).parent / "special_values" / "bureau.csv"
# How risk moves as an ordinary value grows.
DIRECTIONS = {
    "balance": 1,
    "income": -1,
    "utilisation": 1,
    "months_since_late": -1,
    "enquiries": 1,
    "age": -1,
}
# In log-odds. Most run against the direction that the code would have as a number.
CODE_EFFECTS = {
    "balance": {9999999999: -0.9},
    "income": {99999999: 0.8},
    "utilisation": {99.99: -0.7},
    "months_since_late": {999: -1.2, -7: 0.9, -8: -0.6},
    "enquiries": {-7: -0.8, -8: 1.1},
}
CODE_SHARE = 0.08


def make_loans(n_rows, seed=0):
    """The columns, the outcomes (1 is bad), and each row's true probability of a bad outcome."""
    rng = np.random.default_rng(seed)
    columns = {
        "balance": rng.lognormal(8, 1, n_rows).round(),
        "income": rng.lognormal(10.5, 0.5, n_rows).round(-2),
        "utilisation": rng.beta(2, 3, n_rows).round(3),
        "months_since_late": rng.integers(0, 84, n_rows),
        "enquiries": rng.poisson(2, n_rows),
        "age": rng.integers(18, 80, n_rows).astype(float),
    }
    log_odds = np.full(n_rows, -2.4)
    for name, values in columns.items():
        effect = 0.4 * DIRECTIONS[name] * (pd.Series(values).rank(pct=True).to_numpy() - 0.5) * 3
        slot = rng.random(n_rows) // CODE_SHARE
        for at, (code, code_effect) in enumerate(CODE_EFFECTS.get(name, {}).items()):
            values[slot == at], effect[slot == at] = code, code_effect
        log_odds += effect
    columns["age"][rng.random(n_rows) < 0.03] = np.nan
    columns["housing"] = rng.choice(["owns", "rents", "with family"], n_rows)
    probability = 1 / (1 + np.exp(-log_odds - 0.3 * (columns["housing"] == "rents")))
    outcomes = (rng.random(n_rows) < probability).astype(int)
    return pd.DataFrame(columns).astype({"utilisation": np.float32}), outcomes, probability


def write_sample(folder):
    """Write a table, and return the arguments that credit_scoring.py takes for it."""
    X, y, _ = make_loans(40_000)
    X.assign(bad=y).to_parquet(folder / "loans.parquet")
    return [folder / "loans.parquet", "bad", MAPPING, *(f"{k}={v}" for k, v in DIRECTIONS.items())]
