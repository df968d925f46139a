import dataclasses
import itertools
import math
import pickle
import sqlite3
import subprocess
import sys
import zipfile

import duckdb
import lightgbm
import numpy as np
import pandas as pd
import pytest
from forests import random_frame, random_model
from loans import EXAMPLES, fit_loans, make_loans, small_model

import hornbeam as hb
from hornbeam import credit

X, y, _ = make_loans(4000)
NEW = make_loans(200, seed=1)[0]


def test_the_worked_scale():
    card = credit.Scorecard(small_model())
    assert (round(card.factor, 3), round(card.offset, 3)) == (28.854, 487.123)
    np.testing.assert_allclose(card.probability([580, 600, 620]), [1 / 26, 1 / 51, 1 / 101])


def test_scores_follow_the_odds():
    card, risk = credit.Scorecard(small_model(), 500, 10, 40), small_model().predict(NEW)
    np.testing.assert_allclose(card.score(NEW), 500 + 40 * np.log2((1 - risk) / risk / 10))
    np.testing.assert_allclose(card.probability(card.score(NEW)), risk)


def test_the_bad_label_gets_fewer_points_wherever_it_sorts():
    wanted = credit.Scorecard(fit_loans(X, y, monotone_constraints=None))
    for bad, good in (("bad", "good"), ("late", "fine")):
        model = fit_loans(X, np.where(y, bad, good), monotone_constraints=None)
        with pytest.raises(hb.ParameterError, match="bad_label"):
            credit.Scorecard(model)
        card = credit.Scorecard(model, bad_label=bad)
        assert np.corrcoef(card.score(NEW), wanted.score(NEW))[0, 1] > 0.99
        worst = NEW.iloc[card.score(NEW).argmin()]
        assert card.reasons_one(worst)[0].column == wanted.reasons_one(worst)[0].column


@pytest.mark.parametrize("class_weight", ["balanced", {1: 5}])
def test_class_weights_are_undone(class_weight):
    model = fit_loans(X, y, class_weight=class_weight, n_estimators=15)
    card = credit.Scorecard(model)
    assert model.predict(X).mean() > 2 * y.mean()
    assert card.probability(card.score(X)).mean() == pytest.approx(y.mean(), rel=0.1)


def test_undersampling_is_undone():
    kept = (y == 1) | (np.arange(len(y)) % 5 == 0)
    model = fit_loans(X[kept], y[kept], n_estimators=15)
    card = credit.Scorecard(model, oversampling=5)
    risk = card.probability(card.score(X))
    assert risk.mean() == pytest.approx(y.mean(), rel=0.1)
    np.testing.assert_allclose(risk, credit.correct_probabilities(model.predict(X), 5))


def test_estimators_and_imported_models_make_scorecards(tmp_path):
    numbers = X[["age", "enquiries"]].to_numpy()
    classifier = hb.Classifier(n_estimators=5).fit(numbers, y == 1)
    peer = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(numbers, y).booster_
    peer.save_model(tmp_path / "peer.txt")
    for model, risk in (
        (classifier, classifier.predict_proba(numbers)[:, 1]),
        (hb.load(tmp_path / "peer.txt"), peer.predict(numbers)),
    ):
        card = credit.Scorecard(model)
        np.testing.assert_allclose(card.probability(card.score(numbers)), risk)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pdo": 0}, "pdo"),
        ({"odds": -1}, "odds"),
        ({"points": math.nan}, "points"),
        ({"bad_label": "bad"}, "bad_label"),
        ({"population": NEW[:0]}, "population has no rows"),
        ({"population": NEW.drop(columns="age")}, "population.*age"),
        ({"model": hb.Classifier()}, "fitted"),
        ({"model": random_model(0)}, "squared_error"),
        ({"model": random_model(0, n_outputs=3)}, "softmax"),
    ],
)
def test_unusable_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        credit.Scorecard(**{"model": small_model()} | settings)


def test_reasons_are_the_shapley_values_of_the_score_against_the_population():
    population, applicant = NEW[100:], NEW.iloc[3]
    card, columns = credit.Scorecard(small_model(), population=population), list(NEW)
    subsets = [frozenset(s) for k in range(8) for s in itertools.combinations(columns, k)]
    worth = {
        known: card.score(
            population.assign(**applicant[list(known)]).astype(NEW.dtypes.to_dict())
        ).mean()
        for known in subsets
    }
    losses = {
        column: sum(
            (worth[known] - worth[known | {column}]) / (7 * math.comb(6, len(known)))
            for known in subsets
            if column not in known
        )
        for column in columns
    }
    adverse = sorted((name for name in losses if losses[name] > 0), key=losses.get, reverse=True)
    reasons = card.reasons(NEW, top=10)[3]
    assert [reason.column for reason in reasons] == adverse
    assert [reason.points for reason in reasons] == pytest.approx([losses[c] for c in adverse])
    assert card.reasons(NEW, top=1)[3] == reasons[:1]
    assert card.reference_score == pytest.approx(card.score(population).mean())


def test_reasons_name_each_original_column_once_and_codes_by_their_labels():
    model = random_model(1, link="logit", n_rounds=30)
    frame, card = random_frame(model, 300), credit.Scorecard(model)
    losses = card.factor * model.explain(frame).values
    for reasons, row in zip(card.reasons(frame, top=7), losses, strict=True):
        wanted = {name: loss for name, loss in zip(frame, row, strict=True) if loss > 1e-9}
        assert len(reasons) == len(wanted)
        assert {reason.column: reason.points for reason in reasons} == pytest.approx(wanted)

    # In float32, 99999999 is 1e8.
    coded = NEW[:1].assign(income=np.float32(99999999), enquiries=-8)
    reasons = credit.Scorecard(small_model()).reasons(coded)[0]
    assert {("income", "not declared"), ("enquiries", "file frozen")} <= {r[:2] for r in reasons}


@pytest.mark.parametrize("population", [None, X[:500]])
def test_one_applicant_a_table_and_chunks_agree(population, monkeypatch):
    card = credit.Scorecard(small_model(), population=population)
    reasons, scores = card.reasons(NEW), card.score(NEW)
    table = pd.DataFrame(reasons.table())
    assert table.reason_4.isna().any()
    for at in range(40):
        row = {name: NEW[name].to_numpy()[at] for name in NEW}
        assert card.score_one(row) == pytest.approx(scores[at])
        cells = table.iloc[at].dropna().tolist()
        for found in (card.reasons_one(row), reasons[at]):
            assert [cell for reason in found for cell in reason] == pytest.approx(cells)
    monkeypatch.setattr("hornbeam.credit.card._CHUNK_CELLS", 500)
    pd.testing.assert_frame_equal(pd.DataFrame(card.reasons(NEW, n_jobs=2).table()), table)
    assert len(card.reasons(NEW[:0]).table()["reason_1"]) == len(card.score(NEW[:0])) == 0
    with pytest.raises(hb.ParameterError, match="top"):
        card.reasons(NEW, top=0)


def test_stability_has_a_labelled_band_for_each_code_and_for_missing():
    later = NEW.assign(utilisation=NEW.utilisation.mask(NEW.index < 100, np.float32(99.99)))
    result = credit.Scorecard(small_model()).stability(X, later)
    moved = result["utilisation"]
    assert moved.bands[-1] == "no credit line"
    assert moved.actual[-1] == (later.utilisation > 99).mean()
    assert moved.psi == pytest.approx(
        credit.psi(X.utilisation, later.utilisation, special_values=[99.99])
    )
    assert max(result, key=lambda name: result[name].psi) == "utilisation"
    assert (result["age"].bands[-1], result["age"].expected[-1]) == (
        "(missing)",
        X.age.isna().mean(),
    )
    assert result["housing"].bands == ["owns", "rents", "with family"]


@pytest.mark.parametrize("population", [None, X[:300]])
def test_a_saved_or_pickled_card_gives_the_same_scores_and_reasons(tmp_path, population):
    model = fit_loans(X, np.where(y, "bad", "ok"), class_weight="balanced", n_estimators=5)
    card = credit.Scorecard(
        model, 650, 20, 30, bad_label="bad", population=population, oversampling=2
    )
    card.save(tmp_path / "card.hbs")
    for copy in (credit.Scorecard.load(tmp_path / "card.hbs"), pickle.loads(pickle.dumps(card))):
        np.testing.assert_array_equal(copy.score(NEW), card.score(NEW))
        assert list(copy.reasons(NEW)) == list(card.reasons(NEW))
        assert copy.reference_score == card.reference_score


def test_a_damaged_or_foreign_file_is_refused_by_its_path(tmp_path):
    path = tmp_path / "card.hbs"
    card = credit.Scorecard(fit_loans(X, y, n_estimators=1), population=X[:3])
    card.save(path)
    content, wanted = path.read_bytes(), list(card.reasons(NEW[:5]))
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def refusal():
        try:
            loaded = credit.Scorecard.load(path)
        except hb.ModelFileError as error:
            return str(error)
        # Some bytes of a ZIP, such as its dates, mean nothing.
        assert list(loaded.reasons(NEW[:5])) == wanted
        return None

    for at in [*range(0, len(content), 17), *range(len(content) - 200, len(content))]:
        path.write_bytes(content[:at])
        assert "card.hbs" in refusal()
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x41]) + content[at + 1 :])
        refusal()
    for old, new, message in ((b'"version": 1', b'"version": 9', "newer"), (b"20.0", b"0", "pdo")):
        with zipfile.ZipFile(path, "w") as archive:
            for name, member in members.items():
                archive.writestr(name, member.replace(old, new) if "json" in name else member)
        assert message in refusal()
    card.model.save(path)
    assert "not a scorecard" in refusal()


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
def test_sql_gives_the_same_scores(tmp_path, dialect):
    card = credit.Scorecard(small_model(), -10, 3, 15, oversampling=4)
    card.export(tmp_path / "score.sql", dialect=dialect, table="loans", id_columns="id")
    query, loans = (tmp_path / "score.sql").read_text(), NEW.assign(id=range(len(NEW)))
    if dialect == "duckdb":
        result = duckdb.connect().register("loans", loans).sql(query).df()
    else:
        loans.to_sql("loans", database := sqlite3.connect(":memory:"))
        result = pd.read_sql(query, database)
        database.close()
    assert result.id.tolist() == loans.id.tolist()
    np.testing.assert_allclose(result.score, card.score(NEW), rtol=0, atol=1e-9)


def test_a_model_with_an_offset_needs_one_to_score(tmp_path):
    card = credit.Scorecard(dataclasses.replace(small_model(), needs_offset=True), population=NEW)
    with pytest.raises(hb.DataError, match="offset"):
        card.score(NEW)
    wanted = credit.Scorecard(small_model()).score(NEW) - 20
    np.testing.assert_allclose(card.score(NEW, offset=math.log(2)), wanted)
    card.export(tmp_path / "score.sql", offset_column="prior")
    database = duckdb.connect().register("data", NEW.assign(prior=math.log(2)))
    np.testing.assert_allclose(
        database.sql((tmp_path / "score.sql").read_text()).df().score, wanted
    )


def test_the_example_runs_in_under_25_lines(tmp_path, monkeypatch):
    script = EXAMPLES / "credit_scoring.py"
    assert len(script.read_text().splitlines()) < 25
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    printed = subprocess.run([sys.executable, script], check=True, capture_output=True, text=True)
    assert float(printed.stdout.split("Gini ")[1][:5]) > 0.45
    assert {"report.html", "score.sql"} <= {path.name for path in tmp_path.glob("scorecard-*/*")}
