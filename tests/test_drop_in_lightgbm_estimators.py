"""Each estimator script runs on LightGBM and on our module, and must give the same results."""

import numpy as np
import pytest
from drop_in import (
    QUERIES,
    TARGETS,
    TRAIN,
    VALID,
    X,
    frame,
    weights,
    y,
)
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from test_drop_in_lightgbm import compare


@pytest.mark.parametrize(
    ("name", "labels", "settings", "options"),
    [
        ("LGBMRegressor", y, {"min_data_in_leaf": 3}, {"eval_metric": "l1"}),
        ("LGBMRegressor", y, {"objective": lambda y, f: (f - y, 1 + 0 * y)}, {}),
        ("LGBMClassifier", np.where(y > 12, "bad", "good"), {"class_weight": {"bad": 3}}, {}),
        ("LGBMClassifier", TARGETS["class"] * 2, {}, {"eval_metric": ["logloss", "multiclass"]}),
        ("LGBMClassifier", y > 12, {}, {"eval_metric": lambda y, p, w: ("mean", p.mean(), False)}),
    ],
    ids=["regressor", "custom", "text labels", "multiclass", "metric"],
)
def test_estimators(name, labels, settings, options):
    def script(lgb):
        chosen = {"n_estimators": 9, "num_leaves": 6, "min_child_samples": 0, "verbose": -1}
        model = clone(getattr(lgb, name)(**chosen | settings, n_jobs=1))
        data = frame.iloc[:, 1:5]
        pairs = [(data[VALID], labels[VALID])]
        model.fit(data[TRAIN], labels[TRAIN], weights[TRAIN], eval_set=pairs, **options)
        attributes = (
            "evals_result_ best_score_ best_iteration_ n_features_in_ n_iter_ feature_name_"
        )
        results = {each: getattr(model, each) for each in attributes.split()}
        if name == "LGBMClassifier":
            results |= {"classes": model.classes_, "proba": model.predict_proba(data[TRAIN])}
        return results | {
            "params": sorted(model.get_params()),
            "prediction": model.predict(data[:50]),
            "importances": model.feature_importances_,
        }

    compare(script, 0.003)


def test_ranker_and_grid_search():
    def script(lgb):
        labels, quiet = TARGETS["class"], {"n_estimators": 40, "verbose": -1, "n_jobs": 1}
        ranker = lgb.LGBMRanker(**quiet).fit(
            X[TRAIN], labels[TRAIN], group=QUERIES, eval_X=X[VALID], eval_y=labels[VALID],
            eval_group=[QUERIES], eval_at=[10],
        )  # fmt: skip
        search = GridSearchCV(lgb.LGBMRegressor(**quiet), {"lambda_l2": [1e4, 1]}, cv=2).fit(X, y)
        return {"ndcg": ranker.best_score_, "scores": search.cv_results_["mean_test_score"]}

    compare(script, 0.01)
