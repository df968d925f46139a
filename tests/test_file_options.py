"""A model stores how its training file was read, and every command applies that."""

import dataclasses
import json
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hornbeam as hb
from hornbeam.cli import results
from hornbeam.cli.main import main
from hornbeam.credit import Scorecard

TRAIN = "train --target y --n-estimators 8 -o model.hbm"
LOCAL_FLAGS = "--decimal comma --date-format %d/%m/%Y --na-values -999 --encoding cp1252"


def run_command(command):
    return main(command.split())


def predict_file(name, flags=""):
    assert run_command(f"predict model.hbm {name} -o out.parquet {flags}") == 0
    return pd.read_parquet("out.parquet")["prediction"].to_numpy()


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    """The clean table. In local.csv, every number and date is ambiguous without flags."""
    monkeypatch.chdir(tmp_path)
    rng, row_count = np.random.default_rng(0), 300
    clean = pd.DataFrame({"amount": rng.integers(1000, 9000, row_count).astype(float)})
    clean["opened"] = pd.to_datetime(
        {
            "year": 2020,
            "month": rng.integers(1, 13, row_count),
            "day": rng.integers(1, 13, row_count),
        }
    )
    clean["town"] = rng.choice(["Köln", "Bern"], row_count)
    clean.loc[::7, "amount"] = np.nan
    risk = (clean.amount.fillna(9000) > 5000) + 1 * (clean.opened.dt.month > 6)
    clean["y"] = 1 * (risk + (clean.town == "Köln") + rng.normal(size=row_count) > 2)
    amounts = [f"{value:,.0f}".replace(",", ".") for value in clean.amount.fillna(-999)]
    clean.assign(amount=amounts).to_csv(
        "local.csv", index=False, sep=";", date_format="%d/%m/%Y", encoding="cp1252"
    )
    clean.to_csv("clean.csv", index=False)
    return clean


def test_every_command_applies_stored_options(frame, capsys):
    assert run_command(f"train local.csv --target y -o model.hbm {LOCAL_FLAGS}") == 0
    model = hb.load("model.hbm")
    expected = model.predict(frame)
    np.testing.assert_array_equal(predict_file("local.csv"), expected)
    np.testing.assert_array_equal(predict_file("clean.csv", "--encoding utf-8"), expected)
    frame.fillna({"amount": -999}).to_parquet("typed.parquet")
    np.testing.assert_array_equal(predict_file("typed.parquet"), expected)
    command = "explain model.hbm local.csv --background local.csv --reasons 1 -o out.parquet"
    assert run_command(command) == 0
    np.testing.assert_array_equal(
        pd.read_parquet("out.parquet").score, Scorecard(model).score(frame)
    )
    assert run_command("report model.hbm local.csv --target y -o out.html") == 0
    assert run_command("evaluate model.hbm local.csv --target y --json") == 0
    log_loss = -np.log(np.where(frame.y, expected, 1 - expected)).mean()
    assert json.loads(capsys.readouterr().out)["log_loss"] == pytest.approx(log_loss)


def test_options_survive_continued_training_and_scorecards(frame):
    assert run_command(f"{TRAIN} local.csv {LOCAL_FLAGS}") == 0
    Path("model.hbm").rename("first.hbm")
    assert run_command(f"{TRAIN} local.csv --init-model first.hbm --validation local.csv") == 0
    model = hb.load("model.hbm")
    assert model.file_options == hb.load("first.hbm").file_options
    np.testing.assert_array_equal(predict_file("local.csv"), model.predict(frame))
    Scorecard(model).save("card.hbs")
    assert Scorecard.load("card.hbs").model.file_options == model.file_options


def test_flags_override_stored_options(frame):
    assert run_command(f"{TRAIN} local.csv {LOCAL_FLAGS}") == 0
    swapped = frame.assign(opened=pd.to_datetime(frame.opened.dt.strftime("%Y-%d-%m")))
    swapped["amount"] /= 1000
    actual = predict_file("local.csv", "--date-format %m/%d/%Y --decimal point")
    np.testing.assert_array_equal(actual, hb.load("model.hbm").predict(swapped))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("amount;opened;town\n1;2020-01-01;Köln\n", "--encoding utf-8"),
        ("amount,opened,town\n2.418,2020-01-01,Bern\n", "ambiguous"),
    ],
)
def test_stored_options_are_not_forced_on_another_dialect(content, message, capsys):
    assert run_command(f"{TRAIN} local.csv {LOCAL_FLAGS}") == 0
    Path("other.csv").write_text(content, "utf-8")
    assert run_command("predict model.hbm other.csv -o out.csv") == 1
    assert message in capsys.readouterr().err


def test_detected_formats_settle_a_single_ambiguous_row(frame):
    frame.loc[0, ["amount", "opened"]] = 1234.5, pd.Timestamp("2020-01-31")
    frame.to_csv("rows.csv", index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    assert run_command(f"{TRAIN} rows.csv") == 0
    Path("one.csv").write_text("AMOUNT;OPENED;town\n8.418;02/11/2020;Bern\n")
    row = {"amount": 8418, "opened": pd.Timestamp("2020-11-02"), "town": "Bern"}
    assert predict_file("one.csv") == pytest.approx([hb.load("model.hbm").predict_one(row)])


@pytest.mark.parametrize(
    ("training_unit", "scoring_unit", "scale", "flags", "message"),
    [
        (" kg", " kg", 1, "", None),
        (" kg", "", 1, "", None),
        ("", " €", 1, "", None),
        ("%", "%", 1, "", None),
        ("%", "", 0.01, "--percent fraction", None),
        ("", "%", 100, "--percent fraction", None),
        ("", "%", 1, "--percent number", None),
        (" kg", " lb", 1, "", "had the unit 'kg' in training"),
        ("", " million", 1, "", "had no unit in training"),
        ("%", "", 1, "", "--percent"),
        ("", "%", 1, "", "--percent"),
    ],
)
def test_units_are_compared_with_training(
    frame, capsys, training_unit, scoring_unit, scale, flags, message
):
    for name, unit, factor in (("a.csv", training_unit, 1), ("b.csv", scoring_unit, scale)):
        amounts = (frame.amount * factor).map(f"{{}}{unit}".format, na_action="ignore")
        frame.assign(amount=amounts).to_csv(name, index=False)
    assert run_command(f"{TRAIN} a.csv") == 0
    if message is None:
        expected = hb.load("model.hbm").predict(frame)
        np.testing.assert_array_equal(predict_file("b.csv", flags), expected)
    else:
        assert run_command("predict model.hbm b.csv -o out.csv") == 1
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [{"decimal": "dot"}, {"na_values": "NA"}, {"units": {"a": 1}}, {"min_year": True}, {"x": 1}],
)
def test_invalid_stored_options_raise(options, capsys):
    assert run_command(f"{TRAIN} clean.csv") == 0
    dataclasses.replace(hb.load("model.hbm"), file_options=options).save("model.hbm")
    assert run_command("predict model.hbm clean.csv -o out.csv") == 1
    assert f"invalid entry {next(iter(options))!r}" in capsys.readouterr().err


@pytest.mark.parametrize("labels", [("no", "yes"), ("0", "1"), ("0.5", "1.5")])
def test_missing_marker_in_target_needs_a_flag(frame, labels, capsys):
    frame.assign(y=np.where(frame.index % 9 == 3, "NA", np.take(labels, frame.y))).to_csv(
        "rows.csv", index=False
    )
    assert run_command(f"{TRAIN} rows.csv") == 1
    assert "in row 4, which marks a missing value" in capsys.readouterr().err
    assert run_command(f"{TRAIN} rows.csv --keep-class NA") == 0
    assert set(hb.load("model.hbm").classes) == {*labels, "NA"}
    assert run_command("evaluate model.hbm rows.csv --target y") == 0


@pytest.mark.parametrize("bad_label", [0, 1])
def test_score_and_probability_agree_with_class_weights(frame, bad_label):
    assert run_command(f"{TRAIN} clean.csv --class-weight 1=5") == 0
    card = Scorecard(hb.load("model.hbm"), bad_label=bad_label, oversampling=2)
    flags = f"--score --bad-label {bad_label} --oversampling 2"
    margins = predict_file("clean.csv", f"{flags} --raw")
    np.testing.assert_allclose(predict_file("clean.csv", flags), 1 / (1 + np.exp(-margins)))
    output = pd.read_parquet("out.parquet")
    np.testing.assert_array_equal(output.score, card.score(frame))
    probability = output["prediction" if bad_label else "probability_0"]
    np.testing.assert_array_equal(probability, card.probability(output.score))


def test_output_never_replaces_a_linked_input(frame):
    assert run_command(f"{TRAIN} clean.csv") == 0
    for directory in ("parts", "store"):
        Path(directory).mkdir()
    for name in ("raw.parquet", "store/part-2.parquet"):
        frame.to_parquet(name)
    Path("parts/part-1.parquet").symlink_to(Path("raw.parquet").resolve())
    Path("parts/more").symlink_to(Path("store").resolve())
    Path("hard.csv").hardlink_to("store/part-2.parquet")
    for output in ("raw.parquet", "hard.csv", "store/part-2.parquet", "store/new.parquet"):
        assert run_command(f"predict model.hbm parts -o {output}") == 2
    assert run_command(f"{TRAIN} clean.csv --checkpoint clean.csv") == 2
    pd.testing.assert_frame_equal(pd.read_parquet("raw.parquet"), frame)


@pytest.mark.parametrize("flags", ["--format sql", "--score --format sql"])
def test_export_follows_the_suffix(flags):
    assert run_command(f"{TRAIN} clean.csv") == 0
    assert run_command(f"export model.hbm -o out.onnx {flags}") == 2
    assert not Path("out.onnx").exists()
    assert (
        run_command(f"export model.hbm -o out.txt --format sql {'--score' * ('score' in flags)}")
        == 0
    )
    assert "SELECT" in Path("out.txt").read_text("utf-8")


def test_repeated_warning_is_printed_once(frame, monkeypatch, capsys):
    assert run_command(f"{TRAIN} clean.csv") == 0
    compute_predictions = results.predictions

    def predict_with_warnings(*arguments):
        for name in ("x1", "x1", "x2"):
            warnings.warn(f"a notice about column {name!r}", stacklevel=1)
        return compute_predictions(*arguments)

    monkeypatch.setattr(results, "predictions", predict_with_warnings)
    predict_file("clean.csv")
    assert capsys.readouterr().err.count("hornbeam: warning: ") == 2


def test_huge_libsvm_index_uses_little_memory():
    rng, max_index = np.random.default_rng(0), 2**24 - 1
    X = rng.integers(1, 9, (60, 2)) * 1.0
    y = X[:, 1] + rng.random(60)
    rows = [f"{label} 3:{a} {max_index}:{b}" for label, (a, b) in zip(y, X, strict=True)]
    Path("rows.svm").write_text("\n".join(rows))
    Path("new.svm").write_text("\n".join(row.replace(" 3:", " 0:5 3:") for row in rows))
    command = "train rows.svm --validation new.svm -o model.hbm"
    assert run_command(command) == 0
    expected = hb.load("model.hbm").predict(X)
    assert np.corrcoef(expected, y)[0, 1] > 0.8
    np.testing.assert_array_equal(predict_file("new.svm"), expected)
    # Measured after the kernels are loaded. One byte a column would exceed the limit.
    tracemalloc.start()
    try:
        assert run_command(command) == 0
        predict_file("new.svm")
        assert tracemalloc.get_traced_memory()[1] < max_index
    finally:
        tracemalloc.stop()
    assert hb.load("model.hbm").schema.names == [3, max_index]
