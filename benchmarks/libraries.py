"""Each library on the same work, which is described by Hornbeam's parameters.

Making a library translates the settings, or raises `UnableError`. `fit` starts from the raw table,
so any conversion that a library needs is part of its time.
"""

import warnings
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import scipy.sparse
from losses import POWERS
from tables import OBJECTIVES

warnings.simplefilter("ignore")


class UnableError(Exception):
    """The library cannot do this work."""


def complete(table, **settings):
    """100 rounds (20 with several classes) of 31 leaves, or else of depth 6, with 255 bins."""
    leafwise = settings.get("grow_policy", "leafwise") == "leafwise"
    shape = {"grow_policy": "leafwise", "max_leaves": 31} if leafwise else {"max_depth": 6}
    rounds = 20 if table.task == "multiclass" else 100
    return {"objective": OBJECTIVES[table.task], "n_estimators": rounds} | shape | settings


class Hornbeam:
    """Through the estimators."""

    def __init__(self, settings, table):
        self.settings = settings

    def fit(self, train, watched=None):
        import hornbeam as hb

        kinds = {"binary": hb.Classifier, "multiclass": hb.Classifier, "ranking": hb.Ranker}
        estimator = kinds.get(train.task, hb.Regressor)(**self.settings)
        eval_set = watched and [(watched.X, watched.y)]
        estimator.fit(train.X, train.y, train.weights, eval_set=eval_set, **self.extras(train))
        self.model = estimator.model_

    def extras(self, table):
        offset = None if table.exposure is None else np.log(table.exposure)
        return {"offset": offset, "groups": table.groups}

    def predict(self, test):
        return self.model.predict(test.X, offset=self.extras(test)["offset"])


class HornbeamTrain(Hornbeam):
    """Through `train`."""

    def fit(self, train, watched=None):
        import hornbeam as hb

        def dataset(table):
            return hb.Dataset(table.X, table.y, table.weights, **self.extras(table))

        eval_set = watched and [dataset(watched)]
        self.model = hb.train(dataset(train), eval_set=eval_set, **self.settings)


class Peer:
    """`NAMES` gives the peer's name for a parameter, and `CHOICES` its settings for a value."""

    FIXED: ClassVar[dict]
    NAMES: ClassVar[dict]
    CHOICES: ClassVar[dict]
    TAKES_SPARSE = TAKES_OUTPUTS = True

    def __init__(self, settings, table):
        self.settings, self.params = settings, dict(self.FIXED)
        has_outputs = table.task == "regression" and table.y.ndim > 1
        has_outputs |= np.size(settings.get("quantiles")) > 1
        if has_outputs and not self.TAKES_OUTPUTS:
            raise UnableError("several outputs")
        if scipy.sparse.issparse(table.X) and not self.TAKES_SPARSE:
            raise UnableError("sparse input")
        for name, value in settings.items():
            if name in self.NAMES:
                self.params |= {self.NAMES[name]: value} if self.NAMES[name] else {}
            elif value in self.CHOICES.get(name, ()):
                self.params |= self.CHOICES[name][value]
            else:
                raise UnableError(f"{name}={value}")
        if "monotone_constraints" in settings:
            signs = [settings["monotone_constraints"].get(at, 0) for at in range(table.X.shape[1])]
            self.params[self.NAMES["monotone_constraints"]] = signs
        self.adjust(table)

    def adjust(self, table):
        """Sets what does not translate name for name."""

    def fit(self, train, watched=None):
        self.model = self.train(self.prepare(train), watched and self.prepare(watched))

    def predict(self, test):
        return self.score(self.prepare(test).X) * (1 if test.exposure is None else test.exposure)

    def prepare(self, table):
        """Text becomes pandas categories, and an exposure the rates and weights that equal it."""
        X = table.X
        if hasattr(X, "to_pandas") and any(X[:1].to_pandas().dtypes.map(lambda t: t.kind == "O")):
            X = X.to_pandas()
        if isinstance(X, pd.DataFrame) and (text := list(X.select_dtypes("str"))):
            X = X.astype(dict.fromkeys(text, "category"))
        if table.exposure is None:
            return replace(table, X=X)
        weights = table.exposure ** (2 - POWERS[self.settings["objective"]])
        return replace(table, X=X, y=table.y / table.exposure, weights=weights)


def _same(*names):
    return {name: name for name in names}


def _objectives(key, **theirs):
    return {ours: {key: name} for ours, name in theirs.items()}


def _with_codes(X, columns):
    return X.assign(**{name: X[name].cat.codes for name in columns}) if columns else X


def _positions(table):
    """Classes as 0, 1, 2..., which the peers' plain interfaces need."""
    classifies = table.task in ("binary", "multiclass")
    return np.unique(table.y, return_inverse=True)[1] if classifies else table.y


class LightGBM(Peer):
    FIXED: ClassVar = {"reg_lambda": 1, "verbose": -1}
    NAMES: ClassVar = {
        **_same("n_estimators", "n_jobs", "max_leaves", "max_depth", "min_samples_leaf", "metric"),
        **_same("min_child_weight", "subsample", "colsample_bytree", "colsample_bynode"),
        **_same("monotone_constraints", "interaction_constraints"),
        "max_bins": "max_bin",
        "quantiles": "alpha",
        "bundle_features": "enable_bundle",
    }
    CHOICES: ClassVar = {
        "objective": {
            **_objectives("objective", squared_error="l2", absolute_error="l1", logistic="binary"),
            **_objectives("objective", **_same(*POWERS, "softmax", "quantile", "lambdarank")),
            "huber": {"objective": "huber", "alpha": 1},
        },
        "grow_policy": {"leafwise": {}, "depthwise": {}},
        "sampling": {"goss": {"data_sample_strategy": "goss"}},
        "boosting": {"dart": {"boosting": "dart"}, "forest": {"boosting": "rf"}},
    }
    TAKES_OUTPUTS = False

    def adjust(self, table):
        if "max_leaves" not in self.params:
            self.params["max_leaves"] = 2 ** self.params["max_depth"]
        if "subsample" in self.params:
            self.params["subsample_freq"] = 1
        if table.task == "multiclass":
            self.params["num_class"] = len(np.unique(table.y))

    def train(self, train, watched):
        import lightgbm

        def dataset(table, reference=None):
            labels = _positions(table)
            return lightgbm.Dataset(table.X, labels, reference, table.weights, table.query_sizes)

        rows = dataset(train)
        return lightgbm.train(self.params, rows, valid_sets=watched and [dataset(watched, rows)])

    def score(self, X):
        return self.model.predict(X)


class XGBoost(Peer):
    """It has no least number of rows in a leaf."""

    FIXED: ClassVar = {"learning_rate": 0.1, "max_depth": 0, "max_bin": 255}
    NAMES: ClassVar = {
        **_same("n_jobs", "max_leaves", "max_depth", "min_child_weight", "tree_method"),
        **_same("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
        **_same("monotone_constraints", "interaction_constraints"),
        **dict.fromkeys(["n_estimators", "min_samples_leaf"]),
        "max_bins": "max_bin",
        "quantiles": "quantile_alpha",
        "metric": "eval_metric",
    }
    CHOICES: ClassVar = {
        "objective": _objectives(
            "objective", squared_error="reg:squarederror", absolute_error="reg:absoluteerror",
            quantile="reg:quantileerror", poisson="count:poisson", gamma="reg:gamma",
            tweedie="reg:tweedie", logistic="binary:logistic", softmax="multi:softprob",
            lambdarank="rank:ndcg", pairwise="rank:pairwise", cox="survival:cox",
            aft="survival:aft",
        ),
        "grow_policy": {"leafwise": {"grow_policy": "lossguide"}, "depthwise": {}},
        "sampling": {"mvs": {"sampling_method": "gradient_based"}},
    }  # fmt: skip

    def adjust(self, table):
        if table.task == "multiclass":
            self.params["num_class"] = len(np.unique(table.y))
        if table.task == "regression" and table.y.ndim > 1:
            self.params["multi_strategy"] = "multi_output_tree"
        if "monotone_constraints" in self.params:
            self.params["monotone_constraints"] = tuple(self.params["monotone_constraints"])
        if "interaction_constraints" in self.params:
            self.params["interaction_constraints"] = str(self.params["interaction_constraints"])

    def train(self, train, watched):
        import xgboost

        def matrix(table, reference=None):
            options = {"label": _positions(table), "weight": table.weights, "qid": table.groups}
            options |= {"enable_categorical": True, "nthread": self.params["n_jobs"]}
            if table.task == "survival":
                times, events = table.y.T
                options["label"] = np.where(events, times, -times)
                options["label_lower_bound"] = times
                options["label_upper_bound"] = np.where(events, times, np.inf)
            if "tree_method" in self.params:
                return xgboost.DMatrix(table.X, **options)
            bins = self.params["max_bin"]
            return xgboost.QuantileDMatrix(table.X, ref=reference, max_bin=bins, **options)

        rows, rounds = matrix(train), self.settings["n_estimators"]
        evals = watched and [(matrix(watched, rows), "test")]
        return xgboost.train(self.params, rows, rounds, evals=evals, verbose_eval=False)

    def score(self, X):
        return self.model.inplace_predict(X)


class CatBoost(Peer):
    """With symmetric trees of as many leaves, which are its fastest and have no limit on a leaf."""

    FIXED: ClassVar = {
        **{"learning_rate": 0.1, "l2_leaf_reg": 1, "bootstrap_type": "No", "random_strength": 0},
        **{"leaf_estimation_iterations": 1, "verbose": 0, "allow_writing_files": False},
    }
    NAMES: ClassVar = {
        **_same("n_estimators", "max_depth", "subsample", "colsample_bylevel"),
        **_same("monotone_constraints"),
        **dict.fromkeys(["grow_policy", "max_leaves", "min_samples_leaf", "min_child_weight"]),
        "quantiles": None,
        "n_jobs": "thread_count",
        "max_bins": "border_count",
    }
    CHOICES: ClassVar = {
        "objective": _objectives(
            "loss_function", squared_error="RMSE", absolute_error="MAE", quantile="Quantile",
            huber="Huber:delta=1", poisson="Poisson", tweedie="Tweedie:variance_power=1.5",
            logistic="Logloss", softmax="MultiClass", lambdarank="LambdaMart",
            pairwise="PairLogit", cox="Cox", aft="SurvivalAft",
        ),
        "sampling": {"mvs": {"bootstrap_type": "MVS"}},
        "boosting": {"ordered": {"boosting_type": "Ordered"}},
        "categorical_method": {"target": {}},
        "metric": {"auc": {"eval_metric": "AUC"}},
    }  # fmt: skip

    def adjust(self, table):
        params, settings = self.params, self.settings
        if "max_leaves" in settings:
            params["max_depth"] = (settings["max_leaves"] - 1).bit_length()
        if "subsample" in settings and "sampling" not in settings:
            params["bootstrap_type"] = "Bernoulli"
        if "quantiles" in settings:
            levels = np.atleast_1d(settings["quantiles"])
            name = "MultiQuantile" if len(levels) > 1 else "Quantile"
            params["loss_function"] = f"{name}:alpha={','.join(map(str, levels))}"
        if table.task == "regression" and table.y.ndim > 1:
            params["loss_function"] = "MultiRMSE"

    def prepare(self, table):
        table = super().prepare(table)
        is_arrow = hasattr(table.X, "column_names")
        return replace(table, X=table.X.to_pandas()) if is_arrow else table

    def train(self, train, watched):
        import catboost

        def pool(table):
            y = table.y
            if table.task == "survival":
                times, events = y.T
                bounds = np.column_stack([times, np.where(events, times, -1)])
                y = bounds if self.settings["objective"] == "aft" else times * (2 * events - 1)
            return catboost.Pool(
                table.X, y, table.categories, weight=table.weights, group_id=table.groups
            )

        model = catboost.CatBoost({"use_best_model": False} | self.params)
        return model.fit(pool(train), eval_set=watched and pool(watched))

    def score(self, X):
        objective = self.settings["objective"]
        if objective in ("logistic", "softmax"):
            return self.model.predict(X, "Probability")
        margins = self.model.predict(X, "RawFormulaVal")
        return np.exp(margins) if objective in (*POWERS, "cox", "aft") else margins


class EstimatorPeer(Peer):
    TAKES_SPARSE = TAKES_OUTPUTS = False

    def kind(self):
        classifies = self.settings["objective"] in ("logistic", "softmax")
        return "Classifier" if classifies else "Regressor"

    def score(self, X):
        return getattr(self.model, "predict_proba", self.model.predict)(X)


class ScikitLearn(EstimatorPeer):
    """It takes no category of over 255 levels, so those go in as numbers."""

    FIXED: ClassVar = {"l2_regularization": 1, "early_stopping": False, "max_leaf_nodes": None}
    NAMES: ClassVar = {
        "n_estimators": "max_iter",
        "n_jobs": None,
        "max_leaves": "max_leaf_nodes",
        "quantiles": "quantile",
        "colsample_bynode": "max_features",
        "monotone_constraints": "monotonic_cst",
        "interaction_constraints": "interaction_cst",
        **_same("max_depth", "min_samples_leaf"),
    }
    CHOICES: ClassVar = {
        "objective": {
            **_objectives("loss", **_same("squared_error", "absolute_error", "quantile")),
            **_objectives("loss", **_same("poisson", "gamma"), logistic="log_loss"),
            "softmax": {},
        },
        "grow_policy": {"leafwise": {}, "depthwise": {}},
        "max_bins": {bins: {"max_bins": bins} for bins in range(256)},
    }

    def prepare(self, table):
        table = super().prepare(table)
        large = [name for name in table.categories if len(table.X[name].cat.categories) > 255]
        return replace(table, X=_with_codes(table.X, large))

    def train(self, train, watched):
        from sklearn import ensemble
        from threadpoolctl import threadpool_limits

        model = getattr(ensemble, "HistGradientBoosting" + self.kind())(**self.params)
        extras = {"X_val": watched.X, "y_val": watched.y} if watched else {}
        model.set_params(early_stopping=bool(watched), n_iter_no_change=model.max_iter)
        with threadpool_limits(self.settings["n_jobs"], "openmp"):
            return model.fit(train.X, train.y, train.weights, **extras)


class Bonsai(EstimatorPeer):
    """It has no categories, so they go in as numbers, which is less work."""

    FIXED: ClassVar = {"booster.learning_rate": 0.1}
    NAMES: ClassVar = {
        "n_estimators": "booster.n_iters",
        "n_jobs": "parallel.n_threads",
        "max_leaves": "tree.max_leaves",
        "max_depth": "tree.max_depth",
        "min_samples_leaf": "tree.min_data_in_leaf",
        "colsample_bytree": "tree.feature_fraction",
        "monotone_constraints": "tree.monotone_constraints",
        "subsample": "sampler.subsample",
        "max_bins": "bin_mapper.max_bin",
        "quantiles": "objective.quantile_alpha",
    }
    CHOICES: ClassVar = {
        "objective": {
            **_objectives("dispatch.objective_name", squared_error="mse", absolute_error="mae"),
            **_objectives("dispatch.objective_name", **_same("huber", "quantile", "poisson")),
            **{"logistic": {}, "softmax": {}},
        },
        "grow_policy": _objectives(
            "dispatch.grower_name", **_same("leafwise", "depthwise"), symmetric="levelwise"
        ),
        "sampling": {"goss": {"dispatch.sampler_name": "goss"}},
        "boosting": {"dart": {"booster.dart_drop_rate": 0.1}},
    }

    def adjust(self, table):
        params = self.params
        if "tree.max_leaves" in params:
            params["tree.max_depth"] = min(params["tree.max_leaves"], 255)
        else:
            params["tree.max_leaves"] = 2 ** params["tree.max_depth"]
        if "subsample" in self.settings:
            params["dispatch.sampler_name"] = "bernoulli"

    def prepare(self, table):
        table = super().prepare(table)
        return replace(table, X=np.asarray(_with_codes(table.X, table.categories), np.float32))

    def train(self, train, watched):
        import bonsai

        model = getattr(bonsai, "Bonsai" + self.kind())(params=self.params)
        return model.fit(train.X, train.y, train.weights, watched and (watched.X, watched.y))


# The first that can do a case's work sets its reference loss.
PEERS = LightGBM, XGBoost, CatBoost, ScikitLearn


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))
