"""A worker's best split so far: clearing it, offering a threshold, and describing the winner.

A threshold is tried with some of the bins outside the numeric order on its left. Variant 0 has none
there, and for k such bins the others have each prefix and suffix of their rank.
"""

from typing import Any

from hornbeam.engines.board import Search, finding_of, searched_histogram
from hornbeam.engines.ordering import is_occupied
from hornbeam.planner.state import NONE
from hornbeam.rules.gain import TIE_BITS, beats, tie_bits
from hornbeam.runtime.arrays import Indices
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, part, set_item
from hornbeam.runtime.vectors import float_from_bits

_LAST_BIN = (1 << TIE_BITS) - 1


@helper
def clear_finding(desk: Search, search: int) -> None:
    best = desk.shared.plan.findings.splits[finding_of(desk, search)]
    best.gain, best.feature, best.bin = 0.0, NONE, NONE


@helper
def variant_range(variant: int, count: int) -> tuple[int, int]:
    """Which of ``count`` ranked bins a variant sends left."""
    return (0, variant) if variant <= count else (min(variant - count, count), count)


@helper
def tagged_gain(gain: Any, bin_: Any) -> Any:
    """A gain with its bin in the low bits, so that one maximum finds both and prefers low bins."""
    return float_from_bits(tie_bits(gain) | (_LAST_BIN - bin_))


@helper
def offer_threshold(desk: Search, feature: int, bits: int, least: float, listed: Indices) -> None:
    """Keep the split with the ``bits`` of a `tagged_gain`, if it beats the best so far."""
    findings, place = desk.shared.plan.findings, finding_of(desk, desk.first_search)
    best = findings.splits[place]
    gain, bin_ = float_from_bits(bits & ~_LAST_BIN), _LAST_BIN - (bits & _LAST_BIN)
    if gain > least and beats(gain, feature, bin_, best):
        best.gain, best.feature, best.bin, best.listed = gain, feature, bin_, len(listed)
        for entry in range(len(listed)):
            findings.listed[place, entry] = item(listed, entry)


@helper
def describe_split(desk: Search) -> None:
    """Add to the best split its threshold, its absent bins and its left sums."""
    shared, findings = desk.shared, desk.shared.plan.findings
    finding = finding_of(desk, desk.first_search)
    best = findings.splits[finding]
    if best.gain <= 0:
        return
    place, width = shared.layout.places[best.feature], findings.left_sums.shape[1]
    listed = part(findings.listed, finding * findings.listed.shape[1], findings.listed.shape[1])
    best.threshold = item(
        shared.bin_values, item(shared.bin_start, best.feature) + max(best.bin, 0)
    )
    best.absent = 0
    for bin_ in range(place.missing, place.bins):
        rare_levels = (best.bin == NONE) & (bin_ == place.missing + 1)
        if not (rare_levels or is_occupied(desk, place.start + bin_ * place.stride)):
            set_item(listed, best.listed + best.absent, bin_)
            best.absent += 1
    for search in range(desk.first_search, desk.stop_search):
        histogram = searched_histogram(desk, search)
        for output in range(width):
            start, gradient, packed = output * shared.layout.size + place.start, 0, 0
            for entry in range(-1 - best.bin, best.listed):
                word = start + (~entry if entry < 0 else item(listed, entry)) * place.stride
                gradient += item(histogram, word)
                packed += item(histogram, word + 1)
            cell = 2 * (finding_of(desk, search) * width + output)
            set_item(findings.left_sums, cell, gradient)
            set_item(findings.left_sums, cell + 1, packed)
