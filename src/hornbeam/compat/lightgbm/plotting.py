"""LightGBM's `plot_importance`."""

from typing import Any

from hornbeam.compat.lightgbm.booster import Booster
from hornbeam.compat.lightgbm.sklearn import LGBMModel
from hornbeam.compat.plotting import importance_bars


def plot_importance(
    booster: Booster | LGBMModel,
    ax: Any = None,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Feature importance",
    ylabel: str | None = "Features",
    importance_type: str = "auto",
    max_num_features: int | None = None,
    ignore_zero: bool = True,
    figsize: tuple[float, float] | None = None,
    dpi: int | None = None,
    grid: bool = True,
    precision: int | None = 3,
    **bars: Any,
) -> Any:
    """Draws a bar for each column, and returns the axes."""
    if importance_type == "auto":
        importance_type = getattr(booster, "importance_type", "split")
    trees = booster.booster_ if isinstance(booster, LGBMModel) else booster
    pairs = zip(trees.feature_name(), trees.feature_importance(importance_type), strict=True)
    amounts = {name: amount for name, amount in pairs if amount or not ignore_zero}
    style = f".{precision}f" if importance_type == "gain" and precision is not None else ""
    return importance_bars(
        amounts,
        ax,
        max_num_features,
        lambda amount: format(amount, style),
        grid,
        {"xlim": xlim, "ylim": ylim, "title": title, "xlabel": xlabel, "ylabel": ylabel},
        {"height": height, **bars},
        figsize=figsize,
        dpi=dpi,
    )
