"""Folders of Parquet files, in Python and on the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_batches import PLAIN, assert_same_model, mixed, spans

import hornbeam as hb
from hornbeam.cli.main import main

TRAIN = "--target y --weight w --n-estimators 5 --min-samples-leaf 2"


def run(command):
    return main(command.split())


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    """Twelve files, which differ in the order and types of their columns, and some clutter."""
    monkeypatch.chdir(tmp_path)
    X, y = mixed()
    frame = X.assign(y=y, w=np.arange(600) % 3)
    Path("rows/_temporary").mkdir(parents=True)
    for number, rows in enumerate(spans(600, 50)):
        part = frame[rows].set_axis(np.arange(50) ** 2)
        if number % 2:
            part = part[part.columns[::-1]].astype({"late": float, "town": "category"})
        part.to_parquet(f"rows/part.{number}" + ".parquet" * (number != 5))
    frame[:0].to_parquet("rows/part.12.parquet")
    frame.to_parquet("rows/_temporary/part.0.parquet")
    frame.to_parquet("whole.parquet")
    Path("rows/README").write_text("notes")
    return frame


@pytest.mark.parametrize("path", ["rows", "whole.parquet"])
def test_in_python(frame, path):
    whole = hb.Dataset(frame.drop(columns=["y", "w", "branch"]), frame["y"], frame["w"])
    assert_same_model(hb.Dataset.from_parquet(path, "y", "w", ignore="branch"), whole)


def test_every_command_takes_a_folder(frame, capsys):
    printed = []
    for name, data in (("folder", "rows"), ("file", "whole.parquet")):
        assert run(f"train {data} {TRAIN} --validation {data} -o {name}.hbm") == 0
        assert run(f"evaluate {name}.hbm {data} --target y") == 0
        assert run(f"predict {name}.hbm {data} --id id -o {name}.csv") == 0
        assert run(f"train {data} {TRAIN} --init-model {name}.hbm -o {name}2.hbm") == 0
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] != ""
    assert run(f"train whole.parquet {TRAIN} --cache-dir cache -o cached.hbm") == 0
    for ours, expected in [("folder.csv", "file.csv"), ("folder2.hbm", "file2.hbm")]:
        assert Path(ours).read_bytes() == Path(expected).read_bytes()
    assert Path("cached.hbm").read_bytes() == Path("file.hbm").read_bytes()
    assert list(Path("cache").iterdir()) == []


def test_folders_named_after_columns_give_those_columns(frame):
    frame["town"] = frame["town"].replace({"u": "it's a/b", "v": "007"})
    frame.to_parquet("split", partition_cols=["town", "branch"])
    assert run(f"train split {TRAIN} -o m.hbm") == 0
    expected = hb.train(hb.Dataset(frame.drop(columns=["y", "w"]), frame["y"], frame["w"]), **PLAIN)
    for model in (hb.load("m.hbm"), hb.train(hb.Dataset.from_parquet("split", "y", "w"), **PLAIN)):
        assert set(model.schema.columns) == set(expected.schema.columns)
    assert run("predict m.hbm split --id id -o out.csv") == 0
    scored = pd.read_csv("out.csv").set_index("id")["prediction"][frame["id"]]
    np.testing.assert_allclose(scored, hb.load("m.hbm").predict(frame), rtol=1e-12)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frame, path: frame.drop(columns="late").to_parquet(path), "lacks ['late']"),
        (lambda frame, path: path.write_bytes(path.read_bytes()[:99]), "cannot be read as Parquet"),
    ],
)
def test_a_bad_file_is_named(frame, spoil, message, capsys):
    spoil(frame, Path("rows/part.7.parquet"))
    assert run(f"train rows {TRAIN} -o m.hbm") == 1
    with pytest.raises(hb.DataError) as raised:
        hb.Dataset.from_parquet("rows", "y")
    for said in (capsys.readouterr().err, str(raised.value)):
        assert "part.7.parquet" in said
        assert message in said


def test_mistakes_are_refused(frame, capsys):
    Path("empty").mkdir()
    frame.to_csv("rows.csv", index=False)
    for command, message in {
        f"train empty {TRAIN} -o m.hbm": "holds no Parquet files",
        f"train rows.csv {TRAIN} --cache-dir cache -o m.hbm": "streams Parquet only",
        f"train rows {TRAIN} --tree-method exact -o m.hbm": "tree_method='exact'",
        "train rows --target amount -o m.hbm": "first in row 1",
        "predict m.hbm rows -o rows/part.0.parquet": "inside the input",
    }.items():
        assert run(command) != 0
        assert message in capsys.readouterr().err
    with pytest.raises(hb.ParameterError, match="did you mean 'amount'"):
        hb.Dataset.from_parquet("rows", "amont")
    with pytest.raises(FileNotFoundError):
        hb.Dataset.from_parquet("absent", "y")
