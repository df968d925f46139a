"""Exports that LightGBM and XGBoost themselves load and run."""

import dataclasses

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from forests import SHAPES, random_frame, random_model

import hornbeam as hb
from hornbeam.data.arithmetic import Arithmetic
from hornbeam.data.columns import UNSEEN, Column
from hornbeam.data.profile import ColumnProfile
from hornbeam.data.schema import Schema
from hornbeam.errors import ExportError
from hornbeam.formats.export import export_model
from hornbeam.formats.trees import Tree, assemble, trees_of
from hornbeam.params import OBJECTIVES

SCORE = 4
pytestmark = pytest.mark.filterwarnings("error:(?s).*old encoding")


def exportable(seed, names=None, **options):
    """A random model without special values or pairs of categories."""
    model = random_model(seed, city="Köln", **options)
    schema, trees = model.schema, list(trees_of(model.forest))
    for tree in trees:
        tree.feature[tree.feature == schema.n_features - 1] = len(schema.columns)
        tree.exceptions = {n: v for n, v in tree.exceptions.items() if tree.feature[n] != SCORE}
    columns = [*schema.columns[:SCORE], Column("score"), *schema.columns[SCORE + 1 :]]
    for at, name in enumerate(names or ()):
        columns[at] = dataclasses.replace(columns[at], name=name)
    schema = dataclasses.replace(schema, columns=tuple(columns), derived=schema.derived[:1])
    old = model.forest
    forest = assemble(trees, old.base_margin, schema.n_features, old.trees_per_round)
    return dataclasses.replace(model, schema=schema, forest=forest)


def rows_for(model, library):
    """Rows in the library's own input precision."""
    frame = random_frame(model, 400)
    for column in model.schema.columns:
        values = frame[column.name]
        if column.kind == "category":
            known = values.where(values.isin(column.categories))
            frame[column.name] = pd.Categorical(known, column.categories[::-1])
        elif library == "xgboost":
            frame[column.name] = np.nan_to_num(values.astype(np.float32), nan=np.nan)
        else:
            frame[column.name] = values.mask(values.abs() < 1e-35, 0)
    return frame


def exported(model, library, folder):
    path = folder / {"lightgbm": "model.txt", "xgboost": "model.json"}[library]
    if library == "lightgbm":
        export_model(model, path, unseen_as_missing=True)
        return path, lgb.Booster(model_file=path).predict
    export_model(model, path)
    booster = xgb.Booster({"nthread": 1}, model_file=path)
    types = booster.feature_types
    return path, lambda X, **flags: booster.predict(
        xgb.DMatrix(X, enable_categorical=True, feature_types=types), **flags
    )


def check(model, library, folder, rows=None):
    rows = rows_for(model, library) if rows is None else rows
    path, predict = exported(model, library, folder)
    tolerance = 1e-12 if library == "lightgbm" else 1e-5
    for found in (predict(rows), hb.load(path).predict(rows)):
        np.testing.assert_allclose(found, model.predict(rows), rtol=tolerance, atol=tolerance)


@pytest.fixture(params=["lightgbm", "xgboost"])
def library(request):
    return request.param


@pytest.mark.parametrize("shape", SHAPES)
def test_rows_at_thresholds_with_gaps_and_categories(library, shape, tmp_path):
    check(exportable(1, shape=shape, n_rounds=30, n_categories=70, decimals=9), library, tmp_path)


@pytest.mark.parametrize(
    ("link", "n_outputs", "vector_leaves"),
    [("logit", 1, False), ("log", 1, False), ("softmax", 3, False), ("softmax", 4, True),
     ("identity", 2, True)],
)  # fmt: skip
def test_links_and_outputs(library, link, n_outputs, vector_leaves, tmp_path):
    model = exportable(2, link=link, n_outputs=n_outputs, vector_leaves=vector_leaves)
    check(model, library, tmp_path)


@pytest.mark.parametrize("objective", sorted({*OBJECTIVES, "custom"} - {"logistic", "softmax"}))
def test_objectives(library, objective, tmp_path):
    link = "log" if objective in ("poisson", "gamma", "tweedie", "cox", "aft") else "identity"
    check(dataclasses.replace(exportable(2, link=link), objective=objective), library, tmp_path)


def test_sorted_quantiles(tmp_path):
    model = exportable(3, link="sorted", n_outputs=3)
    check(model, "xgboost", tmp_path)
    with pytest.raises(ExportError, match="3 outputs with the link 'sorted'"):
        export_model(model, tmp_path / "model.txt")


def test_no_trees_and_a_far_starting_point(library, tmp_path):
    model = exportable(4, link="logit")
    forest = dataclasses.replace(model.forest.head(0), base_margin=[25.0])
    model = dataclasses.replace(model, forest=forest)
    check(model, library, tmp_path)
    margins = hb.load(next(tmp_path.iterdir())).predict(rows_for(model, library), raw=True)
    np.testing.assert_allclose(margins, 25, rtol=1e-6)


def test_two_thousand_trees(library, tmp_path):
    model = random_model(5, n_rounds=2000, max_leaves=3, plain=True)
    forest = dataclasses.replace(model.forest, value=model.forest.value / 50)
    check(dataclasses.replace(model, forest=forest), library, tmp_path)


def test_names_are_kept(library, tmp_path):
    names = ["조회:건", "a b", "a_b", 'say "x=1"']
    model = exportable(6, names)
    check(model, library, tmp_path)
    assert hb.load(next(tmp_path.iterdir())).schema.names[:4] == names


def test_lightgbm_can_dump_any_name(tmp_path):
    names = ['say "x"', "c:\\data", "bell\a", "c:_data"]
    path, _ = exported(exportable(6, names), "lightgbm", tmp_path)
    dumped = lgb.Booster(model_file=path).dump_model()["feature_names"]
    assert dumped[:4] == ["say__x_", "c:_data_", "bell_", "c:_data"]
    assert hb.load(path).schema.names[:4] == names


@pytest.mark.parametrize("objective", ["reg:squaredlog1perror", "reg:normal"])
def test_xgboost_only_objectives_are_written_back(objective, tmp_path):
    X = np.random.default_rng(0).random((100, 2), np.float32)
    booster = xgb.train({"objective": objective, "nthread": 1}, xgb.DMatrix(X, X[:, 0]), 3)
    booster.save_model(tmp_path / "source.json")
    path, predict = exported(hb.load(tmp_path / "source.json"), "xgboost", tmp_path)
    np.testing.assert_allclose(predict(X), booster.inplace_predict(X), atol=1e-5)
    assert hb.load(path).objective == objective


@pytest.mark.parametrize("categories", [(), ("a", "b")])
@pytest.mark.parametrize("missing_left", [False, True])
def test_splits_that_list_the_unseen_code(library, categories, missing_left, tmp_path):
    tree = Tree.of_leaves(3)
    tree.feature[0], tree.left[0], tree.right[0], tree.missing_left[0] = 0, 1, 2, missing_left
    tree.value[1:, 0], tree.cover[:] = (1, 2), (2, 1, 1)
    tree.send_left(0, np.array([UNSEEN, 0][: 1 + bool(categories)]))
    schema = Schema((Column("shop", "category", categories), Column("x")), named=True)
    model = hb.Model(schema, assemble([tree], np.zeros(1), 2, 1), "squared_error", "identity")
    shops = pd.Categorical([*categories, None], pd.Index(categories, dtype="str"))
    rows = pd.DataFrame({"shop": shops, "x": 0.0})
    if library == "xgboost" and not categories:
        with pytest.raises(ExportError, match="'shop' has no categories"):
            exported(model, library, tmp_path)
    else:
        check(model, library, tmp_path, rows)


def test_pooled_categories_are_refused_for_xgboost(tmp_path):
    model = exportable(1)
    columns = tuple(
        dataclasses.replace(column, profile=ColumnProfile(0.1 * (column.name == "city")))
        for column in model.schema.columns
    )
    model = dataclasses.replace(model, schema=dataclasses.replace(model.schema, columns=columns))
    with pytest.raises(ExportError, match="rare categories of 'city'"):
        exported(model, "xgboost", tmp_path)


def test_integer_categories_of_an_array_go_by_value(library, tmp_path):
    model = exportable(7, range(7), n_rounds=30)
    columns = list(model.schema.columns)
    columns[5] = Column(5, "category", (0, 3, 4, 31, 32, 64, 500))
    schema = dataclasses.replace(model.schema, columns=tuple(columns), named=False)
    model = dataclasses.replace(model, schema=schema)
    rows = rows_for(model, library).to_numpy(float, na_value=np.nan)
    if library == "xgboost":
        rows[::9, 5:] = 77
    check(model, library, tmp_path, rows)


def test_categories_in_an_array_of_floats(library, tmp_path):
    X = np.tile([3.0, 7.0, 20.0], 50)[:, None]

    def fitted(X):
        return hb.Regressor(n_estimators=3, categorical_features=[0]).fit(X, X[:, 0] % 2).model_

    check(fitted(X), library, tmp_path, X)
    for other in (X - 4, X / 2):
        with pytest.raises(ExportError, match="not whole numbers from 0"):
            exported(fitted(other), library, tmp_path)


def test_a_continued_xgboost_model_goes_back(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 1)).astype(np.float32)
    first = hb.Regressor(n_estimators=20).fit(X, X[:, 0]).model_
    start = hb.load(exported(first, "xgboost", tmp_path)[0])
    model = hb.Regressor(n_estimators=20).fit(X, X[:, 0], init_model=start).model_
    check(model, "xgboost", tmp_path, X)


def test_lightgbm_is_refused_where_unseen_and_missing_differ(tmp_path):
    model, path = exportable(8), tmp_path / "model.txt"
    with pytest.raises(ExportError, match="unseen_as_missing=True"):
        export_model(model, path)
    export_model(model, path, unseen_as_missing=True, integer_columns=["grade"])
    rows = rows_for(model, "lightgbm").astype({"grade": float})
    unseen = rows.assign(city=pd.Categorical(["elsewhere"] * len(rows)))
    expected = model.predict(rows.assign(city=None))
    np.testing.assert_allclose(lgb.Booster(model_file=path).predict(unseen), expected)
    np.testing.assert_allclose(hb.load(path).predict(unseen), expected)


def test_the_peers_explain_an_export(library, tmp_path):
    model = exportable(9)
    rows = rows_for(model, library)
    flag = {"lightgbm": "pred_contrib", "xgboost": "pred_contribs"}[library]
    contributions = exported(model, library, tmp_path)[1](rows, **{flag: True})
    np.testing.assert_allclose(contributions.sum(axis=1), model.predict(rows), atol=1e-5)


def _with_first_column(model, **changes):
    first, *others = model.schema.columns
    columns = (dataclasses.replace(first, **changes), *others)
    return dataclasses.replace(model, schema=dataclasses.replace(model.schema, columns=columns))


def _with_thresholds(model, scale, shift):
    threshold = model.forest.threshold * scale + shift
    return dataclasses.replace(model, forest=dataclasses.replace(model.forest, threshold=threshold))


def test_what_cannot_be_exact_is_refused(library, tmp_path):
    plain = random_model(0, plain=True)
    coarse = (1e-40, 0) if library == "lightgbm" else (1, 1.7e9)
    ratio = dataclasses.replace(plain.schema, derived=(Arithmetic((0, 1), "/", (1.0, 1.0)),))
    on_ratio = dataclasses.replace(plain.forest, feature=np.where(plain.forest.left < 0, -1, 4))
    refused = {
        "x0 / x1.*n_estimators": dataclasses.replace(plain, schema=ratio, forest=on_ratio),
        "combination of columns": random_model(0),
        "special values of 'score'": random_model(0, derived=False),
        "needs an offset": dataclasses.replace(plain, needs_offset=True),
        "'x0' holds datetimes": _with_first_column(plain, kind="datetime"),
        "floats would merge": _with_first_column(plain, knots=(2**60,)),
        "values of column 'x0'": _with_thresholds(plain, *coarse),
    }
    for reason, model in refused.items():
        with pytest.raises(ExportError, match=reason):
            exported(model, library, tmp_path)
    assert not list(tmp_path.iterdir())


def test_one_split_between_values_that_lightgbm_reads_as_zero_is_refused(tmp_path):
    y = np.arange(100) % 2
    model = hb.train(hb.Dataset(1e-40 * y[:, None], y), n_estimators=1)
    with pytest.raises(ExportError, match="tiny values of column 0"):
        model.export(tmp_path / "model.txt")
    hb.train(hb.Dataset(2.0 * y[:, None] - 1, y), n_estimators=1).export(tmp_path / "model.txt")


@pytest.mark.parametrize("code_point", [1, 8, 9, 10, 12, 13, 31, 127])
def test_xgboost_export_keeps_or_refuses_a_control_character_in_a_name(code_point, tmp_path):
    name, path = f"a{chr(code_point)}b", tmp_path / "model.json"
    frame = pd.DataFrame({name: np.arange(100.0)})
    model = hb.train(hb.Dataset(frame, frame[name]), n_estimators=1)
    if code_point in (9, 10, 13, 127):
        model.export(path)
        assert xgb.Booster(model_file=path).feature_names == [name]
    else:
        with pytest.raises(ExportError, match="control character"):
            model.export(path)
