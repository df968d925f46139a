"""The command line reads category levels as Python does, and reports on a file once."""

import csv
import json
import tomllib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from test_export_raw_rows import stumps_between

import hornbeam as hb
from hornbeam.cli import files
from hornbeam.cli.main import main
from hornbeam.formats import native

GRADES = ["low", "medium", "unused", "high"]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command):
    return main(command.split())


def predict_file(name, flags=""):
    assert run_command(f"predict model.hbm {name} -o output.parquet {flags}") == 0
    return pd.read_parquet("output.parquet")["prediction"].to_numpy()


def save_stumps(frame):
    model = stumps_between(frame)
    with open("model.hbm", "wb") as file:
        file.write(native.to_bytes(model))
    return model


@pytest.mark.parametrize("levels", [["", "a", "B "], [" ", "a", "b"], ["a", "b", "c"]])
def test_text_matches_as_in_python(levels):
    model = save_stumps(pd.DataFrame({"level": [*levels, None], "x": range(4)}))
    frame = pd.DataFrame({"level": ["", " ", None, " A", "b", "new"], "x": 1})
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame), "input.csv")
    frame.to_parquet("input.parquet")
    for name in ("input.csv", "input.parquet"):
        np.testing.assert_array_equal(predict_file(name), model.predict(frame))


def test_padded_training_file_is_not_refused_as_ambiguous():
    frame = pd.DataFrame({"y": [0.5, 1.5, 9.5] * 20, "level": ["a", "A", "b"] * 20})
    frame.assign(level=" " + frame.level).to_csv("input.csv", index=False, quoting=csv.QUOTE_ALL)
    assert run_command("train input.csv --target y --n-estimators 5 -o model.hbm") == 0
    np.testing.assert_array_equal(predict_file("input.csv"), hb.load("model.hbm").predict(frame))


def test_date_categories_take_any_date_format():
    frame = pd.DataFrame({"day": pd.to_datetime(["2021-01-31", "2021-02-01"]), "x": 1})
    model = save_stumps(frame.astype({"day": "category"}))
    frame.to_csv("input.csv", index=False, date_format="%d/%m/%Y")
    np.testing.assert_array_equal(predict_file("input.csv"), model.predict(frame))


@pytest.mark.parametrize("layout", ["pandas", "row_groups", "directory", "polars"])
def test_parquet_dictionary_keeps_its_type_and_order(layout, tmp_path):
    grades = ["high", "low", "medium"] * 20
    frame = pd.DataFrame(
        {
            "grade": pd.Categorical(grades, GRADES, ordered=True),
            "day": pd.Categorical(["2021-01-01", "2021-01-02"] * 30),
            "y": [2.5, 0.5, 1.5] * 20,
        }
    )
    if layout == "directory":
        (tmp_path / "input.parquet").mkdir()
        for start in (0, 30):
            frame[start : start + 30].to_parquet(f"input.parquet/{start}.parquet", index=False)
    elif layout == "polars":
        column = pl.Series("grade", grades, pl.Enum(GRADES))
        pl.from_pandas(frame).with_columns(column).write_parquet("input.parquet")
    else:
        frame.to_parquet("input.parquet", row_group_size=2 if layout == "row_groups" else None)
    flags = "--target y --n-estimators 5 --monotone-constraints grade=1"
    assert run_command(f"train input.parquet {flags} -o model.hbm") == 0
    model = hb.load("model.hbm")
    grade, day = model.schema.columns
    assert (grade.categories, grade.ordered) == (tuple(GRADES), True)
    assert (day.kind, day.ordered) == ("category", False)
    np.testing.assert_array_equal(predict_file("input.parquet"), model.predict(frame))


@pytest.mark.parametrize("command", ["predict", "predict --score", "explain"])
def test_unseen_levels_are_reported_once_with_totals(command, monkeypatch, capsys):
    towns = ["Bern", "Köln"] * 50
    hb.Classifier(n_estimators=3).fit(pd.DataFrame({"town": towns}), [0, 1] * 50).model_.save(
        "model.hbm"
    )
    monkeypatch.setattr(files, "_BATCH_CELLS", 1)
    pd.DataFrame({"town": towns * 30 + ["Oslo"] * 3000}).to_parquet("input.parquet")
    assert run_command(f"{command} model.hbm input.parquet -o output.csv") == 0
    messages = capsys.readouterr().err
    assert messages.count("hornbeam: warning: ") == 1
    assert "'town' has unseen levels in 3,000 of 6,000 rows" in messages


def test_notice_names_flags_and_tuned_parameters_are_a_config(tmp_path, capsys):
    generator = np.random.default_rng(1)
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=600)})
    frame["x"], frame["y"] = generator.normal(size=600), generator.normal(size=600).cumsum()
    frame.to_csv("input.csv", index=False)
    for command in ("train", "tune --trials 2"):
        assert run_command(f"{command} input.csv --target y -o model.hbm --n-jobs 1") == 0
        output, messages = capsys.readouterr()
        assert messages.count("Pass --time with") == 1
    assert tomllib.loads(output)
    (tmp_path / "best.toml").write_text(output, "utf-8")
    assert run_command("train input.csv --target y -o again.hbm --config best.toml") == 0


def test_members_and_plan_take_json():

    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"x": generator.normal(size=200), "town": ["Bern", "Köln"] * 100})
    frame.assign(y=frame.x + (frame.town == "Bern")).to_parquet("input.parquet")
    command = ["train", "input.parquet", "--target", "y", "--n-jobs", "1", "-o"]
    assert main([*command, "model.hbm"]) == 0
    model = hb.load("model.hbm")
    settings = {
        "members": [{"weight": 1, "max_depth": 1}, {"weight": 2, "max_depth": 3}],
        "plan": model.parameters["plan"] | {"n_rounds": 12},
    }
    flags = [f"--{name}={json.dumps(value)}" for name, value in settings.items()]
    assert main([*command, "again.hbm", *flags]) == 0
    expected = hb.train(hb.Dataset(frame, frame.x + (frame.town == "Bern")), **settings)
    assert expected.n_rounds == 12
    np.testing.assert_array_equal(hb.load("again.hbm").predict(frame), expected.predict(frame))
