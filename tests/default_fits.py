"""Seeded tables, targets and datasets for the property tests of the default fit."""

import numpy as np
import pandas as pd

import hornbeam as hb


def make_numbers(rng, row_count, column_count=3):
    return pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")


def draw_labels(rng, margins):
    return (np.asarray(margins) > rng.logistic(size=len(margins))).astype(int)


def make_batches(X, y, batch_count=3):
    parts = np.array_split(np.arange(len(X)), batch_count)
    return hb.Dataset.from_batches(lambda: ((X.iloc[rows], y[rows]) for rows in parts))


def reload_model(model, directory):
    model.save(directory / "model.hbm")
    return hb.load(directory / "model.hbm")
