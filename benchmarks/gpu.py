"""Training, prediction and SHAP on one GPU, beside XGBoost on the same card.

    python benchmarks/gpu.py [--only main binary] [--card 0] [--turns 2]

It needs the cuda12 or cuda13 extra, pandas, and the `xgboost` package (not `xgboost-cpu`).
Each library takes its turn in a new process. There a first run compiles, and gives the peak of
device memory beyond the input; the second is timed, from the raw table to the finished result.
Times are the best of the turns. Nothing else may be using the card.
"""

import argparse
import json
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import libraries
import numpy as np
from contests import timed
from tables import split

LOSS_TARGET, SCORING_TARGET = 1.005, 2
PREDICTED_ROWS, EXPLAINED_ROWS = 10_000_000, 100_000


@dataclass(frozen=True)
class Case:
    """``target`` is the least speed-up. With ``scores``, prediction and SHAP are timed too."""

    table: str
    target: float
    on_device: bool = False
    scores: bool = False
    settings: dict = field(default_factory=lambda: {"grow_policy": "depthwise"})
    rounds: int = 500


CASES = {
    "main": Case("10000000x50", 8, scores=True),
    "on_device": Case("10000000x50", 4, on_device=True, scores=True),
    "binary": Case("10000000x50-binary", 3),
    "multiclass": Case("10000000x50-multiclass", 3, rounds=100),
    "leafwise": Case("10000000x50", 3, settings={"max_leaves": 64}),
    "million": Case("1000000x50", 3),
    "wide": Case("1000000x500", 3),
}


class Hornbeam:
    def __init__(self, settings, table):
        self.settings = settings | {"device": "cuda"}

    def fit(self, X, y):
        import hornbeam as hb

        self.model = hb.train(hb.Dataset(X, y), **self.settings)

    def predict(self, X):
        return self.model.predict(X, device="cuda")

    def explain(self, X):
        return self.model.explain(X, device="cuda")


class XGBoost:
    def __init__(self, settings, table):
        self.params = libraries.XGBoost(settings, table).params | {"device": "cuda"}
        self.rounds = settings["n_estimators"]

    def fit(self, X, y):
        import xgboost

        rows = xgboost.QuantileDMatrix(X, y, max_bin=self.params["max_bin"])
        self.model = xgboost.train(self.params, rows, self.rounds)
        device = json.loads(self.model.save_config())["learner"]["generic_param"]["device"]
        if not device.startswith("cuda"):
            raise RuntimeError("XGBoost fell back to the CPU: install xgboost, not xgboost-cpu")

    def predict(self, X):
        """From the host, a copy by CuPy is quicker than the DMatrix that XGBoost would build."""
        from hornbeam.runtime.cuda import xp

        predicted = self.model.inplace_predict(xp.asarray(X))
        return predicted.get() if isinstance(X, np.ndarray) else predicted

    def explain(self, X):
        import xgboost

        return self.model.predict(xgboost.DMatrix(X), pred_contribs=True)


def peak_memory(work):
    """Megabytes that the card has in use at most during the work, beyond those before it."""
    from hornbeam.runtime.cuda import xp

    free, done = [xp.cuda.runtime.memGetInfo()[0]], threading.Event()

    def watch():
        while not done.wait(0.001):
            free.append(xp.cuda.runtime.memGetInfo()[0])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return (free[0] - min(free)) / 1e6


def measure(kind, case):
    from hornbeam.runtime.cuda import on_card, to_device, xp

    def seconds(function, *arguments):
        return timed(lambda: (function(*arguments), xp.cuda.Device().synchronize()))[0]

    train, test = split(Path(), case.table, 0)
    library = kind(libraries.complete(train, n_estimators=case.rounds, **case.settings), train)
    with on_card("cuda"):
        X, y = (to_device(each) if case.on_device else each for each in (train.X, train.y))
        first, memory = timed(peak_memory, lambda: library.fit(X, y))
        found = {"first": first, "memory": memory, "fit": seconds(library.fit, X, y)}
        found["loss"] = test.loss(library.predict(test.X))
        scoring = {"predict": PREDICTED_ROWS, "explain": EXPLAINED_ROWS} if case.scores else {}
        for name, n_rows in scoring.items():
            found[name] = min(seconds(getattr(library, name), X[:n_rows]) for _ in range(2))
    return found


def compare(case, turns):
    """For each measure, Hornbeam's best figure and XGBoost's."""
    results = {Hornbeam: [], XGBoost: []}
    for _ in range(turns):
        for kind, found in results.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                found.append(process.submit(measure, kind, case).result())
    return {
        name: [
            (max if name == "first" else min)(turn[name] for turn in found)
            for found in results.values()
        ]
        for name in results[Hornbeam][0]
    }


def report(name, case, figures):
    """Prints a row for each measure, and returns whether every target is met."""
    rows = {
        "fit": ("training, s", case.target),
        "first": ("first fit, with compiling, s", None),
        "loss": ("test loss", 1 / LOSS_TARGET),
        "memory": ("device memory, MB", 1),
        "predict": (f"predicting {PREDICTED_ROWS:,} rows, s", SCORING_TARGET),
        "explain": (f"SHAP of {EXPLAINED_ROWS:,} rows, s", SCORING_TARGET),
    }
    met = True
    for key in filter(figures.get, rows):
        (label, target), (ours, theirs) = rows[key], figures[key]
        holds = target is None or theirs >= target * ours
        verdict = "" if target is None else f"{target:.3g}: {'met' if holds else 'MISSED'}"
        print(f"| {name} | {label} | {ours:.5g} | {theirs:.5g} | {theirs / ours:.3f} | {verdict} |")
        met &= holds
    sys.stdout.flush()
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--card", help="by default the first that is visible")
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()
    if options.card:
        os.environ["CUDA_VISIBLE_DEVICES"] = options.card

    print("| case | measure | Hornbeam | XGBoost | XGBoost ÷ Hornbeam | target |")
    print("|---" * 6 + "|")
    met = [report(name, CASES[name], compare(CASES[name], options.turns)) for name in options.only]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
