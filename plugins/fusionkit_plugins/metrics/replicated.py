"""The base of the metrics that compute all their replicates in one pass."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


class FromReplicates(fk.Metric):
    """Override :meth:`replicates`. The value is the first of them, with all rows in one block."""

    def value(self, y: fk.Labels, predictions: np.ndarray) -> float:
        return float(self.replicates(y, predictions, np.zeros(len(y), np.intp), 1)[0])
