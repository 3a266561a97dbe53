"""The area under the ROC curve."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.ranked import OfRanking


@fk.component
class RocAuc(OfRanking):
    """The chance that a class's row outscores another row, averaged over the classes."""

    title = "ROC AUC"

    def measure(self, ranking: fk.Ranking) -> np.ndarray:
        return ranking.roc_auc()
