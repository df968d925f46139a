"""From margins of shape (rows, outputs) to predictions, on the host or on a GPU."""

from collections.abc import Callable

import numpy as np

from hornbeam.runtime.arrays import Array


@np.errstate(over="ignore")
def _logistic(margins: Array) -> Array:
    return 1 / (1 + np.exp(-margins))


def _softmax(margins: Array) -> Array:
    # NumPy is several times slower to reduce along a short axis if that axis is contiguous.
    by_class = margins.astype(margins.dtype, order="F", copy=False)
    odds = margins - by_class.max(axis=-1, keepdims=True)
    np.exp(odds, out=odds)
    return odds / odds.sum(axis=-1, keepdims=True)


INVERSE_LINKS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda margins: margins,
    "logit": _logistic,
    "softmax": _softmax,
    "log": np.exp,
    "log1p": np.expm1,
    # Sorting a row's quantiles never raises their pinball loss, and they cannot cross.
    "sorted": lambda margins: np.sort(margins, axis=-1),
}
