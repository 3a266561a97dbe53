"""Normalizers that need no labels."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk

_TINY = np.finfo(float).tiny


class Identity(fk.Normalizer):
    """Leaves the scores as they are. It is bounded if the fitted ones lie in [0, 1]."""

    tasks = ("classification", "multilabel", "regression", "quantiles")
    bounded_: bool
    scored_: int | None = None

    def learn(self, X: fk.Views, y: Any) -> None:
        self.bounded_ = bool(np.nanmin(X.scores) >= 0 and np.nanmax(X.scores) <= 1)
        self.scored_ = None if self.bounded_ else X.scored

    @property
    def bounded(self) -> bool:  # type: ignore[override]
        return self.bounded_

    def within_queries(self, X: fk.Views, starts: np.ndarray) -> np.ndarray:
        return self.transform(X.scores)

    def transform(self, scores: fk.Array) -> fk.Array:
        if self.scored_ is None:
            return scores
        # Left as it is, a lone margin speaks for its class above zero and against it below.
        margins = scores[:, :, self.scored_]
        pair = (-margins, margins) if self.scored_ else (margins, -margins)
        return fk.namespace(scores).stack(pair, axis=2)


class MinMax(fk.PerViewNormalizer):
    """The fitted range becomes [0, 1], and scores beyond it are clipped. Higher must be better."""

    def fit_view(self, scores: np.ndarray, y: Any) -> tuple[float, float]:
        return float(scores.min()), float(np.ptp(scores)) or 1.0

    def transform_view(self, scores: fk.Array, fitted: tuple[float, float]) -> fk.Array:
        return fk.namespace(scores).clip((scores - fitted[0]) / fitted[1], 0.0, 1.0)

    def within_queries(self, X: fk.Views, starts: np.ndarray) -> np.ndarray:
        """Where all of a query's scores are equal, each is its top hit, and gets 1."""
        lowest, highest = (
            extreme.reduceat(X.scores, starts[:-1]).repeat(starts[1:] - starts[:-1], axis=0)
            for extreme in (np.fmin, np.fmax)
        )
        return 1 - (highest - X.scores) / np.maximum(highest - lowest, _TINY)


class ZScore(fk.PerViewNormalizer):
    """Mean 0 and standard deviation 1 on the fitted rows. Higher must be better."""

    bounded = False

    def fit_view(self, scores: np.ndarray, y: Any) -> tuple[float, float]:
        return float(scores.mean()), float(scores.std()) or 1.0

    def transform_view(self, scores: np.ndarray, fitted: tuple[float, float]) -> np.ndarray:
        return (scores - fitted[0]) / fitted[1]


class Rank(fk.PerViewNormalizer):
    """The share of the fitted scores that lie below, with ties as half. Higher must be better."""

    def fit_view(self, scores: np.ndarray, y: Any) -> np.ndarray:
        return np.sort(scores, axis=None)

    def transform_view(self, scores: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        below, up_to = np.searchsorted(fitted, scores), np.searchsorted(fitted, scores, "right")
        return (below + up_to) / (2 * len(fitted))
