"""Each estimator script runs on XGBoost and on our module, and must give the same results."""

import numpy as np
import pytest
import xgboost
from drop_in import (
    TARGETS,
    TRAIN,
    VALID,
    X,
    frame,
    layout,
    y,
)
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, ndcg_score
from sklearn.model_selection import GridSearchCV
from test_drop_in_xgboost import compare

from hornbeam.compat import xgboost as ours


@pytest.mark.parametrize(
    ("name", "target", "settings"),
    [
        ("XGBRegressor", "number", {"eval_metric": mean_absolute_error, "eta": 0.2}),
        ("XGBRegressor", "number", {"objective": lambda y, f: (f - y, 1 + 0 * y)}),
        ("XGBClassifier", "binary", {"early_stopping_rounds": 1, "learning_rate": 1}),
        ("XGBClassifier", "class", {"importance_type": "weight"}),
        ("XGBClassifier", "class", {"objective": "multi:softmax"}),
        ("XGBClassifier", np.column_stack([y > 12, X[:, 0] * y > 5]), {}),
    ],
    ids=["regressor", "custom", "stopped", "multiclass", "softmax", "multilabel"],
)
def test_estimators(name, target, settings, tmp_path):
    labels, data = TARGETS[target] if isinstance(target, str) else target, frame.iloc[:, 1:5]

    def script(xgb):
        model = clone(getattr(xgb, name)(n_estimators=9, max_depth=3, n_jobs=1, **settings))
        pairs = [(data[VALID], labels[VALID])]
        model.fit(data[TRAIN], labels[TRAIN], eval_set=pairs, verbose=False)
        model.save_model(tmp_path / "model.json")
        loaded = getattr(ours if xgb is xgboost else xgboost, name)()
        loaded.load_model(tmp_path / "model.json")
        results = {
            "history": model.evals_result(),
            "params": sorted(model.get_params()),
            "prediction": model.predict(data[:50]),
            "loaded by the other": loaded.predict(data[:50]),
            "leaves": layout(model.apply(data)),
            "importances": model.feature_importances_,
            "names": list(model.feature_names_in_),
            "best": getattr(model, "best_iteration", -1),
        }
        if name == "XGBClassifier":
            results |= {"classes": model.classes_, "proba": model.predict_proba(data[TRAIN])}
        return results

    compare(script, 0.003)


def ndcg_of_query(labels, scores):
    return ndcg_score([labels], [scores])


def test_ranker_and_grid_search():
    def script(xgb):
        labels, small = TARGETS["class"], {"n_estimators": 20, "max_depth": 3, "n_jobs": 1}
        queries, held = np.arange(len(y)) // 15, slice(-150, None)
        ranker = xgb.XGBRanker(**small, eval_metric=ndcg_of_query).fit(
            X[TRAIN], labels[TRAIN], qid=queries[TRAIN], eval_set=[(X[held], labels[held])],
            eval_qid=[queries[held]], verbose=False,
        )  # fmt: skip
        search = GridSearchCV(xgb.XGBRegressor(**small), {"gamma": [900, 0]}, cv=2).fit(X, y)
        last = {key: each[-1] for key, each in ranker.evals_result()["validation_0"].items()}
        return last | {"scores": search.cv_results_["mean_test_score"]}

    compare(script, 0.01)
