"""Start-up time, peak memory, and how time changes with rows, threads and other processes.

    python benchmarks/resources.py [--only startup memory growth threads crowding]

Each figure of start-up and memory comes from a new process. Memory needs Linux.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import tables
from contests import timed
from libraries import Hornbeam, LightGBM, complete

FIRST_FIT = """
import numpy as np, pandas as pd, hornbeam as hb
random = np.random.default_rng(0)
X = pd.DataFrame(random.random((2000, 8))).assign(level=random.choice([*"abcdefgh"], 2000))
hb.Classifier().fit(X, X[0] + random.random(2000) > 1).predict_proba(X)
"""
PEAK = """
import libraries, tables
from pathlib import Path
def megabytes(field):
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) / 1024
table = tables.friedman(5_000_000, 50, 0)
model = libraries.{library}(libraries.complete(table, n_estimators=10, n_jobs=2), table)
model.fit(table.take(slice(5000)))
Path("/proc/self/clear_refs").write_text("5")
before = megabytes("VmRSS:")
model.fit(table)
print(round(megabytes("VmHWM:") - before))
"""
# Says when it is ready, and waits for a line, so that several processes fit at the same time.
ON_CUE = """
import resources, tables
table = tables.friedman(100_000, 30, 0)
resources.seconds(resources.{library}, table, n_estimators=2, n_jobs={threads})
print(flush=True)
input()
print(resources.seconds(resources.{library}, table, n_jobs={threads}))
"""
CORES = joblib.cpu_count()
LIBRARIES = Hornbeam, LightGBM
PATIENCE = 20  # seconds


def run(program, **environment):
    start = time.perf_counter()
    finished = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        check=True,
        capture_output=True,
        text=True,
    )
    return time.perf_counter() - start, finished.stdout.strip()


def startup():
    with tempfile.TemporaryDirectory() as cache:
        first, *later = (run(FIRST_FIT, NUMBA_CACHE_DIR=cache)[0] for _ in range(4))
    print(
        f"Import, default fit and predict on 2,000 rows: {first:.1f} s the first time (target 20),"
    )
    print(f"and {min(later):.2f} s after that (target 2).")


def memory():
    ours, theirs = (run(PEAK.format(library=name))[1] for name in ("Hornbeam", "LightGBM"))
    print(f"Peak memory above the input at 5,000,000 × 50: {ours} MB; LightGBM {theirs} MB.")


def seconds(library, table, **settings):
    return timed(library(complete(table, **settings), table).fit, table)[0]


def growth():
    taken = {}
    for rows in (50_000, 50_000, 500_000, 5_000_000):
        taken[rows] = seconds(Hornbeam, tables.friedman(rows, 50, 0), n_estimators=50, n_jobs=2)
    print("50 rounds on 50 columns (target: at most 12 times as long for 10 times the rows):")
    print(", ".join(f"{rows:,} rows {each:.3g} s" for rows, each in taken.items()))


def threads():
    counts = sorted({CORES, *(2**power for power in range(CORES.bit_length()))})
    print(f"| Speed-up over one thread | Library | {' | '.join(map(str, counts[1:]))} |")
    print("|---" * (len(counts) + 1) + "|")
    for name in ("10000x20", "100000x30-binary-mixed", "5000x300", "500000x20"):
        table, _ = tables.split(Path(), name, 0)
        turns = [
            [[seconds(library, table, n_jobs=n) for n in counts] for library in LIBRARIES]
            for _ in range(2)
        ]
        for library, (alone, *others) in zip(LIBRARIES, np.min(turns, axis=0), strict=True):
            cells = " | ".join(f"{alone / each:.2f}" for each in others)
            print(f"| {name} | {library.__name__} | {cells} |", flush=True)


def slowest_of(library, processes, threads):
    """Seconds for fits that start together, or infinity past `PATIENCE`."""
    command = [sys.executable, "-c", ON_CUE.format(library=library.__name__, threads=threads)]
    options = {"cwd": Path(__file__).parent, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        running = [
            stack.enter_context(subprocess.Popen(command, **options)) for _ in range(processes)
        ]
        for process in running:
            stack.callback(process.kill)
            process.stdout.readline()
        for process in running:
            os.write(process.stdin.fileno(), b"\n")
        try:
            return max(float(process.communicate(timeout=PATIENCE)[0]) for process in running)
        except subprocess.TimeoutExpired:
            return np.inf


def crowding():
    print(f"| Seconds a fit on {CORES} cores | Hornbeam | LightGBM |\n|---|---|---|")
    for processes, threads in (1, CORES), (1, 4 * CORES), (4, CORES):
        each = (slowest_of(library, processes, threads) / processes for library in LIBRARIES)
        print(
            "| {} at once, with {} threads each | {:.2f} | {:.2f} |".format(
                processes, threads, *each
            )
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (startup, memory, growth, threads, crowding)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for name in parser.parse_args().only:
        parts[name]()
