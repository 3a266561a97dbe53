"""What a comparison needs to know of regression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize

from fusionkit.comparing.scoring import significant_digits
from fusionkit.comparing.task_comparison import TaskComparison
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.metric import Metric
from fusionkit.interfaces.strategy import Strategy
from fusionkit.optimize.objective import objective_of
from fusionkit.tasks.values import leaks

_CALIBRATION_ROWS = 20_000
"""Plenty for a slope and a bias."""
_FAR = 5.0
"""In widths of a view's middle 90%: a value this far outside would decide the slope alone."""


class Recalibrated(Strategy):
    """The first view alone, with a slope and a bias. It is fitted for one output at a time."""

    tasks = ("regression",)
    needs_labels = True

    slope_: float
    bias_: float

    def learn(self, X: Views, y: Labels) -> None:
        rows, y = y.sample(_CALIBRATION_ROWS)
        predicted = y.task.to_additive(X.scores[rows, 0])[:, 0]
        low, high = np.quantile(predicted, [0.05, 0.95])
        is_usual = np.abs(predicted - predicted.clip(low, high)) <= _FAR * (high - low)
        predicted, y = predicted[is_usual], y[is_usual]
        truth, loss = y.task.to_additive(y.truth)[:, 0], objective_of(None, y)
        spread = predicted.std() or 1.0
        design = np.stack([(predicted - predicted.mean()) / spread, np.ones(len(predicted))])

        def cost(line: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss((line @ design)[None])
            return value, design @ gradient[0]

        start = np.linalg.lstsq(design.T, truth, rcond=None)[0]
        line = optimize.minimize(cost, start, jac=True, method="L-BFGS-B").x
        self.slope_ = float(line[0] / spread)
        self.bias_ = y.task.location(truth - self.slope_ * predicted, y.task.error_weights(y)[:, 0])

    def fuse(self, X: Views) -> np.ndarray:
        predicted = self.task_.to_additive(X.scores[:, 0])
        return self.task_.from_additive(self.slope_ * predicted + self.bias_)


class ValueComparison(TaskComparison):
    references = ("average", "median")
    proxy = "weighted"
    recalibration = Recalibrated

    def in_sample_views(self, X: Views, y: Labels, new: Views | None = None) -> dict[str, str]:
        return leaks.in_sample_views(X, y, new)

    def metric_unit(self, metric: Metric, y: Labels) -> float:
        """The metric's size when the right values are given to the wrong rows."""
        size = abs(metric.value(y, np.random.default_rng(0).permutation(y.truth)))
        return size if 0 < size < math.inf else 1.0

    def common_metric(self, targets: Sequence[Any]) -> str:
        return "r2"  # It has no units.

    def format(self, value: float, typical: float, sign: str = "") -> str:
        return significant_digits(value, typical, sign)
