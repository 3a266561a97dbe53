"""Average precision."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.ranked import OfRanking
from fusionkit_plugins.metrics.two_classes import OfPositiveClass


@fk.component
class AveragePrecision(OfPositiveClass, OfRanking):
    """The mean precision at the scores of the positives."""

    title = "AP"

    def measure(self, ranking: fk.Ranking) -> np.ndarray:
        return ranking.average_precision()
