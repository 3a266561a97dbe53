"""Scaling to the unit interval."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk


class MinMax(fk.PerViewNormalizer):
    """The fitted range becomes [0, 1], and scores beyond it are clipped. Higher must be better."""

    def fit_view(self, scores: np.ndarray, y: Any) -> tuple[float, float]:
        return float(scores.min()), float(np.ptp(scores)) or 1.0

    def transform_view(self, scores: np.ndarray, fitted: tuple[float, float]) -> np.ndarray:
        return np.clip((scores - fitted[0]) / fitted[1], 0, 1)
