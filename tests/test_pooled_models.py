"""Default fits with pooled levels score alike through every interface, or are refused by name."""

import numpy as np
import pandas as pd
import pytest
from runtimes import postgresql_server, run_duckdb, run_onnx
from scoring_paths import EXPORT_PATHS, PYTHON_PATHS, assert_path_agrees, score_through
from test_export_raw_rows import stumps_between

import hornbeam as hb
from hornbeam.cli.main import main
from hornbeam.credit import Scorecard
from hornbeam.data.derived import CategoryLookup
from hornbeam.errors import ExportError

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenLevelsWarning")
ROW_COUNT = 1200


@pytest.fixture(scope="module")
def postgresql():
    with postgresql_server() as run:
        yield run


@pytest.fixture(scope="module")
def training_rows():
    """``shop`` has frequent and rare levels. ``key`` and ``serial`` have only rare ones."""
    generator = np.random.default_rng(0)
    shops = generator.integers(60, size=ROW_COUNT)
    is_rare = generator.random(ROW_COUNT) < 0.1
    X = pd.DataFrame(
        {
            "amount": generator.normal(size=ROW_COUNT).round(2),
            "shop": [f"s{shop}" for shop in np.where(is_rare, 60 + np.arange(ROW_COUNT), shops)],
            "town": generator.choice(["Bern", "Köln", "St. John's"], ROW_COUNT),
            "key": [f"k{index}" for index in range(ROW_COUNT)],
            "serial": pd.Categorical(generator.permutation(ROW_COUNT)),
        }
    )
    X.loc[generator.random(ROW_COUNT) < 0.1, "shop"] = None
    X.loc[generator.random(ROW_COUNT) < 0.2, "key"] = None
    effects = np.where(is_rare, 3, 2 * generator.normal(size=60)[shops])
    y = X.amount + effects + 2 * X.key.isna() + (X.town == "Bern")
    return X, y + generator.normal(size=ROW_COUNT)


@pytest.fixture(scope="module")
def scored_rows(training_rows):
    frame = training_rows[0][:120].copy()
    frame.loc[::5, "shop"], frame.loc[::7, "town"], frame.loc[1::7, "town"] = "new", "Oslo", None
    frame.loc[2::9, "amount"] = np.nan
    return frame


@pytest.fixture(scope="module")
def model(training_rows):
    fitted = hb.Regressor(n_jobs=1).fit(*training_rows).model_
    _, shop, _, key, serial = fitted.schema.columns
    assert shop.profile.unseen_share > 0
    assert key.categories == serial.categories == ()
    used = set(fitted.forest.feature.tolist())
    assert any(
        isinstance(feature, CategoryLookup) and np.isnan(feature.default) and index in used
        for index, feature in enumerate(fitted.schema.derived, len(fitted.schema.columns))
    )
    return fitted


@pytest.fixture(scope="module")
def card(training_rows):
    X, y = training_rows
    return Scorecard(hb.Classifier(n_jobs=1).fit(X, y > y.median()).model_)


@pytest.mark.parametrize("path", [*PYTHON_PATHS, *EXPORT_PATHS])
def test_model_and_scorecard_agree_through_every_path(model, card, scored_rows, path, postgresql):
    for scorer in (model, card.scoring_model):
        assert_path_agrees(path, scorer, scored_rows, scorer.predict(scored_rows), postgresql)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_command_line_agrees(model, scored_rows, suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.hbm")
    getattr(scored_rows, f"to_{suffix}")(f"input.{suffix}", index=False)
    assert main(f"predict model.hbm input.{suffix} -o output.parquet".split()) == 0
    actual = pd.read_parquet("output.parquet")["prediction"]
    np.testing.assert_array_equal(actual, model.predict(scored_rows))


def test_scorecard_exports_follow_the_suffix(card, scored_rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected, frame = card.score(scored_rows), scored_rows.astype({"serial": int})
    card.export("card.sql")
    query = (tmp_path / "card.sql").read_text("utf-8")
    np.testing.assert_allclose(run_duckdb(query, frame)["score"], expected, 1e-11)


def test_scorecard_exports_to_onnx(card, scored_rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected, frame = card.score(scored_rows), scored_rows.astype({"serial": int})
    card.model.save("model.hbm")
    card.export("card.onnx", missing_text="?")
    assert main(["export", "model.hbm", "--score", "-o", "command.onnx"]) == 0
    for name, missing_text in (("card.onnx", "?"), ("command.onnx", "")):
        actual = run_onnx((tmp_path / name).read_bytes(), frame, missing_text)
        np.testing.assert_allclose(actual, expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [("card.onnx", {"dialect": "sqlite"}), ("card.sql", {"missing_text": "?"}), ("card.json", {})],
)
def test_scorecard_export_refuses_other_options(card, name, options, tmp_path):
    with pytest.raises(hb.ParameterError, match="scorecard cannot be exported"):
        card.export(tmp_path / name, **options)
    assert not (tmp_path / name).exists()


def test_listed_nodes_route_rows_as_predict_does(model, scored_rows):
    nodes, schema = model.trees(), model.schema
    table = schema.encode(scored_rows)
    derived = {
        schema.feature_name(index): table.column(index)
        for index in range(len(schema.columns), schema.n_features)
    }
    columns = {column.name: column for column in schema.columns}

    def goes_left(node, row):
        name = nodes["column"][node]
        value = derived[name][row] if name in derived else scored_rows[name].iloc[row]
        if pd.isna(value):
            return nodes["missing_left"][node]
        if nodes["categories_left"][node] is None:
            return value <= nodes["threshold"][node]
        if value in columns[name].categories:
            return value in nodes["categories_left"][node]
        return nodes["unseen_left"][node]

    margins = np.full(15, model.forest.base_margin[0])
    for row in range(len(margins)):
        for root in np.flatnonzero(nodes["node"] == 0):
            node = root
            while nodes["left"][node] >= 0:
                node = root + nodes["left" if goes_left(node, row) else "right"][node]
            margins[row] += nodes["value"][node]
    np.testing.assert_allclose(margins, model.predict(scored_rows[:15], raw=True), 1e-9)


@pytest.mark.parametrize("name", ["shop", "key", "serial"])
def test_partial_dependence_is_the_mean_prediction(model, scored_rows, name):
    dependence = model.partial_dependence(scored_rows, name)
    column = model.schema.columns[model.schema.names.index(name)]
    unseen_level = -1 if name == "serial" else "never seen"
    levels = [
        None if np.isnan(code) else unseen_level if code < 0 else column.categories[int(code)]
        for code in dependence.encoded_grid
    ]
    assert unseen_level in levels
    expected = [model.predict(scored_rows.assign(**{name: level})).mean() for level in levels]
    np.testing.assert_allclose(dependence.average, expected, 1e-9)


def test_plots_draw_pooled_columns(model, scored_rows):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    from hornbeam import plots

    explanation = model.explain(scored_rows)
    totals = explanation.values.sum(axis=1) + explanation.row_base_values()
    np.testing.assert_allclose(totals, model.predict(scored_rows), 1e-9, 1e-9)
    for name in ("shop", "key"):
        for axes in (
            explanation.plot_dependence(name),
            plots.partial_dependence(model.partial_dependence(scored_rows, name)),
        ):
            assert name in axes.get_xlabel() + axes.get_ylabel() + axes.get_title("left")
    assert not any("nan" in text.get_text() for text in plots.tree(model).texts)
    pyplot.close("all")


def test_xgboost_export_names_the_pooled_column(training_rows, tmp_path):
    X, y = training_rows
    fitted = hb.Regressor(n_jobs=1).fit(X[["shop"]], y).model_
    with pytest.raises(ExportError, match=r"'shop' were pooled.*Merge"):
        fitted.export(tmp_path / "model.json")


@pytest.mark.parametrize("names", [["shop"], ["amount", "key"]])
def test_lightgbm_export_differs_only_where_the_user_accepts_it(training_rows, names, tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    X, y = training_rows[0][names], training_rows[1]
    fitted, path = hb.Regressor(n_jobs=1).fit(X, y).model_, tmp_path / "model.txt"
    with pytest.raises(ExportError, match="unseen_as_missing"):
        fitted.export(path)
    fitted.export(path, unseen_as_missing=True)
    column = fitted.schema.columns[-1]
    levels = X[column.name]
    expected = fitted.predict(X.assign(**{column.name: levels.where(levels.isin(column.codes))}))
    actual = lightgbm.Booster(model_file=path).predict(X.astype({column.name: "category"}))
    np.testing.assert_allclose(actual, expected, 1e-9, 1e-9)


@pytest.mark.parametrize("path", ["pandas", "predict_one", *EXPORT_PATHS])
def test_typographic_punctuation_matches_plain_punctuation(path, postgresql):
    plain = pd.DataFrame({"name": ["O'Neil", '"x"', "a-b", "c-d", "e’s", "f–g", "other"]})
    typeset = pd.DataFrame({"name": ["O’Neil", "“x”", "a–b", "c—d", "e's", "f-g", "OTHER"]})
    fitted = stumps_between(plain)
    assert_path_agrees(path, fitted, typeset, fitted.predict(plain), postgresql)


def test_onnx_export_refuses_a_category_too_long_to_match():
    frame = pd.DataFrame({"note": ["a" * 256, "b"]})
    with pytest.raises(ExportError, match=r"'note'.*255 characters"):
        score_through("onnx", stumps_between(frame), frame)
