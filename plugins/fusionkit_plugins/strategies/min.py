"""The min rule of Kittler et al., "On Combining Classifiers" (1998)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


class Min(fk.Strategy):
    """Each class's lowest score in any view."""

    tasks = ("classification", "multilabel", "regression")
    gives_probabilities = True
    handles_missing = True

    def fuse(self, X: fk.Views) -> np.ndarray:
        return np.nanmin(X.scores, axis=1)
