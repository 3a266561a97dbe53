"""The median rule of Kittler et al., "On Combining Classifiers" (1998)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


class Median(fk.Strategy):
    """Each class's median score over the views."""

    tasks = ("classification", "multilabel", "regression")
    gives_probabilities = True
    handles_missing = True

    def fuse(self, X: fk.Views) -> np.ndarray:
        return (np.nanmedian if np.isnan(X.scores).any() else np.median)(X.scores, axis=1)
