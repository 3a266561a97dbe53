"""The Borda count of Ho et al., "Decision Combination in Multiple Classifier Systems" (1994)."""

from __future__ import annotations

import numpy as np
from scipy import stats

import fusionkit as fk


class Borda(fk.Strategy):
    """The share of the other classes that a class beats within a row, averaged over the views."""

    def fuse(self, X: fk.Views) -> np.ndarray:
        return (stats.rankdata(X.scores, axis=2).mean(axis=1) - 1) / (X.scores.shape[2] - 1)
