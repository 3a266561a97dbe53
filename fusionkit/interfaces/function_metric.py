"""Plain functions and scikit-learn's scorers as metrics."""

from __future__ import annotations

import abc
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from fusionkit.data.labels import Labels
from fusionkit.interfaces.metric import Metric
from fusionkit.optimize.decision import decide
from fusionkit.optimize.offsets import with_offsets

_PROBE_ROWS, _PROBE_ROWS_PER_CLASS = 2000, 30
"""Enough made-up rows that good predictions surely beat bad ones, and every class appears."""
_PROBE_OFFSETS = np.linspace(-3, 3, 13)
"""Thresholds from 5% to 95%."""
_EXPLICIT = (
    "Say what it takes with sklearn.metrics.make_scorer(function, response_method='predict' or "
    "'predict_proba', greater_is_better=True or False)."
)


class _Wrapped(Metric):
    """Calls foreign code with the rows that count, and with their weights if they differ."""

    is_share = False

    @property
    @abc.abstractmethod
    def measure(self) -> Callable[..., Any]:
        """The function that gets the labels."""

    @abc.abstractmethod
    def call(self, y: Labels, predictions: np.ndarray, **weights: np.ndarray) -> Any: ...

    @property
    def title(self) -> str:
        function = getattr(self.measure, "func", self.measure)  # Look inside a partial.
        return getattr(function, "__name__", type(function).__name__)

    def value(self, y: Labels, predictions: np.ndarray) -> float:
        counted = y.weight > 0
        if not counted.all():
            y, predictions = y[counted], predictions[counted]
        return float(self.call(y, predictions, **self.weights(y))) if len(y) else np.nan

    def weights(self, y: Labels) -> dict[str, np.ndarray]:
        if (y.weight == 1).all():
            return {}
        if "sample_weight" in inspect.signature(self.measure).parameters:
            return {"sample_weight": y.weight}
        if len(np.unique(y.weight[y.weight > 0])) > 1:
            raise ValueError(
                f"The rows have weights, and the metric {self.title} has no sample_weight argument."
            )
        return {}


class FunctionMetric(_Wrapped):
    """``function(y_true, y_pred)``, which gets what ``predict`` or ``predict_proba`` would give."""

    def __init__(self, function: Any = None) -> None:
        self.function = function

    @property
    def measure(self) -> Callable[..., Any]:
        return self.function

    def call(self, y: Labels, predictions: np.ndarray, **weights: np.ndarray) -> Any:
        if self.reads == "decisions":
            given = y.task.predictions(predictions, y.classes)
        elif y.positive_column is None:
            given = predictions
        else:
            given = predictions[:, np.argmax(y.classes)]  # As scikit-learn's functions expect.
        return self.function(y.task.predictions(y.positive, y.classes), given, **weights)

    def check_labels(self, y: Labels) -> Metric:
        """Settle what it reads and which way is better, by trying it on made-up predictions."""
        super().check_labels(y)
        self.weights(y)
        y, good = _made_up(y)
        # The same predictions, with none, half and all of them moved to other rows.
        worse = [np.r_[np.roll(good[:n], 1, axis=0), good[n:]] for n in (0, len(y) // 2, len(y))]
        trials = {"decisions": [decide(p, y.task) for p in worse], "probabilities": worse}
        signs, faults = {}, []
        for reads, predictions in trials.items():
            try:
                signs[reads] = direction(self._try(reads, y, predictions))
            except Exception as error:  # Any failure of the user's code rules this reading out.
                faults.append(f"On {reads}: {type(error).__name__}: {error}")
        if not signs:
            raise ValueError(f"The metric {self.title} can't be used. {' '.join(faults)}")
        if len(signs) == 2 and not self._rewards_probabilities(y, good, signs["probabilities"]):
            raise ValueError(
                f"The metric {self.title} takes both labels and probabilities. {_EXPLICIT}"
            )
        self.reads = "probabilities" if "probabilities" in signs else "decisions"
        self.greater_is_better = signs[self.reads] > 0
        return self

    def _try(self, reads: Any, y: Labels, trials: list[np.ndarray]) -> np.ndarray:
        self.reads = reads
        with warnings.catch_warnings(action="ignore"):
            return np.array([self.value(y, predictions) for predictions in trials])

    def _rewards_probabilities(self, y: Labels, true: np.ndarray, sign: int) -> bool:
        """Whether true probabilities beat every threshold on them, as no count of errors allows."""
        yes = np.zeros(y.task.to_outcomes(true[0]).shape)
        yes[:, -1] = 1
        labels = [with_offsets(y, offset * yes)(true, y.task) for offset in _PROBE_OFFSETS]
        (own,) = sign * self._try("probabilities", y, [true])
        return not np.any(sign * self._try("decisions", y, labels) >= own)


class ScorerMetric(_Wrapped):
    """A scikit-learn scorer. If it came by ``name``, it sees the positive class of two as 1."""

    def __init__(self, scorer: Any = None, name: str | None = None) -> None:
        self.scorer = scorer
        self.name = name

    @property
    def measure(self) -> Callable[..., Any]:
        return self.scorer._score_func

    @property
    def title(self) -> str:
        return self.name or ("neg_" if self.scorer._sign < 0 else "") + super().title

    def call(self, y: Labels, predictions: np.ndarray, **weights: np.ndarray) -> Any:
        return self._score(_Replay(y.task), y, predictions, **weights)

    def check_labels(self, y: Labels) -> Metric:
        """Settle what it reads, by seeing which method it calls."""
        super().check_labels(y)
        self.weights(y)
        try:
            with warnings.catch_warnings(action="ignore"):
                self._score(model := _Replay(y.task), *_made_up(y))
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"The metric {self.title} can't measure such labels: {error}"
            ) from error
        self.reads = "decisions" if model.has_decided else "probabilities"
        return self

    def _score(self, model: _Replay, y: Labels, predictions: np.ndarray, **weights: Any) -> Any:
        model.classes_, order = y.task.estimator_classes(y.classes), np.arange(y.n_classes)
        if self.name and y.positive_column is not None:
            model.classes_, order = np.arange(2), np.argsort(order == y.positive_column)
        truth = y.task.predictions(y.positive[:, order], model.classes_)
        return self.scorer(model, predictions[:, order], truth, **weights)


class _Replay(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its own predictions."""

    classes_: Any
    has_decided = False

    def __init__(self, task: Any) -> None:
        self.task = task

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        self.has_decided = True
        return self.task.predictions(predictions, self.classes_)

    def predict_proba(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def decision_function(self, predictions: np.ndarray) -> np.ndarray:
        return self.task.margins(self.task.to_additive(predictions))


def _made_up(y: Labels) -> tuple[Labels, np.ndarray]:
    """Random labels of the same classes, and the probabilities that they were drawn from."""
    random = np.random.default_rng(0)
    n_rows = max(_PROBE_ROWS, _PROBE_ROWS_PER_CLASS * y.n_classes)
    probabilities = y.task.from_additive(2 * random.normal(size=(n_rows, y.n_classes)))
    outcomes = y.task.to_outcomes(probabilities)
    # The largest of p / Exp(1) is each outcome's with its probability p.
    draws = outcomes / random.exponential(size=outcomes.shape)
    truth = y.task.from_outcomes(draws == draws.max(axis=2, keepdims=True))
    labels = Labels(truth, np.ones(n_rows), np.arange(n_rows), y.classes, y.task)
    return attrs.evolve(labels, positive_column=y.positive_column), probabilities


def direction(best_to_worst: np.ndarray) -> int:
    """1 if higher is better, and -1 if lower is."""
    steps = np.diff(best_to_worst)
    if np.isfinite(best_to_worst).all() and ((steps < 0).all() or (steps > 0).all()):
        return 1 if steps[0] < 0 else -1
    raise ValueError(f"ever worse predictions scored {best_to_worst.round(3)}. {_EXPLICIT}")
