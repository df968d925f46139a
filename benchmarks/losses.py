"""Test losses, each scored here and by none of the libraries. Lower is better."""

import numpy as np


def rmse(test, predicted, settings):
    return np.sqrt(np.average((test.y - predicted) ** 2, weights=test.weights))


def log_loss(test, predicted, settings):
    if predicted.ndim == 1:
        predicted = np.column_stack([1 - predicted, predicted])
    classes = np.unique(test.y, return_inverse=True)[1]
    chances = predicted[np.arange(len(classes)), classes]
    return -np.average(np.log(np.maximum(chances, 1e-15)), weights=test.weights)


def pinball(test, predicted, settings):
    levels = np.atleast_1d(settings.get("quantiles", 0.5))
    misses = test.y[:, None] - predicted.reshape(len(test.y), -1)
    return np.maximum(levels * misses, (levels - 1) * misses).mean()


def huber(test, predicted, settings):
    misses = np.abs(test.y - predicted)
    return np.where(misses < 1, misses**2 / 2, misses - 0.5).mean()


def deviance(test, predicted, settings):
    from sklearn.metrics import mean_tweedie_deviance

    return mean_tweedie_deviance(test.y, predicted, power=POWERS[settings["objective"]])


def ndcg_shortfall(test, predicted, settings):
    """One less NDCG@10, over the queries that have a relevant row."""
    order = np.lexsort((-predicted, test.groups))
    queries = np.split(2.0 ** test.y[order] - 1, np.cumsum(test.query_sizes)[:-1])

    def dcg(gains):
        return (gains[:10] / np.log2(2 + np.arange(len(gains[:10])))).sum()

    return 1 - np.mean([dcg(gains) / dcg(-np.sort(-gains)) for gains in queries if gains.any()])


def cox(test, predicted, settings):
    times, events = test.y.T
    order = np.argsort(times)
    at_risk = np.cumsum(predicted[order][::-1])[::-1][np.searchsorted(times[order], times)]
    return np.average(np.log(at_risk / predicted), weights=events)


def aft(test, predicted, settings):
    from scipy.stats import lognorm

    times, events = test.y.T
    law = lognorm(1, scale=predicted)
    return -np.where(events, law.logpdf(times), law.logsf(times)).mean()


POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
BY_OBJECTIVE = {
    "squared_error": rmse,
    "logistic": log_loss,
    "softmax": log_loss,
    "absolute_error": pinball,
    "quantile": pinball,
    "huber": huber,
    **dict.fromkeys(POWERS, deviance),
    "lambdarank": ndcg_shortfall,
    "pairwise": ndcg_shortfall,
    "cox": cox,
    "aft": aft,
}
