"""The base of the metrics that are read where a wanted share of the positives is found."""

from __future__ import annotations

import abc
import math

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.ranked import OfRanking
from fusionkit_plugins.metrics.two_classes import OfPositiveClass

_ROUNDING = 1e-9
"""So that 19 of 20 counts as 95%."""
_SLACK = 8
"""In units of the last digit: a row that ties with the threshold must pass it."""


class AtOperatingPoint(OfPositiveClass, OfRanking):
    """Reads scores, and sets the threshold that finds :attr:`wanted` of new positives."""

    @property
    @abc.abstractmethod
    def wanted(self) -> float:
        """The sensitivity, which is also called recall."""

    @property
    def sets_decision(self) -> bool:
        return True

    def at_point(self, ranking: fk.Ranking, curve: np.ndarray) -> np.ndarray:
        """A (replicates, places) curve at the highest threshold that finds enough positives."""
        is_enough = ranking.found >= self.wanted * (1 - _ROUNDING) * ranking.n_positive[:, None]
        values = curve[np.arange(len(curve)), is_enough.argmax(axis=1)]
        return np.where(ranking.n_positive > 0, values, np.nan)

    def decide(self, y: fk.Labels, probabilities: np.ndarray) -> fk.Decision | None:
        y, columns = y.without_class_weight(), self.columns(y)
        thresholds = np.array([self._threshold(y, probabilities, column) for column in columns])
        limits = np.finfo(probabilities.dtype)
        lowered = thresholds * (1 - _SLACK * limits.eps) - limits.tiny
        # Yes gains the probability of yes, and no gains the threshold whatever is true.
        is_yes = y.task.to_outcomes(np.isin(np.arange(y.n_classes), columns))
        gains = np.where(is_yes[:, None], is_yes[:, :, None], lowered[:, None, None])
        each = ", ".join(
            f"{name!r} from a probability of {threshold:.3g}"
            for name, threshold in zip(y.classes[columns].tolist(), thresholds)
        )
        return fk.Decision(gains.astype(float), f"{each}, to find {100 * self.wanted:g}% of them")

    def _threshold(self, y: fk.Labels, probabilities: np.ndarray, column: int) -> float:
        """A new positive falls below the k-th lowest of n with a chance of k / (n + 1)."""
        rows = y.positive[:, column] & (y.weight > 0)
        scores, weight = probabilities[rows, column], y.weight[rows]
        # Unequal weights are worth fewer rows: Kish's effective number.
        n = weight.sum() ** 2 / np.square(weight).sum() if rows.any() else 0.0
        allowed = (1 - self.wanted) * (n + 1) + _ROUNDING
        if allowed < 1:
            needed = "no number of rows is enough"
            if self.wanted < 1:
                needed = f"it takes {math.ceil(self.wanted / (1 - self.wanted) - _ROUNDING)}"
            raise ValueError(
                f"A sensitivity (recall) of {100 * self.wanted:g}% can't be set from {n:.0f} rows "
                f"of {y.classes.tolist()[column]!r}: {needed}. The most that these allow is "
                f"{math.floor(1000 * n / (n + 1)) / 10:g}%."
            )
        order = np.argsort(scores)
        ranks = weight[order].cumsum() * n / weight.sum()
        return float(scores[order[max(0, int(np.sum(ranks <= allowed)) - 1)]])
