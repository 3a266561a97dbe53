"""The product rule of Kittler et al., "On Combining Classifiers" (1998)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


class Product(fk.Strategy):
    """The geometric mean, which ranks as the product does and never underflows.

    Scores are floored at 1e-6, so that no view has a veto.
    """

    needs_probabilities = True
    handles_missing = True

    def fuse(self, X: fk.Views) -> np.ndarray:
        return np.exp(np.nanmean(np.log(np.maximum(X.scores, self.task_.floor)), axis=1))
