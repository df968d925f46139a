"""Draws a round's rows, and turns their gradients into the integers that histograms add."""

import numpy as np

from hornbeam.engines.cuda.blocks import claim_place, running_sums, widen
from hornbeam.engines.cuda.state import Counts2D
from hornbeam.engines.odds import Odds, draw_row, terms_of
from hornbeam.planner.state import Units
from hornbeam.planner.units import choose_scales
from hornbeam.rules.fixed_point import dither, to_integer
from hornbeam.runtime.arrays import Floats, Floats2D, Floats3D, Indices, Integers, Integers3D
from hornbeam.runtime.cuda import BLOCK, DeviceKernel, blocks_for, copy_to_device, cuda, to_host, xp
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.peers import Peers
from hornbeam.runtime.struct import Struct

_SPACE = 2 * BLOCK


class Draw(Struct):
    """The drawn ``rows`` end at ``ranges[0, 1]``, which must start at 0."""

    odds: Odds
    gradients: Floats3D
    # Empty if the rows are the whole table.
    positions: Integers
    factors: Floats
    rows: Indices
    ranges: Counts2D


@DeviceKernel
def draw_rows(state: Draw) -> None:
    tally = cuda.shared.array(4, np.int32)
    (n_outputs, n_rows, _), cursors = state.gradients.shape, part(state.ranges, 0, 2)
    for first in range(cuda.blockIdx.x * BLOCK, n_rows, cuda.gridsize(1)):
        row, factor = first + cuda.threadIdx.x, 0.0
        if row < n_rows:
            size = 0.0
            for output in range(n_outputs * state.odds.reweigh):
                size += abs(item(state.gradients, 2 * (output * n_rows + row)))
            position = item(state.positions, row) if len(state.positions) else row
            factor = draw_row(terms_of(state.odds), size, position)
            set_item(state.factors, row, factor)
        place = claim_place(tally, cursors, 1, 0, 0 if factor > 0 else -1)
        if factor > 0:
            set_item(state.rows, place, row)


class Gradients(Struct):
    """As on the CPU. ``totals`` and ``sums`` have shape (outputs, blocks, 2)."""

    floats: Floats3D
    integers: Integers3D
    factors: Floats
    curvatures: Floats
    positions: Integers
    key: int
    count_bits: int
    scales: Floats2D
    totals: Floats3D
    sums: Integers3D


@helper
def _adjusted(state: Gradients, output: int, row: int) -> tuple[float, float, bool]:
    word = 2 * (output * state.floats.shape[1] + row)
    factor = item(state.factors, row) if len(state.factors) else 1.0
    hessian = item(state.curvatures, row) if len(state.curvatures) else item(state.floats, word + 1)
    return item(state.floats, word) * factor, hessian * factor, factor > 0


@DeviceKernel
def _measure(state: Gradients) -> None:
    space, output = cuda.shared.array(_SPACE, np.float64), widen(cuda.blockIdx.y)
    gradients = hessians = 0.0
    for row in range(cuda.grid(1), state.floats.shape[1], cuda.gridsize(1)):
        gradient, hessian, _ = _adjusted(state, output, row)
        gradients, hessians = gradients + abs(gradient), hessians + abs(hessian)
    running_sums(space, gradients, hessians)
    if cuda.threadIdx.x < 2:
        state.totals[output, cuda.blockIdx.x, cuda.threadIdx.x] = space[
            _SPACE - 2 + cuda.threadIdx.x
        ]


@DeviceKernel
def _convert(state: Gradients) -> None:
    space, output = cuda.shared.array(_SPACE, np.int64), widen(cuda.blockIdx.y)
    n_rows, gradients, hessians = state.floats.shape[1], 0, 0
    for row in range(cuda.grid(1), n_rows, cuda.gridsize(1)):
        gradient, hessian, drawn = _adjusted(state, output, row)
        hessian *= state.scales[output, 1]
        if len(state.positions):
            hessian += dither(state.key, item(state.positions, row))
        whole = to_integer(gradient * state.scales[output, 0])
        packed = (to_integer(hessian) << state.count_bits) + drawn
        set_item(state.integers, 2 * (output * n_rows + row), whole)
        set_item(state.integers, 2 * (output * n_rows + row) + 1, packed)
        gradients, hessians = gradients + whole, hessians + packed
    running_sums(space, gradients, hessians)
    if cuda.threadIdx.x < 2:
        state.sums[output, cuda.blockIdx.x, cuda.threadIdx.x] = space[_SPACE - 2 + cuda.threadIdx.x]


def make_gradients(floats: Floats3D, integers: Integers3D, units: Units) -> Gradients:
    n_outputs, n_rows, _ = floats.shape
    shape = n_outputs, -(-blocks_for(n_rows) // n_outputs), 2
    return Gradients(
        floats=floats,
        integers=integers,
        count_bits=units.count_bits,
        scales=xp.empty((n_outputs, 2)),
        totals=xp.empty(shape),
        sums=xp.empty(shape, np.int64),
    )


def quantise(state: Gradients, units: Units, peers: Peers) -> None:
    """Set ``state.integers``, and the host's ``units`` to match."""
    grid = state.totals.shape[1::-1]
    _measure.launch(state, grid)
    with np.errstate(over="ignore"):
        units.totals[:] = to_host(state.totals).sum(axis=1)
        peers.add(units.totals)
        choose_scales(units)
    copy_to_device(state.scales, units.scales)
    _convert.launch(state, grid)
    units.sums[:] = to_host(state.sums).sum(axis=1)
    peers.add(units.sums)
