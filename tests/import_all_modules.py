"""Imports every module of the package and runs a default fit. `make test-python312` calls it."""

import importlib
import pkgutil
import sys

import numpy as np

import hornbeam as hb

names = [module.name for module in pkgutil.walk_packages(hb.__path__, "hornbeam.")]
for name in names:
    if not name.endswith("__main__"):
        importlib.import_module(name)
X = np.random.default_rng(0).normal(size=(300, 3))
assert hb.Regressor().fit(X, X[:, 0]).score(X, X[:, 0]) > 0.9
print(f"imported {len(names)} modules under Python {sys.version.split()[0]}")
