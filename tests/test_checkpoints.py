"""A fit that is stopped and run again gives the model of an unbroken one."""

import errno
import functools
import json
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import hornbeam as hb
from hornbeam.cli.main import main
from hornbeam.formats.native import to_bytes
from hornbeam.params import parse_params
from hornbeam.planner.state import NODE
from hornbeam.training import features, fitting, journal
from hornbeam.training.checkpoint_file import open_checkpoint, seal, unseal
from hornbeam.training.fitting import fit


def table(rows=1500, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.uniform(1, 3, (rows, 4)), columns=[*"abcd"])
    X["level"] = random.choice([*"pqrstuvw"], rows)
    y = np.sin(4 * (X.a - X.b)) + X.c / X.d + (X.level < "s") + 0.3 * random.normal(size=rows)
    X.loc[::9, "d"] = np.nan
    return X, y.to_numpy()


X, Y = table()
HELD = table(500, 1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


def stop_at(rounds, error=KeyboardInterrupt):
    def stop(progress):
        if progress.rounds == rounds:
            raise error

    return stop


def run(path=None, dataset=None, callbacks=None, eval_set=None, init_model=None, **settings):
    dataset, params = dataset or hb.Dataset(X, Y), parse_params({"n_estimators": 30} | settings)
    done = fit(dataset, params, None, eval_set, callbacks, init_model, open_checkpoint(path, None))
    return to_bytes(done.model), done.history


@pytest.fixture
def grown(monkeypatch):
    """Has an item for each round that a fit with a checkpoint grew, rather than replayed."""
    rounds, pack = [], journal.pack
    monkeypatch.setattr(journal, "pack", lambda trees: rounds.append(1) or pack(trees))
    return rounds


def squared(y, margins, scale=1.0):
    return scale * (margins - y), np.ones_like(y)


CASES = {
    "plain": {},
    "uniform": {"subsample": 0.6, "colsample_bynode": 0.5},
    "goss": {"sampling": "goss", "newton": False},
    "mvs": {"sampling": "mvs", "grow_policy": "symmetric"},
    "dart": {"boosting": "dart", "drop_rate": 0.3, "subsample": 0.8, "eval_set": HELD},
    "ordered": {"boosting": "ordered", "eval_set": HELD},
    "forest": {"boosting": "forest", "eval_set": HELD},
    "exact": {"tree_method": "exact", "eval_set": HELD},
    "approx": {"tree_method": "approx", "objective": "poisson", "dataset": hb.Dataset(X, abs(Y))},
    "statistics": {"categorical_method": "target", "eval_set": HELD},
    "quantiles": {"objective": "quantile", "quantiles": [0.2, 0.8], "subsample": 0.7},
    "classes": {"dataset": hb.Dataset(X, np.digitize(Y, [1, 2]).astype(str), abs(Y))},
    "sparse": {"dataset": hb.Dataset(scipy.sparse.random(1500, 9, 0.2, random_state=0), Y)},
    "ranking": {
        "objective": "lambdarank",
        "dataset": hb.Dataset(X, np.digitize(Y, [1, 2]), groups=np.arange(1500) % 70),
    },
    "custom": {"objective": functools.partial(squared)},
    "stopping": {
        "n_estimators": 500,
        "learning_rate": 0.4,
        "early_stopping_rounds": 15,
        "eval_set": HELD,
    },
    "automatic": {"n_estimators": "auto"},
    "automatic stopping": {"n_estimators": "auto", "eval_set": HELD},
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_fit_that_was_interrupted_twice_is_the_unbroken_one(path, grown, case):
    seen = []
    for rounds in (7, 14):
        with pytest.raises(hb.Interrupted):
            run(path, callbacks=[stop_at(rounds)], **case)
    unbroken = run(**case, callbacks=[lambda progress: seen.append(progress.rounds)])
    assert run(path, **case, n_jobs=1) == unbroken
    assert run(path, **case) == unbroken
    assert len(grown) == len(seen)


def test_a_blend_resumes_without_its_search(path, monkeypatch):
    unbroken = hb.train(hb.Dataset(X, Y))
    assert len(unbroken.parameters["members"]) > 1
    assert unbroken.schema.derived
    with pytest.raises(ZeroDivisionError):
        run(path, n_estimators="auto", callbacks=[stop_at(5, ZeroDivisionError)])
    monkeypatch.delattr(fitting, "search_plan")
    assert run(path, n_estimators="auto")[0] == to_bytes(unbroken)


def test_a_continued_fit_resumes(path):
    first = hb.train(hb.Dataset(*HELD), n_estimators=5)
    with pytest.raises(hb.Interrupted):
        run(path, init_model=first, subsample=0.5, callbacks=[stop_at(9)])
    assert run(path, init_model=first, subsample=0.5) == run(init_model=first, subsample=0.5)


def test_more_rounds_go_on_and_fewer_lose_nothing(path, grown):
    run(path, n_estimators=10)
    assert run(path, n_estimators=25) == run(n_estimators=25)
    content = path.read_bytes()
    assert run(path, n_estimators=4) == run(n_estimators=4)
    assert (len(grown), path.read_bytes()) == (25, content)


def test_a_callback_stops_a_resumed_fit_where_it_stopped_the_first(path):
    callbacks = [lambda progress: progress.rounds == 12]
    assert run(path, callbacks=callbacks) == run(path, callbacks=callbacks)


def test_an_estimator_resumes(path, grown):
    regressor = hb.Regressor(n_estimators=20)
    with pytest.raises(hb.Interrupted):
        regressor.fit(X, Y, checkpoint=path, callbacks=[stop_at(8)])
    regressor.fit(X, Y, checkpoint=str(path), checkpoint_interval=0)
    assert (to_bytes(regressor.model_), len(grown)) == (run(n_estimators=20)[0], 20)


def test_a_killed_command_resumes(tmp_path, path, grown):
    X.assign(y=Y).to_csv(tmp_path / "rows.csv", index=False)
    command = ["train", str(tmp_path / "rows.csv"), "--target=y", "--n-estimators=1500"]
    command += ["--subsample=0.7", "--max-leaves=4", "--output"]
    kept = [str(tmp_path / "resumed.hbm"), "--checkpoint", str(path)]
    assert main([*command, str(tmp_path / "unbroken.hbm")]) == 0
    child = subprocess.Popen(
        [sys.executable, "-m", "hornbeam", *command, *kept, "--checkpoint-interval=0"]
    )
    while child.poll() is None and not (path.exists() and path.stat().st_size > 20_000):
        time.sleep(0.002)
    child.kill()
    assert child.wait() == -signal.SIGKILL
    assert main([*command, *kept]) == 0
    assert 0 < len(grown) < 1500
    assert (tmp_path / "resumed.hbm").read_bytes() == (tmp_path / "unbroken.hbm").read_bytes()
    assert main([*command, str(path), "--checkpoint", str(path)]) == 2


SWAPPED = X.assign(c=X.c.to_numpy()[[1, 0, *range(2, len(X))]])
CHANGES = [
    ("X", {"dataset": hb.Dataset(SWAPPED, Y)}),
    ("X", {"dataset": hb.Dataset(X.rename(columns={"a": "e"}), Y)}),
    ("X", {"dataset": hb.Dataset(X.assign(level=X.level.str.upper()), Y)}),
    ("X, y", {"dataset": hb.Dataset(X[::-1], Y[::-1])}),
    ("y", {"dataset": hb.Dataset(X, np.append(Y[:-1], 0))}),
    ("sample_weight", {"dataset": hb.Dataset(X, Y, abs(Y))}),
    ("offset", {"dataset": hb.Dataset(X, Y, offset=Y / 2)}),
    ("groups", {"dataset": hb.Dataset(X, Y, groups=X.level)}),
    ("time", {"dataset": hb.Dataset(X, Y, time=X.a)}),
    ("eval_set", {"eval_set": HELD}),
    ("learning_rate, max_bins", {"learning_rate": 0.2, "max_bins": 20}),
    ("random_state", {"random_state": 1}),
    ("n_estimators.*", {"n_estimators": "auto"}),
]


@pytest.mark.parametrize(("name", "change"), CHANGES, ids=[name for name, _ in CHANGES])
def test_another_fit_is_refused_by_name(path, name, change):
    run(path, n_estimators=3)
    content = path.read_bytes()
    with pytest.raises(hb.ParameterError, match=f"{path.name}: its fit differed in {name}\\. "):
        run(path, **change)
    assert path.read_bytes() == content


def test_another_starting_model_or_loss_function_is_refused(path):
    first, second = (hb.train(hb.Dataset(X, Y), n_estimators=each) for each in (2, 3))
    settings = {"objective": functools.partial(squared), "init_model": first}
    run(path, n_estimators=3, **settings)
    for name, other in (("init_model", second), ("objective", functools.partial(squared, scale=2))):
        with pytest.raises(hb.ParameterError, match=f"differed in {name}"):
            run(path, **settings | {name: other})


def test_other_bins_are_refused(path, monkeypatch):
    run(path, n_estimators=3)
    find_bins = features.find_bins

    def shifted(*arguments, **keywords):
        bins, coarse = find_bins(*arguments, **keywords)
        return replace(bins, values=np.append(bins.values[0] - 1e-9, bins.values[1:])), coarse

    monkeypatch.setattr(features, "find_bins", shifted)
    with pytest.raises(hb.ParameterError, match="differed in the bins"):
        run(path)


def test_a_file_that_is_foreign_truncated_or_altered_is_refused_and_kept(path):
    model = run(path, n_estimators=3)[0]
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (3, 20, 99, 5000)]
    for content in (b"", b"a,b\n1,2\n", model, whole[:20], whole[:-1], whole + b"0", *flipped):
        path.write_bytes(content)
        with pytest.raises(hb.ModelFileError, match=path.name):
            run(path)
        assert path.read_bytes() == content


def _parts(path):
    body = bytes(unseal(path.read_bytes()))
    start = 8 + int.from_bytes(body[:8], "little")
    return json.loads(body[8:start]), bytearray(body[start:])


def _write(path, header, rounds):
    text = json.dumps(header).encode()
    path.write_bytes(seal(len(text).to_bytes(8, "little") + text + rounds))


@pytest.mark.parametrize("field", ["left", "feature", "bin", "depth", "parent", "listed", None])
@pytest.mark.parametrize("value", [-7, 10**6])
def test_an_index_out_of_range_is_refused_despite_a_good_checksum(path, field, value):
    run(path, n_estimators=1)
    header, rounds = _parts(path)
    if field:
        np.frombuffer(rounds, NODE, 1, 8)[field] = value
    else:  # the last listed bin
        rounds[-4:] = np.int32(value).tobytes()
    _write(path, header, rounds)
    with pytest.raises(hb.ModelFileError, match=f"{path.name}: it holds a tree"):
        run(path)


@pytest.mark.parametrize(
    "change",
    [
        {"version": 99},
        {"lengths": [5, -3]},
        {"fingerprint": []},
        {"findings": {"plan": {"n_rounds": 5, "members": []}, "history": {}, "notices": []}},
        {"findings": {"plan": {"n_rounds": 5, "members": [{"max_leaves": -1}]}, "history": {}}},
    ],
    ids=str,
)
def test_a_malformed_header_is_refused(path, change):
    with pytest.raises(hb.Interrupted):
        run(path, n_estimators="auto", callbacks=[stop_at(2)])
    header, rounds = _parts(path)
    _write(path, header | change, rounds)
    with pytest.raises(hb.ModelFileError, match=path.name):
        run(path, n_estimators="auto")


def test_unusable_arguments_fail_before_the_fit(tmp_path, path):
    train = functools.partial(hb.train, hb.Dataset(X, Y), callbacks=[stop_at(1, AssertionError)])
    for unwritable in (tmp_path, tmp_path / "absent" / "fit"):
        with pytest.raises(OSError, match="cannot keep a checkpoint"):
            train(checkpoint=unwritable)
    for wrong in (
        {"checkpoint": True},
        {"checkpoint_interval": 5},
        {"checkpoint": path, "checkpoint_interval": -1},
    ):
        with pytest.raises(hb.ParameterError, match="checkpoint"):
            train(**wrong)
    assert not list(tmp_path.iterdir())


def test_a_full_disk_keeps_the_last_checkpoint_and_the_fit(path, monkeypatch):
    run(path, n_estimators=5)
    content, write = path.read_bytes(), Path.write_bytes

    def fill(self, data):
        write(self, data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.warns(UserWarning, match="No space left"):
        assert run(path) == run()
    assert [each.read_bytes() for each in path.parent.iterdir()] == [content]


def test_a_file_that_appears_during_the_fit_is_not_overwritten(path):
    with pytest.warns(UserWarning, match="something else"):
        run(path, callbacks=[lambda progress: progress.model().save(path)])
    assert hb.load(path).n_rounds == 30
