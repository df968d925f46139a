"""The best split of a categorical feature: one level against the rest, or two sets."""

from typing import Any

from hornbeam.engines.board import (
    ONE_HOT_WITH_MISSING,
    PARTITION,
    Search,
    finding_of,
    searched_histogram,
)
from hornbeam.engines.ordering import collect_keys, rank_lowest
from hornbeam.planner.judging import node_totals, split_gain
from hornbeam.planner.state import NONE
from hornbeam.rules.fixed_point import hessian_of
from hornbeam.rules.gain import beats
from hornbeam.runtime.arrays import Indices
from hornbeam.runtime.jit import helper
from hornbeam.runtime.memory import item, part, set_item


@helper
def _add_gains(
    desk: Search,
    search: int,
    place: Any,
    ranked: Indices,
    one_hot: bool,
    with_missing: bool,
    output: int,
) -> None:
    """Add a node's gain for each prefix of ``ranked`` or, if ``one_hot``, for each single entry.

    If ``with_missing``, the bin of missing values goes left with each entry.
    """
    plan, size, gains = desk.shared.plan, desk.shared.layout.size, desk.gains
    left, count_bits = part(desk.running, 0, 2 * plan.sums.shape[1]), plan.scaled.count_bits
    extra_l2 = 0.0 if one_hot else plan.scaled.category_l2
    step = 0.0 if one_hot or plan.symmetric else plan.scaled.category_step
    node, histogram = item(plan.searched, search), searched_histogram(desk, search)
    totals, tried = node_totals(plan, node), 0.0
    total = hessian_of(plan.sums[node, output, 1], count_bits)
    for rank in range(len(ranked)):
        start = place.start + item(ranked, rank) * place.stride
        for word in range(len(left)):
            before = 0 if one_hot or rank == 0 else item(left, word)
            set_item(left, word, before + item(histogram, start + (word >> 1) * size + (word & 1)))
        if with_missing:
            start = place.start + place.missing * place.stride
            for word in range(len(left)):
                missing_sum = item(histogram, start + (word >> 1) * size + (word & 1))
                set_item(left, word, item(left, word) + missing_sum)
        hessian = hessian_of(item(left, 2 * output + 1), count_bits)
        if one_hot or min(hessian - tried, total - hessian) >= step:
            tried, gain = hessian, split_gain(plan, node, totals, left, 0, extra_l2)
            set_item(gains, rank, item(gains, rank) + gain)


@helper
def _try_prefixes(
    desk: Search, feature: int, ranked: Indices, one_hot: bool, with_missing: bool, output: int
) -> None:
    plan, place, gains = desk.shared.plan, desk.shared.layout.places[feature], desk.gains
    for rank in range(len(ranked)):
        set_item(gains, rank, 0.0)
    for search in range(desk.first_search, desk.stop_search):
        if plan.allowed[search, feature]:
            _add_gains(desk, search, place, ranked, one_hot, with_missing, output)
    finding = finding_of(desk, desk.first_search)
    best = plan.findings.splits[finding]
    for rank in range(len(ranked)):
        if item(gains, rank) > 0 and beats(item(gains, rank), feature, NONE, best):
            first = rank if one_hot else 0
            best.gain, best.feature = item(gains, rank), feature
            best.bin, best.listed = NONE, rank + 1 - first
            for entry in range(best.listed):
                plan.findings.listed[finding, entry] = item(ranked, first + entry)
            if with_missing:
                plan.findings.listed[finding, best.listed] = place.missing
                best.listed += 1


@helper
def scan_category(desk: Search, feature: int) -> None:
    shared = desk.shared
    place = shared.layout.places[feature]
    one_hot = shared.kinds[feature] != PARTITION
    limits = shared.plan.scaled
    smoothing, least = limits.category_l2, max(0.0 if one_hot else limits.least_category, 1.0)
    # Each output proposes its own order, and the gain is that of all outputs.
    for output in range(1 if one_hot else shared.plan.sums.shape[1]):
        eligible = collect_keys(desk, place, 0, place.missing + 1, output, smoothing, least)
        # A long list of levels fits noise, so only a few are taken, from either end of the order.
        most = eligible if one_hot else min(limits.max_categories, (eligible + 1) // 2)
        # The bins are in ascending order, so that of missing values is last if it has rows.
        tries_missing = (
            shared.kinds[feature] == ONE_HOT_WITH_MISSING
            and eligible > 1
            and item(desk.order, eligible - 1) == place.missing
        )
        for end in range((1 if one_hot and not tries_missing else 2) * (eligible > 0)):
            with_missing = tries_missing and end == 1
            if not one_hot:
                rank_lowest(desk, eligible, 1.0 - 2 * end, most, desk.order)
            ranked = part(desk.order, 0, most - 1 if with_missing else most)
            _try_prefixes(desk, feature, ranked, one_hot, with_missing, output)
