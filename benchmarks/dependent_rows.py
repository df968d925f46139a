"""Test loss at default settings where rows are not independent, beside the three peers.

    python benchmarks/dependent_rows.py DATA_FOLDER [--only oversampled] [--peer-losses FILE]

No library is told which rows belong together. There are three kinds of case:

- oversampled: the rarer class is copied at random until the classes are equal. The test rows are
  weighted to equal classes too, since those are the shares that the training rows state.
- snapshots: each training row becomes eight monthly rows with its target. A third of the numeric
  columns drift, and a column numbers the months. The test rows are other accounts.
- date order: the first three quarters of a table in time order train, and the last one tests.
"""

import argparse
import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import tables
from libraries import geometric_mean
from sklearn.metrics import log_loss, root_mean_squared_error

PEERS = ("catboost", "lightgbm", "xgboost")
MAX_LOSS_RATIO = 1.01
SNAPSHOT_COUNT = 8


def split_at_random(table, training_row_count, generator):
    rows = generator.permutation(len(table.y))
    return table.take(rows[:training_row_count]), table.take(rows[training_row_count:][:20_000])


def make_oversampled(table, generator):
    train, test = split_at_random(table, min(8_000, len(table.y) * 2 // 3), generator)
    rare_rows = np.flatnonzero(train.y == np.bincount(train.y).argmin())
    copies = generator.choice(rare_rows, len(train.y) - 2 * len(rare_rows))
    rows = generator.permutation(np.r_[np.arange(len(train.y)), copies])
    return train.take(rows), replace(test, weights=1 / np.bincount(test.y)[test.y])


def make_snapshots(table, generator):
    train, test = split_at_random(table, 1_500, generator)
    numeric = [name for name in train.X.select_dtypes("number") if train.X[name].nunique() > 20]
    spreads = {
        name: train.X[name].quantile(0.75) - train.X[name].quantile(0.25) for name in numeric
    }

    def add_drift(accounts, months):
        drifted = {
            name: accounts.X[name] + 0.2 * spreads[name] * generator.normal(size=len(months))
            for name in numeric[::3]
        }
        return replace(accounts, X=accounts.X.assign(**drifted, snapshot_month=months))

    accounts, months = np.divmod(generator.permutation(1_500 * SNAPSHOT_COUNT), SNAPSHOT_COUNT)
    test_months = generator.integers(SNAPSHOT_COUNT, size=len(test.y))
    return add_drift(train.take(accounts), months), add_drift(test, test_months)


def make_date_order(table, generator):
    rows = np.arange(0, len(table.y), 1 + len(table.y) // 50_000)
    return table.take(rows[: len(rows) * 3 // 4]), table.take(rows[len(rows) * 3 // 4 :])


CASES = {
    "oversampled": (
        make_oversampled,
        "give_me_some_credit lending_club taiwan_credit hmeq adult bank_marketing online_shoppers",
    ),
    "snapshots": (
        make_snapshots,
        "give_me_some_credit lending_club taiwan_credit heloc adult hr_job_change king_county "
        "california_housing",
    ),
    "date order": (make_date_order, "bank_marketing bike_sharing nyc_flights"),
}


def make_estimator(library, table):
    kind = "Regressor" if table.task == "regression" else "Classifier"
    prefix, options = {
        "hornbeam": ("", {}),
        "catboost": (
            "CatBoost",
            {"cat_features": table.categories, "verbose": 0, "allow_writing_files": False},
        ),
        "lightgbm": ("LGBM", {"verbose": -1}),
        "xgboost": ("XGB", {"enable_categorical": True}),
    }[library]
    return getattr(__import__(library), prefix + kind)(**options)


def measure_loss(library, train, test):
    with warnings.catch_warnings(action="ignore"):
        estimator = make_estimator(library, train).fit(train.X, train.y)
        if train.task == "regression":
            return float(root_mean_squared_error(test.y, estimator.predict(test.X)))
        return float(log_loss(test.y, estimator.predict_proba(test.X), sample_weight=test.weights))


def generate_cases(data_directory, seed):
    for kind, (make_split, names) in CASES.items():
        for name in names.split():
            table = tables.read_table(data_directory, name)
            table = replace(table, y=table.y.astype(int)) if table.task == "binary" else table
            yield f"{kind}, {name}", *make_split(table, np.random.default_rng(seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names of cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--peer-losses", type=Path, help="a JSON file that caches the peers' losses"
    )
    options = parser.parse_args()
    cache_path, ratios = options.peer_losses, []
    cache = json.loads(cache_path.read_text()) if cache_path and cache_path.exists() else {}

    print("| Case | Our loss | Best peer | ÷ its loss |\n" + "|---" * 4 + "|")
    for case, train, test in generate_cases(options.data, options.seed):
        if not any(part in case for part in options.only):
            continue
        if (key := f"{case}, seed {options.seed}") not in cache:
            cache[key] = {library: measure_loss(library, train, test) for library in PEERS}
            if cache_path:
                cache_path.write_text(json.dumps(cache))
        loss, best_peer = measure_loss("hornbeam", train, test), min(PEERS, key=cache[key].get)
        ratios.append(loss / cache[key][best_peer])
        print(f"| {case} | {loss:.5g} | {best_peer} | {ratios[-1]:.3f} |", flush=True)
    print(f"\nGeometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")
    raise SystemExit(max(ratios) > MAX_LOSS_RATIO)


if __name__ == "__main__":
    main()
