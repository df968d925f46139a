"""XGBoost's interface on our engine: ``from hornbeam.compat import xgboost as xgb``."""

from hornbeam.compat.xgboost import callback
from hornbeam.compat.xgboost.booster import Booster
from hornbeam.compat.xgboost.matrix import DMatrix, QuantileDMatrix
from hornbeam.compat.xgboost.plotting import plot_importance
from hornbeam.compat.xgboost.sklearn import XGBClassifier, XGBModel, XGBRanker, XGBRegressor
from hornbeam.compat.xgboost.training import cv, train
from hornbeam.formats.xgboost_objectives import VERSION

# The release whose interface this follows, for scripts that check.
__version__ = ".".join(map(str, VERSION))
__all__ = [
    "Booster",
    "DMatrix",
    "QuantileDMatrix",
    "XGBClassifier",
    "XGBModel",
    "XGBRanker",
    "XGBRegressor",
    "callback",
    "cv",
    "plot_importance",
    "train",
]
