"""Cox's risk sets and the concordance index, which sum over all the rows that last longer."""

from collections.abc import Callable

import numpy as np

from hornbeam.engines.cuda.launches import in_turn
from hornbeam.engines.cuda.running_sums import running_sums
from hornbeam.objectives.measures import Outlasting
from hornbeam.objectives.survival import RiskSets, cox_derivatives, relative_risk
from hornbeam.objectives.sweeps import put_derivatives
from hornbeam.runtime.arrays import starts_of
from hornbeam.runtime.cuda import DeviceKernel, cuda, to_device, to_host, xp
from hornbeam.runtime.memory import item, set_item


@DeviceKernel
def _fill_risks(sets: RiskSets) -> None:
    top = item(sets.top, 0)
    for row in range(cuda.grid(1), sets.risks.size, cuda.gridsize(1)):
        risk = relative_risk(item(sets.scores, row), top, item(sets.weights, row))
        set_item(sets.risks, row, risk)


@DeviceKernel
def _put_gradients(sets: RiskSets) -> None:
    for row in range(cuda.grid(1), sets.risks.size, cuda.gridsize(1)):
        hazard = item(sets.hazard, item(sets.moments, row))
        pair = cox_derivatives(item(sets.row_events, row), item(sets.risks, row), hazard)
        put_derivatives(sets.gradients, row, pair, 1.0)


def bind_risks(sets: RiskSets) -> Callable[[], None]:
    return in_turn([(_fill_risks, sets, sets.risks.size)])


def bind_risk_sums(sets: RiskSets) -> Callable[[], None]:
    moments = to_host(sets.moments)
    latest_first = to_device(moments.argsort(kind="stable")[::-1])
    last_at_risk = to_device(len(moments) - 1 - starts_of(np.bincount(moments))[:-1])

    def sum_risks() -> None:
        sets.at_risk[:] = running_sums(sets.risks[latest_first])[last_at_risk]
        sets.hazard[:] = running_sums(sets.events / sets.at_risk)

    return sum_risks


def bind_cox_gradients(sets: RiskSets) -> Callable[[], None]:
    return in_turn([(_put_gradients, sets, sets.risks.size)])


def bind_concordant_weight(pairs: Outlasting) -> Callable[[], None]:
    """The rows that one outlasts make up a block for each binary digit of their number.

    With the blocks of one size sorted by rank, every row looks itself up in its block at once.
    """
    n_rows, places = pairs.rows.size, xp.arange(pairs.rows.size)
    ended_weights, weights = pairs.weights[pairs.ended], pairs.weights[pairs.rows]

    def count() -> None:
        ended_ranks, ranks = pairs.ranks[pairs.ended], pairs.ranks[pairs.rows]
        twice_below, sums = xp.zeros(n_rows), xp.zeros(n_rows + 1)
        for digit in range(n_rows.bit_length()):
            keys = (places >> digit) * n_rows + ended_ranks
            order = keys.argsort()
            keys, sums[1:] = keys[order], running_sums(ended_weights[order])
            blocks, has_digit = (pairs.n_ended >> digit) & -2, (pairs.n_ended >> digit) & 1
            for side in ("left", "right"):
                ends = xp.searchsorted(keys, blocks * n_rows + ranks, side)
                twice_below += has_digit * (sums[ends] - sums[blocks << digit])
        pairs.concordant[:] = (twice_below * weights).sum() / 2

    return count
