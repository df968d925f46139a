"""LightGBM's interface on our engine: ``from hornbeam.compat import lightgbm as lgb``."""

from hornbeam.compat.lightgbm import callback
from hornbeam.compat.lightgbm.booster import Booster, CVBooster
from hornbeam.compat.lightgbm.callback import (
    EarlyStopException,
    early_stopping,
    log_evaluation,
    record_evaluation,
)
from hornbeam.compat.lightgbm.dataset import Dataset
from hornbeam.compat.lightgbm.engine import cv, train
from hornbeam.compat.lightgbm.plotting import plot_importance
from hornbeam.compat.lightgbm.sklearn import LGBMClassifier, LGBMModel, LGBMRanker, LGBMRegressor

# The release whose interface this follows, for scripts that check.
__version__ = "4.7.0"
__all__ = [
    "Booster",
    "CVBooster",
    "Dataset",
    "EarlyStopException",
    "LGBMClassifier",
    "LGBMModel",
    "LGBMRanker",
    "LGBMRegressor",
    "callback",
    "cv",
    "early_stopping",
    "log_evaluation",
    "plot_importance",
    "record_evaluation",
    "train",
]
