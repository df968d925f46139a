"""The weight of each class at each score, from which ROC and precision curves are drawn."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hornbeam.runtime.arrays import Array, Floats, Floats2D
from hornbeam.runtime.peers import Peers
from hornbeam.runtime.processor import Processor
from hornbeam.runtime.team import Team

# Several workers tell this many scores apart.
LANDMARKS = 8192
_HOST = Team(1)


class Masses(NamedTuple):
    """Each distinct score, from the highest, and each class's weight at that score or above."""

    scores: Array
    positives: Floats
    negatives: Floats


def _accumulate(scores: Array, classes: Iterable[Floats], processor: Processor) -> Masses:
    """``classes`` holds the weight of positives and of negatives at each of ``scores``."""
    order = scores.argsort()[::-1]
    ordered = scores[order]
    is_last = np.ones_like(ordered, bool)
    is_last[:-1] = ordered[1:] != ordered[:-1]
    lasts = np.flatnonzero(is_last)
    return Masses(ordered[lasts], *(processor.running_sums(each[order])[lasts] for each in classes))


def class_masses(
    y: Array, score: Array, weights: Array | None = None, processor: Processor = _HOST
) -> Masses:
    """A ``y`` between 0 and 1 is that share of a positive. The arrays are on ``processor``."""
    share = y.astype(np.float64)
    classes = (each if weights is None else each * weights for each in (share, 1 - share))
    return _accumulate(score, classes, processor)


def _landmarks(masses: Masses, processor: Processor) -> Masses:
    """Fewer scores, on the host.

    Less than ``2 / LANDMARKS`` of either class's weight lies strictly between two neighbours.
    """
    if len(masses.scores) <= LANDMARKS:
        return Masses(*map(processor.fetch, masses))
    shares = processor.send(np.linspace(0, 1, LANDMARKS // 2 + 1)[1:])
    found = [np.searchsorted(each, shares * each[-1]) for each in masses[1:]]
    kept = np.unique(np.concatenate(found))
    return Masses(*(processor.fetch(each[kept]) for each in masses))


def _merged(parts: Iterable[Masses]) -> Masses:
    scores, *classes = zip(*parts, strict=True)
    steps = (np.concatenate([np.diff(part, prepend=0) for part in each]) for each in classes)
    return _accumulate(np.concatenate(scores), steps, _HOST)


def _at_landmarks(masses: Masses, landmarks: Array, processor: Processor) -> Floats2D:
    """Each class's weight above each landmark, then at it or above, and last its whole weight."""
    if not len(masses.scores):
        return np.zeros((2, 2 * len(landmarks) + 1))
    just_above = np.nextafter(landmarks, np.inf)
    limits = np.append(np.column_stack((just_above, landmarks)), -np.inf)
    counts = np.searchsorted(-masses.scores, processor.send(-limits), "right")
    return np.array([processor.fetch(each[counts - 1] * (counts > 0)) for each in masses[1:]])


def shared_masses(
    outputs: Iterable[Masses], peers: Peers, processor: Processor
) -> Iterator[tuple[Floats, Floats]]:
    """The positives and negatives of all workers together, for each output.

    Several workers agree on landmarks, and count the scores in a gap between two as tied. A gap
    holds under ``4 / LANDMARKS`` of either class, so AUC moves by under ``2 / LANDMARKS``. With no
    more distinct scores than landmarks, the gaps are empty.
    """
    if peers.size == 1:
        return (each[1:] for each in outputs)
    own = list(outputs)
    offers = zip(*peers.gather([_landmarks(each, processor) for each in own]), strict=True)
    curves = [
        _at_landmarks(masses, _landmarks(_merged(offered), _HOST).scores, processor)
        for masses, offered in zip(own, offers, strict=True)
    ]
    joined = np.concatenate(curves, axis=1)
    peers.add(joined)
    ends = np.cumsum([each.shape[1] for each in curves[:-1]], dtype=int)
    return ((each[0], each[1]) for each in np.split(joined, ends, axis=1))
