"""Scaling to the unit interval."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk

_TINY = np.finfo(float).tiny


class MinMax(fk.PerViewNormalizer):
    """The fitted range becomes [0, 1], and scores beyond it are clipped. Higher must be better."""

    def fit_view(self, scores: np.ndarray, y: Any) -> tuple[float, float]:
        return float(scores.min()), float(np.ptp(scores)) or 1.0

    def transform_view(self, scores: np.ndarray, fitted: tuple[float, float]) -> np.ndarray:
        return np.clip((scores - fitted[0]) / fitted[1], 0, 1)

    def within_queries(self, X: fk.Views, starts: np.ndarray) -> np.ndarray:
        """Where all of a query's scores are equal, each is its top hit, and gets 1."""
        lowest, highest = (
            extreme.reduceat(X.scores, starts[:-1]).repeat(starts[1:] - starts[:-1], axis=0)
            for extreme in (np.fmin, np.fmax)
        )
        return 1 - (highest - X.scores) / np.maximum(highest - lowest, _TINY)
