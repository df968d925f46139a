"""Data for running one script on a peer and on its drop-in module, and comparing the results."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

N_ROWS = 3000
TRAIN, VALID = slice(0, N_ROWS // 2), slice(N_ROWS // 2, None)
QUERIES = [15] * (N_ROWS // 2 // 15)

_random = np.random.default_rng(0)
# With this few distinct values every library bins alike, so that the same settings give the same
# trees, and a convention that we missed cannot hide in noise.
X = _random.integers(1, 41, (N_ROWS, 5)) / 40
_signal = np.sin(3 * X[:, 0] * X[:, 1]) + 2 * (X[:, 2] - 0.5) ** 2 + X[:, 3]
y = 5 + 5 * _signal + _random.normal(size=N_ROWS)
weights = _random.uniform(0.1, 1, N_ROWS)
TARGETS = {
    "number": y,
    "pair": np.column_stack([y, 3 * X[:, 4] - y]),
    "binary": (y > 12).astype(int),
    "class": np.digitize(y, np.quantile(y, [0.2, 0.5, 0.7])),
    "count": _random.poisson(np.exp(_signal - 1)),
    "amount": _random.gamma(3, np.exp(_signal)),
    "censored": y * _random.choice([1, 1, -1], N_ROWS),
}

frame = pd.DataFrame(X, columns=["a", "b", "c", "d", "e"])
frame["town"] = pd.Categorical(_random.choice(list("stuvwxyz"), N_ROWS))
frame["code"] = _random.choice([3, 7, 20], N_ROWS)
frame_y = y + frame["town"].cat.codes.to_numpy() % 3 + (frame["code"].to_numpy() == 7)
frame.loc[::11, ["a", "town"]] = np.nan


def assert_alike(ours, theirs, tolerance=1e-3):
    """The same keys in the same order, the same shapes and types, and close values."""
    if isinstance(theirs, pd.DataFrame):
        assert_alike(ours.to_dict("list"), theirs.to_dict("list"), tolerance)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        for key in theirs:
            try:
                assert_alike(ours[key], theirs[key], tolerance)
            except AssertionError as error:
                raise AssertionError(f"in {key!r}: {error}") from None
    elif np.asarray(theirs).dtype.kind == "f":
        assert np.shape(ours) == np.shape(theirs)
        assert not isinstance(theirs, np.ndarray) or ours.dtype == theirs.dtype
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(initial=0))
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def layout(array):
    return [array.dtype.name, *map(str, array.shape)]


def bars(axes):
    return {
        "names": [label.get_text() for label in axes.get_yticklabels()],
        "lengths": [float(bar.get_width()) for bar in axes.patches],
        "titles": [axes.get_title(), axes.get_xlabel(), axes.get_ylabel()],
    }


def assert_documented(names):
    guide = (Path(__file__).parents[1] / "docs" / "migrating.md").read_text(encoding="utf-8")
    assert [name for name in names if f"`{name}`" not in guide] == []
