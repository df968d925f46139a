"""XGBoost's parameters, with their aliases and defaults."""

from typing import Any

from hornbeam.compat.vocabulary import Settings, Vocabulary, listed

XGBOOST = Vocabulary(
    library="XGBoost",
    honoured={
        "objective": "reg:squarederror",
        "booster": "gbtree",
        "tree_method": "auto",
        "grow_policy": "depthwise",
        "learning_rate eta": 0.3,
        "max_depth": 6,
        "max_leaves": 0,
        "min_child_weight": 1.0,
        "gamma min_split_loss": 0.0,
        "reg_lambda lambda": 1.0,
        "reg_alpha alpha": 0.0,
        "max_delta_step": 0.0,
        "subsample": 1.0,
        "sampling_method": "uniform",
        "colsample_bytree": 1.0,
        "colsample_bylevel": 1.0,
        "colsample_bynode": 1.0,
        "max_bin": 256,
        "max_cat_to_onehot": 2**32 - 1,
        "max_cat_threshold": 64,
        "monotone_constraints": None,
        "interaction_constraints": None,
        "multi_strategy": "one_output_per_tree",
        "num_class": 0,
        "base_score": None,
        "boost_from_average": True,
        "scale_pos_weight": 1.0,
        "huber_slope": 1.0,
        "quantile_alpha": None,
        "tweedie_variance_power": 1.5,
        "aft_loss_distribution": "normal",
        "aft_loss_distribution_scale": 1.0,
        "eval_metric": None,
        "disable_default_eval_metric": False,
        "seed random_state": 0,
        "nthread n_jobs": 0,
        "device": "cpu",
    },
    lacking={
        "num_parallel_tree": 1,
        "multi_projection_ratio": 1.0,
        "process_type": "default",
        "updater": None,
        "rate_drop": 0.0,
        "one_drop": False,
        "feature_weights": None,
        "lambdarank_pair_method": "topk",
        "lambdarank_num_pair_per_sample": 32,
        "lambdarank_normalization": True,
        "lambdarank_score_normalization": True,
        "lambdarank_unbiased": False,
        "ndcg_exp_gain": True,
    },
    internal="""
        verbosity validate_parameters seed_per_iteration max_cached_hist_node sparse_threshold
        debug_synchronize fail_on_invalid_gpu_id use_rmm extmem_single_page refresh_leaf num_feature
        num_target skip_drop sample_type normalize_type lambdarank_bias_norm
    """,
    stray="""
        silent verbose use_label_encoder predictor sketch_eps n_estimators num_boost_round
        early_stopping_rounds missing importance_type enable_categorical
    """,
    renamed={
        "learning_rate": "learning_rate",
        "min_child_weight": "min_child_weight",
        "gamma": "min_split_gain",
        "reg_lambda": "reg_lambda",
        "reg_alpha": "reg_alpha",
        "subsample": "subsample",
        "colsample_bytree": "colsample_bytree",
        "colsample_bylevel": "colsample_bylevel",
        "colsample_bynode": "colsample_bynode",
        "max_cat_threshold": "max_split_categories",
    },
)


def read_params(params: Any) -> Settings:
    """From a dict, or from pairs in which ``eval_metric`` may repeat."""
    pairs = list(params.items() if hasattr(params, "items") else params or ())
    metrics = [each for name, value in pairs if name == "eval_metric" for each in listed(value)]
    return XGBOOST.read(dict(pairs) | {"eval_metric": metrics or None})
