"""Models that CatBoost fitted predict here what they predict there."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from runtimes import run_duckdb, run_onnx, run_sqlite

import hornbeam as hb
from hornbeam.errors import ExportError, ModelFileError

catboost = pytest.importorskip("catboost")
pytest.importorskip("clickhouse_cityhash")
N = 1500
# The hash takes a different path for each range of lengths.
CITIES = ["", "NA", "Köln", *("z" * length for length in (12, 20, 40, 70, 200))]
CATEGORIES = ["city", "branch", "plan", "owner"]


def table(seed, n_branches=12):
    rng = np.random.default_rng(seed)
    city, branch, plan = (rng.integers(size, size=N) for size in (len(CITIES), n_branches, 3))
    income, owner = rng.normal(size=N), rng.random(N) < 0.5
    frame = pd.DataFrame(
        {
            "net income": np.where(rng.random(N) < 0.1, np.nan, income),
            "city": np.array(CITIES)[city],
            "age": rng.integers(18, 90, N),
            "branch": branch * 1000 - 3000,
            "plan": np.array(["a", "b", "c"])[plan],
            "owner": np.where(owner, "yes", "no"),
        }
    )
    mixed = (city + branch + plan) % 2 + (city + (income > 0)) % 2 + (branch + owner) % 2
    return frame, income / 2 + mixed + city / 4 + branch / 6 + rng.normal(size=N) / 4 - 3


FRAME, SIGNAL = table(0)
NEW = table(1, n_branches=14)[0].replace({"city": {"NA": "elsewhere"}, "owner": {"no": "No"}})
NUMBERS = FRAME[["net income", "age"]].to_numpy()
CLASSES = np.digitize(SIGNAL, [-0.5, 1])


def fit(path, X, y, pool=False, **settings):
    common = {"iterations": 12, "depth": 4, "thread_count": 1, "verbose": 0, "eta": 0.3}
    data = catboost.Pool(X, y, cat_features=CATEGORIES if X is FRAME else None)
    peer = catboost.CatBoost(common | {"allow_writing_files": False} | settings).fit(data)
    peer.save_model(str(path), format="json", pool=data if pool else None)
    return peer


@pytest.mark.parametrize(
    ("target", "kind", "settings"),
    [
        (SIGNAL, "RawFormulaVal", {}),
        (SIGNAL, "RawFormulaVal", {"nan_mode": "Max"}),
        (SIGNAL, "RawFormulaVal", {"grow_policy": "Lossguide"}),
        (SIGNAL, "RawFormulaVal", {"depth": 0}),
        (SIGNAL, "RawFormulaVal", {"loss_function": "Quantile:alpha=0.8"}),
        (SIGNAL, "RawFormulaVal", {"loss_function": "MultiQuantile:alpha=0.4,0.5"}),
        (np.c_[SIGNAL, CLASSES], "RawFormulaVal", {"loss_function": "MultiRMSE"}),
        (CLASSES, "Exponent", {"loss_function": "Poisson"}),
        (CLASSES, "Exponent", {"loss_function": "Tweedie:variance_power=1.3"}),
        (CLASSES > 0, "Probability", {"loss_function": "Logloss"}),
        (CLASSES / 2, "Probability", {"loss_function": "CrossEntropy"}),
        (CLASSES, "Probability", {"loss_function": "MultiClass"}),
        (CLASSES, "Probability", {"loss_function": "MultiClass", "grow_policy": "Depthwise"}),
        (CLASSES, "Probability", {"loss_function": "MultiClassOneVsAll"}),
    ],
    ids=lambda value: " ".join(map(str, value.values())) if isinstance(value, dict) else "",
)
def test_numbers_at_and_beside_borders(tmp_path, target, kind, settings):
    peer = fit(tmp_path / "model.json", NUMBERS, target, **settings)
    model, rng = hb.load(tmp_path / "model.json"), np.random.default_rng(0)
    cuts = np.append(model.forest.threshold, [np.nan, np.inf, -np.inf])
    probes = rng.choice(np.concatenate([cuts, np.nextafter(cuts, np.inf)]), (N, 2))
    rows = np.concatenate([NUMBERS, probes, [[np.nan, np.nan]]])
    found, expected = model.predict(rows), peer.predict(rows, prediction_type=kind)
    np.testing.assert_allclose(
        found, expected[:, 1] if found.ndim < expected.ndim else expected, 1e-6
    )


COMBINED = {"max_ctr_complexity": 4, "depth": 6, "iterations": 25}


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        (SIGNAL, {"one_hot_max_size": 50}),
        (SIGNAL, {"one_hot_max_size": 50, "grow_policy": "Depthwise"}),
        (SIGNAL, {}),
        (SIGNAL, COMBINED),
        (SIGNAL, {"per_feature_ctr": ["1:Borders:TargetBorderCount=3:Prior=1"]}),
        (SIGNAL, COMBINED | {"nan_mode": "Max"}),
        (SIGNAL, {"simple_ctr": ["Buckets:TargetBorderCount=3", "BinarizedTargetMeanValue"]}),
        (CLASSES, COMBINED | {"loss_function": "MultiClass", "iterations": 8}),
    ],
    ids=lambda value: " ".join(map(str, value.values())) if isinstance(value, dict) else "",
)
def test_categories_seen_and_unseen(tmp_path, target, settings):
    peer = fit(tmp_path / "model.json", FRAME, target, **settings)
    model = pickle.loads(pickle.dumps(hb.load(tmp_path / "model.json")))
    for rows in (FRAME, NEW, NEW.astype({"branch": str})):
        found = model.predict(rows.iloc[:, ::-1], raw=True)
        np.testing.assert_allclose(found, peer.predict(rows), atol=1e-12)
    singly = [model.predict_one(row) for row in NEW[:50].to_dict("records")]
    np.testing.assert_allclose(singly, model.predict(NEW[:50]), atol=1e-12)


@pytest.mark.parametrize("nan_mode", ["Min", "Max"])
def test_combinations_export_if_the_file_has_labels(tmp_path, nan_mode):
    path, settings = tmp_path / "model.json", COMBINED | {"nan_mode": nan_mode}
    peer = fit(path, FRAME, SIGNAL, pool=True, **settings)
    model, expected = hb.load(path), peer.predict(NEW)
    assert max(len(lookup.columns) for lookup in model.schema.derived) > 2
    model.export(tmp_path / "model.onnx", missing_text="?")
    np.testing.assert_allclose(run_onnx(str(tmp_path / "model.onnx"), NEW), expected, atol=1e-5)
    for dialect, run in (("duckdb", run_duckdb), ("sqlite", run_sqlite)):
        model.export(tmp_path / "model.sql", dialect=dialect)
        found = run((tmp_path / "model.sql").read_text("utf-8"), NEW)["prediction"]
        np.testing.assert_allclose(found, expected, atol=1e-12)
    peer.save_model(str(path), format="json")
    with pytest.raises(ExportError, match="pool="):
        hb.load(path).export(tmp_path / "model.sql")


def test_categories_are_recovered_from_combinations_alone(tmp_path):
    path = tmp_path / "model.json"
    fit(path, FRAME, SIGNAL, **COMBINED)
    complete, document = hb.load(path), json.loads(path.read_text("utf-8"))
    # Give the features that count by city alone the table of another column.
    counters = document["features_info"]["ctrs"]
    singles = [each for each in counters if len(each["elements"]) == 1]
    other = next(each for each in singles if each["elements"][0]["cat_feature_index"] != 0)
    for counter in singles:
        if counter["elements"][0]["cat_feature_index"] == 0:
            counter.update(other, borders=counter["borders"])
    path.write_text(json.dumps(document))
    assert hb.load(path).schema.columns[1].hashes == complete.schema.columns[1].hashes
    assert len(complete.schema.columns[1].hashes) == len(CITIES)


def test_labels_scale_and_bias(tmp_path):
    path, labels = tmp_path / "model.json", np.array(["low", "mid", "high"])[CLASSES]
    peer = fit(path, NUMBERS, labels, loss_function="MultiClass")
    peer.set_scale_and_bias(0.5, [1, 2, 3])
    peer.save_model(str(path), format="json")
    assert hb.load(path).classes == tuple(peer.classes_)
    np.testing.assert_allclose(hb.load(path).predict(NUMBERS, raw=True), peer.predict(NUMBERS))


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        (np.c_[SIGNAL, CLASSES], {"loss_function": "MultiRMSE"}, "one for each target"),
        (np.c_[CLASSES == 0, CLASSES == 1] * 1, {"loss_function": "MultiLogloss"}, "each target"),
        (SIGNAL, {"simple_ctr": ["Borders", "Borders:TargetBorderCount=3"]}, "in 2 ways"),
        (
            SIGNAL,
            {"per_feature_ctr": ["1:Borders:Prior=1,Borders:TargetBorderCount=3:Prior=1"]},
            "in 2 ways",
        ),
    ],
    ids=["targets", "labels", "entries", "per feature"],
)
def test_lost_count_tables_are_refused(tmp_path, target, settings, message):
    path = tmp_path / "model.json"
    fit(path, FRAME, target, **settings)
    with pytest.raises(ModelFileError, match=message):
        hb.load(path)
    peer = fit(path, FRAME, target, one_hot_max_size=50, **settings)
    np.testing.assert_allclose(hb.load(path).predict(NEW, raw=True), peer.predict(NEW), atol=1e-12)


def save_blend(path, losses, policy="IntersectingCountersAverage", **settings):
    """Blend one fit for each loss. Each member sees categories that no other does."""
    members, frames = [], []
    for seed, loss in enumerate(losses):
        frame, signal = table(seed, n_branches=9 + 3 * seed)
        frames.append(frame.replace({"city": {"NA": f"city {seed}"}}))
        options = {"iterations": 20, "depth": 5, "loss_function": loss, "thread_count": 1}
        member = catboost.CatBoost(options | {"allow_writing_files": False} | settings)
        members.append(member.fit(frames[-1], 1 * (signal > 0), CATEGORIES, verbose=0))
    blend = catboost.sum_models(members, [0.3, 0.7], policy)
    blend.save_model(str(path), format="json")
    return blend, pd.concat(frames)


@pytest.mark.parametrize(
    ("losses", "policy", "objective"),
    [
        (["Logloss"] * 2, "IntersectingCountersAverage", "logistic"),
        (["RMSE"] * 2, "LeaveMostDiversifiedTable", "squared_error"),
        (["RMSE", "MAE"], "IntersectingCountersAverage", "custom"),
    ],
)
def test_blends(tmp_path, losses, policy, objective):
    blend, rows = save_blend(tmp_path / "model.json", losses, policy, max_ctr_complexity=3)
    model = hb.load(tmp_path / "model.json")
    assert model.objective == objective
    np.testing.assert_allclose(model.predict(rows, raw=True), blend.predict(rows), atol=1e-12)


def test_blends_that_cannot_be_exact_are_refused(tmp_path):
    save_blend(tmp_path / "model.json", ["RMSE"] * 2, "KeepAllTables")
    with pytest.raises(ModelFileError, match="KeepAllTables"):
        hb.load(tmp_path / "model.json")
    save_blend(tmp_path / "model.json", ["RMSE", "Poisson"], one_hot_max_size=50)
    with pytest.raises(ModelFileError, match="different links"):
        hb.load(tmp_path / "model.json")


def test_probability_threshold_is_read(tmp_path):
    peer = catboost.CatBoostClassifier(9, thread_count=1, verbose=0, allow_writing_files=False)
    peer.fit(NUMBERS, CLASSES > 0).set_probability_threshold(0.7)
    peer.save_model(str(tmp_path / "model.json"), format="json")
    model = hb.load(tmp_path / "model.json")
    is_positive = model.predict(NUMBERS) > model.parameters["probability_threshold"]
    np.testing.assert_array_equal(is_positive, peer.predict(NUMBERS))


def test_refusals(tmp_path):
    path = tmp_path / "model.json"
    peer = fit(path, NUMBERS, SIGNAL, loss_function="RMSEWithUncertainty")
    with pytest.raises(ModelFileError, match="RMSEWithUncertainty"):
        hb.load(path)
    peer.save_model(str(path))
    with pytest.raises(ModelFileError, match="format='json'"):
        hb.load(path)
    fit(path, FRAME, SIGNAL, ctr_leaf_count_limit=5, **COMBINED)
    with pytest.raises(ModelFileError, match="ctr_leaf_count_limit"):
        hb.load(path)


def test_model_saved_with_a_pool_of_numbers_only(tmp_path):
    peer = fit(tmp_path / "model.json", NUMBERS, SIGNAL, pool=True)
    actual = hb.load(tmp_path / "model.json").predict(NUMBERS)
    np.testing.assert_allclose(actual, peer.predict(NUMBERS), atol=1e-9)
