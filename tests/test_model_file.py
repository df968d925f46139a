"""Our own model file."""

import dataclasses
import hashlib
import json
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from forests import random_frame, random_model

import hornbeam as hb
from hornbeam.errors import ModelFileError
from hornbeam.formats import checks, native
from hornbeam.model.forest import ARRAY_TYPES

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    random_model(0, n_rounds=1, max_leaves=3).save(tmp_path / "risk.hbm")
    return tmp_path / "risk.hbm"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"link": "logit"},
        {"n_outputs": 3},
        {"n_outputs": 2, "vector_leaves": True},
        {"n_rounds": 1},
    ],
    ids=str,
)
def test_round_trip(path, options):
    model = dataclasses.replace(random_model(1, **options), parameters={"quantiles": [0.1]})
    model.save(path)
    frame = random_frame(model, 100)
    for copy in (hb.load(path), hb.load(str(path)), pickle.loads(pickle.dumps(model))):
        assert type(copy) is hb.Model
        assert native.to_bytes(copy) == path.read_bytes()
        assert (copy.schema.columns, copy.classes) == (model.schema.columns, model.classes)
        np.testing.assert_array_equal(copy.predict(frame), model.predict(frame))


def test_format_version_1_opens_for_ever():
    """The fixture is never to be made again. Its rows and predictions are stored beside it."""
    model = hb.load(FIXTURES / "version1.hbm")
    stored = json.loads((FIXTURES / "version1.json").read_text("utf-8"))
    rows = pd.DataFrame(stored["rows"], dtype=object)
    rows["opened"] = pd.to_datetime(rows["opened"])
    assert model.classes == ("bad", "good")
    np.testing.assert_allclose(model.predict(rows), stored["predictions"], rtol=1e-12)


def test_the_layout_is_as_documented(path):
    content, forest = path.read_bytes(), hb.load(path).forest
    magic, version, size = struct.unpack_from("<8sIQ", content)
    assert (magic, version) == (b"HORNBEAM", 2)
    assert content[-32:] == hashlib.sha256(content[:-32]).digest()
    assert list(json.loads(content[20 : 20 + size])["shapes"]) == list(ARRAY_TYPES)
    assert np.frombuffer(content, "<i4", len(forest.feature), 20 + size).tolist() == [
        *forest.feature
    ]


def write_with_header(path, edit_header):
    content = path.read_bytes()
    header_end = 20 + struct.unpack_from("<Q", content, 12)[0]
    header = json.loads(content[20:header_end])
    edit_header(header)
    text = json.dumps(header).encode()
    body = content[:12] + struct.pack("<Q", len(text)) + text + content[header_end:-32]
    path.write_bytes(body + hashlib.sha256(body).digest())


@pytest.mark.parametrize(
    ("shape", "reason"),
    [([10**4000] * 500, "500 dimensions"), ([], "0 dimensions"), ([0, 10**4000], "larger than")],
)
def test_huge_dimensions_are_refused_before_they_are_multiplied(path, shape, reason):
    write_with_header(path, lambda header: header["shapes"].update(value=shape))
    with pytest.raises(ModelFileError, match=reason):
        hb.load(path)


@pytest.mark.parametrize(
    "keys",
    [
        {"key_version": 3},
        {"ordered": True},
        {"key_version": 2, "level_kind": "colour"},
        {"key_version": 2, "level_kind": "number", "rare_spellings": ["a"]},
    ],
)
def test_inconsistent_key_rules_are_refused(path, keys):
    def edit_header(header):
        next(each for each in header["columns"] if each["kind"] == "category").update(keys)

    write_with_header(path, edit_header)
    with pytest.raises(ModelFileError, match="described inconsistently"):
        hb.load(path)


def test_every_truncated_or_altered_file_is_refused(path):
    content = path.read_bytes()
    for at in range(len(content)):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]):
            with pytest.raises(ModelFileError):
                native.from_bytes(damaged)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda content: content[:-1], "truncated or altered"),
        (lambda content: content + b"\n", "truncated or altered"),
        (lambda content: content.replace(b"x0", b"x9"), "truncated or altered"),
        (lambda content: content[:8] + b"\3" + content[9:], "version 3.*upgrade"),
        (lambda content: b"", "not a Hornbeam"),
        (lambda content: b"age,income\n1,2\n", "not a Hornbeam"),
        (lambda content: b'{"age": 1}', "not a model"),
        (lambda content: pickle.dumps(print), "pickle"),
    ],
)
def test_errors_name_the_path_and_the_cause(path, damage, reason):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelFileError, match=f"risk.hbm.*{reason}"):
        hb.load(path)


@pytest.mark.parametrize(
    ("start", "limit"),
    [(b"HORNBEAM", checks.MAX_FILE_BYTES), (b"{", checks.MAX_FOREIGN_FILE_BYTES),
     (b"tree\n", checks.MAX_FOREIGN_FILE_BYTES)],
)  # fmt: skip
def test_a_file_past_the_limit_is_refused_unread(path, start, limit):
    path.write_bytes(start)
    os.truncate(path, limit + 1)
    with pytest.raises(ModelFileError, match=f"limit is {limit:,}"):
        hb.load(path)
    path.unlink()


def test_a_model_too_large_to_load_is_not_saved(path, monkeypatch):
    monkeypatch.setattr(native, "MAX_FILE_BYTES", 100)
    with pytest.raises(ModelFileError, match="limit is 100"):
        random_model(1).save(path)


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_an_interrupted_write_leaves_the_old_file(path, monkeypatch, failure):
    def fail(_):
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(failure):
        random_model(1).save(path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [before]


def test_saving_keeps_permissions_and_links(path):
    path.chmod(0o600)
    link = path.with_name("current.hbm")
    link.symlink_to(path)
    random_model(1).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert hb.load(path).n_rounds == random_model(1).n_rounds


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        random_model(0).save(tmp_path / "nowhere" / "risk.hbm")
