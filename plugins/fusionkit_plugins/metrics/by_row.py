"""The base of the metrics that are a mean over the rows."""

from __future__ import annotations

import abc

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.replicated import FromReplicates


class MeanOverRows(FromReplicates):
    """The weighted mean of :meth:`by_row`."""

    @abc.abstractmethod
    def by_row(self, y: fk.Labels, predictions: np.ndarray) -> np.ndarray:
        """Each row's own value."""

    def replicates(
        self, y: fk.Labels, predictions: np.ndarray, blocks: np.ndarray, n_blocks: int
    ) -> np.ndarray:
        return row_means(self.by_row(y, predictions), y, blocks, n_blocks)


def row_means(values: np.ndarray, y: fk.Labels, blocks: np.ndarray, n_blocks: int) -> np.ndarray:
    """The weighted mean of all the rows' values, and then without each block."""
    total, weight = (
        fk.leaving_out(np.bincount(blocks, amounts, n_blocks))
        for amounts in (y.weight * values, y.weight)
    )
    return fk.ratio(total, weight)
