"""Turns a round's gradients into the integers that histograms add."""

from typing import Any

import numpy as np

from hornbeam.planner.state import Units
from hornbeam.planner.units import choose_scales
from hornbeam.rules.fixed_point import dither, to_integer
from hornbeam.runtime.arrays import Floats, Floats2D, Floats3D, Integers, Integers3D, aligned_zeros
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.struct import Struct
from hornbeam.runtime.team import STRIPE, Crew, run_job
from hornbeam.runtime.vectors import load, maximum, pair, spread, store

_STEP = 8  # words a vector: four rows
# On a cluster, the workers' totals are added between these stages.
MEASURE, CONVERT = 1, 2


class Gradients(Struct):
    """``integers`` may share the memory of ``floats``. Both have shape (outputs, rows, 2)."""

    floats: Floats3D
    integers: Integers3D
    # If not empty: each row's multiplier under sampling, 0 for a row that was not drawn.
    factors: Floats
    # If not empty: used in place of the hessians.
    curvatures: Floats
    # If not empty: hessians are rounded at random, keyed on these.
    positions: Integers
    key: int
    units: Units
    stages: int
    # Shifts the hessian's lanes above the count, and then counts a row.
    packing: Integers
    scales: Floats2D
    stripe_totals: Floats3D
    shard_sums: Integers3D
    crew: Crew
    alone: bool
    measure: int
    convert: int


def make_gradients(floats: Floats3D, integers: Integers3D, units: Units, crew: Crew) -> Gradients:
    n_outputs, n_rows, _ = floats.shape
    return Gradients(
        floats=floats,
        integers=integers,
        units=units,
        stages=MEASURE | CONVERT,
        packing=np.array([0, units.count_bits] * 4 + [0, 1] * 4),
        scales=np.zeros((n_outputs, _STEP)),
        stripe_totals=aligned_zeros((n_outputs, -(-n_rows // STRIPE), _STEP), np.float64),
        shard_sums=aligned_zeros((crew.size, n_outputs, _STEP), np.int64),
        crew=crew,
        alone=floats.size < 8192,
        measure=_measure.address,
        convert=_convert.address,
    )


@helper
def _adjusted(state: Gradients, floats: Floats, row: int) -> Any:
    hessian = item(state.curvatures, row) if len(state.curvatures) else item(floats, 2 * row + 1)
    return pair(item(floats, 2 * row), hessian) * (
        item(state.factors, row) if len(state.factors) else 1.0
    )


@helper
def _stripe(state: Gradients, start: int) -> tuple[int, int]:
    """Where a stripe's whole vectors of unadjusted rows stop, and where the stripe stops."""
    stop = min(start + STRIPE, state.floats.shape[1])
    is_adjusted = len(state.factors) + len(state.curvatures) + len(state.positions)
    return (start if is_adjusted else stop - (stop - start) % 4), stop


@Task
def _measure(state: Gradients, shard: int) -> None:
    n_outputs, n_rows, _ = state.floats.shape
    for output in range(n_outputs):
        floats = part(state.floats, 2 * output * n_rows, 2 * n_rows)
        for start in range(shard * STRIPE, n_rows, state.crew.size * STRIPE):
            middle, stop = _stripe(state, start)
            wide, narrow = spread(0.0, _STEP), spread(0.0, 2)
            for word in range(2 * start, 2 * middle, _STEP):
                rows = load(floats, word, _STEP)
                wide += maximum(0.0 - rows, rows)
            for row in range(middle, stop):
                one = _adjusted(state, floats, row)
                narrow += maximum(0.0 - one, one)
            place = (output * state.stripe_totals.shape[1] + start // STRIPE) * _STEP
            store(state.stripe_totals, place, wide)
            store(state.stripe_totals, place, load(state.stripe_totals, place, 2) + narrow)


@Task
def _convert(state: Gradients, shard: int) -> None:
    n_outputs, n_rows, _ = state.floats.shape
    shifts, ones = load(state.packing, 0, _STEP), load(state.packing, _STEP, _STEP)
    shift, one = load(state.packing, 0, 2), load(state.packing, _STEP, 2)
    for output in range(n_outputs):
        floats = part(state.floats, 2 * output * n_rows, 2 * n_rows)
        integers = part(state.integers, 2 * output * n_rows, 2 * n_rows)
        scales = load(state.scales, output * _STEP, _STEP)
        scale = load(state.scales, output * _STEP, 2)
        wide, narrow = spread(0, _STEP), spread(0, 2)
        for start in range(shard * STRIPE, n_rows, state.crew.size * STRIPE):
            middle, stop = _stripe(state, start)
            for word in range(2 * start, 2 * middle, _STEP):
                rows = (to_integer(load(floats, word, _STEP) * scales) << shifts) + ones
                store(integers, word, rows)
                wide += rows
            for row in range(middle, stop):
                drawn = item(state.factors, row) > 0 if len(state.factors) else True
                scaled = _adjusted(state, floats, row) * scale
                if len(state.positions):
                    scaled += pair(0.0, dither(state.key, item(state.positions, row)))
                single = (to_integer(scaled) << shift) + (one & -np.int64(drawn))
                store(integers, 2 * row, single)
                narrow += single
        place = (shard * n_outputs + output) * _STEP
        store(state.shard_sums, place, wide)
        store(state.shard_sums, place, load(state.shard_sums, place, 2) + narrow)


@helper
def _add_lanes(lanes: Any, out: Any, output: int, start: int, count: int) -> None:
    sums = load(out, 2 * output, 2)
    for word in range(start, start + count, 2):
        sums += load(lanes, word, 2)
    store(out, 2 * output, sums)


@Task
def quantise(state: Gradients, index: int) -> None:
    """Leads the team, so it is run alone."""
    units, (n_outputs, n_stripes, _) = state.units, state.stripe_totals.shape
    if state.stages & MEASURE:
        run_job(state.crew, state.measure, state.address, 0, state.alone)
        for output in range(n_outputs):
            store(units.totals, 2 * output, spread(0.0, 2))
            words = n_stripes * _STEP
            _add_lanes(state.stripe_totals, units.totals, output, output * words, words)
    if state.stages & CONVERT:
        choose_scales(units)
        for word in range(n_outputs * _STEP):
            set_item(state.scales, word, item(units.scales, word // _STEP * 2 + (word & 1)))
        run_job(state.crew, state.convert, state.address, 0, state.alone)
        for output in range(n_outputs):
            store(units.sums, 2 * output, spread(0, 2))
            for start in range(output * _STEP, state.shard_sums.size, n_outputs * _STEP):
                _add_lanes(state.shard_sums, units.sums, output, start, _STEP)
