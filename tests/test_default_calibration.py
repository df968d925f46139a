"""The default fit's totals and probabilities are calibrated, whatever the target's scale."""

import numpy as np
import pytest
import scipy.sparse
from default_fits import draw_labels, make_batches, make_numbers, reload_model
from sklearn.metrics import log_loss, r2_score

import hornbeam as hb
from hornbeam import credit


def draw_amounts(rng, objective, means):
    if objective == "gamma":
        return rng.gamma(0.7, 300 * means)
    counts = rng.poisson(0.3 * means)
    return counts.astype(float) if objective == "poisson" else rng.gamma(counts, 900)


@pytest.mark.parametrize("objective", ["poisson", "gamma", "tweedie"])
@pytest.mark.parametrize(
    "variant", ["weights_and_offset", "targets", "eval_set", "batches", "continued", "noise"]
)
def test_totals_agree_on_the_training_rows(objective, variant, tmp_path):
    rng = np.random.default_rng(1)
    levels = rng.integers(0, 60, 1200)
    X = make_numbers(rng, 1200).assign(area=levels.astype(str))
    means = np.exp(0.7 * X.x0.to_numpy() + 0.5 * np.sin(levels))
    y = draw_amounts(rng, objective, np.ones(1200) if variant == "noise" else means)
    weights, offset, arguments = None, None, {}
    if variant == "weights_and_offset":
        weights, offset = rng.integers(0, 4, 1200), rng.normal(0, 0.5, 1200)
    elif variant == "targets":
        y = np.c_[y, 50 * draw_amounts(rng, objective, 1 / means)]
    elif variant == "eval_set":
        arguments["eval_set"], X, y = [(X[900:], y[900:])], X[:900], y[:900]
    elif variant == "continued":
        arguments["init_model"] = hb.train(hb.Dataset(X, y), objective=objective, n_estimators=2)
    dataset = (
        make_batches(X, y) if variant == "batches" else hb.Dataset(X, y, weights, offset=offset)
    )
    model = reload_model(hb.train(dataset, objective=objective, **arguments), tmp_path)
    actual = np.average(model.predict(X, offset=offset), 0, weights)
    np.testing.assert_allclose(actual, np.average(y, 0, weights), rtol=0.005)


@pytest.mark.parametrize("has_eval_set", [False, True])
@pytest.mark.parametrize("class_weight", ["balanced", {"bad": 20, "good": 1}], ids=str)
def test_scorecard_undoes_class_weights(class_weight, has_eval_set):
    rng = np.random.default_rng(2)
    X = make_numbers(rng, 22_000, 5).assign(branch=rng.integers(0, 40, 22_000).astype(str))
    is_bad = draw_labels(rng, X.x0 + 0.6 * X.x1 * X.x2 - 3)
    y = np.where(is_bad, "bad", "good")
    eval_set = [(X[2500:3300], y[2500:3300])] if has_eval_set else None
    classifier = hb.Classifier(class_weight=class_weight).fit(X[:2500], y[:2500], eval_set=eval_set)
    scorecard = credit.Scorecard(classifier, bad_label="bad")
    actual = scorecard.probability(scorecard.score(X[3300:])).mean()
    assert actual == pytest.approx(is_bad[:2500].mean(), rel=0.1)


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "huber", "poisson"])
def test_scale_of_one_target_does_not_affect_another(objective):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(2000, 4))
    y = np.c_[X[:, 0] + rng.normal(size=2000), np.sin(2 * X[:, 1]) + (X[:, 2] > 0) * X[:, 3]]
    y = np.exp(y / 2) if objective == "poisson" else y
    scores = []
    for scale in (1, 1e5):
        regressor = hb.Regressor(objective=objective).fit(X[:700], y[:700] * [scale, 1])
        scores.append(r2_score(y[700:, 1], regressor.predict(X[700:])[:, 1]))
    assert scores[0] > 0.75
    assert scores[1] > scores[0] - 0.03


@pytest.mark.parametrize("variant", ["float", "int8", "list", "sparse", "batches", "cv"])
def test_train_classifies_zeros_and_ones(variant):
    rng = np.random.default_rng(4)
    X = make_numbers(rng, 300)
    y = draw_labels(rng, 2 * X.x0)
    if variant == "cv":
        model = hb.cv(hb.Dataset(X, y), folds=2).models[0]
    elif variant == "batches":  # the first batch holds only zeros
        model = hb.train(make_batches(X.iloc[np.argsort(y)], np.sort(y)))
    elif variant == "sparse":
        model = hb.train(hb.Dataset(scipy.sparse.csr_array(X), y))
    else:
        model = hb.train(hb.Dataset(X, y.tolist() if variant == "list" else y.astype(variant)))
    assert model.objective == "logistic"


def test_zeros_and_ones_are_regressed_by_a_regressor_and_by_its_continuation():
    rng = np.random.default_rng(5)
    X = make_numbers(rng, 300)
    y = draw_labels(rng, 2 * X.x0)
    model = hb.Regressor().fit(X, y).model_
    assert model.objective == "squared_error"
    assert hb.train(hb.Dataset(X, y), init_model=model).objective == "squared_error"


@pytest.mark.parametrize("location", ["training", "eval_set", "score"])
def test_relevance_grades_that_overflow_the_gain_are_refused(location):
    rng = np.random.default_rng(6)
    X, groups, y = rng.normal(size=(200, 2)), np.arange(200) // 10, rng.integers(0, 4, 200)
    overflowing, ranker = np.r_[1024, y[1:]], hb.Ranker()
    actions = {
        "training": lambda: ranker.fit(X, overflowing, groups=groups),
        "eval_set": lambda: ranker.fit(
            X, y, groups=groups, X_val=-X, y_val=overflowing, groups_val=groups
        ),
        "score": lambda: ranker.fit(X, y, groups=groups).score(X, overflowing, groups=groups),
    }
    with pytest.raises(hb.DataError, match=r"relevance|grade"):
        actions[location]()


def test_pairwise_loss_needs_no_gain_and_reports_finite_metrics():
    rng = np.random.default_rng(7)
    X, y = rng.normal(size=(200, 2)), rng.integers(0, 5000, 200)
    ranker = hb.Ranker(objective="pairwise").fit(X, y, groups=np.arange(200) // 10)
    assert np.isfinite(ranker.history_["holdout"]["ndcg@10"]).all()


@pytest.mark.parametrize("objective", ["poisson", "tweedie"])
def test_tiny_log_link_target_is_fitted_like_a_large_one(objective):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    mean = np.exp(X[:, 0])
    y = rng.poisson(mean[:1500]) * 1e-9
    actual = hb.Regressor(objective=objective).fit(X[:1500], y).predict(X[1500:]) * 1e9
    assert np.median(abs(np.log(actual / mean[1500:]))) < 0.2


def test_tune_scores_trials_with_the_class_weights():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    y = X[:, 0] - 3 > rng.logistic(size=1500)
    settings = {"class_weight": "balanced", "folds": [(np.arange(1000), np.arange(1000, 1500))]}
    tuned = hb.tune(hb.Dataset(X, y), n_trials=1, n_estimators=5, **settings)
    probabilities = hb.train(hb.Dataset(X[:1000], y[:1000]), **tuned.params).predict(X[1000:])
    weights = 1 / np.bincount(y[:1000])[y[1000:].astype(int)]
    assert tuned.score == pytest.approx(log_loss(y[1000:], probabilities, sample_weight=weights))
