"""The base of weighters with one weight for each view."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from fusionkit.data.views import Views
from fusionkit.interfaces.weighter import Weighter


class FixedWeighter(Weighter):
    """A weighter whose ``learn`` sets ``weights_`` from the labels."""

    needs_labels = True

    weights_: Annotated[np.ndarray, "views"]

    def weights(self, X: Views) -> np.ndarray:
        return self.weights_


def shares(amounts: np.ndarray, axis: int = 0) -> np.ndarray:
    """Non-negative ``amounts`` scaled to sum to 1 along ``axis``; equal shares if all are zero."""
    totals = amounts.sum(axis=axis, keepdims=True)
    equal = np.full(amounts.shape, 1 / amounts.shape[axis])
    return np.divide(amounts, totals, out=equal, where=totals > 0)
