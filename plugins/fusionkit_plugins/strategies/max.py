"""The max rule of Kittler et al., "On Combining Classifiers" (1998)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


class Max(fk.Strategy):
    """Each class's highest score in any view."""

    tasks = ("classification", "multilabel", "regression", "ranking")
    gives_probabilities = True
    handles_missing = True

    def fuse(self, X: fk.Views) -> np.ndarray:
        return np.nanmax(X.scores, axis=1)
