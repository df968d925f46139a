"""The calls behind the files in `fixtures/cc75bbf`, shared by their writer and their tests."""

import numpy as np
import pandas as pd

import hornbeam as hb

NUMERIC_COLUMNS = ["debt", "income", "late"]
SPECIAL_VALUES = {"rate": {99.99: "no credit line"}, "late": [-1]}
# For each checkpoint: the target columns, and the parameters.
CHECKPOINTS = {
    "plain": ("amount", {"n_estimators": 30, "max_leaves": 6, "subsample": 0.8}),
    "statistics": ("bad", {"n_estimators": 30, "max_leaves": 6, "categorical_method": "target"}),
    "ordered": ("amount", {"n_estimators": 30, "max_leaves": 6, "boosting": "ordered"}),
    "binary_integers": ("bad", {"n_estimators": 30, "max_leaves": 6}),
    "automatic": ("amount", {}),
    "automatic_groups": ("bad", {"class_weight": "balanced"}),
    "automatic_poisson": ("grade", {"objective": "poisson"}),
    "automatic_two_targets": (["amount", "grade"], {}),
    "automatic_eval_set": ("amount", {}),
}


def split_targets(path):
    """Return the features and the targets of a fixture table."""
    frame, names = pd.read_parquet(path), ["amount", "bad", "grade"]
    return frame.drop(columns=names).astype({"branch": "category"}), frame[names]


def fit_checkpoint_case(name, X, targets, path, round_count=None):
    """Run or resume the fit `name`, stopping after `round_count` rounds if that is given."""
    columns, parameters = CHECKPOINTS[name]
    y = targets[columns].astype(int) if name == "binary_integers" else targets[columns]
    groups = np.arange(len(X)) // 4 if name == "automatic_groups" else None
    return hb.train(
        hb.Dataset(X, y, groups=groups),
        eval_set=[(X[:200], y[:200] + 0.1)] if name == "automatic_eval_set" else None,
        callbacks=[lambda progress: progress.rounds == round_count],
        checkpoint=path,
        special_values=SPECIAL_VALUES,
        **parameters,
    )
