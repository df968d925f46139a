"""Typical scripts, which matrix.py runs whole on a peer and on the drop-in module of its name.

Each takes the module, the training and test tables, and the threads, and returns a test loss.
"""

import numpy as np


def asymmetric(margins, rows):
    residuals = margins - rows.get_label()
    cost = np.where(residuals > 0, 2.0, 1.0)
    return cost * residuals, cost


def lightgbm_train(lgb, train, test, threads):
    rows = lgb.Dataset(train.X, train.y)
    booster = lgb.train(
        {"objective": "binary", "metric": "auc", "num_threads": threads, "verbose": -1},
        rows,
        100,
        valid_sets=[rows, lgb.Dataset(test.X, test.y, reference=rows)],
        callbacks=[lgb.early_stopping(100, verbose=False)],
    )
    return test.loss(booster.predict(test.X, num_threads=threads))


def lightgbm_regressor(lgb, train, test, threads):
    model = lgb.LGBMRegressor(n_jobs=threads, verbose=-1).fit(train.X, train.y)
    return test.loss(model.predict(test.X))


def lightgbm_frame(lgb, train, test, threads):
    sampled = {"subsample": 0.8, "subsample_freq": 1, "colsample_bytree": 0.8}
    model = lgb.LGBMClassifier(**sampled, n_jobs=threads, verbose=-1)
    model.fit(train.X, train.y, eval_set=[(test.X, test.y)])
    return test.loss(model.predict_proba(test.X))


def lightgbm_multiclass(lgb, train, test, threads):
    model = lgb.LGBMClassifier(n_estimators=50, n_jobs=threads, verbose=-1).fit(train.X, train.y)
    return test.loss(model.predict_proba(test.X))


def lightgbm_custom(lgb, train, test, threads):
    params = {"objective": asymmetric, "num_threads": threads, "verbose": -1}
    booster = lgb.train(params, lgb.Dataset(train.X, train.y))
    return test.loss(booster.predict(test.X, num_threads=threads))


def lightgbm_cv(lgb, train, test, threads):
    params = {"objective": "binary", "num_threads": threads, "verbose": -1}
    results = lgb.cv(params, lgb.Dataset(train.X, train.y), 50, nfold=3)
    return results["valid binary_logloss-mean"][-1]


def xgboost_train(xgb, train, test, threads):
    rows, held = (xgb.DMatrix(each.X, each.y, nthread=threads) for each in (train, test))
    booster = xgb.train(
        {"objective": "binary:logistic", "eval_metric": "auc", "eta": 0.1, "nthread": threads},
        rows,
        100,
        evals=[(rows, "train"), (held, "valid")],
        early_stopping_rounds=100,
        verbose_eval=False,
    )
    return test.loss(booster.predict(held))


def xgboost_regressor(xgb, train, test, threads):
    model = xgb.XGBRegressor(learning_rate=0.1, n_jobs=threads).fit(train.X, train.y)
    return test.loss(model.predict(test.X))


def xgboost_frame(xgb, train, test, threads):
    sampled = {"subsample": 0.8, "colsample_bytree": 0.8, "learning_rate": 0.1}
    model = xgb.XGBClassifier(**sampled, enable_categorical=True, n_jobs=threads)
    model.fit(train.X, train.y, eval_set=[(test.X, test.y)], verbose=False)
    return test.loss(model.predict_proba(test.X))


def xgboost_multiclass(xgb, train, test, threads):
    model = xgb.XGBClassifier(n_estimators=50, n_jobs=threads).fit(train.X, train.y)
    return test.loss(model.predict_proba(test.X))


def xgboost_custom(xgb, train, test, threads):
    rows = xgb.QuantileDMatrix(train.X, train.y, nthread=threads)
    booster = xgb.train({"eta": 0.1, "nthread": threads}, rows, 100, obj=asymmetric)
    return test.loss(booster.inplace_predict(test.X))


def xgboost_cv(xgb, train, test, threads):
    rows = xgb.DMatrix(train.X, train.y, nthread=threads)
    results = xgb.cv({"objective": "binary:logistic", "eta": 0.1, "nthread": threads}, rows, 50)
    return results["test-logloss-mean"].iloc[-1]
