"""Equal weights."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


class Uniform(fk.Weighter):
    """The same weight for every view."""

    tasks = ("classification", "multilabel", "regression", "ranking")

    def weights(self, X: fk.Views) -> np.ndarray:
        return np.full(len(X.names), 1 / len(X.names))
