"""What the peers' `Booster` classes share: a model that may still be growing, and its parts."""

from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.compat.trainer import Trainer
from hornbeam.data.ingest import Source
from hornbeam.model.forest import NODE_TYPES, Forest
from hornbeam.public_model import Model
from hornbeam.runtime.arrays import Array


class Holder:
    def __init__(self) -> None:
        self._model: Model | None = None
        self._trainer: Trainer | None = None
        self._derived: dict[str, tuple[Any, Any]] = {}

    @property
    def model(self) -> Model:
        """The `hornbeam.Model` of all rounds so far."""
        if self._trainer and (self._model is None or self._model.n_rounds != self._trainer.rounds):
            self._model = self._adapt(self._trainer.model())
        if self._model is None:
            raise ValueError("this Booster is empty: train it or load a model")
        return self._model

    def _adapt(self, model: Model) -> Model:
        """A freshly trained model, with any habits of the peer."""
        return model

    def _rounds(self) -> int:
        return self._trainer.rounds if self._trainer else self.model.n_rounds

    def _hold(self, model: Model) -> None:
        """Keep this model, and let go of any training data."""
        self._model, self._trainer, self._derived = model, None, {}

    def _derive(self, name: str, key: Any, make: Any) -> Any:
        """Remember the latest result, since a new model must prepare its predictor again."""
        kept = self._derived.get(name)
        if kept is None or kept[0] != key:
            kept = self._derived[name] = key, make()
        return kept[1]

    def _between(self, model: Model, start: int, stop: int, keep_base: bool) -> Model:
        if (start, stop) == (0, model.n_rounds):
            return model

        def cut() -> Model:
            return replace(model, forest=_after(model.forest.head(stop), start, keep_base))

        return self._derive("part", (model, start, stop), cut)

    def __getstate__(self) -> dict[str, Any]:
        model = self.model if self._trainer else self._model
        return {**vars(self), "_model": model, "_trainer": None, "_derived": {}}


def _after(forest: Forest, n_rounds: int, keep_base: bool) -> Forest:
    """The forest without its first rounds."""
    if not n_rounds:
        return forest
    n_trees = n_rounds * forest.trees_per_round
    n_nodes = forest.tree_start[n_trees]
    n_listed = forest.exception_start[n_nodes]
    nodes: dict[str, Any] = {name: getattr(forest, name)[n_nodes:] for name in NODE_TYPES}
    if forest.averaged:
        nodes["value"] = nodes["value"] * (forest.n_rounds / max(1, forest.n_rounds - n_rounds))
    return replace(
        forest,
        base_margin=forest.base_margin * (keep_base or forest.averaged),
        tree_start=forest.tree_start[n_trees:] - n_nodes,
        tree_output=forest.tree_output[n_trees:],
        exception_start=forest.exception_start[n_nodes:] - n_listed,
        exceptions=forest.exceptions[n_listed:],
        **nodes,
    )


def leaf_numbers(numbered: Model, source: Source, start: int, stop: int, n_jobs: Any) -> Array:
    """Each row's leaf in the trees of some rounds. The covers of ``numbered`` are the numbers.

    Reading a model file reorders its nodes, but a leaf keeps its cover. So the peers' numbers, on
    which a later model may have been trained, are passed through the reader in that field.
    """
    forest, nodes = numbered.forest, numbered.leaves(source, n_rounds=stop, n_jobs=n_jobs)
    trees = slice(start * forest.trees_per_round, nodes.shape[1])
    return forest.cover.astype(np.int32)[nodes[:, trees] + forest.tree_start[trees]]


def contributions(
    model: Model, source: Source, offset: Any, interactions: bool, n_jobs: int | None
) -> Array:
    """SHAP values of shape (rows, outputs, columns + 1), or with one more such axis.

    The base value comes last.
    """
    found = model.explain(source, interactions=interactions, offset=offset, n_jobs=n_jobs)
    values = found.values if found.interactions is None else found.interactions
    n_outputs = model.forest.n_outputs
    values = values[:, None] if n_outputs == 1 else np.moveaxis(values, -1, 1)
    padded = np.pad(values, [(0, 0), (0, 0), *[(0, 1)] * (values.ndim - 2)])
    base = found.row_base_values().reshape(len(values), n_outputs)
    if interactions:
        padded[:, :, -1, -1] = base
    else:
        padded[:, :, -1] = base
    return padded
