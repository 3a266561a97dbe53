"""The base of the metrics that read the order of each class's scores."""

from __future__ import annotations

import abc

import numpy as np

import fusionkit as fk

_ROWS_PER_THREAD = 100_000
"""Less work than this does not repay a thread."""


class OfRanking(fk.Metric):
    """The mean of :meth:`measure` over the classes for which it is defined."""

    reads = "scores"

    @abc.abstractmethod
    def measure(self, ranking: fk.Ranking) -> np.ndarray:
        """One class's value, for each of the ranking's replicates."""

    def columns(self, y: fk.Labels) -> list[int]:
        return list(range(y.n_classes))

    def value(self, y: fk.Labels, predictions: np.ndarray) -> float:
        return float(self._mean(y, predictions, None, 1)[0])

    def replicates(
        self, y: fk.Labels, predictions: np.ndarray, blocks: np.ndarray, n_blocks: int
    ) -> np.ndarray:
        """A class that lies within one block keeps its whole value when that block is out."""
        return self._mean(y, predictions, blocks, n_blocks)

    def _mean(
        self, y: fk.Labels, scores: np.ndarray, blocks: np.ndarray | None, n_blocks: int
    ) -> np.ndarray:
        columns = self.columns(y)

        def measure_some(some: slice) -> list[np.ndarray]:
            return [
                self.measure(fk.Ranking(scores[:, c], y.positive[:, c], y.weight, blocks, n_blocks))
                for c in columns[some]
            ]

        n_at_once = 1 + _ROWS_PER_THREAD // max(1, len(y))
        values = np.concatenate(fk.map_blocks(measure_some, len(columns), n_at_once))
        return fk.defined_mean(np.where(np.isnan(values), values[:, :1], values), axis=0)
