"""Training from batches on disk, beside XGBoost's external-memory mode and our fit in memory.

    python benchmarks/out_of_core.py FOLDER [--rows 50000000] [--rounds 100] [--only paged xgboost]

FOLDER needs room for about 320 bytes a row, and the script removes what it wrote there. Each fit
has a process of its own, and its time runs from the first read of a batch to the model. Own memory
is the peak of what no file backs, which needs Linux.
"""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

COLUMNS, BATCH_ROWS, TEST_ROWS, DEPTH, THREADS = 50, 250_000, 100_000, 6, 2


def write_batches(folder, rows):
    from tables import friedman

    sizes = [min(BATCH_ROWS, rows - start) for start in range(0, rows, BATCH_ROWS)]
    named = {"test": TEST_ROWS, "warm": 20_000} | {f"{at:06}": n for at, n in enumerate(sizes)}
    for seed, (name, size) in enumerate(named.items()):
        table = friedman(size, COLUMNS, seed)
        np.save(folder / f"{name}.X.npy", table.X)
        np.save(folder / f"{name}.y.npy", table.y.astype(np.float32))


def read_batches(folder, pattern):
    for path in sorted(folder.glob(f"{pattern}.X.npy")):
        yield np.load(path), np.load(path.with_name(path.name.replace("X", "y")))


def train(dataset, rounds):
    import hornbeam as hb

    settings = {"grow_policy": "depthwise", "max_depth": DEPTH, "min_samples_leaf": 1}
    return hb.train(dataset, n_estimators=rounds, n_jobs=THREADS, **settings).predict


def paged(batches, folder, rounds):
    import hornbeam as hb

    return train(hb.Dataset.from_batches(batches, cache_dir=folder), rounds)


def in_memory(X, y, rounds):
    import hornbeam as hb

    return train(hb.Dataset(X, y), rounds)


def xgboost(batches, folder, rounds):
    import xgboost as xgb

    class Batches(xgb.DataIter):
        def reset(self):
            self.batches = batches()

        def next(self, input_data):
            if batch := next(self.batches, None):
                input_data(data=batch[0], label=batch[1])
            return bool(batch)

    source = Batches(cache_prefix=str(folder / "xgboost"))
    source.reset()
    matrix = xgb.ExtMemQuantileDMatrix(source, max_bin=255, nthread=THREADS)
    settings = {"max_depth": DEPTH, "eta": 0.1, "max_bin": 255, "nthread": THREADS}
    return xgb.train(settings, matrix, rounds).inplace_predict


def fit_here(kind, folder, rounds):
    """After a small fit that loads the code. The fit in memory is not charged for reading."""
    for pattern in ("warm", "[0-9]*"):
        batches = functools.partial(read_batches, folder, pattern)
        if kind == "memory":
            fit = functools.partial(in_memory, *map(np.concatenate, zip(*batches(), strict=True)))
        else:
            fit = functools.partial({"paged": paged, "xgboost": xgboost}[kind], batches, folder)
        start = time.perf_counter()
        predict = fit(2 if pattern == "warm" else rounds)
        seconds = time.perf_counter() - start
    ((X, y),) = read_batches(folder, "test")
    print(json.dumps({"seconds": seconds, "loss": float(np.sqrt(np.mean((predict(X) - y) ** 2)))}))


def own_bytes(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    fields = dict(line.split(":", 1) for line in lines)
    return sum(1024 * int(fields.get(name, "0").split()[0]) for name in ("RssAnon", "RssShmem"))


def measure(kind, folder, rounds):
    command = [sys.executable, __file__, folder, "--rounds", str(rounds), "--fit", kind]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            peak = max(peak, own_bytes(process.pid))
            time.sleep(0.02)
        return json.loads(process.stdout.read().splitlines()[-1]) | {"gigabytes": peak / 1e9}


def compare(folder, rows, rounds, kinds):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write_batches(Path(scratch), rows)
        print(f"{rows:,} × {COLUMNS}, {rounds} rounds of depth {DEPTH}, {THREADS} threads")
        seconds = {}
        for kind in kinds:
            result = measure(kind, scratch, rounds)
            seconds[kind] = result["seconds"]
            line = "{seconds:7.1f} s   RMSE {loss:.4f}   own memory {gigabytes:.2f} GB"
            print(f"{kind:8}", line.format(**result), flush=True)
    if {"paged", "xgboost"} <= set(seconds):
        print(f"{seconds['xgboost'] / seconds['paged']:.2f} times XGBoost's speed (target 2)")
    if {"paged", "memory"} <= set(seconds):
        print(f"{seconds['paged'] / seconds['memory']:.2f} times our time in memory (target 1.5)")


if __name__ == "__main__":
    kinds = ["paged", "memory", "xgboost"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--fit", choices=kinds, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.fit:
        fit_here(given.fit, given.folder, given.rounds)
    else:
        compare(given.folder, given.rows, given.rounds, given.only)
