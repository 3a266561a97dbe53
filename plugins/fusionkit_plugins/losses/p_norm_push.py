"""The p-norm push of Rudin (2009), with the exponential price."""

from __future__ import annotations

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.losses import Sides, shares

_LARGEST_EXPONENT = 500  # exp overflows near 709, and the value is still to be weighted.


@fk.component
class PNormPush(fk.Loss):
    """The power mean, over the negatives j, of the mean over the positives i of exp(f_j - f_i).

    The exponential splits into a factor for each side, so no pairs are formed.

    Parameters
    ----------
    p
        The power. The higher it is, the more only the top negatives count.
    """

    p: float = attrs.field(default=4.0, validator=attrs.validators.ge(1))

    def value(self, pos: np.ndarray, neg: np.ndarray, weights: Sides | None = None) -> float:
        return self._value_and_shares(pos, neg, weights)[0]

    def gradient(self, pos: np.ndarray, neg: np.ndarray, weights: Sides | None = None) -> Sides:
        value, pos_shares, neg_shares = self._value_and_shares(pos, neg, weights)
        return -value * pos_shares, value * neg_shares

    def _value_and_shares(
        self, pos: np.ndarray, neg: np.ndarray, weights: Sides | None
    ) -> tuple[float, np.ndarray, np.ndarray]:
        lowest, highest = pos.min(), neg.max()
        of_pos, of_neg = shares(pos, neg, weights)
        lows, highs = of_pos * np.exp(lowest - pos), of_neg * np.exp(self.p * (neg - highest))
        value = (
            np.exp(min(highest - lowest, _LARGEST_EXPONENT))
            * lows.sum()
            * highs.sum() ** (1 / self.p)
        )
        return float(value), lows / lows.sum(), highs / highs.sum()
