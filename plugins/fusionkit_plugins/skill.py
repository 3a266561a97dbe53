"""How much a view knows."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


def skill(scores: np.ndarray, y: fk.Labels) -> np.ndarray:
    """For each view, a z-statistic for its scores being higher at the true classes.

    It is about standard normal for a view that knows nothing. Missing scores count for nothing.
    """
    truth = (y.positive - y.frequency) * y.weight[:, None]
    statistics = np.zeros(scores.shape[1])
    for view in range(scores.shape[1]):
        known = ~np.isnan(scores[:, view])
        mean = np.sum(scores[:, view], axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
        agreement = np.einsum("ic,ic->i", truth, np.where(known, scores[:, view] - mean, 0))
        statistics[view] = agreement.sum() / (np.linalg.norm(agreement) or 1)
    return statistics
