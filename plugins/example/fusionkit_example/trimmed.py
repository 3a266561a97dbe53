"""A strategy that needs no labels."""

import numpy as np
from scipy import stats

import fusionkit as fk


@fk.component
class TrimmedMean(fk.Strategy):
    """The mean score, without the share ``cut`` of the views at either extreme."""

    gives_probabilities = True

    cut: float = 0.25

    def fuse(self, X: fk.Views) -> np.ndarray:
        return stats.trim_mean(X.scores, self.cut, axis=1)
