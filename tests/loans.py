"""The example's made-up bureau file, and a model of it."""

import functools
import runpy
from pathlib import Path

import hornbeam as hb
from hornbeam import credit

EXAMPLES = Path(__file__).parents[1] / "examples"
_BUREAU = runpy.run_path(str(EXAMPLES / "bureau.py"))
make_loans, DIRECTIONS = _BUREAU["make_loans"], _BUREAU["DIRECTIONS"]
CODES = credit.read_special_values(_BUREAU["MAPPING"])


def fit_loans(X, y, offset=None, **settings):
    defaults = {
        "objective": "logistic",
        "n_estimators": 40,
        "max_leaves": 8,
        "special_values": CODES,
        "monotone_constraints": DIRECTIONS,
        "n_jobs": 1,
    }
    return hb.train(hb.Dataset(X, y, offset=offset), **defaults | settings)


@functools.cache
def small_model():
    return fit_loans(*make_loans(4000)[:2])
