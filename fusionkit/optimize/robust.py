"""Middles that one wild value can't move."""

from __future__ import annotations

import numpy as np


def median_of_views(values: np.ndarray) -> np.ndarray:
    """(rows, 1, columns) from (rows, views, columns) ``values``, passing over NaN.

    A sort of a few values is several times as fast as ``np.median``.
    """
    ordered, n_views = np.sort(values, axis=1), values.shape[1]
    if not np.isnan(ordered[:, -1]).any():
        return (ordered[:, (n_views - 1) // 2, None] + ordered[:, n_views // 2, None]) / 2
    counts = np.maximum(np.sum(~np.isnan(values), axis=1, keepdims=True), 1)
    return sum(np.take_along_axis(ordered, at, 1) for at in ((counts - 1) // 2, counts // 2)) / 2  # type: ignore[return-value]


def median_of_rows(values: np.ndarray) -> np.ndarray:
    """(views, columns), passing over NaN; 0 for a view that has nothing else."""
    return np.nan_to_num(median_of_views(values.swapaxes(0, 1))[:, 0])


def weighted_quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    """The least value at or below which lies that share of the weight."""
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))
