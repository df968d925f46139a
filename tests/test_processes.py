"""Signals, forks, threads, few cores, and an installation outside the checkout."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from tables import numbers

import hornbeam as hb

ROOT = Path(__file__).parents[1]
X, y = numbers(5_000)
# Only a hang takes this long, even when everything must first be compiled.
HANG_SECONDS = 600
PRELUDE = """
import hashlib, os, sys
import numpy as np
import hornbeam as hb

X = np.random.default_rng(0).normal(size=(5_000, 4))
y = X[:, 0] * X[:, 1]

def digest(**params):
    model = hb.train(hb.Dataset(X, y), n_estimators=20, **params)
    return hashlib.sha256(model.predict(X).tobytes()).hexdigest()
"""
only_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def command(script):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]


def run(script, **options):
    done = subprocess.run(
        command(script), capture_output=True, text=True, timeout=HANG_SECONDS, **options
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def expected():
    model = hb.train(hb.Dataset(X, X[:, 0] * X[:, 1]), n_estimators=20)
    return hashlib.sha256(model.predict(X).tobytes()).hexdigest()


def test_libraries_are_imported_only_when_needed():
    done = run("""
        print("numba" in sys.modules)
        digest()
        heavy = {"sklearn", "pandas", "polars", "pyarrow", "matplotlib", "scipy.sparse", "tqdm"}
        print(sorted(heavy & set(sys.modules)))
        print(all(hasattr(hb, name) for name in dir(hb)), hasattr(hb, "Regresor"))
    """)
    assert done.stdout.splitlines() == ["False", "[]", "True False"]


@only_posix
def test_ctrl_c_keeps_the_rounds_so_far():
    script = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def announce(progress):
            if progress.rounds == 5:
                print("running", flush=True)

        dataset = hb.Dataset(X, y)
        try:
            hb.train(dataset, n_estimators=1_000_000, callbacks=[announce])
        except KeyboardInterrupt as interruption:
            kept = interruption.model
        again = hb.train(dataset, n_estimators=kept.n_rounds)
        print(kept.n_rounds >= 5, np.array_equal(kept.predict(X), again.predict(X)))
    """
    with subprocess.Popen(command(script), stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=HANG_SECONDS)[0] == "True True\n"
        finally:
            process.kill()


@only_posix
def test_a_fork_after_a_fit_can_fit(expected):
    done = run("""
        import multiprocessing
        print(digest())
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.starmap(digest, [(), ()]), digest())
    """)
    assert done.stdout.split() == [expected] * 4


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_one_core_starts_no_threads(expected):
    done = run("""
        import threading
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(digest(n_jobs=16), threading.active_count())
    """)
    assert done.stdout.split() == [expected, "1"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_thousand_fits_leak_nothing():
    done = run("""
        import gc, json, pathlib

        def stop(progress):
            raise RuntimeError

        def use(turn):
            rows = slice(1100 + turn)
            kinds = [{}, {"grow_policy": "symmetric"}, {"subsample": 0.5}, {"callbacks": [stop]}]
            try:
                model = hb.train(
                    hb.Dataset(X[rows], y[rows]), eval_set=[(X[:50], y[:50])], n_estimators=2,
                    **kinds[turn % 4],
                )
            except RuntimeError:
                return
            model.predict(X[:100]), model.predict_one(X[0]), model.explain(X[:2])

        def held():
            gc.collect()
            pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
            threads, files = (len(os.listdir(f"/proc/self/{each}")) for each in ("task", "fd"))
            return pages * os.sysconf("SC_PAGESIZE"), len(gc.get_objects()), threads, files

        for turn in range(1080, 1000, -1):
            use(turn)
        before = held()
        for turn in range(1000):
            use(turn)
        print(json.dumps(np.subtract(held(), before).tolist()))
    """)
    memory, objects, threads, files = json.loads(done.stdout)
    # One column kept from each fit would add 12 MB. The pool may fill up to two threads a core.
    assert memory < 4 * 2**20
    assert objects < 500
    assert threads < 2 * os.cpu_count()
    assert files == 0


def test_fits_in_threads_may_share_a_dataset():
    settings = [{"random_state": seed, "max_bins": 255 >> seed % 2} for seed in range(8)]

    def predictions(dataset, params):
        return hb.train(dataset, n_estimators=20, subsample=0.7, **params).predict(X)

    alone = [predictions(hb.Dataset(X, y), params) for params in settings]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(predictions, [hb.Dataset(X, y)] * 8, settings))
    np.testing.assert_array_equal(together, alone)


def test_worker_processes_get_estimators_and_datasets():
    watched = hb.Dataset(*numbers(300, seed=1))
    hb.train(watched, n_estimators=1)
    estimator, params = hb.Regressor(n_estimators=5), {"eval_set": [watched]}
    scores = [cross_val_score(estimator, X, y, cv=2, params=params, n_jobs=n) for n in (1, 2)]
    np.testing.assert_array_equal(*scores)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder that holds the contents of a freshly built wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_holds_all_the_source(installed):
    def files(folder):
        paths = (folder / "hornbeam").rglob("*.*")
        return {path.relative_to(folder) for path in paths if path.suffix != ".pyc"}

    assert files(installed) == files(ROOT / "src")


def test_the_wheel_runs_elsewhere_with_no_writable_cache(installed, expected, tmp_path):
    # Permissions do not stop root, but nobody can make a folder inside a file.
    (tmp_path / "file").touch()
    changes = {
        "PYTHONPATH": str(installed),
        "PYTHONDONTWRITEBYTECODE": "1",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    before = set(installed.rglob("*"))
    done = run("print(digest(), hb.__file__, sep='\\n')", cwd=tmp_path, env=os.environ | changes)
    assert done.stdout.splitlines() == [expected, str(installed / "hornbeam" / "__init__.py")]
    assert "compiling for this machine (no cache folder is writable)" in done.stderr
    assert set(installed.rglob("*")) == before


def test_a_second_process_compiles_nothing(expected):
    done = run("print(digest())")
    assert (done.stdout.strip(), done.stderr) == (expected, "")
