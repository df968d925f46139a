"""Ranks bins that have no order of their own: categories, NaN and special values.

The best way to cut such bins in two is a cut in their order by leaf value (Fisher, 1958).
A key is that value with the bin in its lowest bits, so keys are distinct and carry their bins.
"""

from typing import Any

import numpy as np

from hornbeam.engines.board import Search, searched_histogram
from hornbeam.rules.fixed_point import hessian_of, to_float
from hornbeam.rules.gain import TIE_BITS, tie_bits
from hornbeam.runtime.arrays import Indices, Integers
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, set_item
from hornbeam.runtime.vectors import bits_of, float_from_bits, where

_PIVOTS = 12
_FEW_MORE = 16


@helper
def _sums_at(sums: Integers, word: int, count_bits: int) -> tuple[float, float]:
    return to_float(item(sums, word)), hessian_of(item(sums, word + 1), count_bits)


@helper
def _pool(desk: Search, start: int, stride: int, first: int, stop: int, output: int) -> None:
    """Add up the nodes that share a split, less each one's mean: their leaves will absorb it."""
    plan, pooled, count_bits = desk.shared.plan, desk.pooled, desk.shared.plan.scaled.count_bits
    for word in range(2 * first, 2 * stop):
        set_item(pooled, word, 0.0)
    for search in range(desk.first_search, desk.stop_search):
        cell = 2 * (item(plan.searched, search) * plan.sums.shape[1] + output)
        gradient, hessian = _sums_at(plan.sums, cell, count_bits)
        histogram, mean = searched_histogram(desk, search), gradient / max(hessian, 1.0)
        for bin_ in range(first, stop):
            gradient, hessian = _sums_at(histogram, start + bin_ * stride, count_bits)
            set_item(pooled, 2 * bin_, item(pooled, 2 * bin_) + (gradient - mean * hessian))
            set_item(pooled, 2 * bin_ + 1, item(pooled, 2 * bin_ + 1) + hessian)


@helper
def collect_keys(
    desk: Search, place: Any, first: int, stop: int, output: int, smoothing: float, least: float
) -> int:
    """Put in ``desk.keys`` the bins ``first:stop`` whose hessian is at least ``least``."""
    plan, pooled, order = desk.shared.plan, desk.pooled, desk.order
    count_bits, stride = plan.scaled.count_bits, place.stride
    start, count = output * desk.shared.layout.size + place.start, 0
    histogram = searched_histogram(desk, desk.first_search)
    is_alone = desk.stop_search - desk.first_search == 1
    if is_alone:
        enough = int(min(least, 2.0**62))
        enough += enough < least
        for bin_ in range(first, stop):
            set_item(order, count, bin_)
            count += item(histogram, start + bin_ * stride + 1) >> count_bits >= enough
    else:
        _pool(desk, start, stride, first, stop, output)
        for bin_ in range(first, stop):
            set_item(order, count, bin_)
            count += item(pooled, 2 * bin_ + 1) >= least
    for entry in range(count):
        kept = np.int64(item(order, entry))
        gradient, hessian = (
            _sums_at(histogram, start + kept * stride, count_bits)
            if is_alone
            else (item(pooled, 2 * kept), item(pooled, 2 * kept + 1))
        )
        set_item(
            desk.keys, entry, float_from_bits(tie_bits(gradient / (hessian + smoothing)) | kept)
        )
    return count


@helper
def is_occupied(desk: Search, word: int) -> bool:
    occupied = False
    for search in range(desk.first_search, desk.stop_search):
        occupied |= item(searched_histogram(desk, search), word + 1) != 0
    return occupied


@helper
def rank_lowest(desk: Search, count: int, sign: float, most: int, out: Indices) -> None:
    """The bins of the ``most`` lowest of ``count`` keys times ``sign``, in order.

    ``out`` needs one more place, for the rest.
    Comparisons of keys are coin tosses, so nothing here branches on one: pivots narrow the keys
    down, and each survivor's rank is counted.
    """
    keys, spare = desk.pooled, desk.gains
    for entry in range(count):
        set_item(keys, entry, sign * item(desk.keys, entry))
    too_low = -np.inf
    for attempt in range(_PIVOTS):
        if count <= most + _FEW_MORE:
            break
        pivot, kept = np.inf, 0
        for entry in range(attempt % 2, count, max(2, 3 * most // 2)):
            pivot = min(pivot, where(item(keys, entry) > too_low, item(keys, entry), np.inf))
        for entry in range(count):
            set_item(spare, kept, item(keys, entry))
            kept += item(keys, entry) < pivot
        if kept >= most:
            keys, spare, count = spare, keys, kept
        else:
            too_low = pivot
    for ranked in range(count):
        own, rank = item(keys, ranked), 0
        for entry in range(count):
            rank += item(keys, entry) < own
        set_item(out, min(rank, most), bits_of(own) & ((1 << TIE_BITS) - 1))


@helper
def rank_outside(desk: Search, feature: int, out: Indices) -> int:
    """Rank the occupied bins outside a numeric feature's order. Returns how many there are."""
    place = desk.shared.layout.places[feature]
    count = collect_keys(desk, place, place.missing, place.bins, 0, 0.0, 1.0)
    rank_lowest(desk, count, 1.0, count, out)
    return count
