"""LightGBM's objectives: the one table behind the reader, the writer and the drop-in module."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LightGBMObjective:
    """One of LightGBM's objectives.

    Attributes:
        objective: Our name for the loss. A loss that only LightGBM has keeps LightGBM's name.
        link: A key of `INVERSE_LINKS`.
        aliases: LightGBM's other names for it, separated by spaces.
        parameter: Our name and LightGBM's name for the loss's parameter, if it has one.
        is_trainable: Whether the drop-in module accepts it by name.
        is_multi_output: Whether a model with several outputs can have it.
    """

    objective: str
    link: str
    aliases: str = ""
    parameter: tuple[str, str] | None = None
    is_trainable: bool = True
    is_multi_output: bool = False


# The writer takes the first objective of a link for a loss that LightGBM lacks.
OBJECTIVES = {
    "regression": LightGBMObjective(
        "squared_error",
        "identity",
        "regression_l2 l2 mean_squared_error mse l2_root root_mean_squared_error rmse",
    ),
    "regression_l1": LightGBMObjective("absolute_error", "identity", "l1 mean_absolute_error mae"),
    "huber": LightGBMObjective("huber", "identity", parameter=("huber_delta", "alpha")),
    "fair": LightGBMObjective("fair", "identity"),
    "quantile": LightGBMObjective("quantile", "identity", parameter=("quantiles", "alpha")),
    "mape": LightGBMObjective("mape", "identity", is_trainable=False),
    "poisson": LightGBMObjective("poisson", "log"),
    "gamma": LightGBMObjective("gamma", "log"),
    "tweedie": LightGBMObjective(
        "tweedie", "log", parameter=("tweedie_power", "tweedie_variance_power")
    ),
    "binary": LightGBMObjective("logistic", "logit"),
    "cross_entropy": LightGBMObjective("logistic", "logit", "xentropy"),
    "multiclass": LightGBMObjective("softmax", "softmax", "softmax", is_multi_output=True),
    "multiclassova": LightGBMObjective(
        "multiclassova", "logit", is_trainable=False, is_multi_output=True
    ),
    "lambdarank": LightGBMObjective("lambdarank", "identity"),
    "rank_xendcg": LightGBMObjective("rank_xendcg", "identity", is_trainable=False),
    "custom": LightGBMObjective("custom", "identity", is_trainable=False, is_multi_output=True),
}
