"""The logistic loss, with both sides counting equally."""

from __future__ import annotations

import attrs
import numpy as np
from scipy import special

import fusionkit as fk


@fk.component
class Logistic(fk.Loss):
    """The mean log loss of the positives plus that of the negatives, around a threshold of 1/2.

    Parameters
    ----------
    slope
        A fused score f stands for the log odds ``slope · (f - 1/2)``.
    """

    slope: float = attrs.field(default=4.0, validator=attrs.validators.gt(0))

    def value(self, pos: np.ndarray, neg: np.ndarray) -> float:
        sides = (0.5 - pos, neg - 0.5)
        return float(sum(np.logaddexp(0, self.slope * wrong).mean() for wrong in sides))

    def gradient(self, pos: np.ndarray, neg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return -self._force(0.5 - pos), self._force(neg - 0.5)

    def prox(self, pos: np.ndarray, neg: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
        return 0.5 - self._lower(0.5 - pos, step), 0.5 + self._lower(neg - 0.5, step)

    def prox_nonnegative(
        self, pos: np.ndarray, neg: np.ndarray, step: float
    ) -> tuple[np.ndarray, np.ndarray]:
        pos, neg = self.prox(pos, neg, step)
        return np.maximum(pos, 0), np.maximum(neg, 0)  # Exact, as no two scores interact.

    def _force(self, wrong: np.ndarray) -> np.ndarray:
        return self.slope * special.expit(self.slope * wrong) / len(wrong)

    def _lower(self, target: np.ndarray, step: float) -> np.ndarray:
        """Solve x + step·force(x) = target. From the inflection, Newton cannot overshoot."""
        x = np.zeros(len(target))
        for _ in range(100):
            force = self._force(x)
            move = (x + step * force - target) / (1 + step * force * (self.slope - len(x) * force))
            x -= move
            if np.abs(move).max() < 1e-12:
                break
        return x
