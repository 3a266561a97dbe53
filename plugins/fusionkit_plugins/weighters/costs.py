"""The metric that a model is fitted for, as a cost to choose views by."""

from __future__ import annotations

import numpy as np

import fusionkit as fk

_DIGITS = 12
"""Metrics that agree in this many significant digits are tied."""


def metric_cost(y: fk.Labels, scores: np.ndarray) -> float:
    """The metric of some fused scores, turned so that lower is better."""
    cost = -y.metric.sign * fk.measure(y.metric, y, y.task.as_predictions(scores))
    return np.inf if np.isnan(cost) else float(f"{cost:.{_DIGITS}g}")
