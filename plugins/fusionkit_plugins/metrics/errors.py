"""The base of the metrics of regression."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.by_row import MeanOverRows, row_means


class OfErrors(MeanOverRows):
    """The mean error of each output, and then the plain mean over the outputs."""

    tasks = ("regression",)
    greater_is_better = False
    is_share = False

    def of_means(self, means: np.ndarray) -> np.ndarray:
        """Each output's value, from the mean of its errors."""
        return means

    def replicates(
        self, y: fk.Labels, predictions: np.ndarray, blocks: np.ndarray, n_blocks: int
    ) -> np.ndarray:
        means = output_means(self.by_row(y, predictions), y, blocks, n_blocks)
        return self.of_means(means).mean(axis=1)


def output_means(values: np.ndarray, y: fk.Labels, blocks: np.ndarray, n_blocks: int) -> np.ndarray:
    """(replicates, outputs) weighted means of (rows, outputs) values."""
    return np.column_stack([row_means(column, y, blocks, n_blocks) for column in values.T])
