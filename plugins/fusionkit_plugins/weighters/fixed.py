"""What the weighters with one weight for each view have in common."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


class Fixed(fk.Weighter):
    """A weighter whose ``learn`` sets ``weights_`` from the labels."""

    needs_labels = True

    weights_: np.ndarray

    def weights(self, X: fk.Views) -> np.ndarray:
        return self.weights_


def shares(amounts: np.ndarray, axis: int = 0) -> np.ndarray:
    """Non-negative amounts scaled to sum to 1; equal shares where they are all zero."""
    totals = amounts.sum(axis=axis, keepdims=True)
    equal = np.full(amounts.shape, 1 / amounts.shape[axis])
    return np.divide(amounts, totals, out=equal, where=totals > 0)
