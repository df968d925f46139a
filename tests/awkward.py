"""What the tests of awkward tables and targets share."""

import numpy as np
import pytest
from tables import FRAMES, numbers

import hornbeam as hb

X, y = numbers()
each_frame = pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
each_table = pytest.mark.parametrize(
    "make",
    [*FRAMES.values(), lambda columns: np.column_stack(list(columns.values()))],
    ids=[*FRAMES, "numpy"],
)
# Rows take turns through three values and a gap, whose targets are in no order.
STEPS = np.tile([5.0, -2.0, 9.0, 1.0], 50)


def predictions(X_fit, y_fit, sample_weight=None, X_new=None, **params):
    fitted = hb.Regressor(n_estimators=15, **params).fit(X_fit, y_fit, sample_weight)
    return fitted.predict(X_fit if X_new is None else X_new)
