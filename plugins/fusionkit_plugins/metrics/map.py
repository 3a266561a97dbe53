"""Mean average precision."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.ranked import OfRanking


@fk.component
class MeanAveragePrecision(OfRanking):
    """The mean of the average precisions of the classes that have rows."""

    title = "mAP"

    def measure(self, ranking: fk.Ranking) -> np.ndarray:
        return ranking.average_precision()
