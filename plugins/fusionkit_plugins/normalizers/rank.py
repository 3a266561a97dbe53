"""Ranks against the fitted scores, so that a row does not depend on its batch."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk


class Rank(fk.PerViewNormalizer):
    """The share of the fitted scores that lie below, with ties as half. Higher must be better."""

    def fit_view(self, scores: np.ndarray, y: Any) -> np.ndarray:
        return np.sort(scores, axis=None)

    def transform_view(self, scores: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        below, up_to = np.searchsorted(fitted, scores), np.searchsorted(fitted, scores, "right")
        return (below + up_to) / (2 * len(fitted))
