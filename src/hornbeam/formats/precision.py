"""Thresholds that give the same answers in float32 and in float64."""

import numpy as np

from hornbeam.runtime.arrays import Array


def widened(limits: Array) -> Array:
    """float64 ``t`` such that ``x <= t`` exactly when ``float32(x) <= limit``."""
    with np.errstate(over="ignore"):
        neighbours = np.array([limits, np.nextafter(limits, np.float32(np.inf))], np.float64)
        # In rounding, infinity stands where the next power of two would.
        middle = np.clip(neighbours, -(2.0**128), 2.0**128).mean(axis=0)
        tie_goes_down = middle.astype(np.float32) == limits
    thresholds = np.where(tie_goes_down, middle, np.nextafter(middle, -np.inf))
    return np.where(limits == np.inf, np.inf, thresholds)


def widened_below(limits: Array) -> Array:
    """The same for ``float32(x) < limit``."""
    with np.errstate(over="ignore"):
        return widened(np.nextafter(limits, np.float32(-np.inf)))


def least_float32_above(thresholds: Array) -> Array:
    """float32 ``limit`` such that a finite float32 is ``< limit`` exactly when it is ``<= t``."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        return np.where(nearest > thresholds, nearest, np.nextafter(nearest, np.float32(np.inf)))


def align_to_float32(thresholds: Array) -> Array:
    """float64 ``u`` such that ``x <= u`` exactly when ``float32(x) <= t``. Infinities are kept."""
    aligned = widened_below(least_float32_above(thresholds))
    return np.where(np.isfinite(thresholds), aligned, thresholds)
