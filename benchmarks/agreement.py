"""Checks imported and exported models against the real other side, on every row of real tables.

    python benchmarks/agreement.py FOLDER [--only adult,diamonds] [--rows 5000]

Each figure is the largest difference in a prediction, as a share of the largest prediction.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost

import hornbeam as hb
from hornbeam.errors import ExportError

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from runtimes import postgresql_server, run_duckdb, run_onnx, run_sqlite

TASKS = ("binary", "multiclass", "regression")


def difference(found, expected):
    found = np.asarray(found, float).reshape(expected.shape)
    return f"{np.abs(found - expected).max() / np.abs(expected).max():.0e}"


def imports(X, y, kind, folder):
    text = list(X.select_dtypes("category"))
    filled = X.assign(**{name: X[name].astype(object).fillna("?") for name in text})
    catboost_options = {"cat_features": text, "max_ctr_complexity": 4, "allow_writing_files": False}
    peers = {
        "xgboost": (getattr(xgboost, "XGB" + kind)(enable_categorical=True, n_jobs=1), X),
        "lightgbm": (getattr(lightgbm, "LGBM" + kind)(verbose=-1, n_jobs=1), X),
        "catboost": (
            getattr(catboost, "CatBoost" + kind)(60, verbose=0, thread_count=1, **catboost_options),
            filled,
        ),
    }
    for name, (peer, rows) in peers.items():
        peer.fit(rows[::2], y[::2])
        options = {"format": "json"} if name == "catboost" else {}
        getattr(peer, "booster_", peer).save_model(str(folder / "peer.json"), **options)
        expected = peer.predict_proba(rows) if kind == "Classifier" else peer.predict(rows)
        expected = expected[:, 1] if expected.shape[1:] == (2,) else expected
        yield f"from {name}", difference(hb.load(folder / "peer.json").predict(rows), expected)


def exports(model, X, folder, databases):
    expected = model.predict(X)
    model.export(folder / "model.onnx")
    yield "to onnx", difference(run_onnx(str(folder / "model.onnx"), X), expected)
    for dialect, run in databases.items():
        model.export(folder / "model.sql", dialect=dialect)
        query = (folder / "model.sql").read_bytes().decode()
        yield f"to {dialect}", difference(run(query, X), expected)
    known = X.assign(
        **{
            column.name: X[column.name].cat.set_categories(column.categories)
            for column in model.schema.columns
            if column.kind == "category"
        }
    )
    try:
        model.export(folder / "model.txt", unseen_as_missing=True)
    except ExportError as error:
        yield "to lightgbm", f"refused ({error})"
    else:
        found = lightgbm.Booster(model_file=folder / "model.txt").predict(known, num_threads=1)
        yield "to lightgbm", difference(found, model.predict(known))
    try:
        model.export(folder / "model.json")
    except ExportError as error:
        yield "to xgboost", f"refused ({error})"
    else:
        booster = xgboost.Booster({"nthread": 1}, model_file=folder / "model.json")
        yield "to xgboost", difference(booster.inplace_predict(known), model.predict(known))


def check(spec, arguments, folder, databases):
    X = pd.read_parquet(arguments.folder / spec["file"])
    X = X.sample(min(len(X), arguments.rows or len(X)), random_state=0)
    y, kind = X.pop(spec["target"]), "Regressor" if spec["task"] == "regression" else "Classifier"
    y = y.to_numpy() if kind == "Regressor" else pd.factorize(y)[0]
    for name in spec["categorical"]:
        X[name] = X[name].astype("string").astype(object).astype("category")
    yield from imports(X, y, kind, folder)
    # Half the rows train, so the others bring unseen values.
    model = getattr(hb, kind)().fit(X[::2], y[::2]).model_
    yield "trees", model.forest.n_trees
    yield from exports(model, X, folder, databases)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", type=lambda names: names.split(","))
    parser.add_argument("--rows", type=int, help="a sample of this size, instead of every row")
    arguments = parser.parse_args()
    specs = json.loads((arguments.folder / "datasets.json").read_text("utf-8"))
    with tempfile.TemporaryDirectory() as folder, postgresql_server() as run_postgresql:
        databases = {"duckdb": run_duckdb, "sqlite": run_sqlite, "postgresql": run_postgresql}
        for spec in specs:
            if spec["task"] in TASKS and spec["name"] in (arguments.only or [spec["name"]]):
                for name, result in check(spec, arguments, Path(folder), databases):
                    print(f"{spec['name']}, {name}: {result}", flush=True)


if __name__ == "__main__":
    main()
