"""Gradient-boosted trees: fast, exact about your data, and explainable."""

import importlib
from typing import TYPE_CHECKING, Any

from hornbeam.errors import (
    ClusterError,
    DataError,
    DeviceError,
    ExportError,
    ModelFileError,
    ParameterError,
    UnseenLevelsWarning,
)

if TYPE_CHECKING:
    from hornbeam.estimators import Classifier, Ranker, Regressor
    from hornbeam.loading import load
    from hornbeam.objectives.metrics import Metric
    from hornbeam.public_model import Model
    from hornbeam.training.dataset import Dataset
    from hornbeam.training.fitting import train
    from hornbeam.training.progress import Interrupted, Progress
    from hornbeam.tuning.search import tune as tune
    from hornbeam.tuning.validation import cv

__version__ = "0.2.0"

# Each is imported on first use, so that scoring does not wait for scikit-learn or the training
# code, nor the command's help for Numba.
_LAZY = {
    "Classifier": "estimators",
    "Dataset": "training.dataset",
    "Interrupted": "training.progress",
    "Metric": "objectives.metrics",
    "Model": "public_model",
    "Progress": "training.progress",
    "Ranker": "estimators",
    "Regressor": "estimators",
    "cv": "tuning.validation",
    "load": "loading",
    "train": "training.fitting",
    "tune": "tuning.search",
}

# `tune` needs an extra. Listing it would break `import *` and help() wherever that is absent.
__all__ = [
    "Classifier",
    "ClusterError",
    "DataError",
    "Dataset",
    "DeviceError",
    "ExportError",
    "Interrupted",
    "Metric",
    "Model",
    "ModelFileError",
    "ParameterError",
    "Progress",
    "Ranker",
    "Regressor",
    "UnseenLevelsWarning",
    "cv",
    "load",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in ("compat", "credit", "dask", "plots"):
        return importlib.import_module(f"hornbeam.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'hornbeam' has no attribute {name!r}")
    found = globals()[name] = getattr(importlib.import_module(f"hornbeam.{_LAZY[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
