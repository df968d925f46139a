"""The cases of the matrix, by family. tables.py explains the tables' names."""

import drop_in
from contests import Command, Fit, Script
from libraries import HornbeamTrain

DEPTHWISE = {"grow_policy": "depthwise"}
# XGBoost limits a leaf by its hessian alone, and CatBoost's symmetric trees not at all.
BY_HESSIAN = {"min_samples_leaf": 1, "min_child_weight": 1}
SYMMETRIC = {"grow_policy": "symmetric", "min_samples_leaf": 1}


def fits(names, label="", **settings):
    return [Fit(name, label, settings) for name in names.split()]


def objective(name, tables, label="", **settings):
    settings["objective"] = name
    return [Fit(each, label or name, settings, interface=HornbeamTrain) for each in tables.split()]


def scripts(peer):
    tables = {
        "train": "100000x30-binary-float64",
        "regressor": "100000x30-float64",
        "frame": "100000x30-binary-mixed",
        "multiclass": "100000x30-multiclass-float64",
        "custom": "100000x30-float64",
        "cv": "100000x30-binary-float64",
    }
    return [Script(table, getattr(drop_in, f"{peer}_{job}")) for job, table in tables.items()]


FAMILIES = {
    "Real tables": [
        *fits("""give_me_some_credit lending_club taiwan_credit hmeq german_credit adult
            amazon_employee covertype_50k mnist_5k nyc_flights diamonds diabetes_readmission
            protein_casp"""),
        *fits("""give_me_some_credit bank_marketing covertype_50k higgs_sample magic
            california_housing king_county""", "depthwise", **DEPTHWISE),
    ],
    "Shapes": [
        *fits("""300x5 2000x10 2000x100-binary 20000x500 1000x2000-binary-diffuse 1000000x4
            1000000x20-binary 100000x20-multiclass 20000x20-40classes 100000x60-few_values
            100000x20-heavy_tails-outliers 200000x15-rare 50000x60-diffuse 200000x10-sorted"""),
        *fits("2000x10 50000x50 200000x100-binary 1000000x50", "depthwise", **DEPTHWISE),
    ],
    "Inputs": fits("""100000x20-pandas 100000x20-polars 100000x20-arrow 100000x20-fortran-float64
        50000x100-few_values-bytes 100000x20-binary-missing 50000x12-categories
        100000x16-mixed-text 100000x16-mixed-text-polars 100000x16-mixed-arrow
        200000x5000-one_hot 30000x1000-zeros 100000x20-binary-weights"""),
    "Objectives": [
        *objective("absolute_error", "california_housing diamonds"),
        *objective("quantile", "protein_casp 200000x20", quantiles=0.9),
        *objective("quantile", "california_housing", "3 quantiles", quantiles=(0.1, 0.5, 0.9)),
        *objective("huber", "diamonds protein_casp"),
        *objective("poisson", "bemtpl97 fremtpl2_freq"),
        *objective("gamma", "diamonds king_county"),
        *objective("tweedie", "bemtpl97 protein_casp"),
        *objective("squared_error", "30000x20-outputs", "6 outputs"),
        *objective("pairwise", "mq2008", **BY_HESSIAN),
        *objective("cox", "support2 100000x20-survival", **BY_HESSIAN),
        *objective("aft", "support2", **BY_HESSIAN),
        *fits("mq2008 100000x30-ranking", "lambdarank"),
    ],
    "Techniques": [
        *fits("magic give_me_some_credit", "exact", tree_method="exact", **DEPTHWISE, **BY_HESSIAN),
        *fits("magic protein_casp", "approx", tree_method="approx", **DEPTHWISE, **BY_HESSIAN),
        *fits("magic give_me_some_credit", "symmetric", **SYMMETRIC),
        *fits("protein_casp", "ordered", boosting="ordered", **SYMMETRIC),
        *fits("amazon_employee adult", "target encoding", categorical_method="target", **SYMMETRIC),
        *fits("200000x50-binary lending_club", "goss", sampling="goss"),
        *fits("100000x30-binary", "mvs", sampling="mvs", subsample=0.3),
        *fits("adult", "dart", boosting="dart"),
        *fits("taiwan_credit", "forest", boosting="forest", subsample=0.632),
        *fits("covertype_50k", "no bundling", bundle_features=False),
    ],
    "Settings": [
        *fits("100000x20-diffuse", "stumps", max_depth=1, n_estimators=300, **DEPTHWISE),
        *fits("100000x20-diffuse", "255 leaves", max_leaves=255, n_estimators=50),
        *fits("protein_casp", "depth 12", max_depth=12, n_estimators=50, **DEPTHWISE),
        *fits("100000x30", "10 rounds", n_estimators=10),
        *fits("hmeq", "1,000 rounds", n_estimators=1000, max_leaves=8),
        *fits("100000x30", "32 bins", max_bins=32),
        *fits("100000x20", "1,023 bins", max_bins=1023),
        *fits("200000x30-binary", "half the rows", subsample=0.5),
        *fits("50000x100-diffuse", "0.3 of columns a tree", colsample_bytree=0.3),
        *fits("50000x50-diffuse", "0.5 of columns a level", colsample_bylevel=0.5, **DEPTHWISE),
        *fits("50000x50-diffuse", "0.3 of columns a node", colsample_bynode=0.3),
        *fits("100000x20", "monotone", monotone_constraints={3: 1, 5: -1}),
        *fits("100000x20", "interactions", interaction_constraints=[[0, 1], [*range(2, 20)]]),
        *fits("adult 100000x30", "one thread", n_jobs=1),
        Fit("50000x20-multiclass", "eval set", watches=True),
        Fit("lending_club", "eval set with AUC", {"metric": "auc"}, watches=True),
    ],
    "Drop-in modules": [*scripts("lightgbm"), *scripts("xgboost")],
    "Command line": [Command("1000000x20-binary-mixed"), Command("lending_club")],
}  # fmt: skip
CASES = {
    f"{case.table}, {case.label}".removesuffix(", "): (family, case)
    for family, cases in FAMILIES.items()
    for case in cases
}
