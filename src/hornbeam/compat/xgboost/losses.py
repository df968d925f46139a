"""XGBoost's regression losses that it smooths where we refit leaves."""

import numpy as np

from hornbeam.compat.recipe import Derivatives
from hornbeam.objectives.base import Target
from hornbeam.params import Params
from hornbeam.runtime.arrays import Array

# The width of a smoothed quantile's bend, in typical residuals, and the floor on its curvature.
_BANDWIDTH, _LEAST_CURVATURE = 0.04, 3e-4


def formula_for(name: str, params: Params, target: Target) -> Derivatives | None:
    weights = None if target.weights is None else target.weights[target.weights > 0]
    levels = np.array(params.quantiles)

    def typical(residuals: Array) -> Array:
        return np.maximum(np.average(np.sqrt(abs(residuals)), 0, weights) ** 2, 1e-100)

    def absolute(y: Array, margins: Array) -> tuple[Array, Array]:
        residuals = margins - y
        shrink = 1 / np.sqrt(1 + (residuals / typical(residuals)) ** 2)
        return residuals * shrink, shrink

    def quantile(y: Array, margins: Array) -> tuple[Array, Array]:
        # Each level's rows lie side by side in memory, where NumPy is quickest.
        residuals = (np.ascontiguousarray(margins.T) - y).T
        scale = typical(residuals)
        distance = residuals / (_BANDWIDTH * scale)
        slope = np.tanh(distance)
        curvature = np.divide(slope, distance, out=np.ones_like(slope), where=distance != 0)
        hessian = np.maximum(curvature, _LEAST_CURVATURE) / (2 * _BANDWIDTH)
        return scale / 2 * (slope + (1 - 2 * levels)), hessian

    formulas: dict[str, Derivatives] = {
        "reg:absoluteerror": absolute,
        "reg:quantileerror": quantile,
    }
    return formulas.get(name)
