import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import accuracy_score, ndcg_score, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from tables import EXACT, FRAMES, assert_same, named, numbers

import hornbeam as hb
from hornbeam.formats import native
from hornbeam.params import PARAMETERS

X, y = numbers()
THIRDS = np.digitize(y, [-1, 1])
QUERIES = np.arange(len(y)) % 20
ESTIMATORS = [hb.Regressor, hb.Classifier, hb.Ranker]


@parametrize_with_checks(
    [kind(n_estimators=30, min_samples_leaf=1) for kind in (hb.Regressor, hb.Classifier)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@parametrize_with_checks(
    [hb.Regressor(), hb.Classifier()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "settings follow the number of rows"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_checks_at_defaults(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_signature_lists_every_parameter_as_unset(kind):
    defaults = {name: each.default for name, each in inspect.signature(kind).parameters.items()}
    assert defaults == dict.fromkeys(PARAMETERS) | {"n_estimators": "auto"} == kind().get_params()
    assert repr(clone(kind(max_depth=3))) == f"{kind.__name__}(max_depth=3)"


def test_a_misspelt_name_changes_nothing():
    estimator = hb.Regressor()
    with pytest.raises(hb.ParameterError, match="did you mean 'max_leaves'"):
        estimator.set_params(max_depth=2, num_leaves=8)
    assert estimator.max_depth is None


def test_a_subclass_may_have_its_own_signature():
    class Stumps(hb.Regressor):
        def __init__(self, rounds=3):
            super().__init__(n_estimators=rounds, max_depth=1)
            self.rounds = rounds

    assert clone(Stumps().set_params(rounds=5)).fit(X, y).best_iteration_ == 5


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_fitted_attributes(make):
    fitted = hb.Regressor(n_estimators=12).fit(named(X, make), y)
    gains = np.array(list(fitted.model_.importance("gain").values()))
    assert isinstance(fitted.model_, hb.Model)
    assert (fitted.best_iteration_, fitted.n_features_in_, fitted.history_) == (12, 4, {})
    assert fitted.feature_names_in_.tolist() == list("abcd")
    np.testing.assert_allclose(fitted.feature_importances_, gains / gains.sum())
    assert fitted.feature_importances_.argmax() == 0
    assert not hasattr(fitted.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("name", ["best_iteration_", "feature_importances_", "classes_"])
def test_unfitted_attributes_say_so(name):
    with pytest.raises(NotFittedError):
        getattr(hb.Classifier(), name)


def test_a_failed_refit_keeps_the_earlier_fit():
    fitted = hb.Classifier(n_estimators=5).fit(named(X), THIRDS)
    before = dict(vars(fitted))
    with pytest.raises(ZeroDivisionError):
        fitted.fit(X[:, :2], y > 0, callbacks=[lambda progress: 1 / 0])
    assert vars(fitted) == before
    assert (fitted.classes_.tolist(), fitted.n_features_in_) == ([0, 1, 2], 4)


def test_a_pickle_holds_the_model_file():
    fitted = hb.Classifier(n_estimators=5).fit(X, np.array(["x", "y", "z"])[THIRDS])
    content = pickle.dumps(fitted)
    assert native.to_bytes(fitted.model_) in content
    np.testing.assert_array_equal(pickle.loads(content).predict(X), fitted.predict(X))


@pytest.mark.parametrize(
    ("labels", "objective"), [(y > 0, None), (y > 0, "softmax"), (THIRDS, None)]
)
def test_margins_probabilities_and_labels_agree(labels, objective):
    fitted = hb.Classifier(n_estimators=10, objective=objective).fit(X, labels)
    margins = fitted.decision_function(X)
    assert margins.ndim == (1 if len(fitted.classes_) == 2 else 2)
    odds = np.exp(np.column_stack([0 * margins, margins]) if margins.ndim == 1 else margins)
    np.testing.assert_allclose(fitted.predict_proba(X), odds / odds.sum(axis=1, keepdims=True))
    np.testing.assert_array_equal(fitted.predict(X), fitted.classes_[odds.argmax(axis=1)])
    weights = np.arange(len(y)) % 3
    expected = accuracy_score(labels, fitted.predict(X), sample_weight=weights)
    assert fitted.score(X, labels, weights) == pytest.approx(expected)
    assert expected > 0.8


def test_a_label_unknown_to_the_fit_scores_as_a_miss():
    fitted = hb.Classifier(n_estimators=3).fit(X, THIRDS)
    assert fitted.score(X, THIRDS + 10) == 0


@pytest.mark.parametrize("wrap", [np.array, pd.DataFrame, scipy.sparse.csr_array])
def test_several_labels_a_row(wrap):
    labels = (X[:, :3] > 0).astype(int)
    fitted = hb.Classifier(n_estimators=40).fit(X, wrap(labels))
    assert fitted.classes_.tolist() == [0, 1, 2]
    assert fitted.predict_proba(X).shape == fitted.decision_function(X).shape == labels.shape
    assert fitted.score(X, wrap(labels)) == accuracy_score(labels, fitted.predict(X)) > 0.95


def test_a_loss_of_ones_own_keeps_probabilities_and_scores():
    def logistic(y, margins):
        probabilities = 1 / (1 + np.exp(-margins))
        return probabilities - y, probabilities * (1 - probabilities)

    own, built_in = (
        hb.Classifier(n_estimators=5, objective=loss).fit(X, X > 0) for loss in (logistic, None)
    )
    assert_same(own.predict_proba(X), built_in.predict_proba(X))
    ranker = hb.Ranker(n_estimators=20, objective=logistic).fit(X, y > 0, groups=QUERIES)
    assert ranker.score(X, y > 0, groups=QUERIES) > 0.95


def test_several_targets():
    steps = np.sign(X[:, :2])
    targets = np.column_stack([steps[:, 0], 3 * steps[:, 1]])
    fitted = hb.Regressor(**EXACT).fit(steps, targets)
    assert_same(fitted.predict(steps), targets)
    assert fitted.score(steps, targets) == pytest.approx(1)


def test_every_scoring_method_takes_and_needs_the_offset():
    offset = X[:, 3]
    regressor = hb.Regressor(n_estimators=10).fit(X, y + offset, offset=offset)
    plain = hb.Regressor(n_estimators=10).fit(X, y).predict(X)
    assert_same(regressor.predict(X, offset=offset), plain + offset)
    assert regressor.score(X, y, offset=0.0) == pytest.approx(r2_score(y, plain), abs=1e-5)
    classifier = hb.Classifier(n_estimators=10).fit(X, y > 0, offset=offset)
    assert classifier.predict(X, offset=50.0).all()
    assert classifier.score(X, y > 0, offset=-50.0) == (y <= 0).mean()
    margins = [classifier.decision_function(X, offset=each) for each in (offset, 0.0)]
    assert_same(margins[0] - margins[1], offset)
    for method in (classifier.predict_proba, classifier.decision_function, regressor.predict):
        with pytest.raises(hb.DataError, match="offset"):
            method(X)


def test_survival_models_score_concordance():
    lifetimes = np.exp(-y)
    target = np.column_stack([lifetimes, np.ones(len(y))])
    fitted = hb.Regressor(n_estimators=20, objective="cox").fit(X, target)
    risk, earlier = fitted.predict(X), lifetimes[:, None] < lifetimes
    expected = ((np.sign(risk[:, None] - risk) + 1) / 2)[earlier].mean()
    assert fitted.score(X, target) == pytest.approx(expected)


def test_several_quantiles_have_no_r_squared():
    fitted = hb.Regressor(n_estimators=2, objective="quantile", quantiles=[0.1, 0.9]).fit(X, y)
    with pytest.raises(hb.ParameterError, match="quantiles"):
        fitted.score(X, y)


def test_the_ranker_scores_ndcg():
    fitted = hb.Ranker(n_estimators=40).fit(X, THIRDS, groups=QUERIES)
    by_query = np.argsort(QUERIES, kind="stable").reshape(20, -1)
    expected = ndcg_score(2 ** THIRDS[by_query] - 1, fitted.predict(X)[by_query])
    assert fitted.score(X, THIRDS, groups=QUERIES) == pytest.approx(expected, abs=2e-3)
    assert expected > 0.97
    kept = QUERIES < 5
    assert fitted.score(X, THIRDS, kept, groups=QUERIES, offset=X[:, 3]) == fitted.score(
        X[kept], THIRDS[kept], groups=QUERIES[kept], offset=X[kept, 3]
    )
    for method in (fitted.fit, fitted.score):
        with pytest.raises(hb.DataError, match="groups"):
            method(X, THIRDS)


def test_n_jobs_reaches_prediction(monkeypatch):
    fitted = hb.Classifier(n_estimators=2, n_jobs=1).fit(X, y > 0)
    predict, asked = hb.Model.predict, []

    def spy(*arguments, n_jobs, **keywords):
        asked.append(n_jobs)
        return predict(*arguments, **keywords)

    monkeypatch.setattr(hb.Model, "predict", spy)
    fitted.predict(X)
    fitted.set_params(n_jobs=2).predict(X)
    assert asked == [1, 2]


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), hb.Regressor(n_estimators=20))
    search = GridSearchCV(pipeline, {"regressor__learning_rate": [0.001, 0.2]}, cv=2).fit(X, y)
    assert search.best_params_ == {"regressor__learning_rate": 0.2}
    assert search.best_score_ > 0.6


def test_meta_estimators():
    selector = SelectFromModel(hb.Regressor(n_estimators=10), max_features=1).fit(named(X), y)
    assert selector.get_feature_names_out().tolist() == ["a"]
    calibrated = CalibratedClassifierCV(hb.Classifier(n_estimators=20), cv=2).fit(X, y > 0)
    assert calibrated.score(X, y > 0) > 0.8


def test_metadata_routing():
    offset = 100 * np.random.default_rng(1).normal(size=len(y))
    with sklearn.config_context(enable_metadata_routing=True):
        regressor = hb.Regressor(n_estimators=20)
        regressor.set_fit_request(offset=True).set_score_request(offset=True)
        assert cross_val_score(regressor, X, y + offset, params={"offset": offset}).min() > 0.999
        ranker, folds = hb.Ranker(n_estimators=20), GroupKFold(2)
        assert cross_val_score(ranker, X, THIRDS, cv=folds, params={"groups": QUERIES}).min() > 0.9
