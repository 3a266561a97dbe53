"""The sum rule of Kittler et al., "On Combining Classifiers"; Liu et al. call it ALF."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


class Average(fk.Strategy):
    """The mean of the views' scores."""

    tasks = ("classification", "multilabel", "regression", "ranking")
    gives_probabilities = True

    def fuse(self, X: fk.Views) -> np.ndarray:
        return X.scores.mean(axis=1)

    def weights(self, X: fk.Views) -> np.ndarray:
        return np.full(X.scores.shape, 1 / len(X.names))
