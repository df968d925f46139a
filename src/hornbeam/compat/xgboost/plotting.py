"""XGBoost's `plot_importance`."""

from collections.abc import Mapping
from typing import Any

from hornbeam.compat.plotting import importance_bars
from hornbeam.compat.xgboost.booster import Booster
from hornbeam.compat.xgboost.sklearn import XGBModel


def plot_importance(
    booster: Booster | XGBModel | Mapping[str, float],
    ax: Any = None,
    *,
    importance_type: str = "weight",
    max_num_features: int | None = None,
    show_values: bool = True,
    values_format: str = "{v}",
    grid: bool = True,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    height: float = 0.2,
    **bars: Any,
) -> Any:
    """Draws a bar for each column that some split uses, and returns the axes."""
    trees = booster.get_booster() if isinstance(booster, XGBModel) else booster
    return importance_bars(
        trees.get_score(importance_type=importance_type) if isinstance(trees, Booster) else trees,
        ax,
        max_num_features,
        (lambda amount: values_format.format(v=amount)) if show_values else None,
        grid,
        {"xlim": xlim, "ylim": ylim, "title": title, "xlabel": xlabel, "ylabel": ylabel},
        {"height": height, **bars},
    )
