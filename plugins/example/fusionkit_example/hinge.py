"""A loss with a kink, which therefore offers a prox and no gradient."""

import numpy as np

import fusionkit as fk


@fk.component
class Hinge(fk.Loss):
    """How far, on average, positives fall below ``high`` and negatives rise above ``low``."""

    low: float = 0.1
    high: float = 0.9

    def value(self, pos: np.ndarray, neg: np.ndarray) -> float:
        return float((self.high - pos).clip(0).mean() + (neg - self.low).clip(0).mean())

    def prox(self, pos: np.ndarray, neg: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
        rise = np.clip(self.high - pos, 0, step / len(pos))
        fall = np.clip(neg - self.low, 0, step / len(neg))
        return pos + rise, neg - fall
