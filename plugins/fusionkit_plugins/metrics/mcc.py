"""Matthews' correlation coefficient, in Gorodkin's form for many classes."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.confusion import Counts, OfConfusion


@fk.component
class Matthews(OfConfusion):
    """The correlation of decisions and truth; 0 if either is constant."""

    title = "MCC"
    is_share = False

    def measure(self, counts: Counts, y: fk.Labels) -> np.ndarray:
        hits, decided, actual = counts

        def unlike(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            """The weight of the pairs, one from each, whose outcomes differ."""
            return np.sum(a * (b.sum(axis=-1, keepdims=True) - b), axis=-1)

        covariance = hits.sum(axis=-1) * actual.sum(axis=-1) - np.sum(decided * actual, axis=-1)
        spread = np.sqrt(unlike(decided, decided) * unlike(actual, actual))
        return np.where(actual.any(axis=-1), fk.ratio(covariance, spread, 0.0), np.nan)
