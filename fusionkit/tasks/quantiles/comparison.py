"""What a comparison needs to know of quantiles."""

from __future__ import annotations

import math

import numpy as np

from fusionkit.comparing.scoring import significant_digits
from fusionkit.comparing.task_comparison import TaskComparison
from fusionkit.data.labels import Labels
from fusionkit.interfaces.metric import Metric
from fusionkit.optimize.robust import weighted_quantile

_UNUSED = ("pos_label", "class_weight", "views", "learner", "coverage", "joint")


class QuantileComparison(TaskComparison):
    strategies = ("auto", "average", "median")
    options = ("levels", *(name for name in TaskComparison.options if name not in _UNUSED))

    def fallback(self, y: Labels) -> dict[str, np.ndarray]:
        """The quantiles of the training outcomes."""
        quantiles = [weighted_quantile(y.truth[:, 0], y.weight, level) for level in y.classes]
        return {"scores": np.array([quantiles])}

    def metric_unit(self, metric: Metric, y: Labels) -> float:
        """The metric's size for a forecast that knows nothing of the row."""
        size = abs(metric.value(y, self.fallback(y)["scores"].repeat(len(y), axis=0)))
        return size if 0 < size < math.inf else 1.0

    def format(self, value: float, typical: float, sign: str = "") -> str:
        return significant_digits(value, typical, sign)
