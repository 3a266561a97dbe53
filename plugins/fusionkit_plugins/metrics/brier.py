"""The Brier score."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.by_row import MeanOverRows


@fk.component
class Brier(MeanOverRows):
    """The squared error of the probabilities, summed over the classes; of two, only one counts."""

    title = "Brier score"
    greater_is_better = False
    is_share = False

    def by_row(self, y: fk.Labels, predictions: np.ndarray) -> np.ndarray:
        errors = np.square(y.task.to_outcomes(predictions) - y.task.to_outcomes(y.positive))
        return errors.sum(axis=2).mean(axis=1) / (2 if errors.shape[2] == 2 else 1)
