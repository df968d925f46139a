"""Tells model files apart by their content, and hands each to its reader."""

import os
from collections.abc import Sequence
from dataclasses import replace

from hornbeam.errors import ModelFileError, ParameterError
from hornbeam.formats import catboost_reader, native, ubjson, xgboost_reader
from hornbeam.formats.checks import MAX_FILE_BYTES, MAX_FOREIGN_FILE_BYTES, counted, parsing
from hornbeam.formats.lightgbm_reader import is_lightgbm, read_lightgbm
from hornbeam.model.scoring import Scorer

_HEAD_SIZE = 256
_UNREADABLE = {
    b"CBM1": "it is in CatBoost's binary format: save it with save_model(path, format='json')",
    b"binf": "it is in XGBoost's old binary format: save it under a name that ends in .json",
    b"\x80": "it is a pickle, which could run code when loaded: save it with save_model",
}


def _size_limit(head: bytes) -> int:
    """Refuses a file that starts like no model, before the rest is read."""
    if head.startswith(native.MAGIC):
        return MAX_FILE_BYTES
    if is_lightgbm(head) or head.lstrip().startswith(b"{"):
        return MAX_FOREIGN_FILE_BYTES
    for start, reason in _UNREADABLE.items():
        if head.startswith(start):
            raise ModelFileError(reason)
    raise ModelFileError(
        "it is not a Hornbeam, XGBoost, LightGBM or CatBoost model, or is truncated"
    )


def read_file(
    path: str | os.PathLike[str], category_columns: Sequence[str] | None = None
) -> Scorer:
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_SIZE)
            counted(os.fstat(file.fileno()).st_size, _size_limit(head), "bytes")
            return read_model(head + file.read(), category_columns)
    except ModelFileError as error:
        raise ModelFileError(f"cannot load {os.fspath(path)}: {error}") from None


def read_model(content: bytes, category_columns: Sequence[str] | None = None) -> Scorer:
    """A model that predicts what the object that saved it did."""
    counted(len(content), _size_limit(content[:_HEAD_SIZE]), "bytes")
    if is_lightgbm(content):
        with parsing("LightGBM model"):
            return read_lightgbm(content.decode(), category_columns)
    if category_columns is not None:
        raise ParameterError("category_columns applies only to LightGBM models")
    if content.startswith(native.MAGIC):
        return native.from_bytes(content)
    with parsing("model file"):
        document = ubjson.loads(content)
    if "learner" in document:
        with parsing("XGBoost model"):
            return _as_saved(xgboost_reader.from_document(document))
    if "features_info" in document:
        with parsing("CatBoost model"):
            return catboost_reader.from_document(document)
    raise ModelFileError("it is JSON, but not a model that XGBoost or CatBoost saved")


def _as_saved(model: Scorer) -> Scorer:
    """XGBoost's estimators predict with the best round, and its Booster with all of them."""
    best = model.parameters.get("best_iteration", 0)
    if "scikit_learn" in model.parameters["source_attributes"] and 0 < best < model.n_rounds:
        return replace(model, forest=model.forest.head(best))
    return model
