"""What a comparison needs to know of regression."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import optimize

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.metric import Metric
from fusionkit.interfaces.strategy import Strategy
from fusionkit.tasks.values.estimators import RegressionFusion

_CALIBRATION_ROWS = 20_000
"""Plenty for a slope and a bias."""
_FAR = 5.0
"""In widths of a view's middle 90%: a value this far outside would decide the slope alone."""
_DIGITS = 4
"""Significant digits: enough to show a difference of 0.1%."""
_LONGEST = 9
"""With more digits than this on either side of the point, an exponent is easier to read."""
_FORMS = ("scores", "probabilities", "decisions")
"""Whichever of these a metric says that it reads, it gets the predicted values."""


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
        truth, loss = y.task.to_additive(y.truth)[:, 0], y.task.loss(y)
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


def fuser(strategy: Any, normalizer: Any, **requests: Any) -> RegressionFusion:
    return RegressionFusion(strategy, **requests)


def normalizer(choice: Any) -> Any:
    if choice not in ("auto", RegressionFusion.normalizer):
        raise ValueError("A regression takes no normalizer: its views are in the target's units.")
    return RegressionFusion.normalizer


def answers(model: Any, predictions: np.ndarray) -> dict[str, np.ndarray]:
    return dict.fromkeys(_FORMS, predictions)


def mean_target(y: Labels) -> dict[str, np.ndarray]:
    return dict.fromkeys(_FORMS, y.frequency[None])


def intervals(model: Any, test: Views, answers: dict[str, np.ndarray]) -> np.ndarray:
    return model.predict_interval(test).reshape(len(test), -1, 2)


def share_within(ends: np.ndarray, y: Labels) -> np.ndarray:
    return np.mean((ends[..., 0] <= y.truth) & (y.truth <= ends[..., 1]), axis=1)


def metric_unit(metric: Metric, y: Labels) -> float:
    """The metric's size when the right values are given to the wrong rows."""
    size = abs(metric.value(y, np.random.default_rng(0).permutation(y.truth)))
    return size if 0 < size < math.inf else 1.0


def figure(value: float, typical: float, sign: str = "") -> str:
    """``value`` to as many places as give ``typical`` its digits, so that a column lines up."""
    size = math.floor(math.log10(abs(typical))) if 0 < abs(typical) < math.inf else 0
    places = max(0, _DIGITS - 1 - size)
    if places > _LONGEST or max(abs(value), abs(typical)) >= 10**_LONGEST:
        return f"{value:{sign}.{_DIGITS - 1}e}"
    return f"{value:{sign}.{places}f}"
