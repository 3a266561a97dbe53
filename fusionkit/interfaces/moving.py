"""Helpers of the tasks that are on their way to their callers."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.optimize.decision import measure

_DIGITS = 12


class Moving:
    is_multilabel = predicts_probabilities = averages_views = is_exclusive = by_query = False

    def answered(self, scores: np.ndarray, lacks: np.ndarray, y: Labels) -> tuple[Any, Labels]:
        """One view's scores and labels as it is judged on them, given the rows that it lacks."""
        return (scores[~lacks], y[~lacks]) if lacks.any() else (scores, y)

    def squashed(self, scores: np.ndarray) -> np.ndarray:
        """Unbounded scores, brought within the range that :meth:`to_additive` takes."""
        return scores

    def bounded(self, scores: np.ndarray) -> np.ndarray:
        """Training scores, squashed if they leave that range."""
        return scores

    def as_predictions(self, scores: np.ndarray) -> np.ndarray:
        """Fused scores as the task's predictions; for classes, scaled to sum to 1."""
        return scores

    def from_estimates(self, estimates: np.ndarray, sharpness: float) -> np.ndarray:
        """Least-squares estimates of the truth, as predictions."""
        return estimates

    def doubted(self, means: np.ndarray, doubt: float) -> np.ndarray:
        """Means of some rows' truth, as predictions that rule nothing out."""
        return means

    def residuals(self, predictions: np.ndarray, y: Labels) -> np.ndarray:
        """The downhill slope of the loss in each fused value, for a row of weight 1."""
        return y.truth - predictions

    def expert_target(self, base: np.ndarray, y: Labels) -> Labels:
        """What an expert should learn, to improve on the predictions ``base``."""
        return y

    def with_expert(self, base: np.ndarray, expert: np.ndarray) -> np.ndarray:
        """The prediction that such an expert's output stands for."""
        return expert

    def metric_cost(self, scores: np.ndarray, y: Labels) -> float:
        """The metric of ``y`` for some fused scores, turned so that lower is better."""
        cost = -y.metric.sign * measure(y.metric, y, self.as_predictions(scores))
        return np.inf if np.isnan(cost) else float(f"{cost:.{_DIGITS}g}")

    def view_cost(self, scores: np.ndarray, y: Labels) -> float:
        """What the best single view has least of: by default the metric, or else the error."""
        return self.error(scores, y) if y.metric is None else self.metric_cost(scores, y)
