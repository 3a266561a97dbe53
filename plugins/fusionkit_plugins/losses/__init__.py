"""How badly fused scores rank or fit the labelled rows."""

from __future__ import annotations

import numpy as np

Sides = tuple[np.ndarray, np.ndarray]
"""An array for the positives, and one for the negatives."""


def shares(pos: np.ndarray, neg: np.ndarray, weights: Sides | None) -> Sides:
    """Each row's share of its side's weight."""
    if weights is None:
        return np.full(len(pos), 1 / len(pos)), np.full(len(neg), 1 / len(neg))
    return weights[0] / weights[0].sum(), weights[1] / weights[1].sum()
