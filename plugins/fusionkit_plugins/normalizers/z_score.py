"""Standard scores."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk


class ZScore(fk.PerViewNormalizer):
    """Mean 0 and standard deviation 1 on the fitted rows. Higher must be better."""

    bounded = False

    def fit_view(self, scores: np.ndarray, y: Any) -> tuple[float, float]:
        return float(scores.mean()), float(scores.std()) or 1.0

    def transform_view(self, scores: np.ndarray, fitted: tuple[float, float]) -> np.ndarray:
        return (scores - fitted[0]) / fitted[1]
