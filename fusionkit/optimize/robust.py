"""Middles that one wild value can't move."""

from __future__ import annotations

import numpy as np

from fusionkit.runtime.arrays import Array, may_hold, namespace


def median_of_views(values: Array) -> Array:
    """(rows, 1, columns) from (rows, views, columns) ``values``, passing over NaN.

    A sort of a few values is several times as fast as ``np.median``.
    """
    xp, n_views = namespace(values), values.shape[1]
    if not may_hold(gaps := xp.isnan(values)):
        ordered = xp.sort(values, axis=1)
        return (ordered[:, (n_views - 1) // 2, None, :] + ordered[:, n_views // 2, None, :]) / 2
    ordered = xp.sort(xp.where(gaps, np.inf, values), axis=1)
    counts = xp.sum(xp.astype(~gaps, xp.float64), axis=1, keepdims=True)
    lower = xp.take_along_axis(ordered, xp.astype((counts - 1) / 2, xp.int64), axis=1)
    upper = xp.take_along_axis(ordered, xp.astype(counts / 2, xp.int64), axis=1)
    # ndonnx forgets the widths of what it sorts, which a reshape restores.
    middle = xp.reshape((lower + upper) / 2, (-1, 1, values.shape[2]))
    return xp.where(counts > 0, middle, np.nan)


def median_of_rows(values: np.ndarray) -> np.ndarray:
    """(views, columns), passing over NaN; 0 for a view that has nothing else."""
    return np.nan_to_num(median_of_views(values.swapaxes(0, 1))[:, 0])


def weighted_quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    """The least value at or below which lies that share of the weight."""
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))
