"""Accuracy."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.by_row import MeanOverRows


@fk.component
class Accuracy(MeanOverRows):
    """The share of right answers. With many labels, each label counts on its own."""

    title = "accuracy"
    reads = "decisions"
    sets_decision = False  # The likeliest class is already the best rule.

    def by_row(self, y: fk.Labels, predictions: np.ndarray) -> np.ndarray:
        right = y.task.to_outcomes(y.positive) & y.task.to_outcomes(predictions.astype(bool))
        return right.any(axis=2).mean(axis=1)
