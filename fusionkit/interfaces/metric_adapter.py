"""Plain functions and scikit-learn's scorers as metrics."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from fusionkit.data.labels import Labels
from fusionkit.interfaces.metric import Metric
from fusionkit.interfaces.task import Task

PROBE_ROWS = 2000
"""Enough made-up rows that good predictions surely beat bad ones."""
USE_A_SCORER = (
    "Say what it takes with sklearn.metrics.make_scorer(function, response_method='predict' or "
    "'predict_proba', greater_is_better=True or False)."
)
_PROBE_SHARES = (0.1, 0.5, 0.9)
"""How far made-up predictions lie from the truth, on the way to another row's value."""


class MetricAdapter(Metric):
    """A scorer, or ``function(y_true, y_pred)``, called with what ``predict`` would give.

    It gets the rows that count, and their weights if they differ. A task whose predictions are not
    like its target names a subclass as its extension ``metric_adapter``, or None to take neither.
    """

    is_share = False

    def __init__(self, source: Any = None, name: str | None = None) -> None:
        self.source = source
        self.name = name

    @property
    def is_scorer(self) -> bool:
        return hasattr(self.source, "_score_func")  # scikit-learn has no public class for them.

    @property
    def function(self) -> Callable[..., Any]:
        """What gets the labels in the end."""
        return self.source._score_func if self.is_scorer else self.source

    @property
    def title(self) -> str:
        function = getattr(self.function, "func", self.function)  # Look inside a partial.
        prefix = "neg_" if self.is_scorer and self.source._sign < 0 else ""
        return self.name or prefix + getattr(function, "__name__", type(function).__name__)

    def value(self, y: Labels, predictions: np.ndarray) -> float:
        counted = y.weight > 0
        if not counted.all():
            y, predictions = y[counted], predictions[counted]
        return float(self.call(y, predictions, **self.weights(y))) if len(y) else np.nan

    def call(self, y: Labels, predictions: np.ndarray, **weights: np.ndarray) -> Any:
        truth, given = np.asarray(y), y.task.to_target(predictions)
        if self.is_scorer:
            return self.source(_Replay(), given, truth, **weights)
        return self.source(truth, given, **weights)

    def weights(self, y: Labels) -> dict[str, np.ndarray]:
        if (y.weight == 1).all():
            return {}
        if "sample_weight" in inspect.signature(self.function).parameters:
            return {"sample_weight": y.weight}
        if len(np.unique(y.weight[y.weight > 0])) > 1:
            raise ValueError(
                f"The rows have weights, and the metric {self.title} has no sample_weight argument."
            )
        return {}

    def check_task(self, task: Task) -> None:
        """The task chose this adapter, and :meth:`check_labels` tries the source."""

    def check_labels(self, y: Labels) -> Metric:
        """Settle which way is better, by ever worse predictions within the target's own range."""
        random = np.random.default_rng(0)
        y = y[random.integers(len(y), size=PROBE_ROWS)]
        errors = random.permutation(y.truth) - y.truth
        try:
            values = self.probe(y, [y.truth + share * errors for share in _PROBE_SHARES])
        except Exception as error:  # Whatever the user's code raises, the cause is the same.
            raise ValueError(
                f"The metric {self.title} can't measure such values: {error}"
            ) from error
        self.greater_is_better = self.is_scorer or direction(values) > 0
        return self

    def probe(self, y: Labels, trials: list[np.ndarray]) -> np.ndarray:
        """The value of each of some made-up predictions, whose warnings would mislead."""
        with warnings.catch_warnings(action="ignore"):
            return np.array([self.value(y, predictions) for predictions in trials])


class _Replay(RegressorMixin, BaseEstimator):
    """A regressor whose input is its own predictions."""

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


def direction(best_to_worst: np.ndarray) -> int:
    """1 if higher is better, and -1 if lower is."""
    steps = np.diff(best_to_worst)
    if np.isfinite(best_to_worst).all() and ((steps < 0).all() or (steps > 0).all()):
        return 1 if steps[0] < 0 else -1
    raise ValueError(f"ever worse predictions scored {best_to_worst.round(3)}. {USE_A_SCORER}")
