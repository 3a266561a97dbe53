"""What can be had without fusion: one view at a time, recalibrated."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import optimize

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.evaluation.scoring import Predictions
from fusionkit.interfaces.strategy import Strategy

_CALIBRATION_ROWS = 5_000
"""Plenty for a temperature and a bias for each class."""
_PULL = 1.0
"""The precision of a normal prior at "change nothing". It keeps a rare class's bias finite."""


class Recalibrated(Strategy):
    """The first view alone, with a temperature and a bias for each class."""

    needs_labels = gives_probabilities = needs_probabilities = True

    slope_: float
    biases_: np.ndarray

    def learn(self, X: Views, y: Labels) -> None:
        rows, sample = y.sample(_CALIBRATION_ROWS)
        logits = np.ascontiguousarray(y.task.to_additive(X.scores[rows, 0]).T)
        loss, unchanged = y.task.loss(sample), np.append(1.0, np.zeros(y.n_classes))

        def cost(line: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(line[0] * logits + line[1:, None])
            slopes = np.append(np.einsum("ci,ci->", gradient, logits), gradient.sum(axis=1))
            change = line - unchanged
            return value + _PULL * change @ change / 2, slopes + _PULL * change

        line = optimize.minimize(cost, unchanged, jac=True, method="L-BFGS-B").x
        self.slope_, self.biases_ = float(line[0]), line[1:]

    def fuse(self, X: Views) -> np.ndarray:
        logits = self.task_.to_additive(X.scores[:, 0])
        return self.task_.from_additive(self.slope_ * logits + self.biases_)


def first_available(
    by_view: Sequence[Predictions], present: np.ndarray, order: Sequence[int]
) -> Predictions:
    """For each row, the answer of the first view in ``order`` that it has.

    Rows are ranked by their probabilities, since two views' scores need not share a scale.
    """
    probabilities = by_view[order[-1]].probabilities.copy()
    for view in reversed(order[:-1]):
        probabilities[present[:, view]] = by_view[view].probabilities[present[:, view]]
    return Predictions(probabilities, probabilities, seconds=0.0)
