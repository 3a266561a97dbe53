"""Plain functions and scikit-learn's scorers as metrics of a regression."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from fusionkit.data.labels import Labels
from fusionkit.interfaces.function_metric import FunctionMetric, ScorerMetric, direction
from fusionkit.interfaces.metric import Metric

_PROBE_ROWS = 2000
"""Enough that good predictions surely beat bad ones."""
_PROBE_SHARES = (0.1, 0.5, 0.9)
"""How far made-up predictions lie from the truth, on the way to another row's value."""


class ValueFunctionMetric(FunctionMetric):
    """``function(y_true, y_pred)``, which gets what ``predict`` would give."""

    tasks = ("regression",)

    def call(self, y: Labels, predictions: np.ndarray, **weights: np.ndarray) -> Any:
        return self.function(np.asarray(y), y.task.to_target(predictions), **weights)

    def check_labels(self, y: Labels) -> Metric:
        """Settle which way is better, by trying it on made-up predictions."""
        self.greater_is_better = direction(_best_to_worst(self, y)) > 0
        return self


class ValueScorerMetric(ScorerMetric):
    """A scikit-learn scorer of regressors."""

    tasks = ("regression",)

    def call(self, y: Labels, predictions: np.ndarray, **weights: np.ndarray) -> Any:
        return self.scorer(_Replay(), y.task.to_target(predictions), np.asarray(y), **weights)

    def check_labels(self, y: Labels) -> Metric:
        _best_to_worst(self, y)
        return self


class _Replay(RegressorMixin, BaseEstimator):
    """A regressor whose input is its own predictions."""

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


def _best_to_worst(metric: Metric, y: Labels) -> np.ndarray:
    """The metric of ever worse predictions, all within the target's own range."""
    metric.check_task(y.task)
    random = np.random.default_rng(0)
    y = y[random.integers(len(y), size=_PROBE_ROWS)]
    errors = random.permutation(y.truth) - y.truth
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.array([metric.value(y, y.truth + share * errors) for share in _PROBE_SHARES])
    except Exception as error:  # Whatever the user's code raises, the cause is the same.
        raise ValueError(f"The metric {metric.title} can't measure such values: {error}") from error
