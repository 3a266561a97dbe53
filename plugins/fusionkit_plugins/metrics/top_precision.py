"""Precision at the top, also called R-precision."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.ranked import OfRanking


@fk.component
class TopPrecision(OfRanking):
    """The precision among as many top rows as a class has, averaged over the classes."""

    title = "top precision"

    def measure(self, ranking: fk.Ranking) -> np.ndarray:
        return ranking.top_precision()
