import html
import subprocess
import sys
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from forests import random_frame, random_model
from matplotlib.text import Text
from numpy.testing import assert_allclose

import hornbeam as hb
from hornbeam import plots
from hornbeam.plots.canvas import fitted

# Drawn as a formula, this would raise an error.
FORMULA = r"$\nothing{$"
LONG = "number_of_times_that_the_applicant_was_between_thirty_and_sixty_days_past_due_in_two_years"


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            FORMULA: rng.choice([-9, np.nan, np.inf, *range(5)], 400),
            "band": rng.choice([f"{FORMULA}1", "_private", "<b>", None], 400),
            LONG: rng.lognormal(sigma=3, size=400),
            "opened": np.datetime64("2020-01-01") + rng.integers(900, size=400),
            "waited": rng.integers(90, size=400).astype("m8[D]"),
            "constant": 1.0,
        }
    )
    y = 5.0 * (X[FORMULA] == -9) + 2 * (X["band"] == f"{FORMULA}1") + (X[LONG] > 1)
    special = {FORMULA: {-9: f"{FORMULA}none"}}
    return hb.train(hb.Dataset(X, y), n_estimators=10, special_values=special, n_jobs=1), X


def drawn_text(ax):
    """Everything written on the figure, after checking that the labels are inside it."""
    figure = ax.figure
    figure.canvas.draw()
    extent = figure.get_tightbbox()
    assert (extent.min > -0.05).all()
    assert (extent.max < figure.get_size_inches() + 0.05).all()
    return " | ".join(text.get_text().replace("\n", " ") for text in figure.findobj(Text))


def test_the_beeswarm_has_a_dot_for_each_value(loans):
    model, X = loans
    explanation = model.explain(X)
    ax = explanation.plot_beeswarm(top=3)
    assert f"{FORMULA}none" in drawn_text(ax)
    assert ax.get_yticklabels()[0].get_text() == FORMULA
    assert_allclose(
        np.sort(ax.collections[0].get_offsets()[:, 0]), np.sort(explanation.values[:, 0])
    )


def test_the_waterfall_runs_from_the_base_value_to_the_margin(loans):
    model, X = loans
    row, explanation = int((X[FORMULA] == -9).argmax()), model.explain(X)
    ax = explanation.plot_waterfall(row, top=2)
    text = drawn_text(ax)
    assert f"{FORMULA} = {FORMULA}none" in text
    assert "4 other columns" in text
    first, *_, last = ax.patches
    assert first.get_x() == pytest.approx(explanation.base_value)
    assert last.get_x() + last.get_width() == pytest.approx(model.predict(X)[row])


@pytest.mark.parametrize(
    ("column", "color", "expected"),
    [
        (FORMULA, "band", [f"{FORMULA}none", "(missing)", "inf"]),
        ("band", FORMULA, [f"{FORMULA}1", "_private", "(missing)"]),
        (LONG, None, []),
        ("opened", "opened", ["2021-01-01"]),
        ("waited", None, [" days"]),
        ("constant", "constant", ["1"]),
    ],
)
def test_dependence_plots_label_every_kind_of_value(loans, column, color, expected):
    model, X = loans
    dependence = model.partial_dependence(X, column)
    curves = plots.partial_dependence(dependence, ice=3)
    assert_allclose(
        np.concatenate([line.get_ydata() for line in curves.lines[:2]]), dependence.average
    )
    for ax in (model.explain(X).plot_dependence(column, color=color), curves):
        text = drawn_text(ax)
        assert all(label in text for label in expected)
        assert "-9" not in text


def test_outliers_and_rare_categories_are_pooled(loans):
    model, X = loans
    assert "> " in drawn_text(model.explain(X).plot_dependence(LONG))
    model = random_model(0, n_categories=200)
    assert "(other)" in drawn_text(model.explain(random_frame(model, 300)).plot_dependence("city"))


def test_importance_bars_descend(loans):
    amounts = loans[0].importance()
    ax = plots.importance(amounts, top=3)
    assert "top 3 of 6" in drawn_text(ax)
    assert [bar.get_width() for bar in ax.patches] == sorted(amounts.values())[:2:-1]


def test_the_learning_curve_draws_one_metric_on_each_set():
    history = {"train": {"rmse": [3, 2, 1], FORMULA: [5, 4, 3]}, "_held": {FORMULA: [6, 5, 7]}}
    given = plt.subplots(layout="constrained")[1]
    ax = plots.learning_curve(history, metric=FORMULA, best_iteration=2, ax=given)
    assert ax is given
    assert "_held" in drawn_text(ax)
    assert ax.lines[1].get_xydata().tolist() == [[1, 6], [2, 5], [3, 7]]
    assert plots.learning_curve(history).get_ylabel() == "rmse"


def test_the_tree_names_special_values_and_categories(loans):
    text = drawn_text(plots.tree(loans[0], max_depth=2))
    assert f"{{{FORMULA}none}}" in text
    assert "band in {" in text
    assert "leaves not shown" in text


def test_following_the_drawn_answers_leads_to_the_rows_leaf():
    X = pd.DataFrame({"city": ["a", "b", "c", None] * 30})
    for y in ([1, 0, 0, 0], [0, 1, 1, 1], [1, 0, 0, 1]):
        model = hb.train(hb.Dataset(X, y * 30), n_estimators=1, max_leaves=2, n_jobs=1)
        question, *answers = sorted(
            plots.tree(model).texts, key=lambda text: text.get_position()[0]
        )
        named = question.get_text().partition("{")[2].strip("}").split(", ")
        leaves = {
            each.get_position()[1]: each.get_text()
            for each in answers
            if "cover" in each.get_text()
        }
        edges = {each.get_text(): leaves[each.xy[1]] for each in answers if hasattr(each, "xy")}
        for city in ("a", "b", "c", "new", None):
            word = "missing" if city is None else "yes" if city in named else "no"
            (leaf,) = (leaf for answer, leaf in edges.items() if word in answer)
            expected = model.predict_one({"city": city}, raw=True) - model.forest.base_margin[0]
            assert float(leaf.split()[0]) == pytest.approx(expected, rel=0.01)


def test_a_model_with_several_outputs_is_drawn_one_class_at_a_time():
    model = replace(random_model(0, n_outputs=3, vector_leaves=True), classes=("a", "b", FORMULA))
    X = random_frame(model, 30)
    explanation = model.explain(X)
    for ax in (
        explanation.plot_waterfall(output=FORMULA),
        plots.partial_dependence(model.partial_dependence(X, "x0"), output=FORMULA),
    ):
        assert f"class {FORMULA}" in drawn_text(ax)
    assert "cover" in drawn_text(plots.tree(model, 1))
    with pytest.raises(hb.ParameterError, match=r"output must be one of \['a', 'b'"):
        explanation.plot_beeswarm()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model, X: model.explain(X[:0]).plot_beeswarm(), "no rows"),
        (lambda model, X: model.explain(X).plot_beeswarm(top=0), "top"),
        (lambda model, X: model.explain(X).plot_beeswarm(output=1), "only one"),
        (lambda model, X: model.explain(X).plot_waterfall(400), "row must"),
        (lambda model, X: model.explain(X).plot_dependence("band", color="bnad"), "color"),
        (lambda model, X: plots.tree(model, 10), "index"),
        (lambda model, X: plots.importance(model), "model.importance"),
        (lambda model, X: plots.learning_curve({}), "eval_set"),
        (lambda model, X: plots.learning_curve({"a": {"auc": [1]}}, metric="f1"), "auc"),
    ],
)
def test_bad_requests_leave_no_figure_open(loans, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(*loans)
    assert not plt.get_fignums()


def test_long_names_keep_both_ends():
    first, second = fitted(LONG).split("\n")
    assert LONG.startswith(first.partition("…")[0])
    assert LONG.endswith(second.rpartition("…")[2])
    assert max(len(first), len(second)) <= 40


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_the_shap_package_draws_an_explanation(n_outputs):
    shap = pytest.importorskip("shap")
    model = random_model(0, n_outputs=n_outputs)
    X = random_frame(model, 60)
    converted = model.explain(X).to_shap()
    totals = converted.base_values + converted.values.sum(axis=1)
    assert_allclose(totals, model.predict(X, raw=True))
    one = converted if n_outputs == 1 else converted[:, :, 1]
    for draw, argument in [
        (shap.plots.beeswarm, one),
        (shap.plots.bar, one),
        (shap.plots.waterfall, one[0]),
        (shap.plots.scatter, one[:, "score"]),
        (shap.plots.scatter, one[:, "city"]),
    ]:
        plt.figure()
        draw(argument, show=False)
    assert "Köln 000001" in [text.get_text() for text in plt.gca().get_xticklabels()]


def test_summaries_rank_the_columns_and_keep_users_text_as_text():
    name = "<script>alert(1)</script>\x1b[2J"
    X = pd.DataFrame({"noise": np.arange(200) % 2, name: np.arange(200.0)})
    y = np.where(X[name] > 90, "<i>", "a&b")
    model = hb.train(hb.Dataset(X, y), n_estimators=3, n_jobs=1)
    for shown in (model, model.explain(X)):
        text, page = repr(shown), shown._repr_html_()
        assert r"################ <script>alert(1)</script>\x1b[2J" in text
        assert html.escape("<script>") in page
        assert not any(markup in page for markup in ("<script>", "<i>", "\x1b"))
    assert "logistic" in repr(model)
    assert "Classes     <i>, a&b" in repr(model)
    assert "Trees       0" in repr(random_model(0, n_rounds=0))


def test_importing_hornbeam_does_not_import_matplotlib():
    check = "import sys, hornbeam; assert not {'matplotlib', 'shap'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
