"""Measures of ranking quality that many weightings of the rows can share one sort for."""

from __future__ import annotations

import numpy as np

from fusionkit.labels import Labels


def mean_average_precision(y: Labels, scores: np.ndarray) -> float:
    """scikit-learn's average precision, over the classes that have rows, at a tenth of the cost."""
    present = y.positive.any(axis=0)
    scores, positive = scores.T[present], y.positive.T[present]
    order = np.argsort(-scores, axis=1)
    ranked, weight = np.take_along_axis(scores, order, axis=1), y.weight[order]
    hits = np.take_along_axis(positive, order, axis=1) * weight
    precision = hits.cumsum(axis=1) / weight.cumsum(axis=1)
    # Tied rows all get the precision at the end of their run.
    ends = np.where(np.diff(ranked, axis=1, append=-np.inf) < 0, np.arange(len(y)), len(y))
    ends = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    gained = (hits * np.take_along_axis(precision, ends, axis=1)).sum(axis=1)
    return float(np.mean(gained / hits.sum(axis=1))) if present.any() else 0.0
