"""The time and memory of whole `hornbeam` processes. matrix.py sets `train` beside the peers.

    python benchmarks/command_line.py FOLDER [--only train predict help]

The files are made in FOLDER and reused; they take 1.7 GB. Memory needs Linux.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

ROWS, COPIES = 1_000_000, 10
HORNBEAM = [sys.executable, "-m", "hornbeam"]
# In a process of its own, since a child's peak memory starts at its parent's.
MAKE = """
import sys, numpy as np, pandas as pd, tables
for path, rows, seed in zip(sys.argv[1:], ({rows}, 50_000), (0, 1)):
    table, random = tables.friedman(rows, 17, seed, ["binary"]), np.random.default_rng(seed + 2)
    frame = pd.DataFrame(table.X.astype(float).round(5)).add_prefix("x")
    frame["x4"] = frame.x4.mask(random.random(rows) < 0.1)
    frame["count"] = random.poisson(3, rows)
    frame["region"] = random.choice([f"region {{at}}" for at in range(40)], rows)
    frame["product"] = random.choice(["card", "loan", "mortgage"], rows)
    frame.assign(bad=table.y).to_csv(path, index_label="id")
"""


def run(*command):
    """Seconds, and peak memory in megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=Path(__file__).parent)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def fit(folder, name):
    flags = "--target", "bad", "--ignore", "id", "--n-estimators", "100"
    return run(*HORNBEAM, "train", folder / name, *flags, "--output", folder / "model.hbm")


def prepare(folder):
    """Makes the files, and compiles the kernels."""
    if not (folder / "long.csv").exists():
        make = MAKE.format(rows=ROWS)
        run(sys.executable, "-c", make, folder / "train.csv", folder / "test.csv")
        with (folder / "long.csv").open("wb") as long:
            for copy in range(COPIES):
                with (folder / "train.csv").open("rb") as lines:
                    header = next(lines)
                    long.write(b"" if copy else header)
                    long.writelines(lines)
    fit(folder, "test.csv")
    score(folder, "test.csv", "scores.csv")


def score(folder, name, output):
    files = folder / "model.hbm", folder / name, "--output", folder / output
    return run(*HORNBEAM, "predict", *files, "--id", "id")


def train(folder, repeats):
    seconds, peak = min(fit(folder, "train.csv") for _ in range(repeats))
    print(f"train, {ROWS:,} rows: {seconds:.1f} s, {peak:.0f} MB")


def predict(folder, repeats):
    seconds, peak = max(score(folder, "long.csv", "scores.csv") for _ in range(repeats))
    print(f"predict, {ROWS * COPIES:,} rows: {seconds:.1f} s, {peak:.0f} MB (target 1,000 MB)")


def show_help(folder, repeats):
    print(f"--help: {min(run(*HORNBEAM, '--help')[0] for _ in range(repeats)):.2f} s")


if __name__ == "__main__":
    parts = {"train": train, "predict": predict, "help": show_help}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    prepare(arguments.folder.resolve())
    for name in arguments.only:
        parts[name](arguments.folder.resolve(), arguments.repeats)
