"""The three kinds of case, each of which gives its entrants by name.

An entrant does the work, and returns the seconds taken and a function that gives the test loss.
Hornbeam is the one called `OURS`, and the first of the others sets the reference loss.
"""

import contextlib
import functools
import importlib
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import libraries

OURS, BONSAI = "Hornbeam", "Bonsai"
PEER_PROGRAM = """
import pickle, sys, pandas, tables
from pathlib import Path
folder = Path(sys.argv[1])
library, task = pickle.loads((folder / "job").read_bytes())
X = pandas.read_csv(folder / "train.csv", engine="pyarrow")
y = X.pop("target").to_numpy()
library.fit(tables.Table(X, y, task))
(folder / "model").write_bytes(pickle.dumps(library))
"""


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def able(kinds, settings, table):
    """The libraries that can do this work, by name."""
    found = {}
    for kind in kinds:
        with contextlib.suppress(libraries.UnableError):
            found[kind.__name__] = kind(settings, table)
    return found


@dataclass
class Fit:
    """From a table in memory to a model. If ``watches``, each round also scores the test rows."""

    table: str
    label: str = ""
    settings: dict = field(default_factory=dict)
    watches: bool = False
    interface: type = libraries.Hornbeam

    def entrants(self, train, test, threads, scratch):
        settings = libraries.complete(train, **{"n_jobs": threads} | self.settings)
        everyone = {OURS: self.interface(settings, train)}
        everyone |= able([*libraries.PEERS, libraries.Bonsai], settings, train)

        def run(library):
            seconds, _ = timed(library.fit, train, test if self.watches else None)
            return seconds, lambda: test.loss(library.predict(test), settings)

        return {name: functools.partial(run, library) for name, library in everyone.items()}

    def warm_up(self, train, test, threads, scratch):
        settings = {"n_jobs": threads} | self.settings | {"n_estimators": 2}
        library = self.interface(libraries.complete(train, **settings), train)
        library.fit(train, test if self.watches else None)


@dataclass
class Script:
    """A whole script, on a peer and on the drop-in module of the same name."""

    table: str
    script: Callable

    @property
    def label(self):
        return "drop-in " + self.script.__name__.replace("_", " ")

    def entrants(self, train, test, threads, scratch):
        peer = libraries.XGBoost if "xgboost" in self.label else libraries.LightGBM
        module = peer.__name__.lower()

        def run(name):
            seconds, loss = timed(self.script, importlib.import_module(name), train, test, threads)
            return seconds, lambda: float(loss)

        modules = {OURS: f"hornbeam.compat.{module}", peer.__name__: module}
        return {name: functools.partial(run, each) for name, each in modules.items()}

    def warm_up(self, train, test, threads, scratch):
        self.entrants(train.take(slice(2000)), test, threads, scratch)[OURS]()


@dataclass
class Command:
    """A whole process, from a CSV file to a saved model. The peers read the file with pandas."""

    table: str
    label = "command line"

    def entrants(self, train, test, threads, scratch):
        import pyarrow.csv

        import hornbeam

        rows = pyarrow.Table.from_pandas(train.X.assign(target=train.y), preserve_index=False)
        pyarrow.csv.write_csv(rows, scratch / "train.csv")
        settings = libraries.complete(train, n_jobs=threads)
        python = functools.partial(timed, subprocess.run, cwd=Path(__file__).parent, check=True)

        def ours():
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
            flags += ["--target=target", f"--output={scratch / 'model.hbm'}"]
            command = [sys.executable, "-m", "hornbeam", "train", scratch / "train.csv", *flags]
            seconds, _ = python(command, capture_output=True)
            return seconds, lambda: test.loss(hornbeam.load(scratch / "model.hbm").predict(test.X))

        def theirs(library):
            (scratch / "job").write_bytes(pickle.dumps((library, train.task)))
            seconds, _ = python([sys.executable, "-c", PEER_PROGRAM, scratch])
            fitted = pickle.loads((scratch / "model").read_bytes())
            return seconds, lambda: test.loss(fitted.predict(test))

        peers = able(libraries.PEERS, settings, train)
        return {OURS: ours} | {name: functools.partial(theirs, peers[name]) for name in peers}

    def warm_up(self, train, test, threads, scratch):
        self.entrants(train.take(slice(20_000)), test, threads, scratch)[OURS]()
