"""Models that XGBoost and LightGBM fitted predict here what they predict there."""

import json
import pickle
import subprocess
import sys
import tracemalloc
import warnings

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost as xgb

import hornbeam as hb
from hornbeam.compat import lightgbm as drop_in
from hornbeam.errors import ModelFileError
from hornbeam.formats.export import export_model
from hornbeam.formats.precision import least_float32_above, widened
from hornbeam.formats.xgboost_reader import read_xgboost

rng = np.random.default_rng(0)
N = 600
X = rng.normal(size=(N, 4)) * (rng.random((N, 4)) < 0.8)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + (X[:, 3] == 0) + rng.normal(size=N) / 3
X[::7, :2] = np.nan
POSITIVE, BINARY, CLASSES = np.exp(SIGNAL / 3), (SIGNAL > 0) * 1, np.digitize(SIGNAL, [-0.5, 1])
FRAME = pd.DataFrame(
    {
        "net income": X[:, 0],
        "city": pd.Categorical(rng.choice(["Köln", "NA", "Zürich", "x", "y", None], N)),
        "branch": pd.Categorical(rng.choice(np.arange(40) * 5, N)),
        "owner": rng.random(N) < 0.5,
    }
)
FRAME_TARGET = SIGNAL + FRAME["city"].cat.codes % 2 + FRAME["branch"].cat.codes % 3


def label(value):
    settings = value.values() if isinstance(value, dict) else ()
    return " ".join(getattr(each, "__name__", str(each)) for each in settings)


def probes(model):
    """Rows on and beside each threshold, in float64 and in float32."""
    rows, rng = np.tile(X, (4, 1)), np.random.default_rng(1)
    for at in range(X.shape[1]):
        cuts = np.clip(np.append(model.forest.threshold[model.forest.feature == at], 0), -9, 9)
        single = cuts.astype(np.float32)
        near = [np.nextafter(each, to) for each in (cuts, single) for to in (-10, 10)]
        chosen = rng.choice(np.concatenate([cuts, single, *near, [np.nan]]), len(rows))
        rows[:, at] = np.where(rng.random(len(rows)) < 0.5, chosen, rows[:, at])
    return rows


def test_float32_thresholds():
    special = [0, -0.0, 1, -1, 1e-45, -1e-45, 3.4028235e38, -3.4028235e38, -np.inf, np.inf]
    scales = 10.0 ** np.random.default_rng(0).integers(-44, 37, 2000)
    limits = np.append(special, np.random.default_rng(1).normal(size=2000) * scales).astype("f4")
    thresholds = widened(limits)
    with np.errstate(over="ignore"):
        for values in (thresholds, np.nextafter(thresholds, np.inf)):
            assert ((values <= thresholds) == (values.astype(np.float32) <= limits)).all()
        following = np.nextafter(limits, np.float32(np.inf))
    np.testing.assert_array_equal(least_float32_above(thresholds), following)


def fit_xgboost(path, data, n_rounds=8, **settings):
    with warnings.catch_warnings(action="ignore"):
        booster = xgb.train({"nthread": 1, "max_depth": 4, **settings}, data, n_rounds)
    booster.save_model(path)
    return booster


@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize(
    ("target", "settings"),
    [
        (SIGNAL, {}),
        (SIGNAL, {"booster": "dart", "rate_drop": 0.5}),
        (SIGNAL, {"tree_method": "exact", "gamma": 5}),
        (SIGNAL, {"objective": "reg:absoluteerror"}),
        (SIGNAL, {"objective": "reg:pseudohubererror"}),
        (SIGNAL, {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]}),
        (np.c_[SIGNAL, POSITIVE], {}),
        (np.c_[SIGNAL, POSITIVE], {"multi_strategy": "multi_output_tree"}),
        (np.c_[BINARY, CLASSES == 1], {"objective": "binary:logistic"}),
        *[(POSITIVE, {"objective": name}) for name in
          ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft",
           "reg:squaredlogerror", "reg:squaredlog1perror", "reg:normal")],
        *[(BINARY, {"objective": name}) for name in
          ("binary:logistic", "reg:logistic", "binary:logitraw", "rank:ndcg", "rank:pairwise")],
        (CLASSES, {"objective": "multi:softprob", "num_class": 3}),
        (CLASSES, {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2,
                   "subsample": 0.5}),
        (CLASSES, {"objective": "multi:softprob", "num_class": 3,
                   "multi_strategy": "multi_output_tree"}),
    ],
    ids=label,
)  # fmt: skip
def test_xgboost(tmp_path, suffix, target, settings):
    path = tmp_path / f"model.{suffix}"
    data = xgb.DMatrix(X, target, label_lower_bound=POSITIVE, label_upper_bound=POSITIVE)
    booster = fit_xgboost(path, data, **settings)
    model = hb.load(path)
    rows = probes(model)
    assert model.n_rounds == 8
    for raw in (False, True):
        expected = booster.predict(xgb.DMatrix(rows), output_margin=raw)
        np.testing.assert_allclose(model.predict(rows, raw=raw), expected, rtol=1e-5, atol=1e-5)


def test_xgboost_takes_absent_sparse_entries_as_missing(tmp_path):
    sparse = scipy.sparse.csr_matrix(X)
    booster = fit_xgboost(tmp_path / "model.json", xgb.DMatrix(sparse, SIGNAL))
    hb.load(tmp_path / "model.json").save(tmp_path / "model.hbm")
    for rows in (sparse, sparse.tocsc(), X):
        found = hb.load(tmp_path / "model.hbm").predict(rows)
        np.testing.assert_allclose(found, booster.predict(xgb.DMatrix(rows)), atol=1e-5)


@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize("one_hot", [1, 100])
def test_xgboost_categories_by_label(tmp_path, suffix, one_hot):
    frame = FRAME.assign(branch=FRAME["branch"].astype(np.uint8).astype("category"))
    data = xgb.DMatrix(frame, FRAME_TARGET, enable_categorical=True)
    booster = fit_xgboost(tmp_path / f"model.{suffix}", data, max_cat_to_onehot=one_hot)
    plain = frame.astype({"city": object, "branch": int}).iloc[:, ::-1]
    found = hb.load(tmp_path / f"model.{suffix}").predict(plain)
    np.testing.assert_allclose(found, booster.predict(data), atol=1e-5)


def coded(extra=()):
    codes = np.random.default_rng(2).choice([0, 1, 2, 5, 33, 70, np.nan, *extra], N)
    return np.c_[X, codes], SIGNAL + np.nan_to_num(codes) % 2 * 2


def test_xgboost_categories_by_code(tmp_path):
    options = {"feature_types": [*"qqqq", "c"], "enable_categorical": True}
    booster = fit_xgboost(tmp_path / "model.json", xgb.DMatrix(*coded(), **options))
    rows, _ = coded(extra=[3, 1000, -1])
    expected = booster.predict(xgb.DMatrix(rows, **options))
    np.testing.assert_allclose(hb.load(tmp_path / "model.json").predict(rows), expected, atol=1e-5)


def test_xgboost_early_stopping_follows_the_object_that_saved(tmp_path):
    path = tmp_path / "model.json"
    estimator = xgb.XGBRegressor(early_stopping_rounds=5, n_jobs=1)
    estimator.fit(X[:300], SIGNAL[:300], eval_set=[(X[300:], SIGNAL[300:])], verbose=False)
    estimator.save_model(path)
    np.testing.assert_allclose(hb.load(path).predict(X), estimator.predict(X), atol=1e-5)
    whole = read_xgboost(path.read_bytes())
    assert whole.parameters["best_iteration"] == estimator.best_iteration + 1 == whole.n_rounds - 5
    estimator.get_booster().save_model(path)
    expected = estimator.get_booster().inplace_predict(X)
    np.testing.assert_allclose(hb.load(path).predict(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    "settings", [{"booster": "gblinear"}, {"objective": "binary:hinge"}], ids=str
)
def test_xgboost_refusals(tmp_path, settings):
    fit_xgboost(tmp_path / "model.json", xgb.DMatrix(X, BINARY), **settings)
    with pytest.raises(ModelFileError, match=f"model.json.*{next(iter(settings.values()))}"):
        hb.load(tmp_path / "model.json")


def test_older_xgboost_files_warn_that_they_have_no_labels(tmp_path):
    data = xgb.DMatrix(FRAME, FRAME_TARGET, enable_categorical=True)
    booster = fit_xgboost(tmp_path / "model.json", data)
    document = json.loads(booster.save_raw("json")) | {"version": [2, 1, 0]}
    del document["learner"]["gradient_booster"]["model"]["cats"]
    with pytest.warns(UserWarning, match="no category labels"):
        model = read_xgboost(json.dumps(document).encode())
    codes = {name: FRAME[name].cat.codes.replace(-1, np.nan) for name in ("city", "branch")}
    np.testing.assert_allclose(
        model.predict(FRAME.assign(**codes)), booster.predict(data), atol=1e-5
    )


def test_xgboost_text_labels_from_before_3_5_load(tmp_path):
    data = xgb.DMatrix(FRAME, FRAME_TARGET)
    booster = fit_xgboost(tmp_path / "model.json", data)
    document = json.loads(booster.save_raw("json")) | {"version": [3, 4, 1]}
    for encoding in document["learner"]["gradient_booster"]["model"]["cats"]["enc"]:
        if "utf8_bytes" in encoding:
            encoding["values"] = np.array(encoding.pop("utf8_bytes"), "u1").view("i1").tolist()
    model = read_xgboost(json.dumps(document).encode())
    np.testing.assert_allclose(model.predict(FRAME), booster.predict(data), atol=1e-5)


@pytest.mark.parametrize(
    ("objective", "base_score"),
    [("binary:logistic", 0), ("binary:logistic", 1), ("reg:logistic", 1e-9), ("count:poisson", 0),
     ("reg:tweedie", 1e-9), ("survival:cox", 1e-9), ("reg:gamma", 1e-9), ("survival:aft", 1e-9)],
)  # fmt: skip
def test_xgboost_extreme_base_scores(tmp_path, objective, base_score):
    labels = POSITIVE / POSITIVE.max()
    data = xgb.DMatrix(X, labels, label_lower_bound=labels, label_upper_bound=labels)
    path = tmp_path / "model.json"
    booster = fit_xgboost(path, data, 1, objective=objective, base_score=base_score, eta=0)
    expected = booster.predict(data, output_margin=True)
    np.testing.assert_allclose(hb.load(path).predict(X, raw=True), expected, atol=1e-5)


def test_xgboost_before_3_5_did_not_clamp_a_poisson_base_score(tmp_path):
    settings = {"objective": "count:poisson", "base_score": 1e-9}
    booster = fit_xgboost(tmp_path / "model.json", xgb.DMatrix(X, POSITIVE), 1, **settings)
    document = json.loads(booster.save_raw("json")) | {"version": [3, 4, 1]}
    model = read_xgboost(json.dumps(document).encode())
    assert model.forest.base_margin == pytest.approx([np.log(1e-9)])


def test_wide_xgboost_model_predicts_and_saves(tmp_path):
    rows = scipy.sparse.hstack([scipy.sparse.csr_matrix((N, 5000)), X], "csr")
    booster = fit_xgboost(tmp_path / "model.json", xgb.DMatrix(rows, SIGNAL))
    model = pickle.loads(pickle.dumps(hb.load(tmp_path / "model.json")))
    assert model.schema.columns[-1].name == 5003
    model.save(tmp_path / "model.hbm")
    saved = hb.load(tmp_path / "model.hbm")
    assert saved.schema.columns == model.schema.columns
    for actual in (model.predict(rows), saved.predict(rows)):
        np.testing.assert_allclose(actual, booster.inplace_predict(rows), atol=1e-5)


def test_declared_column_count_does_not_cost_memory(tmp_path):
    xgboost_path, lightgbm_path = tmp_path / "model.json", tmp_path / "model.txt"
    fit_xgboost(xgboost_path, xgb.DMatrix(X, SIGNAL), 1)
    fit_lightgbm(lightgbm_path, lgb.Dataset(X, SIGNAL))
    for path, old, new in (
        (xgboost_path, '"num_feature":"4"', '"num_feature":"2000000"'),
        (lightgbm_path, "max_feature_idx=3", "max_feature_idx=1999999"),
    ):
        path.write_text(path.read_text().replace(old, new))
    tracemalloc.start()
    try:
        assert len(hb.load(xgboost_path).schema.columns) == 2_000_000
        with pytest.raises(ModelFileError, match="columns are not all described"):
            hb.load(lightgbm_path)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", [".hbm", ".sql", ".onnx", ".json"])
def test_declared_column_count_does_not_cost_memory_when_writing(suffix, tmp_path):
    source_path, output_path = tmp_path / "model.json", tmp_path / f"output{suffix}"
    fit_xgboost(source_path, xgb.DMatrix(X, SIGNAL), 1)
    text = source_path.read_text().replace('"num_feature":"4"', '"num_feature":"2000000"')
    source_path.write_text(text)
    model = hb.load(source_path)
    write = model.save if suffix == ".hbm" else model.export
    tracemalloc.start()
    try:
        write(output_path)
        if suffix == ".hbm":
            assert len(hb.load(output_path).schema.columns) == 2_000_000
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()
    assert output_path.stat().st_size < 100_000


def test_wide_model_file_keeps_its_category_columns(tmp_path):
    rows = np.c_[np.zeros((200, 5000)), np.arange(200) % 5]
    matrix = xgb.DMatrix(
        rows, rows[:, -1] % 2, feature_types=["q"] * 5000 + ["c"], enable_categorical=True
    )
    booster = fit_xgboost(tmp_path / "model.json", matrix, 2)
    hb.load(tmp_path / "model.json").save(tmp_path / "model.hbm")
    saved = hb.load(tmp_path / "model.hbm")
    assert saved.schema.transformed_indexes == [5000]
    np.testing.assert_allclose(saved.predict(rows), booster.predict(matrix), atol=1e-6)


def fit_lightgbm(path, data, **settings):
    common = {"num_threads": 1, "verbose": -1, "num_leaves": 12, "min_data_per_group": 5}
    booster = lgb.train(common | settings, data, 8)
    booster.save_model(path)
    return booster


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        (SIGNAL, {}),
        (SIGNAL, {"use_missing": False}),
        (SIGNAL, {"boosting": "dart", "skip_drop": 0}),
        (SIGNAL, {"min_gain_to_split": 1e9}),
        (SIGNAL, {"objective": lambda margins, _: (margins - SIGNAL, np.ones(N))}),
        *[(POSITIVE, {"objective": name}) for name in
          ("l1", "huber", "fair", "mape", "quantile", "poisson", "gamma", "tweedie")],
        *[(BINARY, {"objective": name}) for name in ("binary", "cross_entropy", "lambdarank")],
        (BINARY, {"objective": "binary", "sigmoid": 0.7}),
        (BINARY, {"objective": "binary", "boosting": "rf", "subsample": 0.5, "subsample_freq": 1}),
        (CLASSES, {"objective": "multiclass", "num_class": 3}),
        (CLASSES, {"objective": "multiclassova", "num_class": 3, "sigmoid": 2}),
    ],
    ids=label,
)  # fmt: skip
def test_lightgbm(tmp_path, target, settings):
    booster = fit_lightgbm(tmp_path / "in.txt", lgb.Dataset(X, target, group=[N]), **settings)
    model = hb.load(tmp_path / "in.txt")
    rows = probes(model)
    for n_rounds in (None, 1):
        expected = booster.predict(rows, num_iteration=n_rounds)
        np.testing.assert_allclose(model.predict(rows, n_rounds=n_rounds), expected, atol=1e-12)
    export_model(model, tmp_path / "out.txt")
    found = lgb.Booster(model_file=tmp_path / "out.txt").predict(rows)
    np.testing.assert_allclose(found, booster.predict(rows), atol=1e-12)


@pytest.mark.parametrize("library", [lgb, drop_in], ids=["imported", "drop-in"])
def test_lightgbm_rounds_integer_arrays(tmp_path, library):
    dates = 20240101 + np.arange(N)[:, None] % 30
    settings, path = {"verbose": -1, "num_threads": 1}, tmp_path / "model.txt"
    trained = library.train(settings, library.Dataset(dates, np.sin(dates[:, 0])), 5)
    trained.save_model(path)
    hb.load(path).save(tmp_path / "model.hbm")
    booster, model = lgb.Booster(model_file=path), hb.load(tmp_path / "model.hbm")
    for rows in (dates, dates[:4], dates.astype(np.uint32), dates.astype(float)):
        singly = [model.predict_one(row) for row in rows]
        for actual in (model.predict(rows), singly, trained.predict(rows)):
            np.testing.assert_allclose(actual, booster.predict(rows), atol=1e-12)


def test_lightgbm_zero_as_missing(tmp_path):
    booster = fit_lightgbm(tmp_path / "in.txt", lgb.Dataset(X, SIGNAL), zero_as_missing=True)
    model = hb.load(tmp_path / "in.txt")
    assert len(model.forest.exceptions)
    export_model(model, tmp_path / "out.txt")
    for other in (model, lgb.Booster(model_file=tmp_path / "out.txt")):
        for rows in (X, scipy.sparse.csr_matrix(X)):
            np.testing.assert_allclose(other.predict(rows), booster.predict(rows), atol=1e-12)


@pytest.mark.parametrize("ordered", [False, True])
def test_lightgbm_categories_by_label(tmp_path, ordered):
    frame = FRAME.assign(city=FRAME["city"].cat.as_ordered()) if ordered else FRAME.copy()
    booster = fit_lightgbm(tmp_path / "model.txt", lgb.Dataset(frame, FRAME_TARGET))
    frame["city"] = frame["city"].cat.rename_categories({"x": "elsewhere"})
    plain = frame.astype({"city": object, "branch": int}).iloc[:, ::-1]
    found = hb.load(tmp_path / "model.txt").predict(plain)
    np.testing.assert_allclose(found, booster.predict(frame), atol=1e-12)


def test_lightgbm_categories_by_code(tmp_path):
    booster = fit_lightgbm(tmp_path / "model.txt", lgb.Dataset(*coded(), categorical_feature=[4]))
    rows, _ = coded(extra=[3, 1000, -1])
    found = hb.load(tmp_path / "model.txt").predict(rows)
    np.testing.assert_allclose(found, booster.predict(rows), atol=1e-12)


def test_lightgbm_labels_are_never_guessed_between_two_columns(tmp_path):
    path, size = tmp_path / "model.txt", pd.Categorical.from_codes(CLASSES, [10, 20, 30], True)
    frame = pd.DataFrame({"children": CLASSES[::-1], "flat size": size})
    booster = fit_lightgbm(path, lgb.Dataset(frame, SIGNAL))
    with pytest.raises(ModelFileError, match="category_columns="):
        hb.load(path)
    with pytest.raises(ModelFileError, match="must name 1 of its columns"):
        hb.load(path, category_columns=["size"])
    found = hb.load(path, category_columns=["flat size"]).predict(frame)
    np.testing.assert_allclose(found, booster.predict(frame), atol=1e-12)


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("count_limit", [2, 4, 5, 9])
@pytest.mark.parametrize("step", [1, -1], ids=["count first", "rating first"])
def test_lightgbm_numeric_labels_beside_integers(tmp_path, is_declared, count_limit, step):
    generator, path = np.random.default_rng(count_limit), tmp_path / "model.txt"
    count, rating = generator.integers(count_limit, size=N), generator.integers(1, 5, N)
    frame = pd.DataFrame({"count": count, "rating": pd.Categorical(rating, range(1, 6), True)})
    frame = frame.iloc[:, ::step]
    declared = ["count"] if is_declared else "auto"
    booster = fit_lightgbm(path, lgb.Dataset(frame, count + rating, categorical_feature=declared))
    names = None
    if count_limit <= 5:
        names = ["rating"]
        with pytest.raises(ModelFileError, match="category_columns="):
            hb.load(path)
    loaded = drop_in.Booster(model_file=path, category_columns=names)
    for model in (hb.load(path, category_columns=names), loaded):
        np.testing.assert_allclose(model.predict(frame), booster.predict(frame), atol=1e-12)
    leaves = loaded.predict(frame, pred_leaf=True)
    np.testing.assert_array_equal(leaves, booster.predict(frame, pred_leaf=True))


def test_lightgbm_text_labels_beside_a_flag_need_no_hint(tmp_path):
    frame = pd.DataFrame(
        {"flag": BINARY, "sex": pd.Categorical.from_codes(CLASSES % 2, ["f", "m"])}
    )
    booster = fit_lightgbm(tmp_path / "model.txt", lgb.Dataset(frame, SIGNAL))
    actual = hb.load(tmp_path / "model.txt").predict(frame)
    np.testing.assert_allclose(actual, booster.predict(frame), atol=1e-12)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"linear_tree": True}, "linear_tree"), ({"reg_sqrt": True}, "sqrt"),
     ({"objective": "cross_entropy_lambda"}, "cross_entropy_lambda")],
)  # fmt: skip
def test_lightgbm_refusals(tmp_path, settings, reason):
    fit_lightgbm(tmp_path / "model.txt", lgb.Dataset(X, BINARY), **settings)
    with pytest.raises(ModelFileError, match=reason):
        hb.load(tmp_path / "model.txt")


def test_the_loss_is_kept_for_continued_training(tmp_path):
    path = tmp_path / "model.json"
    fit_lightgbm(path, lgb.Dataset(X, SIGNAL), objective="quantile", alpha=0.8)
    assert (hb.load(path).objective, hb.load(path).parameters["quantiles"]) == ("quantile", [0.8])
    fit_xgboost(
        path, xgb.DMatrix(X, POSITIVE), objective="reg:tweedie", tweedie_variance_power=1.25
    )
    assert (hb.load(path).objective, hb.load(path).parameters["tweedie_power"]) == ("tweedie", 1.25)


def test_loading_imports_no_peer(tmp_path):
    fit_lightgbm(tmp_path / "model.txt", lgb.Dataset(FRAME, SIGNAL))
    fit_xgboost(tmp_path / "model.ubj", xgb.DMatrix(X, SIGNAL))
    script = (
        "import sys, hornbeam; list(map(hornbeam.load, sys.argv[1:]));"
        "print(*{'xgboost', 'lightgbm', 'catboost', 'sklearn', 'pandas'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, *tmp_path.iterdir()])
    assert printed.split() == []


def test_prediction_creates_no_object_for_each_unused_column(tmp_path):
    X = np.random.default_rng(0).normal(size=(50, 3))
    booster = xgb.train({}, xgb.DMatrix(X, X[:, 0]), 2)
    document = json.loads(booster.save_raw("json"))
    document["learner"]["learner_model_param"]["num_feature"] = "200000"
    (tmp_path / "wide.json").write_text(json.dumps(document))
    model, wide = hb.load(tmp_path / "wide.json"), np.pad(X, ((0, 0), (0, 200_000 - 3)))
    expected = booster.predict(xgb.DMatrix(X))
    for row_count in (1, len(X)):
        np.testing.assert_allclose(model.predict(wide[:row_count]), expected[:row_count], 0, 1e-6)
    assert model.predict_one(wide[0]) == pytest.approx(expected[0], abs=1e-6)
    assert set(model.trees()["column"]) <= {0, 1, 2, None}
    assert "_columns" not in vars(model.schema.columns)
