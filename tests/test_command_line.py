"""Each command, against the library call that it stands for."""

import json
import subprocess
import sys
import tomllib

import duckdb
import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file

import hornbeam as hb
from hornbeam.cli.main import main
from hornbeam.credit import Scorecard
from hornbeam.params import PARAMETERS
from hornbeam.training.loop import Run

FEATURES = ["age", "income", "region", "opened"]
TRAIN = "train loans.csv --target bad --ignore id -o m.hbm --n-estimators 8"


def run(command, *more):
    return main([*command.split(), *more])


def read(path="out.csv"):
    """Arrow reads each float back exactly, which not every version of pandas does."""
    options = pyarrow.csv.ConvertOptions(column_types={"id": pyarrow.string()})
    return pyarrow.csv.read_csv(path, convert_options=options).to_pandas()


@pytest.fixture(autouse=True)
def loans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, n = np.random.default_rng(0), 400
    frame = pd.DataFrame(
        {
            "id": [f"{row:05}" for row in range(n)],
            "age": random.choice([*range(20, 70), 999], n),
            "income": np.where(random.random(n) < 0.1, np.nan, random.gamma(2, 2e4, n)),
            "region": random.choice(["Köln", "NA", "Bern"], n),
            "opened": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(900, size=n), "D"),
        }
    )
    frame["bad"] = (random.random(n) < 0.2 + 0.5 * (frame.region == "NA")).astype(int)
    frame.to_csv("loans.csv", index=False)
    return frame


@pytest.fixture
def model(loans):
    fitted = hb.train(hb.Dataset(loans[FEATURES], loans.bad), objective="logistic", n_estimators=8)
    fitted.save("m.hbm")
    return fitted


@pytest.mark.parametrize("name", ["loans.csv", "a.csv.gz", "a.csv.bz2", "it's [a]*.parquet"])
def test_train_gives_the_model_that_python_gives(loans, model, name):
    (loans.to_parquet if name.endswith("parquet") else loans.to_csv)(name, index=False)
    assert run("train --target bad --ignore id -o new.hbm --n-estimators 8", name) == 0
    np.testing.assert_array_equal(hb.load("new.hbm").predict(loans), model.predict(loans))


def test_flags_override_the_file_and_take_every_shape(tmp_path):
    (tmp_path / "p.toml").write_text(
        "max_depth = 2\nlearning-rate = 0.3\nspecial_values = {age = {999 = 'unknown'}}"
    )
    flags = (
        "--config p.toml --max-depth 3 --no-newton --monotone-constraints age=1,Income=-1 "
        "--interaction-constraints age,income --interaction-constraints region "
        "--class-weight 1=4 --n-jobs -1"
    )
    assert run(f"{TRAIN} {flags}") == 0
    fitted = hb.load("m.hbm")
    expected = {
        "max_depth": 3,
        "learning_rate": 0.3,
        "newton": False,
        "monotone_constraints": [["age", 1], ["income", -1]],
        "interaction_constraints": [["age", "income"], ["region"]],
        "class_weight": [[0, 1], [1, 4]],
    }
    assert json.loads(json.dumps({name: fitted.parameters[name] for name in expected})) == expected
    assert fitted.schema.columns[0].special_labels == ("unknown",)


@pytest.mark.parametrize("flag", ["age=999,-1", "codes.csv", '{"age":[999,-1]}'])
def test_special_values(tmp_path, flag):
    (tmp_path / "codes.csv").write_text("column,code\nage,999\nage,-1\n")
    assert run(f"{TRAIN} --special-values {flag}") == 0
    assert hb.load("m.hbm").schema.columns[0].special_values == (999, -1)


def test_the_file_of_special_values_is_read_like_the_data(loans, tmp_path):
    loans.to_csv("loans.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    (tmp_path / "codes.csv").write_text("column;code;label\nincome;99,99;ungültig\n", "cp1252")
    assert run(f"{TRAIN} --special-values codes.csv --encoding cp1252 --decimal comma") == 0
    income = hb.load("m.hbm").schema.columns[1]
    assert (income.special_values, income.special_labels) == ((99.99,), ("ungültig",))


def test_help_lists_every_parameter(capsys):
    assert run("train --help") == 0
    shown = capsys.readouterr().out
    assert all(f"--{name.replace('_', '-')}" in shown for name in PARAMETERS)


def test_few_integers_need_an_objective(loans, capsys):
    loans.assign(bad=loans.age % 3 * 4 + 1).to_csv("loans.csv", index=False)
    assert run(TRAIN) == 2
    assert "--objective softmax" in capsys.readouterr().err
    assert run(f"{TRAIN} --objective softmax") == 0
    assert run("predict m.hbm loans.csv -o out.csv") == 0
    expected = hb.load("m.hbm").predict(loans)
    np.testing.assert_array_equal(read()[[f"probability_{k}" for k in (1, 5, 9)]], expected)
    np.testing.assert_array_equal(read().prediction, expected.argmax(axis=1) * 4 + 1)


def test_weights_offsets_and_validation(loans, capsys):
    loans = loans.assign(w=loans.age % 3, exposure=np.log(loans.age / 50))
    loans.to_csv("loans.csv", index=False)
    roles = "--objective poisson --weight w --offset exposure --validation loans.csv"
    assert run(f"{TRAIN} {roles}") == 0
    dataset = hb.Dataset(loans[FEATURES], loans.bad, loans.w, offset=loans.exposure)
    fitted = hb.train(dataset, objective="poisson", n_estimators=8)
    expected = fitted.predict(loans, offset=loans.exposure)
    deviance = metrics.mean_poisson_deviance(loans.bad, expected, sample_weight=loans.w)
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(deviance, rel=1e-5)
    assert run("predict m.hbm loans.csv -o out.csv") == 2
    assert run("predict m.hbm loans.csv -o out.csv --offset exposure") == 0
    np.testing.assert_array_equal(read().prediction, expected)


def test_a_model_is_continued(model):
    assert run(f"{TRAIN.replace('m.hbm', 'more.hbm')} --init-model m.hbm") == 0
    assert hb.load("more.hbm").n_rounds == 16


@pytest.mark.parametrize("name", ["out.csv", "it's.csv.gz", "out.parquet"])
def test_predict_keeps_order_and_ids_over_many_batches(loans, model, name):
    many = loans.sample(140_000, replace=True, random_state=0)
    many.to_csv("many.csv", index=False)
    assert run("predict m.hbm many.csv --id id --score -o", name) == 0
    written = pd.read_parquet(name) if name.endswith("parquet") else read(name)
    assert written.id.tolist() == many.id.tolist()
    np.testing.assert_array_equal(written.prediction, model.predict(many))
    np.testing.assert_array_equal(written.score, Scorecard(model).score(many))


def test_formulas_stay_text_and_ids_stay_ids(loans, model):
    ids = ["=1+1", "@SUM(A1)", "-2+3", " =A1", "+A1", "-A1", "@A1", "-Nx_3-b"]
    ids += ["-7", "+4930123", "-1.5e3", "-", "007", 'a,"b"']
    name = '=x"; DROP'
    loans.head(len(ids)).assign(**{name: ids}).to_csv("new.csv", index=False)
    assert run("predict m.hbm new.csv -o out.csv --id", name) == 0
    assert read()["'" + name].tolist() == ["'" + each for each in ids[:8]] + ids[8:]
    assert run("predict m.hbm new.csv -o out.csv --verbatim --id", name) == 0
    assert read()[name].tolist() == ids


def test_explain(loans, model):
    loans.head(50).to_csv("base.csv", index=False)
    for flag, background in (("", None), ("--background base.csv", loans.head(50))):
        assert run(f"explain m.hbm loans.csv -o out.csv {flag}") == 0
        expected = model.explain(loans, background=background).values
        np.testing.assert_allclose(read().filter(like="shap_"), expected, atol=1e-12)
        np.testing.assert_allclose(read().sum(axis=1), model.predict(loans, raw=True))


def test_reasons(loans, model):
    assert run("explain m.hbm loans.csv -o out.parquet --reasons 2 --pdo 40") == 0
    expected = pd.DataFrame(Scorecard(model, pdo=40).reasons(loans, 2).table())
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").drop(columns="score"), expected)


def test_evaluate(loans, model, capsys):
    assert run("evaluate m.hbm loans.csv --target bad --json") == 0
    predicted = model.predict(loans)
    auc = metrics.roc_auc_score(loans.bad, predicted)
    false, true, _ = metrics.roc_curve(loans.bad, predicted)
    loss, gap = metrics.log_loss(loans.bad, predicted), (true - false).max()
    assert json.loads(capsys.readouterr().out) == pytest.approx(
        {"log_loss": loss, "auc": auc, "gini": 2 * auc - 1, "ks": gap}
    )


def test_report(model, tmp_path):
    assert (
        run("report m.hbm loans.csv --out-of-time loans.csv --target bad -o r.html --title <Q3>")
        == 0
    )
    assert "&lt;Q3&gt;" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize("score", [False, True])
def test_export(loans, model, tmp_path, score):
    assert run("export m.hbm -o m.sql --table loans --id id" + " --score" * score) == 0
    connection = duckdb.connect()
    connection.register("loans", loans)
    ids, values = zip(
        *connection.sql((tmp_path / "m.sql").read_text("utf-8")).fetchall(), strict=True
    )
    assert list(ids) == loans.id.tolist()
    np.testing.assert_allclose(
        values, Scorecard(model).score(loans) if score else model.predict(loans)
    )


def test_tune_prints_a_configuration_that_gives_its_model(loans, tmp_path, capsys):
    common = "loans.csv --target bad --ignore id"
    assert run(f"tune {common} -o m.hbm --trials 3 --folds 2 --special-values age=999") == 0
    printed = capsys.readouterr().out
    assert tomllib.loads(printed)["objective"] == "logistic"
    (tmp_path / "best.toml").write_text(printed, "utf-8")
    assert run(f"train {common} -o again.hbm --config best.toml") == 0
    np.testing.assert_array_equal(
        hb.load("again.hbm").predict(loans), hb.load("m.hbm").predict(loans)
    )


@pytest.mark.parametrize("index", [2**24, 2**31 + 5, 10**12])
def test_libsvm_index_past_the_limit_is_named(index, tmp_path, capsys):
    (tmp_path / "wide.svm").write_text(f"1 0:1\n2 {index}:1\n")
    assert run("train wide.svm -o m.hbm") == 1
    assert f"index {index:,}, past the limit of 16,777,215" in capsys.readouterr().err


def test_libsvm(tmp_path, capsys):
    random = np.random.default_rng(0)
    X = random.integers(9, size=(200, 5)) * (random.random((200, 5)) < 0.5) / 4
    y, queries = (X[:, 1] > 0).astype(int) + (X[:, 2] > 1), np.arange(200) // 10
    dump_svmlight_file(X, y, "rows.txt", query_id=queries)
    assert run("train rows.txt -o m.hbm --objective lambdarank --n-estimators 3") == 0
    assert run("predict m.hbm rows.txt -o out.csv") == 0
    fitted = hb.train(hb.Dataset(X, y, groups=queries), objective="lambdarank", n_estimators=3)
    np.testing.assert_array_equal(read().prediction, fitted.predict(X))
    (tmp_path / "bad.svm").write_text("1 0:1\n\n0 1:x\n")
    assert run("predict m.hbm bad.svm -o out.csv") == 1
    assert "line 3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        (f"{TRAIN} --num-leaves 3", 2, "max_leaves"),
        (f"{TRAIN} --max-depht 3", 2, "--max-depth"),
        (f"{TRAIN} --max-depth deep", 2, "max_depth cannot be 'deep'"),
        (f"{TRAIN} --encoding hex", 2, "not a text encoding"),
        (f"{TRAIN} --weight bad", 2, "same column"),
        (TRAIN.replace("bad", "badd"), 1, "did you mean 'bad'"),
        (TRAIN.replace("bad", "income"), 1, "'income' of loans.csv is missing in"),
        ("train loans.csv -o m.hbm", 2, "--target"),
        ("train loans.csv --target bad -o ./loans.csv", 2, "it is the input"),
        ("predict m.hbm absent.csv -o out.csv", 1, "absent.csv: No such file"),
        ("predict loans.csv loans.csv -o out.csv", 1, "loans.csv"),
        ("predict m.hbm loans.csv -o out.xlsx", 2, "must end in"),
        ("predict m.hbm loans.csv -o nowhere/out.csv", 2, "folder does not exist"),
        ("predict m.hbm loans.csv -o out.csv --pdo 40", 2, "only acts with --score"),
        ("predict m.hbm loans.csv -o out.csv --id id,ID", 2, "2 columns named"),
        ("evaluate m.hbm loans.csv --target bad --metric acu", 2, "unknown metric"),
        (f"{TRAIN} --device cuda:9999", 1, "hornbeam: error: "),
    ],
)
def test_errors_name_their_cause_and_write_nothing(model, tmp_path, capsys, command, code, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run(command) == code
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_late_error_leaves_the_old_output(loans, model, tmp_path, capsys):
    many = loans.sample(70_000, replace=True, random_state=0).astype({"age": str})
    many.iloc[-2, 1] = "forty"
    many.to_csv("many.csv", index=False)
    (tmp_path / "out.csv").write_text("old")
    assert run("predict m.hbm many.csv -o out.csv") == 1
    assert "'forty' in row 69,999" in capsys.readouterr().err
    assert (tmp_path / "out.csv").read_text() == "old"
    assert not list(tmp_path.glob(".*"))


def test_train_imports_neither_pandas_nor_scikit_learn():
    script = (
        f"import sys; from hornbeam.cli.main import main; assert main({TRAIN.split()}) == 0; "
        "print({'pandas', 'sklearn'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_an_interrupted_fit_is_kept_beside_the_old_model(model, monkeypatch):
    step = Run.step

    def stop_at_three(fit):
        if fit.rounds == 3:
            raise KeyboardInterrupt
        step(fit)

    monkeypatch.setattr(Run, "step", stop_at_three)
    assert run(TRAIN) == 130
    assert (hb.load("m.hbm").n_rounds, hb.load("m.interrupted.hbm").n_rounds) == (8, 3)


def test_warmup(capsys):
    assert run("warmup") == 0
    assert "Ready" in capsys.readouterr().err
