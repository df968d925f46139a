"""Every loss's gradients on the card, against the CPU's."""

import numpy as np
import pytest
from loss_cases import CASES, COX, objective_of
from numpy.testing import assert_allclose, assert_array_equal
from sizes import size
from workers import on_workers

from hornbeam.engines.cuda.card import Card
from hornbeam.objectives.base import Target
from hornbeam.objectives.ranking import WINDOW
from hornbeam.runtime.cuda import SIMULATED
from hornbeam.runtime.team import Team

ROWS = size(37, 1_000_003)
# Single rows, either side of a sorted run and of a piece, and one of several pieces.
QUERY_SIZES = size([1, 2, 32, 1, 33, 121], [1, 2, 32, 1, 33, 119, 120, 121, 10_000, 257] * 20)


def gradients_on(processor, objective, target, scores):
    """Those of a second round, which must owe nothing to the first."""
    own = processor.send(scores[:, ::-1].copy())
    gradients = processor.send(np.full((*scores.shape, 2), np.nan))
    update = objective.bind(target, own, gradients, processor)
    update()
    own[:] = processor.send(scores)
    update()
    return processor.fetch(gradients)


def on_both(*arguments):
    return gradients_on(Card(), *arguments), gradients_on(Team(1), *arguments)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_row_has_the_bits_of_the_cpu(name, is_weighted):
    objective, target, scores = CASES[name].make(ROWS)
    found, wanted = on_both(objective, target if is_weighted else Target(target.values), 3 * scores)
    if objective.name == "aft" and not SIMULATED:  # a card has its own erfc, log and expm1
        assert_allclose(found, wanted, rtol=1e-7, atol=1e-10)
    else:
        assert_array_equal(found, wanted)


def test_hubers_stride_is_shared_by_the_workers():
    objective, target, scores = CASES["huber"].make(ROWS)
    scores *= 100

    def own_gradients(peers):
        rows = np.arange(peers.rank, ROWS, peers.size)
        own = Target(target.values.take(rows, 1), target.weights[rows], None, peers, rows)
        return gradients_on(Card(), objective, own, scores.take(rows, 1))

    wanted = gradients_on(Team(1), objective, target, scores)
    for rank, found in enumerate(on_workers(2, own_gradients)):
        assert_array_equal(found, wanted[:, rank::2])


def test_cox():
    assert_allclose(*on_both(*COX.make(ROWS)), rtol=1e-9, atol=1e-9)


def queries(sizes, relevant=0.6):
    """Weighted queries whose rows are mixed up, and margins with ties."""
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    n = len(groups)
    relevance = random.integers(1, 4, (1, n)) * (random.random(n) < relevant)
    target = Target(relevance.astype(float), random.uniform(0.5, 2, n), groups)
    return target, random.normal(size=(1, n)).round(1)


@pytest.mark.parametrize(
    ("name", "sizes", "relevant"),
    [
        ("lambdarank", QUERY_SIZES, 0.6),
        ("lambdarank", [size(190, 300_000)], 0.1),
        ("lambdarank", [1] * 9, 0.6),
        ("pairwise", size(QUERY_SIZES[:4], QUERY_SIZES), 0.6),
        ("pairwise", [size(WINDOW + 9, 10_000)], 0.03),
    ],
)
def test_ranking(name, sizes, relevant):
    found, wanted = on_both(objective_of(name), *queries(sizes, relevant))
    assert wanted.any() == (max(sizes) > 1)
    assert_allclose(found, wanted, rtol=1e-10, atol=1e-13)


def test_lambdarank_from_equal_margins():
    target, scores = queries(size([40, 3], QUERY_SIZES))
    assert_allclose(*on_both(objective_of("lambdarank"), target, 0 * scores), 1e-10, 1e-13)


@pytest.mark.parametrize("name", ["cox", "lambdarank", "pairwise"])
def test_two_runs_give_the_same_bits(name):
    target, scores = COX.make(ROWS)[1:] if name == "cox" else queries(size([9, 5], QUERY_SIZES))
    runs = [gradients_on(Card(), objective_of(name), target, scores) for _ in range(2)]
    assert_array_equal(*runs)


def test_an_objective_function_gets_host_arrays():
    seen = set()

    def absolute(y, margins):
        seen.update((type(y), type(margins)))
        return np.sign(margins - y), 1

    _, target, scores = CASES["squared"].make(ROWS)
    assert_array_equal(*on_both(objective_of(absolute), target, scores))
    assert seen == {np.ndarray}
