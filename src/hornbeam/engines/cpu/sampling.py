"""Divides each shard's rows into those drawn for a round and the rest."""

import numpy as np

from hornbeam.engines.cpu.rows import RowSet, stripes_of
from hornbeam.engines.odds import Bookmaker, Odds, draw_row, terms_of
from hornbeam.objectives.base import Target
from hornbeam.params import Params
from hornbeam.runtime.arrays import Floats, Floats3D, Integers
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.team import STRIPE, Team


class Draw(Struct):
    odds: Odds
    drawn: RowSet
    undrawn: RowSet
    gradients: Floats3D
    factors: Floats
    # Empty if the rows are the whole table.
    positions: Integers


@helper
def _set_factors(draw: Draw, start: int, factors: Floats) -> None:
    terms, positions = terms_of(draw.odds), draw.positions
    (n_outputs, n_rows, _) = draw.gradients.shape
    for index in range(len(factors)):
        set_item(factors, index, 0.0)
    for output in range(n_outputs * draw.odds.reweigh):
        gradients = part(draw.gradients, 2 * (output * n_rows + start), 2 * len(factors))
        for index in range(len(factors)):
            set_item(factors, index, item(factors, index) + abs(item(gradients, 2 * index)))
    if len(positions):
        for index in range(len(factors)):
            position = item(positions, start + index)
            set_item(factors, index, draw_row(terms, item(factors, index), position))
    else:
        for index in range(len(factors)):
            set_item(factors, index, draw_row(terms, item(factors, index), start + index))


@Task
def _draw(draw: Draw, worker: int) -> None:
    drawn, undrawn, rows = draw.drawn.ranges, draw.undrawn.ranges, draw.drawn.rows
    for shard in range(worker, len(drawn), draw.drawn.n_workers):
        left, right = drawn[shard, 0, 0], undrawn[shard, 0, 1] - 1
        first, stop, step = stripes_of(draw.drawn, shard)
        for start in range(first, stop, step):
            factors = part(draw.factors, start, min(STRIPE, stop - start))
            _set_factors(draw, start, factors)
            for index in range(len(factors)):
                set_item(rows, left, start + index)
                set_item(rows, right, start + index)
                kept = item(factors, index) > 0
                left, right = left + kept, right + kept - 1
        drawn[shard, 0, 1] = undrawn[shard, 0, 0] = left


class Sampler:
    def __init__(
        self, params: Params, target: Target, drawn: RowSet, gradients: Floats3D, team: Team
    ) -> None:
        self._team = team
        self._bookmaker = Bookmaker(
            params, target, lambda rows: abs(gradients.take(rows, axis=1)[..., 0]).sum(axis=0)
        )
        self.undrawn = drawn.replace(ranges=drawn.ranges.copy())
        self.undrawn.ranges[:, 0, 0] = drawn.ranges[:, 0, 1]  # none, until the first draw
        self.factors = np.ones(target.n_rows)
        self._state = Draw(
            odds=self._bookmaker.odds,
            drawn=drawn,
            undrawn=self.undrawn,
            gradients=gradients,
            factors=self.factors,
        )
        if target.positions is not None:
            self._state.positions = target.positions

    def draw(self, key: int) -> None:
        self._bookmaker.set_odds(key)
        self._team.run(_draw, self._state, alone=len(self.factors) < 4096)
