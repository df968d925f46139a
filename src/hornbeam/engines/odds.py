"""Each row's chance of being drawn in a round: even, by GOSS, or for minimal variance."""

from collections.abc import Callable

import numpy as np

from hornbeam.objectives.base import Target
from hornbeam.params import Params
from hornbeam.rules.elementary import uniform
from hornbeam.runtime.arrays import Floats, Integers
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.vectors import bits_of, float_from_bits, minimum, where

# Thresholds are estimated from this many rows. A quantile needs more than a mean does.
_PROBE_ROWS = {"goss": 4096, "mvs": 1024}
# Under minimal-variance sampling a row counts as if its gradient were at least this share of the
# mean, which bounds the weights and keeps the hessians well estimated.
_FLOOR = 0.25

# A key, a threshold, a chance, a slope, a floor, and whether to reweigh.
Terms = tuple[int, float, float, float, float, bool]


class Odds(Struct):
    """A row with importance of ``threshold`` or more is kept. Below it, the chance is ``chance``
    plus ``slope`` times the importance.
    """

    key: int
    threshold: float
    chance: float
    slope: float
    floor: float
    reweigh: bool


@helper
def terms_of(odds: Odds) -> Terms:
    """Read once, so that a loop over rows keeps them in registers."""
    return odds.key, odds.threshold, odds.chance, odds.slope, odds.floor, odds.reweigh


@helper
def _tie_breaker(random: float) -> float:
    """Near 1, from a random number's later digits. A classifier's first round is all ties."""
    later = float_from_bits(((bits_of(random + 1.0) & (2**40 - 1)) << 12) | (1023 << 52)) - 1.0
    return 1.0 + 1e-9 * later


@helper
def draw_row(terms: Terms, size: float, position: int) -> float:
    """The multiplier of a row with gradients of this size: 0 if it is not drawn."""
    key, threshold, base, slope, floor, reweigh = terms
    random = uniform(key, position)
    importance = (size + floor) * _tie_breaker(random)
    chance = where(importance >= threshold, 1.0, minimum(base + slope * importance, 1.0))
    return where(random < chance, 1.0 / chance if reweigh else 1.0, 0.0)


@kernel
def _choose_probes(key: int, n_rows: int, rows: Integers, tie_breakers: Floats) -> None:
    step, jitter = n_rows / len(rows), len(rows) < n_rows
    for index in range(len(rows)):
        rows[index] = min(int((index + uniform(~key, index) * jitter) * step), n_rows - 1)
        tie_breakers[index] = _tie_breaker(uniform(key, rows[index]))


def minimal_variance_threshold(importances: Floats, share: float) -> float:
    """The t for which ``min(1, importance / t)`` has the mean ``share``."""
    ascending = np.sort(importances)
    uncapped = np.arange(1, len(ascending) + 1) - (1 - share) * len(ascending)
    return float((np.cumsum(ascending)[uncapped > 0] / uncapped[uncapped > 0]).min())


def is_sampled(params: Params) -> bool:
    return params.sampling == "goss" or params.subsample < 1


class Bookmaker:
    """Sets `odds` for each round. ``sizes`` gives some rows' absolute gradients, over outputs."""

    def __init__(self, params: Params, target: Target, sizes: Callable[[Integers], Floats]) -> None:
        self._params, self._target, self._sizes = params, target, sizes
        reweigh = params.sampling != "uniform"
        self.odds = Odds(threshold=np.inf, chance=params.subsample, reweigh=reweigh)

    def _probe(self, key: int) -> Floats:
        target = self._target
        count = min(target.total_rows, _PROBE_ROWS[self._params.sampling])
        rows, tie_breakers = np.empty(count, np.int64), np.empty(count)
        _choose_probes(key, target.total_rows, rows, tie_breakers)
        if target.positions is None:
            return self._sizes(rows) * tie_breakers
        own = np.minimum(target.positions.searchsorted(rows), target.n_rows - 1)
        importances = np.where(target.positions[own] == rows, self._sizes(own) * tie_breakers, 0)
        target.peers.add(importances)
        return importances

    def set_odds(self, key: int) -> None:
        params, odds = self._params, self.odds
        odds.key = key
        if params.sampling == "goss":
            probed = self._probe(key)
            cut = min(len(probed) - 1, round((1 - params.top_rate) * len(probed)))
            probed.partition(cut)
            odds.threshold = max(probed[cut], np.finfo(float).tiny)
            odds.chance = params.other_rate / (1 - params.top_rate)
        elif params.sampling == "mvs":
            probed = self._probe(key)
            odds.floor = _FLOOR * probed.mean()
            odds.threshold = minimal_variance_threshold(probed + odds.floor, params.subsample)
            odds.chance, odds.slope = 0.0, 1 / odds.threshold if odds.threshold > 0 else 0.0
