"""SHAP values and interactions beside XGBoost's, from raw rows to result.

    python benchmarks/explanation.py [--data FOLDER] [--threads N] [CASE ...]

Both libraries fit a model with the same settings. As those never have quite the same number of
leaves, Hornbeam also explains XGBoost's own trees, and that result is checked against XGBoost's.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
import xgboost

import hornbeam as hb

ROWS, EXPLAINED_ROWS, INTERACTION_ROWS, BACKGROUND_ROWS = 10_000, 2_048, 256, 1_000


def friedman(n_columns):
    random = np.random.default_rng(0)
    X = random.random((ROWS, n_columns), np.float32)
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    return X, y + 5 * X[:, 4] + random.normal(size=ROWS)


def sparse(n_columns):
    random = np.random.default_rng(0)
    X = scipy.sparse.random_array((ROWS, n_columns), density=0.02, format="csr", rng=random)
    return X.astype(np.float32), X @ random.normal(size=n_columns)


def table(folder, name, target, text=()):
    X = pd.read_parquet(folder / f"{name}.parquet").sample(ROWS, random_state=0)
    y = pd.factorize(X.pop(target), sort=True)[0]
    return X.astype(dict.fromkeys([*text, *X.select_dtypes(exclude="number")], "category")), y


def cases(folder):
    """The data, objective, rounds, depth and leaves of each case."""
    yield "depth-6", lambda: friedman(50), "squared_error", 300, 6, None
    yield "depth-3", lambda: friedman(10), "squared_error", 300, 3, None
    yield "depth-10", lambda: friedman(20), "squared_error", 30, 10, None
    yield "31-leaves", lambda: friedman(50), "squared_error", 300, None, 31
    yield "255-leaves", lambda: friedman(50), "squared_error", 30, None, 255
    yield "sparse", lambda: sparse(300), "squared_error", 100, None, 31
    if folder:
        yield "adult", lambda: table(folder, "adult", "income_over_50k"), "logistic", 300, 6, None
        covertype = folder, "covertype_50k", "cover_type"
        yield "covertype", lambda: table(*covertype), "softmax", 30, 6, None
        amazon = folder, "amazon_employee", "ACTION", ["RESOURCE", "MGR_ID", "ROLE_DEPTNAME"]
        yield "amazon", lambda: table(*amazon), "logistic", 300, None, 31


def fit_both(X, y, objective, rounds, depth, leaves, threads):
    shared = {"learning_rate": 0.1, "min_child_weight": 1e-3, "n_jobs": threads}
    ours = hb.train(
        hb.Dataset(X, y),
        objective=objective,
        n_estimators=rounds,
        grow_policy="leafwise" if leaves else "depthwise",
        max_depth=depth,
        max_leaves=leaves,
        min_samples_leaf=1,
        **shared,
    )
    theirs = {
        "squared_error": {"objective": "reg:squarederror"},
        "logistic": {"objective": "binary:logistic"},
        "softmax": {"objective": "multi:softprob", "num_class": ours.forest.n_outputs},
    }[objective]
    theirs |= {"max_depth": depth or 0, "max_leaves": leaves or 0}
    theirs["grow_policy"] = "lossguide" if leaves else "depthwise"
    booster = xgboost.train(shared | theirs, xgboost.DMatrix(X, y, enable_categorical=True), rounds)
    with tempfile.TemporaryDirectory() as folder:
        booster.save_model(path := Path(folder, "model.ubj"))
        return ours, hb.load(path), booster


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def peer(booster, X, interactions):
    matrix = xgboost.DMatrix(X, enable_categorical=True)
    return booster.predict(matrix, pred_contribs=not interactions, pred_interactions=interactions)


def race(ours, imported, booster, X, interactions, threads):
    options = {"interactions": interactions, "n_jobs": threads}
    turns = [
        (
            seconds(ours.explain, X, **options),
            seconds(imported.explain, X, **options),
            seconds(peer, booster, X, interactions),
        )
        for _ in range(2)
    ]
    own, same, theirs = np.min(turns, axis=0)
    return f"{own * 1e3:.0f} | {theirs * 1e3:.0f} | {theirs / own:.1f} ({theirs / same:.1f})"


def one_row_microseconds(model, X, background):
    first = X[:200]
    if isinstance(X, pd.DataFrame):
        rows = first.to_dict("records")
    else:
        rows = [first[row : row + 1] for row in range(200)]
    return 1e6 * np.median([seconds(model.explain, row, background=background) for row in rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    print(
        "| Case | Leaves, ours / XGBoost | Values, ms | XGBoost | Ratio (same trees) "
        "| Interactions, ms | XGBoost | Ratio (same trees) | One row, µs "
        "| Prepare a background, s | One row against it, µs |\n" + "|---" * 11 + "|"
    )
    for name, load, *settings in cases(given.data):
        if given.names and name not in given.names:
            continue
        X, y = load()
        models = ours, imported, booster = fit_both(X, y, *settings, given.threads)
        expected = np.moveaxis(peer(booster, X[:64], False)[..., :-1], -1, 1)
        np.testing.assert_allclose(imported.explain(X[:64]).values, expected, atol=1e-3)
        ours.explain(X[:2], background=X[:2])  # compiles
        start = time.perf_counter()
        background = ours.prepare_background(X[-BACKGROUND_ROWS:])
        preparing = time.perf_counter() - start
        cells = [
            name,
            " / ".join(f"{(model.forest.feature < 0).sum():,}" for model in (ours, imported)),
            race(*models, X[:EXPLAINED_ROWS], False, given.threads),
            race(*models, X[:INTERACTION_ROWS], True, given.threads),
            f"{one_row_microseconds(ours, X, None):.0f}",
            f"{preparing:.2f}",
            f"{one_row_microseconds(ours, X, background):.0f}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
