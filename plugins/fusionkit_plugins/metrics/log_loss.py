"""The log loss, or cross-entropy."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.by_row import MeanOverRows

_LEAST_PROBABILITY = 1e-15
"""Keeps the log loss of a confident mistake finite."""


@fk.component
class LogLoss(MeanOverRows):
    """Minus the log probability of the truth. With many labels, the mean over them."""

    title = "log loss"
    greater_is_better = False
    is_share = False

    def by_row(self, y: fk.Labels, predictions: np.ndarray) -> np.ndarray:
        of_truth = y.task.to_outcomes(predictions)[y.task.to_outcomes(y.positive)]
        return -np.log(of_truth.clip(_LEAST_PROBABILITY)).reshape(len(y), -1).mean(axis=1)
