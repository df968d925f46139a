"""SHAP values of default fits: CPU time, and how far path-dependent lie from interventional ones.

python benchmarks/default_explanation.py --data DIRECTORY [TABLE ...]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd

import hornbeam as hb

TABLES = ["heloc", "give_me_some_credit", "adult", "taiwan_credit"]
TRAINING_ROWS, BACKGROUND_ROWS, EXPLAINED_ROWS = 8_000, 2_000, 64


def measure_explanation(model, X, background):
    """The values, and the CPU microseconds for each row."""
    model.explain(X[:1], background=background)
    start = time.process_time()
    values = model.explain(X, background=background, n_jobs=1).values
    return values, (time.process_time() - start) / len(X) * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    descriptions = json.loads((arguments.data / "datasets.json").read_text("utf-8"))
    targets = {description["name"]: description["target"] for description in descriptions}
    print("| Table | Pair features | Path-dependent, µs a row | Interventional | Gap |")
    print("|---" * 5 + "|")
    for name in arguments.tables:
        X = pd.read_parquet(arguments.data / f"{name}.parquet")
        X = X.sample(min(len(X), TRAINING_ROWS), random_state=0)
        y = X.pop(targets[name])
        model = hb.Classifier().fit(X, y).model_
        pair_count = sum(len(feature.columns) > 1 for feature in model.schema.derived)
        background = model.prepare_background(X[:BACKGROUND_ROWS])
        expected, background_time = measure_explanation(model, X[-EXPLAINED_ROWS:], background)
        values, path_time = measure_explanation(model, X, None)
        gap = np.abs(values[-EXPLAINED_ROWS:] - expected).sum() / np.abs(expected).sum()
        print(f"| {name} | {pair_count} | {path_time:.0f} | {background_time:.0f} | {gap:.0%} |")


if __name__ == "__main__":
    main()
