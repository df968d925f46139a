"""LightGBM's `Booster` and `CVBooster`."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

from hornbeam.compat.holder import Holder, contributions, leaf_numbers
from hornbeam.compat.lightgbm.dataset import Dataset, feature_names
from hornbeam.compat.lightgbm.parameters import LIGHTGBM
from hornbeam.compat.rows import Rows, aligned, open_data
from hornbeam.compat.trainer import Trainer
from hornbeam.data.columns import UNSEEN
from hornbeam.data.ingest import is_sparse
from hornbeam.data.raw import Name
from hornbeam.errors import DataTypeError, ModelFileError, ParameterError
from hornbeam.formats.files import write_file
from hornbeam.formats.lightgbm_reader import read_lightgbm
from hornbeam.formats.lightgbm_writer import write_lightgbm
from hornbeam.formats.reading import read_file
from hornbeam.model.forest import LEAF
from hornbeam.public_model import Model
from hornbeam.runtime.arrays import Array, starts_of


class Booster(Holder):
    """A trained or loaded model. ``best_iteration`` counts rounds, and ``model`` is Hornbeam's.

    ``category_columns`` is that of `hornbeam.load`, for a ``model_file`` or ``model_str``.
    """

    _category_columns: Sequence[str] | None = None

    def __init__(
        self,
        params: Mapping[str, Any] | None = None,
        train_set: Dataset | None = None,
        model_file: str | os.PathLike[str] | None = None,
        model_str: str | None = None,
        *,
        category_columns: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self._category_columns = category_columns
        if train_set is not None:
            raise ParameterError("Booster(train_set=...) is not supported: call train")
        self.params = dict(params or {})
        self.best_iteration = -1
        self.best_score: dict[str, dict[str, float]] = {}
        self.train_data_name = "training"
        self._n_jobs = LIGHTGBM.read(self.params).get("num_threads") or None
        # The text that a model was loaded from, which knows more than the model does.
        self._text: str | None = None
        self._integer_columns: list[Name] = []
        if model_file is not None:
            model = read_file(model_file, category_columns)
            if model.parameters.get("imported_from") != "lightgbm":
                raise ModelFileError(f"{model_file} is not a LightGBM model: use hornbeam.load")
            self._load(Model.of(model), Path(model_file).read_text(encoding="utf-8"))
        elif model_str is not None:
            self.model_from_string(model_str)

    @classmethod
    def following(cls, trainer: Trainer, params: Mapping[str, Any]) -> Self:
        booster = cls()
        booster._trainer, booster.params, booster.best_iteration = trainer, dict(params), 0
        booster._n_jobs = trainer.recipe.params.n_jobs
        schema = trainer.run.problem.schema
        booster._integer_columns = [schema.names[at] for at in trainer.rows.coded_columns(schema)]
        return booster

    def finish(self, keep_later_rounds: bool) -> None:
        self._hold(self.model if keep_later_rounds else self._part(0, None))

    def _adapt(self, model: Model) -> Model:
        """Send an unseen category the way of a missing one, as the saved file will."""
        forest = model.forest
        is_category = np.array([column.kind == "category" for column in model.schema.columns])
        counts = np.diff(forest.exception_start)
        owners = np.repeat(np.arange(len(counts)), counts)
        stays = (forest.exceptions != UNSEEN) | ~is_category[forest.feature[owners]]
        goes_left = (forest.feature != LEAF) & is_category[forest.feature] & forest.missing_left
        counts = np.bincount(owners[stays], minlength=len(counts))
        exceptions = np.insert(forest.exceptions[stays], starts_of(counts)[:-1][goes_left], UNSEEN)
        starts = starts_of(counts + goes_left)
        return replace(model, forest=replace(forest, exceptions=exceptions, exception_start=starts))

    def _range(self, start: int, count: int | None) -> tuple[int, int]:
        """By default the rounds up to the best. A count of 0 or less means all."""
        total = self._rounds()
        if count is None:
            count = self.best_iteration if start <= 0 else 0
        start = min(max(start, 0), total)
        return start, min(start + count, total) if count > 0 else total

    def _part(self, start: int, count: int | None) -> Model:
        return self._between(self.model, *self._range(start, count), keep_base=False)

    def predict(
        self,
        data: Any,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        raw_score: bool = False,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        **params: Any,
    ) -> Any:
        if isinstance(data, Rows):
            raise DataTypeError("predict takes the raw data, not a Dataset")
        n_jobs = LIGHTGBM.read(params).get("num_threads") or self._n_jobs
        source = aligned(open_data(data), self.model.schema, validate_features)
        start, stop = self._range(start_iteration, num_iteration)
        if pred_leaf:
            numbered = self._derive("numbered", self.model, self._numbered)
            return leaf_numbers(numbered, source, start, stop, n_jobs)
        if not (pred_contrib or start):
            return self.model.predict(source, raw=raw_score, n_rounds=stop, n_jobs=n_jobs)
        model = self._between(self.model, start, stop, keep_base=False)
        if not pred_contrib:
            return model.predict(source, raw=raw_score, n_jobs=n_jobs)
        values = contributions(model, source, None, False, n_jobs)
        if not is_sparse(data):
            return values.reshape(len(values), values.shape[1] * values.shape[2])
        matrices = [sparse.csr_matrix(each).asformat(data.format) for each in values.swapaxes(0, 1)]
        return matrices if len(matrices) > 1 else matrices[0]

    def _numbered(self) -> Model:
        def count_up(line: re.Match[str]) -> str:
            return "leaf_count=" + " ".join(map(str, range(len(line[1].split()))))

        return self._read_text(re.sub(r"(?m)^leaf_count=(.*)$", count_up, self.model_to_string(0)))

    def feature_importance(
        self, importance_type: str = "split", iteration: int | None = None
    ) -> Array:
        dtype = LIGHTGBM.choose("importance_type", importance_type, {"split": "i4", "gain": "f8"})
        return np.array([*self._part(0, iteration).importance(importance_type).values()], dtype)

    def feature_name(self) -> list[str]:
        return feature_names(self.model.schema.names, self.model.schema.named)

    def num_feature(self) -> int:
        return len(self.model.schema.columns)

    def current_iteration(self) -> int:
        return self._rounds()

    def num_trees(self) -> int:
        return self.model.forest.n_trees

    def num_model_per_iteration(self) -> int:
        return self.model.forest.trees_per_round

    def model_to_string(self, num_iteration: int | None = None, start_iteration: int = 0) -> str:
        model = self._part(start_iteration, num_iteration)
        if self._text is not None and model is self.model:
            return self._text
        return write_lightgbm(model, integer_columns=self._integer_columns)

    def model_from_string(self, model_str: str) -> Self:
        self._load(self._read_text(model_str), model_str)
        return self

    def _read_text(self, text: str) -> Model:
        return Model.of(read_lightgbm(text, self._category_columns))

    def _load(self, model: Model, text: str) -> None:
        self._hold(model)
        line = re.search(r"(?m)^pandas_categorical:(.*)$", text)
        labels = (line and json.loads(line[1])) or []
        self._text = text
        self._integer_columns = [
            column.name
            for column in model.schema.columns
            if column.kind == "category" and list(column.categories) not in labels
        ]

    def save_model(
        self,
        filename: str | os.PathLike[str],
        num_iteration: int | None = None,
        start_iteration: int = 0,
    ) -> Self:
        """Write a text model that LightGBM itself can load."""
        write_file(filename, self.model_to_string(num_iteration, start_iteration))
        return self


class CVBooster:
    """The boosters of all folds. Calling a method of `Booster` gives a list of their results."""

    def __init__(self, boosters: list[Booster]) -> None:
        self.boosters, self.best_iteration = boosters, -1

    def __getattr__(self, name: str) -> Callable[..., list[Any]]:
        if name.startswith("_") or name == "save_model":
            raise AttributeError(f"CVBooster has no {name}: use each of its boosters")
        methods = [getattr(booster, name) for booster in self.boosters]
        return lambda *arguments, **keywords: [each(*arguments, **keywords) for each in methods]
