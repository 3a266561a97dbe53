"""Isotonic calibration: Zadrozny and Elkan (2002)."""

from __future__ import annotations

import numpy as np
from sklearn.isotonic import IsotonicRegression

import fusionkit as fk


class Isotonic(fk.PerViewNormalizer):
    """The best monotone map from score to probability, rising or falling. It needs many labels."""

    needs_labels = True

    def fit_view(self, scores: np.ndarray, y: fk.Labels) -> np.ndarray:
        scores, positive = scores.ravel(), y.positive.ravel().astype(float)
        is_rising = bool((scores - scores.mean()) @ positive >= 0)
        curve = IsotonicRegression(increasing=is_rising)
        curve.fit(scores, positive, np.repeat(y.weight, y.n_classes))
        return np.array([curve.X_thresholds_, curve.y_thresholds_])

    def transform_view(self, scores: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return np.interp(scores, fitted[0], fitted[1])
