import dataclasses
import hashlib
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from forests import random_frame, random_model
from loans import fit_loans, make_loans, small_model
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import hornbeam as hb
from hornbeam import credit

DEVELOPMENT, VALIDATION = make_loans(4000)[:2], make_loans(2000, seed=1)[:2]


class Page(HTMLParser):
    """``rows[section]`` holds the text of the cells of each table row."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.attributes, self.rows, self._in_cell = html, set(), [], {}, False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag == "section":
            self._section = self.rows[dict(attributes)["id"]] = []
        elif tag == "tr":
            self._section.append([])
        elif tag in ("th", "td"):
            self._section[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("th", "td")

    def handle_data(self, data):
        if self._in_cell:
            self._section[-1][-1] = " ".join((self._section[-1][-1] + data).split())

    def row(self, section, text):
        rows = self.rows[section]
        found = next(row for row in rows if any(cell.endswith(text) for cell in row))
        return dict(zip(rows[0], found, strict=False))


@pytest.fixture
def report(tmp_path):
    def write(model, *samples, card=None, **options):
        credit.Scorecard(model, **card or {}).report(tmp_path / "report.html", *samples, **options)
        page = Page((tmp_path / "report.html").read_text("utf-8"))
        drawn = [value for name, value in page.attributes if name in ("points", "cx", "cy", "y")]
        assert all(re.fullmatch(r"[\d., ]+", value) for value in drawn)
        assert not re.search(r"\bnan\b", page.html)
        return page

    return write


def test_the_figures_are_those_of_independent_code(report, tmp_path):
    (X, y), model = VALIDATION, small_model()
    weights, risk = np.arange(len(y)) % 3, model.predict(X)
    page = report(model, DEVELOPMENT, (X, y, weights))
    row = page.row("performance", "Validation")
    assert row["Gini"] == f"{2 * roc_auc_score(y, risk, sample_weight=weights) - 1:.3f}"
    assert row["Log loss"] == f"{log_loss(y, risk, sample_weight=weights):.4f}"
    assert row["Brier score"] == f"{brier_score_loss(y, risk, sample_weight=weights):.4f}"
    assert page.row("model", "Validation")["Bads"] == f"{weights @ y}"

    X, y = DEVELOPMENT
    rows, row = X.utilisation > 99, page.row("special", "no credit line")
    assert row["Observed"] == f"{y[rows].mean():.2%}"
    assert row["Predicted"] == f"{model.predict(X)[rows].mean():.2%}"
    effect = model.predict(X.assign(income=99999999), raw=True) - model.predict(X, raw=True)
    shown = next(row for row in page.rows["dependence"] if row[:-1] == ["not declared"])
    assert float(shown[1]) == pytest.approx(-28.854 * effect.mean(), abs=1)
    model.save(tmp_path / "model.hbm")
    assert hashlib.sha256((tmp_path / "model.hbm").read_bytes()).hexdigest() in page.html


def test_a_shifted_sample_is_flagged_and_a_like_one_is_not(report):
    X, y = VALIDATION
    later = X.assign(enquiries=X.enquiries.mask(X.index % 2 == 0, -8))
    page = report(small_model(), DEVELOPMENT, VALIDATION, (later, y), grades={"A": 570, "B": 540})
    results = {(topic, text.split(":")[0]): result for topic, result, text in page.rows["findings"]}
    for topic in ("Stability", "Calibration"):
        assert (results[topic, "Validation"], results[topic, "Out of time"]) == ("Passed", "Review")
    assert page.row("findings", "or more: enquiries.")["Result"] == "Review"
    assert float(page.row("importance", "enquiries")["PSI, out of time"]) > 0.25
    assert [row[0] for row in page.rows["calibration"]] == ["Grade", "A", "B", "(ungraded)"] * 3


def test_monotonicity_is_told_in_points_and_a_broken_constraint_is_named(report):
    row = report(small_model(), DEVELOPMENT).row("monotonicity", "balance")
    assert (row["Constraint"], row["Result"], row["Points"]) == (
        "never rise",
        "Proved",
        "never rise",
    )
    page = report(small_model(), DEVELOPMENT, card={"bad_label": 0})
    assert page.row("monotonicity", "balance")["Points"] == "never fall"
    wrong = dataclasses.replace(small_model(), parameters={"monotone_constraints": [["age", 1]]})
    page = report(wrong, DEVELOPMENT)
    assert page.row("monotonicity", "age")["Result"] == "Broken"
    assert page.row("findings", "not proved for age.")["Result"] == "Review"


def test_users_text_stays_text_and_nothing_is_fetched(report):
    text = "</svg></title><marquee a=\"1\">{{ 7 * 7 }} & '조회'"
    X, y = DEVELOPMENT
    X = pd.DataFrame({text: X.enquiries, "kind": X.housing + text})
    settings = {"special_values": {text: {-8: text}}, "monotone_constraints": {text: 1}}
    y = np.where(y, text, "good")
    model = fit_loans(X, y, n_estimators=3, interaction_constraints=[[text], ["kind"]], **settings)
    page = report(model, (X, y), card={"bad_label": text}, title=text, grades={text: 0})
    assert not page.tags & {"marquee", "script", "link", "img", "iframe"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert not re.search(r"url\(|@import|https?:", page.html)
    assert page.row("special", text)["Label"] == page.row("importance", text)["Column"] == text


def test_awkward_columns_and_samples_make_a_whole_page(report):
    rng, n_rows = np.random.default_rng(0), 300
    y = rng.integers(2, size=n_rows)
    X = pd.DataFrame(
        {
            "empty": np.nan,
            "constant": 1.0,
            "flag": y ^ (rng.random(n_rows) < 0.3) == 1,
            "opened": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n_rows), "D"),
            "wait": pd.to_timedelta(rng.integers(1000, size=n_rows), "h"),
            "id": 2**60 + np.arange(n_rows),
            "ratio": np.where(np.arange(n_rows) < 40, np.inf, rng.normal(size=n_rows) * 1e300),
            "branch": [f"branch {at % 60}" for at in range(n_rows)],
        }
    )
    model = hb.train(hb.Dataset(X, y), objective="logistic", n_estimators=5)
    page = report(model, (X, y), (X[y == 0], y[y == 0]), (X[:1], y[:1]))
    assert len(page.rows["importance"]) == 1 + X.shape[1]
    assert page.row("performance", "Validation")["Gini"] == "–"
    assert page.row("dependence", "(other)")

    constant = hb.train(hb.Dataset(X[["constant"]], y), objective="logistic", n_estimators=1)
    assert report(constant, (X, y)).row("performance", "Development")["Gini"] == "0.000"
    derived = random_model(0, link="logit")
    assert report(derived, (random_frame(derived, n_rows), y)).row("special", "no record")


def test_a_wide_sparse_dataset_with_an_offset(report):
    rng = np.random.default_rng(0)
    X, y = scipy.sparse.random_array((200, 35), density=0.4, rng=rng), rng.integers(2, size=200)
    dataset = hb.Dataset(X, y, offset=2.0 * y - 1)
    page = report(hb.train(dataset, objective="logistic", n_estimators=2), dataset)
    assert page.row("performance", "Development")["Gini"] == "1.000"
    assert (len(page.rows["importance"]), page.html.count('<h3 id="column-')) == (36, 30)


def test_a_bad_sample_is_named_and_the_old_report_is_kept(tmp_path):
    card, (X, y), path = credit.Scorecard(small_model()), VALIDATION, tmp_path / "report.html"
    path.write_text("signed off")
    for sample, message in (
        (X, r"out_of_time must be \(X, y\)"),
        ((X.drop(columns="age"), y), "out_of_time sample.*age"),
        ((X, y + 1), "out_of_time sample.*label 2"),
    ):
        with pytest.raises(ValueError, match=message):
            card.report(path, DEVELOPMENT, out_of_time=sample)
    assert path.read_text() == "signed off"
