"""Order-independent sums and selection, against exact arithmetic and sorting."""

import math

import numpy as np
import pytest
from workers import on_workers

from hornbeam.objectives.base import Target
from hornbeam.objectives.constants import lines_of, weighted_quantiles
from hornbeam.rules.selection import BUCKETS, select
from hornbeam.runtime.peers import ALONE
from hornbeam.runtime.sums import exact_sums, rounder_for

RANDOM = np.random.default_rng(0)
TERMS = {
    "normal": RANDOM.normal(size=70_000),
    "every size": RANDOM.normal(size=5000) * 10.0 ** RANDOM.integers(-320, 300, 5000),
    "subnormal": RANDOM.integers(-9, 9, 100) * 5e-324,
    "cancelling": np.array([1e300, 1.0, -0.0, -1e300, 2.0**-60, -1.0, 0.0]),
    "ties": RANDOM.integers(-3, 4, 1000) * 1.0,
}
every_kind = pytest.mark.parametrize("terms", TERMS.values(), ids=TERMS)


@every_kind
def test_a_sum_is_correctly_rounded_on_any_workers(terms):
    shares = np.split(np.random.default_rng(1).permutation(terms), [0, 2, len(terms) // 2])

    def total(peers):
        own = shares[peers.rank]
        return exact_sums(lambda rows: np.array([own[rows], -own[rows]]), len(own), peers).tolist()

    assert on_workers(4, total) == [[math.fsum(terms), -math.fsum(terms)]] * 4


def test_a_sum_that_overflows_is_the_largest_float():
    terms = np.array([[1e308, 1e308], [-np.inf, 1]])
    assert exact_sums(lines_of(terms), 2, ALONE).tolist() == [
        np.finfo(float).max * s for s in (1, -1)
    ]


def test_sums_on_a_grid_are_exact():
    terms = TERMS["normal"]
    rounder = rounder_for(abs(terms).sum())
    rounded = (terms + rounder) - rounder
    assert rounded.cumsum()[-1] == rounded[::-1].cumsum()[-1] == math.fsum(rounded)
    assert abs(rounded - terms).max() < abs(terms).sum() * 2.0**-50


@every_kind
@pytest.mark.parametrize("is_weighted", [False, True])
def test_selection_finds_what_sorting_does(terms, is_weighted):
    levels = (1e-9, 0.1, 0.25, 0.5, 0.9, 1)
    weights = np.random.default_rng(1).integers(1, 4, len(terms)) if is_weighted else 1
    ordered = np.sort(np.repeat(terms, weights))
    expected = [ordered[math.ceil(level * len(ordered) - 1e-10) - 1] for level in levels]
    target = Target(terms[None], weights * 1.0 if is_weighted else None)
    assert weighted_quantiles(target, lines_of(target.values), levels).tolist() == expected


def test_a_search_with_no_weight_finds_nothing():
    assert np.isnan(select(np.array([0.5]), lambda firsts, shift: np.zeros((1, BUCKETS), int)))
