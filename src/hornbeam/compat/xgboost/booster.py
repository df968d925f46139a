"""XGBoost's `Booster`."""

import copy
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from hornbeam.compat.holder import Holder, contributions, leaf_numbers
from hornbeam.compat.rows import aligned
from hornbeam.compat.trainer import Trainer
from hornbeam.compat.vocabulary import Settings
from hornbeam.compat.xgboost.documents import as_json, as_ubjson
from hornbeam.compat.xgboost.matrix import BorrowedMatrix, DMatrix
from hornbeam.compat.xgboost.parameters import XGBOOST, read_params
from hornbeam.errors import DataTypeError, ModelFileError, ParameterError
from hornbeam.formats import ubjson
from hornbeam.formats.checks import MAX_FOREIGN_FILE_BYTES, counted, parsing
from hornbeam.formats.files import write_file
from hornbeam.formats.precision import align_to_float32
from hornbeam.formats.xgboost_reader import from_document, read_xgboost
from hornbeam.formats.xgboost_writer import serialize_model
from hornbeam.public_model import Model
from hornbeam.runtime.arrays import Array

ModelSource = str | os.PathLike[str] | bytes | bytearray
# What a model file says of its objective: our name for each setting, and XGBoost's.
_SAVED_SETTINGS = {
    "source_objective": "objective",
    "quantiles": "quantile_alpha",
    "tweedie_power": "tweedie_variance_power",
    "huber_slope": "huber_slope",
    "aft_distribution": "aft_loss_distribution",
    "aft_scale": "aft_loss_distribution_scale",
}
# The total that each importance is made from, and whether it is divided by the number of splits.
_IMPORTANCES = {
    "weight": ("split", False),
    "gain": ("gain", True),
    "cover": ("cover", True),
    "total_gain": ("gain", False),
    "total_cover": ("cover", False),
}


class Booster(Holder):
    """A trained or loaded model. ``best_iteration`` counts from 0, and ``model`` is Hornbeam's."""

    def __init__(self, params: Any = None, *, model_file: ModelSource | None = None) -> None:
        super().__init__()
        self.params = read_params(params)
        self._attributes: dict[str, str] = {}
        self._content = b""
        # Whether the categories come as integer codes, and not with a categorical type.
        self._is_coded = False
        if model_file is not None:
            self.load_model(model_file)

    @classmethod
    def following(cls, trainer: Trainer, settings: Settings) -> Self:
        booster = cls(settings)
        booster._trainer = trainer
        booster._is_coded = bool(trainer.rows.coded_columns(trainer.run.problem.schema))
        return booster

    def finish(self) -> None:
        self._hold(self.model)

    def _adapt(self, model: Model) -> Model:
        """Move the new thresholds so that a float64 value goes the way of its float32 rounding."""
        forest, start = model.forest, self._trainer and self._trainer.run.problem.start
        is_plain = [column.passes_through for column in model.schema.columns]
        is_rounded = np.isin(forest.feature, np.flatnonzero(is_plain))
        is_rounded[: len(start.forest.feature) if start else 0] = False
        threshold = np.where(is_rounded, align_to_float32(forest.threshold), forest.threshold)
        parameters = dict(model.parameters)
        if "huber_slope" in self.params:
            parameters["huber_slope"] = self.params["huber_slope"]
        return replace(model, forest=replace(forest, threshold=threshold), parameters=parameters)

    def set_param(self, params: Any, value: Any = None) -> None:
        """The new values apply to prediction, and to any later `train` from this model."""
        if self._trainer:
            raise ParameterError("parameters cannot change during training")
        self.params = self.params | read_params(
            {params: value} if isinstance(params, str) else params
        )

    def attr(self, key: str) -> str | None:
        return self._attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(self._attributes)

    def set_attr(self, **attributes: Any) -> None:
        merged = self._attributes | attributes
        self._attributes = {key: str(value) for key, value in merged.items() if value is not None}

    def _after_early_stopping(self, name: str) -> str:
        if name not in self._attributes:
            raise AttributeError(f"{name} is only defined when early stopping is used")
        return self._attributes[name]

    @property
    def best_iteration(self) -> int:
        return int(self._after_early_stopping("best_iteration"))

    @property
    def best_score(self) -> float:
        return float(self._after_early_stopping("best_score"))

    @property
    def feature_names(self) -> list[str] | None:
        schema = self.model.schema
        return list(map(str, schema.names)) if schema.named else None

    def num_features(self) -> int:
        return len(self.model.schema.columns)

    def num_boosted_rounds(self) -> int:
        return self._rounds()

    def copy(self) -> Self:
        return copy.copy(self)

    def _range(self, iteration_range: tuple[int, int]) -> tuple[int, int]:
        start, stop = iteration_range[0], iteration_range[1] or self._rounds()
        if not 0 <= start <= stop <= self._rounds():
            raise ParameterError(
                f"iteration_range cannot be {iteration_range}: there are {self._rounds()} rounds"
            )
        return start, stop

    def __getitem__(self, rounds: int | slice) -> Self:
        rounds = rounds if isinstance(rounds, slice) else slice(rounds, rounds + 1)
        if rounds.step not in (None, 1) or not 0 <= (rounds.start or 0) < self._rounds():
            raise IndexError(f"a slice takes consecutive rounds, of the {self._rounds()} there are")
        part = self.copy()
        start, stop = self._range((rounds.start or 0, rounds.stop))
        part._hold(self._between(self.model, start, stop, keep_base=True))
        part._content = b""
        part.set_attr(best_iteration=None, best_score=None)
        return part

    def predict(
        self,
        data: DMatrix,
        output_margin: bool = False,
        *,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> Array:
        """Uses all rounds by default, early stop or not. ``training`` has no meaning here."""
        if not isinstance(data, DMatrix):
            raise DataTypeError(f"predict takes a DMatrix, not {type(data).__name__}")
        if approx_contribs:
            raise XGBOOST.refusal("approx_contribs", True)
        model, n_jobs = self.model, self.params.get("nthread") or None
        source = aligned(data.source, model.schema, validate_features)
        shift = data.shift(model.forest.base_margin)
        offset = None if shift is None else shift.T
        start, stop = self._range(iteration_range)
        if pred_leaf:
            return self._leaves(source, start, stop, n_jobs, strict_shape)
        if start or pred_contribs or pred_interactions:
            model, stop = self._between(model, start, stop, keep_base=True), stop - start
        if pred_contribs or pred_interactions:
            result = contributions(model, source, offset, pred_interactions, n_jobs)
        else:
            result = model.predict(
                source, raw=output_margin, offset=offset, n_rounds=stop, n_jobs=n_jobs
            )
            result = result.reshape(source.n_rows, model.forest.n_outputs)
            if model.parameters["source_objective"] == "multi:softmax" and not output_margin:
                result = result.argmax(axis=1, keepdims=True)
        return (result if strict_shape or result.shape[1] > 1 else result[:, 0]).astype(np.float32)

    def _numbered(self) -> Model:
        document = self._document()
        for tree in _ensemble(document)["trees"]:
            tree["sum_hessian"] = np.arange(len(tree["sum_hessian"]))
        with parsing("XGBoost model"):
            return Model.of(from_document(document))

    def _leaves(self, source: Any, start: int, stop: int, n_jobs: Any, strict_shape: bool) -> Array:
        numbered = self._derive("numbered", self.model, self._numbered)
        forest = numbered.forest
        nodes = leaf_numbers(numbered, source, start, stop, n_jobs).astype(np.float32)
        if strict_shape:
            groups = forest.n_outputs // forest.value.shape[1]
            return nodes.reshape(len(nodes), stop - start, groups, forest.trees_per_round // groups)
        return nodes[:, 0] if nodes.shape[1] == 1 else nodes

    def inplace_predict(
        self,
        data: Any,
        *,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Array:
        return self.predict(
            BorrowedMatrix(data, missing=missing, base_margin=base_margin),
            XGBOOST.choose("predict_type", predict_type, {"value": False, "margin": True}),
            validate_features=validate_features,
            iteration_range=iteration_range,
            strict_shape=strict_shape,
        )

    def get_score(self, *, importance_type: str = "weight") -> dict[str, float]:
        """The importance of each column that some split uses."""
        kind, is_mean = XGBOOST.choose("importance_type", importance_type, _IMPORTANCES)
        counts, totals = self.model.importance("split"), self.model.importance(kind)
        prefix = "" if self.model.schema.named else "f"
        return {
            f"{prefix}{name}": float(totals[name] / (count if is_mean else 1))
            for name, count in counts.items()
            if count
        }

    def get_fscore(self) -> dict[str, float]:
        return self.get_score()

    def _document(self) -> Any:
        """A loaded model is saved as it came, which keeps the numbers of its nodes."""
        model = self.model
        if self._is_coded:
            # Without names, the writer takes each category for its own code.
            model = replace(model, schema=replace(model.schema, named=False))
        document = ubjson.loads(self._content or serialize_model(model).encode())
        document["learner"] |= {
            "attributes": self._attributes,
            "feature_names": self.feature_names or [],
        }
        return document

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        write = XGBOOST.choose("raw_format", raw_format, {"json": as_json, "ubj": as_ubjson})
        return bytearray(write(self._document()))

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write a model that XGBoost itself can load: JSON for ``.json``, and otherwise UBJSON."""
        content = self.save_raw("json" if Path(fname).suffix == ".json" else "ubj")
        write_file(fname, content)

    def load_model(self, fname: ModelSource) -> None:
        is_content = isinstance(fname, bytes | bytearray)
        try:
            content = _content_of(fname)
            model = Model.of(read_xgboost(content))
        except ModelFileError as error:
            raise ModelFileError(
                f"cannot load {'the bytes' if is_content else fname!s}: {error}"
            ) from None
        self._hold(model)
        self._content, document = content, ubjson.loads(content)
        has_labels = _ensemble(document).get("cats", {}).get("enc")
        self._is_coded = "c" in document["learner"].get("feature_types", ()) and not has_labels
        self._attributes = dict(model.parameters["source_attributes"])
        saved = {name: model.parameters.get(own) for own, name in _SAVED_SETTINGS.items()}
        saved["num_class"] = model.forest.n_outputs if model.link == "softmax" else 0
        self.params = self.params | XGBOOST.read(saved)


def _ensemble(document: Any) -> Any:
    booster = document["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def _content_of(source: ModelSource) -> bytes:
    if isinstance(source, bytes | bytearray):
        counted(len(source), MAX_FOREIGN_FILE_BYTES, "bytes")
        return bytes(source)
    counted(os.path.getsize(source), MAX_FOREIGN_FILE_BYTES, "bytes")
    return Path(source).read_bytes()
