"""Test loss and fit time at default settings, beside CatBoost and chimeraboost at their own.

    python benchmarks/defaults.py DATA_FOLDER [--only adult magic] [--outside]

Every classification and regression table in the folder is split once, with a quarter to test.
With --outside, the tables are scikit-learn's, generated ones, and the rest of the folder.
"""

import argparse
import time
from pathlib import Path

import catboost
import chimeraboost
import numpy as np
import outside_tables
import tables
from libraries import geometric_mean

import hornbeam as hb


def _kind(table):
    return "Regressor" if table.task == "regression" else "Classifier"


def fit_ours(train):
    return getattr(hb, _kind(train))().fit(train.X, train.y, groups=train.groups)


def fit_catboost(train):
    settings = {"cat_features": train.categories, "verbose": 0, "allow_writing_files": False}
    return getattr(catboost, "CatBoost" + _kind(train))(**settings).fit(train.X, train.y)


def fit_chimeraboost(train):
    categories = [train.X.columns.get_loc(name) for name in train.categories]
    model = getattr(chimeraboost, "ChimeraBoost" + _kind(train))()
    return model.fit(train.X, train.y, cat_features=categories or None)


def measure(fit, pairs):
    """The mean loss and seconds over pairs of training and test rows."""
    results = []
    for train, test in pairs:
        start = time.perf_counter()
        model = fit(train)
        seconds = time.perf_counter() - start
        predict = model.predict if train.task == "regression" else model.predict_proba
        results.append((test.loss(predict(test.X)), seconds))
    return np.mean(results, axis=0)


def chosen_tables(options):
    """Each name, with the splits for us and for the peers, which refuse a missing category."""
    if options.outside:
        for name, pairs in outside_tables.splits(options.data, options.seed):
            yield name, pairs, pairs
        return
    for name, entry in tables.real_tables(options.data).items():
        if entry["task"] in ("binary", "multiclass", "regression"):
            forms = (tables.read_table(options.data, name, gap) for gap in (None, "?"))
            yield name, *([outside_tables.quarter_split(each, options.seed)] for each in forms)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--outside", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    # Two of the libraries load or compile their kernels at the first fit.
    for name in ("3000x8-mixed", "3000x8-mixed-binary", "3000x8-multiclass"):
        for fit in (fit_ours, fit_chimeraboost):
            fit(tables.split(options.data, name, 0)[0])
    print(
        "| Table | Our loss | ÷ CatBoost's | chimeraboost's ÷ CatBoost's "
        "| Ours, s | CatBoost, s | chimeraboost, s |\n" + "|---" * 7 + "|"
    )
    results = []
    for name, own, filled in chosen_tables(options):
        if name in (options.only or [name]):
            runs = (fit_ours, own), (fit_catboost, filled), (fit_chimeraboost, filled)
            results.append(np.array([measure(*run) for run in runs]))
            (ours, peer, other), seconds = results[-1].T
            cells = [name, f"{ours:.5g}", f"{ours / peer:.3f}", f"{other / peer:.3f}"]
            print("|", " | ".join(cells + [f"{each:.2f}" for each in seconds]), "|", flush=True)
    print()
    for library, at in (("Hornbeam", 0), ("chimeraboost", 2)):
        losses, times = np.transpose([each[at] / each[1] for each in results])
        print(
            f"{library}: {geometric_mean(losses):.3f} of CatBoost's loss, {losses.max():.3f} at "
            f"worst, lower on {(losses < 1).sum()} of {len(losses)} tables, "
            f"at {1 / geometric_mean(times):.1f}x its speed."
        )


if __name__ == "__main__":
    main()
