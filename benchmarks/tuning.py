"""`hb.tune`, given the time that LightGBM with Optuna takes for 50 trials.

    python benchmarks/tuning.py FOLDER [--only NAME ...] [--trials 50] [--rows N] [--seconds S]

Both times include the final fit on all training rows. The loss is on rows that neither saw.
On whole tables LightGBM takes hours, so `--rows` caps the training rows of both, and `--seconds`
gives Hornbeam less time than LightGBM took.
"""

import argparse
import time
from pathlib import Path

import lightgbm
import numpy as np
import optuna
import tables

import hornbeam as hb

TABLES = ("german_credit", "hmeq", "magic", "california_housing", "adult", "diamonds")
# The rest of the budget is left for the final fit.
SEARCH_SHARE = 0.9


def tune_lightgbm(train, n_trials):
    """Five folds with early stopping, over the parameters that LightGBM's guide recommends."""
    is_regression = train.task == "regression"
    y = train.y if is_regression else np.unique(train.y, return_inverse=True)[1]
    fixed = {"objective": train.task, "verbose": -1, "bagging_freq": 1, "feature_pre_filter": False}
    if train.task == "multiclass":
        fixed["num_class"] = int(y.max()) + 1
    rows = lightgbm.Dataset(train.X, y, params=fixed, free_raw_data=False)

    def loss(trial):
        trial.suggest_float("learning_rate", 0.02, 0.2, log=True)
        trial.suggest_int("num_leaves", 4, 256, log=True)
        trial.suggest_int("min_data_in_leaf", 2, 200, log=True)
        trial.suggest_float("lambda_l2", 0.01, 100, log=True)
        trial.suggest_float("bagging_fraction", 0.5, 1)
        trial.suggest_float("feature_fraction", 0.3, 1)
        stop = [lightgbm.early_stopping(50, verbose=False)]
        curves = lightgbm.cv(
            fixed | trial.params, rows, 5_000, stratified=not is_regression, callbacks=stop
        )
        curve = next(values for name, values in curves.items() if name.endswith("-mean"))
        trial.set_user_attr("rounds", len(curve))
        return curve[-1]

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(loss, n_trials)
    return lightgbm.train(fixed | study.best_params, rows, study.best_trial.user_attrs["rounds"])


def tune_hornbeam(train, **budget):
    objective = {"binary": "logistic", "multiclass": "softmax"}.get(train.task)
    return hb.tune(hb.Dataset(train.X, train.y), objective=objective, **budget)


def compare(name, options):
    train, test = tables.split(options.folder, name, seed=0)
    train = train.take(slice(options.rows))
    tune_hornbeam(train.take(slice(500)), n_trials=5)  # compiles the kernels
    start = time.perf_counter()
    peer = tune_lightgbm(train, options.trials)
    budget = time.perf_counter() - start
    tuned = tune_hornbeam(train, timeout=SEARCH_SHARE * min(budget, options.seconds))
    seconds = time.perf_counter() - start - budget
    ours, theirs = (test.loss(model.predict(test.X)) for model in (tuned.model, peer))
    print(
        f"{name:20} LightGBM {theirs:.5g} in {budget:.1f} s; Hornbeam {ours:.5g} in {seconds:.1f} s"
        f" and {len(tuned.study.trials)} trials; ratio {ours / theirs:.3f}",
        flush=True,
    )
    return ours < theirs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=TABLES)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--seconds", type=float, default=np.inf)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    wins = [compare(name, arguments) for name in arguments.only]
    print(f"Lower test loss on {sum(wins)} of {len(wins)} tables (target: most)")
