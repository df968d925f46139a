"""XGBoost's objectives: the one table behind the reader, the writer and the drop-in module."""

from dataclasses import dataclass

import numpy as np

from hornbeam.runtime.arrays import Array

# The release that the writer and the drop-in module follow.
VERSION = (3, 5, 1)
_MIN_BASE_SCORE = np.float32(1e-6)


@dataclass(frozen=True)
class XGBoostObjective:
    """One of XGBoost's objectives.

    Attributes:
        objective: Our name for the loss. A loss that only XGBoost has keeps XGBoost's name.
        link: A key of `INVERSE_LINKS`.
        default_metric: A format string over XGBoost's parameters. None if the drop-in module
            cannot train the objective.
        clamped_since: The first release that clamps ``base_score`` before it applies the link.
    """

    objective: str
    link: str
    default_metric: str | None
    clamped_since: tuple[int, int] | None = None

    def compute_margin(self, base_score: Array, version: tuple[int, ...] = VERSION) -> Array:
        """Apply the link to ``base_score`` in float32, as that ``version`` of XGBoost does."""
        score = base_score.astype(np.float32)
        if self.clamped_since is not None and version >= self.clamped_since:
            upper = 1 - _MIN_BASE_SCORE if self.link == "logit" else np.inf
            # A score outside the link's domain stays invalid.
            is_valid = (score >= 0) & (score <= np.ceil(upper))
            score = np.where(is_valid, score.clip(_MIN_BASE_SCORE, upper), score)
        if self.link == "logit":
            score = -np.log(1 / score - 1)
        elif self.link in ("log", "log1p"):
            score = np.log(score) if self.link == "log" else np.log1p(score)
        return score.astype(np.float64)


# The writer takes the first objective of a link for a loss that XGBoost lacks.
OBJECTIVES = {
    "reg:squarederror": XGBoostObjective("squared_error", "identity", "rmse"),
    "reg:linear": XGBoostObjective("squared_error", "identity", "rmse"),
    "reg:absoluteerror": XGBoostObjective("absolute_error", "identity", "mae"),
    "reg:quantileerror": XGBoostObjective("quantile", "identity", "quantile"),
    "reg:pseudohubererror": XGBoostObjective("reg:pseudohubererror", "identity", "mphe"),
    "reg:squaredlogerror": XGBoostObjective("reg:squaredlogerror", "identity", "rmsle"),
    "reg:squaredlog1perror": XGBoostObjective("reg:squaredlog1perror", "log1p", "rmsle"),
    "reg:normal": XGBoostObjective("reg:normal", "identity", "normal-nloglik"),
    "count:poisson": XGBoostObjective("poisson", "log", "poisson-nloglik", (3, 5)),
    "reg:gamma": XGBoostObjective("gamma", "log", "gamma-deviance"),
    "reg:tweedie": XGBoostObjective(
        "tweedie", "log", "tweedie-nloglik@{tweedie_variance_power:g}", (3, 5)
    ),
    "binary:logistic": XGBoostObjective("logistic", "logit", "logloss", (3, 1)),
    "reg:logistic": XGBoostObjective("logistic", "logit", "rmse", (3, 1)),
    "binary:logitraw": XGBoostObjective("binary:logitraw", "identity", "logloss"),
    "multi:softprob": XGBoostObjective("softmax", "softmax", "mlogloss"),
    "multi:softmax": XGBoostObjective("softmax", "softmax", "mlogloss"),
    "rank:ndcg": XGBoostObjective("lambdarank", "identity", "ndcg@32"),
    "rank:pairwise": XGBoostObjective("pairwise", "identity", "ndcg@32"),
    "rank:map": XGBoostObjective("rank:map", "identity", None),
    "survival:cox": XGBoostObjective("cox", "log", "cox-nloglik", (3, 5)),
    "survival:aft": XGBoostObjective("aft", "log", "aft-nloglik"),
}
