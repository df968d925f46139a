"""Rows whose bins change between rounds."""

import numpy as np

from hornbeam.data.batches.table import in_memory
from hornbeam.data.resketching import Resketcher
from hornbeam.engines.base import Engine
from hornbeam.runtime.arrays import Floats2D
from hornbeam.training.features import Features


class Orders:
    """Rounds take in turn the target statistics from several orders of the rows.

    Each order has scores of its own. Shared scores would blend the orders' noise away in training,
    and the trees would then trust the statistics more than new rows deserve.
    """

    def __init__(self, features: Features, engine: Engine, scores: Floats2D) -> None:
        self._pages, self._engine, self._scores = features.pages, engine, scores
        self._rows = [engine.follower(page.codes, scores.copy()) for page in features.pages]
        self._current = 0

    def turn(self, rounds: int) -> None:
        self._rows[self._current].scores[:] = self._scores
        self._current = rounds % len(self._pages)
        self._scores[:] = self._rows[self._current].scores
        self._engine.turn_to(self._pages[self._current])

    def add_tree(self) -> None:
        for order, rows in enumerate(self._rows):
            if order != self._current:
                self._engine.apply(self._engine.tree, 1.0, rows)


class Quantiles:
    """Under ``tree_method="approx"``, bins follow the hessians."""

    def __init__(self, features: Features, engine: Engine) -> None:
        self._features, self._engine, self._threads = features, engine, engine.team.size
        table = in_memory(features.table)
        self._sketcher = Resketcher(engine.bins, table, features.movable, self._threads)
        self._hessians = np.empty(0)

    def follow_hessians(self) -> None:
        hessians = self._engine.gradients[:, :, 1].sum(axis=0)
        if np.isfinite(hessians).all() and not np.array_equal(hessians, self._hessians):
            self._hessians, bins = hessians, self._sketcher.bins_for(hessians)
            features = self._features
            self._engine.turn_to(features.store.page_for(bins, features.table, self._threads))
