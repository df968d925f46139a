"""Prediction time beside XGBoost, LightGBM and CatBoost, each on its own model of the same size.

    python benchmarks/prediction.py [--only leafwise sparse] [--threads 2] [--cache FOLDER]

Every time runs from the user's input to the mean or probability, and is the best of three turns.
CatBoost always grows symmetric trees, its fastest kind, so it sits out the deepest case. For
several classes it grows one tree a round, where the others grow one for each class.
"""

import argparse
import tempfile
import time
from dataclasses import dataclass

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse
import xgboost

import hornbeam as hb

TRAINING_ROWS = 20_000
TURNS = 3
ROWS_ONE_BY_ONE = 200
LIBRARIES = ("Hornbeam", "XGBoost", "LightGBM", "CatBoost")


@dataclass(frozen=True)
class Case:
    policy: str
    rounds: int
    leaves: int
    columns: int = 50
    classes: int = 0
    categories: int = 0
    density: float = 1.0
    batch: int = 50_000


CASES = {
    "depthwise": Case("depthwise", 300, 64),
    "leafwise": Case("leafwise", 100, 31),
    "leafwise-255": Case("leafwise", 100, 255),
    "deep": Case("leafwise", 30, 2000),
    "symmetric": Case("symmetric", 500, 64),
    "binary": Case("leafwise", 100, 31, columns=12, classes=2),
    "multiclass": Case("symmetric", 100, 64, columns=20, classes=7),
    "categories": Case("leafwise", 100, 31, columns=20, categories=6),
    "wide": Case("depthwise", 100, 64, columns=500, batch=20_000),
    "sparse": Case("leafwise", 100, 63, columns=5000, density=0.004),
}


def make_rows(case, n_rows, seed):
    """The same rows in each form of input, and their target."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0)
    if case.density < 1:
        X = scipy.sparse.random(n_rows, case.columns, case.density, "csr", np.float32, rng)
        return {"CSR": X}, X @ effects.normal(size=case.columns) + rng.normal(size=n_rows)
    X = rng.random((n_rows, case.columns), np.float32)
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    y += rng.normal(size=n_rows)
    X[rng.random(X.shape) < 0.02] = np.nan
    frame = pd.DataFrame(X).add_prefix("x")
    for at in range(case.categories):
        levels = [f"level {code}" for code in range(3 * 3**at)]
        codes = rng.integers(len(levels), size=n_rows)
        frame[frame.columns[-1 - at]] = pd.Categorical.from_codes(codes, levels)
        y += effects.normal(size=len(levels))[codes]
    if case.classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, case.classes) / case.classes))
    return {"frame": frame} if case.categories else {"array": X, "frame": frame}, y


def fit_all(case):
    forms, y = make_rows(case, TRAINING_ROWS, 1)
    X = list(forms.values())[-1]
    depth = (case.leaves - 1).bit_length()
    by_leaf = case.policy == "leafwise"
    task = min(case.classes, 3)
    ours, xgb, lgb, cat = {
        0: ("squared_error", "reg:squarederror", "regression", "RMSE"),
        2: ("logistic", "binary:logistic", "binary", "Logloss"),
        3: ("softmax", "multi:softprob", "multiclass", "MultiClass"),
    }[task]
    shared = {"learning_rate": 0.1, "reg_lambda": 1.0, "n_jobs": 1}
    shared |= {"max_leaves": case.leaves} if by_leaf else {"max_depth": depth}
    peers = shared | ({"num_class": case.classes} if task == 3 else {})
    growth = {"grow_policy": "lossguide", "max_depth": 0} if by_leaf else {}
    leaves = {"max_leaves": case.leaves, "min_data_in_leaf": 1, "verbose": -1}
    models = {
        "Hornbeam": hb.train(
            hb.Dataset(X, y),
            objective=ours,
            n_estimators=case.rounds,
            grow_policy=case.policy,
            min_samples_leaf=1,
            **shared,
        ),
        "XGBoost": xgboost.train(
            peers | growth | {"objective": xgb},
            xgboost.DMatrix(X, y, enable_categorical=True),
            case.rounds,
        ),
        "LightGBM": lightgbm.train(
            peers | leaves | {"objective": lgb}, lightgbm.Dataset(X, y), case.rounds
        ),
    }
    if depth <= 8:
        settings = {"iterations": case.rounds, "depth": depth, "loss_function": cat}
        quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        listed = list(X.columns[-case.categories :]) if case.categories else None
        models["CatBoost"] = catboost.CatBoost(settings | quiet).fit(X, y, cat_features=listed)
    return models


def batch_scorers(case, models, threads):
    models["XGBoost"].set_param("nthread", threads)
    kind = "Probability" if case.classes else "RawFormulaVal"
    scorers = {
        "Hornbeam": lambda X: models["Hornbeam"].predict(X, n_jobs=threads),
        "XGBoost": lambda X: models["XGBoost"].inplace_predict(X, validate_features=False),
        "LightGBM": lambda X: models["LightGBM"].predict(X, num_threads=threads),
        "CatBoost": lambda X: models["CatBoost"].predict(X, kind, thread_count=threads),
    }
    return {name: scorers[name] for name in models}


def race(entrants):
    """Microseconds a call, for each ``name: (function, inputs)``."""
    best = dict.fromkeys(entrants, np.inf)
    for _ in range(TURNS):
        for name, (function, inputs) in entrants.items():
            start = time.perf_counter()
            for each in inputs:
                function(each)
            best[name] = min(best[name], (time.perf_counter() - start) / len(inputs) * 1e6)
    return best


def report(case_name, what, times):
    ours = times["Hornbeam"]
    cells = [f"{times[n] / ours:.1f}x" if n in times else "" for n in LIBRARIES[1:]]
    print(f"| {case_name} | {what} | {ours:,.1f} | {' | '.join(cells)} |", flush=True)


def single_rows(name, models, scorers, forms):
    """The peers get their fastest input: a row of an array, with any categories as codes."""
    frame = forms["frame"][:ROWS_ONE_BY_ONE]
    codes = {label: frame[label].cat.codes for label in frame.select_dtypes("category")}
    matrices = list(frame.assign(**codes).to_numpy(np.float64)[:, None])
    rows = {"dict": frame.to_dict("records")}
    if not codes:
        rows["array"] = [each[0] for each in matrices]
    for form, inputs in rows.items():
        entrants = {peer: (scorers[peer], matrices) for peer in ("XGBoost", "LightGBM")}
        entrants["Hornbeam"] = models["Hornbeam"].predict_one, inputs
        report(name, f"one row, {form}", race(entrants))


def same_trees(name, model, scorer, forms, threads):
    """Both libraries score the very trees that CatBoost grew."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model.json", format="json")
        loaded = hb.load(f"{folder}/model.json")
    for form, X in forms.items():
        ours = (lambda X: loaded.predict(X, n_jobs=threads)), [X]
        times = race({"Hornbeam": ours, "CatBoost": (scorer, [X])})
        report(f"{name}, CatBoost's trees", f"{len(X):,} rows, {form}", times)


def run(name, models, threads):
    case = CASES[name]
    scorers, (forms, _) = batch_scorers(case, models, threads), make_rows(case, case.batch, 2)
    for form, X in forms.items():
        for n_rows, calls in ((10, 20), (1000, 3), (case.batch, 1)):
            batches = [X[call * n_rows : (call + 1) * n_rows] for call in range(calls)]
            entrants = {library: (scorer, batches) for library, scorer in scorers.items()}
            report(name, f"{n_rows:,} rows, {form}", race(entrants))
    if case.policy == "symmetric":
        same_trees(name, models["CatBoost"], scorers["CatBoost"], forms, threads)
    if "frame" in forms:
        single_rows(name, models, scorers, forms)
    else:
        rows = [forms["CSR"][row : row + 1] for row in range(ROWS_ONE_BY_ONE)]
        report(name, "one row, CSR", race({each: (scorers[each], rows) for each in scorers}))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cache", help="a folder that keeps the fitted models between runs")
    arguments = parser.parse_args()
    fit = joblib.Memory(arguments.cache, verbose=0).cache(fit_all)
    print(f"| Model | Input | Hornbeam, µs | {' | '.join(LIBRARIES[1:])} |\n{'|---' * 6}|")
    for name in arguments.only:
        run(name, fit(CASES[name]), arguments.threads)


if __name__ == "__main__":
    main()
