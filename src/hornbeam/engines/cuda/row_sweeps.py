"""Gradients and sums of losses with a thread for each row: the twins of the tasks on `Rows`."""

import functools
from collections.abc import Callable

import numpy as np

from hornbeam.objectives.softmax import share_of
from hornbeam.objectives.survival import lifetime_of
from hornbeam.objectives.sweeps import LANES, Rows, Rule, put_derivatives
from hornbeam.rules.elementary import exp, log
from hornbeam.rules.losses import huber_derivatives, softmax_derivatives
from hornbeam.runtime.cuda import BLOCK, DeviceKernel, cuda
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.team import STRIPE
from hornbeam.runtime.vectors import minimum


@helper
def _read(rows: Rows, output: int, row: int) -> tuple[float, float]:
    """A row's target and margin."""
    n_columns, n_rows = rows.values.shape
    y = item(rows.values, minimum(output, n_columns - 1) * n_rows + row)
    return y, item(rows.scores, output * n_rows + row)


@helper
def _weight(rows: Rows, row: int) -> float:
    return item(rows.weights, row) if rows.is_weighted else 1.0


@functools.cache
def gradients_by(derivatives: Rule) -> DeviceKernel:
    def fill_gradients(rows: Rows) -> None:
        n_outputs, n_rows = rows.scores.shape
        for row in range(cuda.grid(1), n_rows, cuda.gridsize(1)):
            weight = _weight(rows, row)
            for output in range(n_outputs):
                y, margin = _read(rows, output, row)
                pair = derivatives(y, margin, item(rows.settings, output))
                put_derivatives(rows.gradients, output * n_rows + row, pair, weight)

    return DeviceKernel(fill_gradients)


def _summing(term_of: Callable[[Rows, int], float]) -> DeviceKernel:
    """A block takes a stripe at a time, and adds up its rows' terms in the CPU's order."""

    def sum_terms(rows: Rows) -> None:
        terms = cuda.shared.array(STRIPE, np.float64)
        n_rows = rows.scores.shape[1]
        for start in range(cuda.blockIdx.x * STRIPE, n_rows, cuda.gridDim.x * STRIPE):
            count = minimum(STRIPE, n_rows - start)
            for place in range(cuda.threadIdx.x, count, BLOCK):
                set_item(terms, place, term_of(rows, start + place))
            cuda.syncthreads()
            for lane in range(cuda.threadIdx.x, LANES, BLOCK):
                total = 0.0
                for place in range(lane, count, LANES):
                    total += item(terms, place)
                set_item(rows.totals, start // STRIPE * LANES + lane, total)
            cuda.syncthreads()

    return DeviceKernel(sum_terms)


@functools.cache
def sum_of(loss: Rule) -> DeviceKernel:
    @helper
    def term_of(rows: Rows, row: int) -> float:
        total, weight = 0.0, _weight(rows, row)
        for output in range(rows.scores.shape[0]):
            y, margin = _read(rows, output, row)
            term = loss(y, margin, item(rows.settings, output)) * weight
            total += (term + rows.rounder) - rows.rounder
        return total

    return _summing(term_of)


@DeviceKernel
def fill_huber_gradients(rows: Rows) -> None:
    n_outputs, n_rows = rows.scores.shape
    delta = item(rows.settings, n_outputs)
    for output in range(n_outputs):
        stride = item(rows.settings, output)
        for row in range(cuda.grid(1), n_rows, cuda.gridsize(1)):
            y, margin = _read(rows, output, row)
            pair = huber_derivatives(y, margin, delta, stride)
            put_derivatives(rows.gradients, output * n_rows + row, pair, _weight(rows, row))


@DeviceKernel
def fill_lifetime_gradients(rows: Rows) -> None:
    for row in range(cuda.grid(1), rows.scores.size, cuda.gridsize(1)):
        _, gradient, hessian = lifetime_of(rows, row)
        put_derivatives(rows.gradients, row, (gradient, hessian), _weight(rows, row))


@_summing
@helper
def sum_lifetime_losses(rows: Rows, row: int) -> float:
    return lifetime_of(rows, row)[0] * _weight(rows, row)


@helper
def _read_class(rows: Rows, output: int, row: int) -> tuple[float, float]:
    """A class's share of a row's truth, and its margin."""
    y, margin = _read(rows, output, row)
    return share_of(y, output, rows.values.shape[0] > 1), margin


@helper
def _likeliest(rows: Rows, row: int) -> tuple[float, float]:
    """The share and margin of the first class with the top margin."""
    top_share, top = _read_class(rows, 0, row)
    for output in range(1, rows.scores.shape[0]):
        share, margin = _read_class(rows, output, row)
        if margin > top:
            top_share, top = share, margin
    return top_share, top


@DeviceKernel
def fill_softmax_gradients(rows: Rows) -> None:
    """Each class's odds wait in the place of its gradient, which saves taking ``exp`` twice."""
    n_classes, n_rows = rows.scores.shape
    gradients = rows.gradients
    for row in range(cuda.grid(1), n_rows, cuda.gridsize(1)):
        top, total, weight = _likeliest(rows, row)[1], 0.0, _weight(rows, row)
        for output in range(n_classes):
            at = output * n_rows + row
            odds = exp(item(rows.scores, at) - top)
            set_item(gradients, 2 * at, odds)
            total += odds
        for output in range(n_classes):
            share, at = _read_class(rows, output, row)[0], output * n_rows + row
            pair = softmax_derivatives(share, item(gradients, 2 * at) / total, n_classes)
            put_derivatives(gradients, at, pair, weight)


@_summing
@helper
def sum_log_loss(rows: Rows, row: int) -> float:
    top, behind, total = _likeliest(rows, row)[1], 0.0, 0.0
    for output in range(rows.scores.shape[0]):
        share, margin = _read_class(rows, output, row)
        behind += share * (top - margin)
        total += exp(margin - top)
    return (behind + log(total)) * _weight(rows, row)


@_summing
@helper
def sum_errors(rows: Rows, row: int) -> float:
    return (1 - _likeliest(rows, row)[0]) * _weight(rows, row)
