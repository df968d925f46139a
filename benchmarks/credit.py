"""Special values beside LightGBM's workarounds, and the time to score one applicant with reasons.

    python benchmarks/credit.py [accuracy] [latency]

The data is the made-up bureau file of examples/bureau.py.
"""

import runpy
import sys
import time
from pathlib import Path

import lightgbm
import numpy as np

import hornbeam as hb
from hornbeam import credit

BUREAU = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "bureau.py"))
make_loans, DIRECTIONS = BUREAU["make_loans"], BUREAU["DIRECTIONS"]
CODES = credit.read_special_values(BUREAU["MAPPING"])


def ours(X, y, **settings):
    return hb.train(
        hb.Dataset(X, y),
        objective="logistic",
        n_estimators=300,
        special_values=CODES,
        monotone_constraints=DIRECTIONS,
        **settings,
    )


def rewritten(X, blank, flags):
    """The table as a LightGBM user might prepare it."""
    new = X.astype({"housing": "category"})
    for column, codes in CODES.items():
        for code in codes:
            if blank:
                new[column] = new[column].mask(X[column] == code)
            if flags:
                new[f"{column}_{code}"] = X[column] == code
    return new


def peer(X, y, **settings):
    constraints = [DIRECTIONS.get(column, 0) for column in X]
    settings |= {"objective": "binary", "monotone_constraints": constraints, "verbose": -1}
    return lightgbm.train(settings | {"reg_lambda": 1}, lightgbm.Dataset(X, y), 300)


def accuracy():
    (X, y, _), (X_new, y_new, truth) = make_loans(100_000, 0), make_loans(200_000, 1)
    predicted = ours(X, y, learning_rate=0.05, max_leaves=8).predict(X_new)
    print(f"{'Gini of':<36}{'200,000 new rows':>16}")
    print(f"{'the true probabilities':<36}{credit.gini(y_new, truth):16.4f}")
    print(f"{'Hornbeam, special_values':<36}{credit.gini(y_new, predicted):16.4f}")
    ways = {"a flag per code": (True, True), "NaN": (True, False), "numbers": (False, False)}
    for name, way in ways.items():
        booster = peer(rewritten(X, *way), y, learning_rate=0.05, num_leaves=8)
        gini = credit.gini(y_new, booster.predict(rewritten(X_new, *way)))
        print(f"{'LightGBM, codes as ' + name:<36}{gini:16.4f}")
    print(f"\n{'Default rate of':<40}{'true':>8}{'training':>10}{'Hornbeam':>10}")
    for column, codes in CODES.items():
        for code, label in codes.items():
            rows = X_new[column] == code
            name, seen = f"{column}: {label}", y[X[column] == code].mean()
            print(f"{name:<40}{truth[rows].mean():8.2%}{seen:10.2%}{predicted[rows].mean():10.2%}")


def latency():
    """300 trees of 31 leaves, and a different applicant in each call."""
    X, y, _ = make_loans(50_000)
    model, flagged = ours(X, y), rewritten(X, True, True)
    booster = peer(flagged, y)
    matrix = flagged.assign(housing=flagged.housing.cat.codes).to_numpy(float)
    rows, frames = X[:300].to_dict("records"), [X[at : at + 1] for at in range(300)]

    def by_peer(at):
        row = matrix[at : at + 1]
        return booster.predict(row, pred_contrib=True, num_threads=1)

    calls = {"LightGBM, SHAP of a prepared array": by_peer}
    for name, population in {"training data": None, "10,000 rows": X[-10_000:]}.items():
        card = credit.Scorecard(model, population=population)
        started = time.perf_counter()
        card.reasons_one(rows[0])
        print(f"First reasons against {name}: {time.perf_counter() - started:.2f} s")
        calls[f"a dict, against {name}"] = lambda at, card=card: (
            card.score_one(rows[at]),
            card.reasons_one(rows[at]),
        )
        calls[f"a pandas frame, against {name}"] = lambda at, card=card: (
            card.score(frames[at]),
            card.reasons(frames[at])[0],
        )
    times = {name: [] for name in calls}
    for batch in np.arange(len(rows)).reshape(-1, 50).tolist():
        for name, call in calls.items():
            for at in batch:
                started = time.perf_counter()
                call(at)
                times[name].append(1e3 * (time.perf_counter() - started))
    print(f"\n{'Score and four reasons, ms':<44}{'median':>8}{'95%':>8}")
    for name, taken in times.items():
        print(f"{name:<44}{np.median(taken):8.3f}{np.quantile(taken, 0.95):8.3f}")


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ["accuracy", "latency"]:
        {"accuracy": accuracy, "latency": latency}[chosen]()
