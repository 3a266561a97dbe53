"""The logistic loss, with both sides counting equally."""

from __future__ import annotations

import attrs
import numpy as np
from scipy import special

import fusionkit as fk
from fusionkit_plugins.losses import Sides, shares

_THRESHOLD = 0.5  # Fused scores are on the scale of probabilities.
_MAX_NEWTON_STEPS = 100  # A safeguard: convergence is quadratic.
_TOLERANCE = 1e-12  # Far below a solver's own, so that the prox counts as exact.


@fk.component
class Logistic(fk.Loss):
    """The mean log loss of the positives plus that of the negatives, around a threshold of 1/2.

    Parameters
    ----------
    slope
        A fused score f stands for the log odds ``slope · (f - 1/2)``.
    """

    slope: float = attrs.field(default=4.0, validator=attrs.validators.gt(0))

    def value(self, pos: np.ndarray, neg: np.ndarray, weights: Sides | None = None) -> float:
        sides = zip((_THRESHOLD - pos, neg - _THRESHOLD), shares(pos, neg, weights))
        return float(sum(np.sum(share * np.logaddexp(0, self.slope * x)) for x, share in sides))

    def gradient(self, pos: np.ndarray, neg: np.ndarray, weights: Sides | None = None) -> Sides:
        of_pos, of_neg = shares(pos, neg, weights)
        return (
            -of_pos * self._derivative(_THRESHOLD - pos),
            of_neg * self._derivative(neg - _THRESHOLD),
        )

    def prox(
        self, pos: np.ndarray, neg: np.ndarray, step: float, weights: Sides | None = None
    ) -> Sides:
        of_pos, of_neg = shares(pos, neg, weights)
        return (
            _THRESHOLD - self._prox_of_side(_THRESHOLD - pos, step * of_pos),
            _THRESHOLD + self._prox_of_side(neg - _THRESHOLD, step * of_neg),
        )

    def prox_nonnegative(
        self, pos: np.ndarray, neg: np.ndarray, step: float, weights: Sides | None = None
    ) -> Sides:
        pos, neg = self.prox(pos, neg, step, weights)
        return np.maximum(pos, 0), np.maximum(neg, 0)  # Exact, as no two scores interact.

    def _derivative(self, violation: np.ndarray) -> np.ndarray:
        return self.slope * special.expit(self.slope * violation)

    def _prox_of_side(self, target: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Solve x + step·derivative(x) = target. From the inflection, Newton cannot overshoot."""
        x = np.zeros(len(target))
        for _ in range(_MAX_NEWTON_STEPS):
            derivative = self._derivative(x)
            slope = 1 + step * derivative * (self.slope - derivative)
            move = (x + step * derivative - target) / slope
            x -= move
            if np.abs(move).max() < _TOLERANCE:
                break
        return x
