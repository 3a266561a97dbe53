"""The equal error rate."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.ranked import OfRanking
from fusionkit_plugins.metrics.two_classes import OfPositiveClass


@fk.component
class EqualErrorRate(OfPositiveClass, OfRanking):
    """The point on the ROC curve where false positives and false negatives are equally likely."""

    title = "EER"
    greater_is_better = False

    def measure(self, ranking: fk.Ranking) -> np.ndarray:
        return ranking.equal_error_rate()
