"""What the tasks whose predictions are probabilities have in common."""

from __future__ import annotations

import abc
import math
from typing import Any, ClassVar, Self

import attrs
import numpy as np
from scipy import special

from fusionkit.data.columns import Columns
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.task import Objective, RowTask
from fusionkit.optimize.log_loss import log_loss_of_logits
from fusionkit.optimize.ranking import mean_average_precision
from fusionkit.runtime.compiling import compiled
from fusionkit.tasks.classes.class_names import name_columns_without_labels

_LEAST_CURVATURE = 1e-3
"""Keeps a Newton step finite where a prediction is certain."""


@attrs.frozen(slots=False)
class Categorical(RowTask):
    """A row answers questions that each have one right outcome.

    With classes there is one question, and the classes are its outcomes. With many labels, each
    label is a question with the outcomes no and yes. Code that works on :meth:`to_outcomes`
    serves both.
    """

    error_name = "log loss"
    predicts_probabilities = True
    defaults: ClassVar = {
        "normalizer": "auto",
    }
    extensions: ClassVar = {
        "estimator": "fusionkit.tasks.classes.score_fusion:ScoreFusion",
        "learning_estimator": "fusionkit.tasks.classes.fusion_classifier:FusionClassifier",
        "files": "fusionkit.tasks.classes.files:ClassFiles",
        "comparison": "fusionkit.tasks.classes.comparison:ClassComparison",
        "displays": "fusionkit.tasks.classes.plots:DISPLAYS",
        "fixtures": "fusionkit.tasks.classes.fixtures:ClassFixtures",
    }

    floor: float = 1e-6
    """A view is hardly believed when it calls an outcome less likely than this."""
    tail: float = 0.25
    """Below the floor, a log probability falls only by this much of its own logarithm.

    That keeps the order of an overconfident view's scores, and still gives it no veto.
    """

    def floored_log(self, probabilities: np.ndarray, centred: bool = False) -> np.ndarray:
        """Logarithms with the ``tail``, and if ``centred``, less their mean over the last axis."""
        logs = _raised(probabilities)
        return _softened(np.log(logs, logs), self.floor, self.tail, centred)

    def column_names(self, X: Views) -> np.ndarray:
        return name_columns_without_labels(X)

    def metrics(self, y: Labels) -> list[str]:
        usual = ["map", "accuracy", "roc-auc", "log-loss", "top-precision"]
        return usual if y.positive_column is None else ["ap", *usual, "eer"]

    def loss(self, y: Labels) -> Objective:
        return log_loss_of_logits(y, self.is_multilabel)

    def columns(self, X: Views, names: np.ndarray) -> Columns:
        return Columns() if X.scores is None else Columns().fitted_to(X.scores)

    def from_estimates(self, estimates: np.ndarray, sharpness: float) -> np.ndarray:
        return self.from_additive(sharpness * (estimates - 0.5))

    def doubted(self, means: np.ndarray, doubt: float) -> np.ndarray:
        return (means + doubt) / (1 + doubt * (means.shape[-1] if self.is_exclusive else 2))

    def squashed(self, scores: np.ndarray) -> np.ndarray:
        return special.expit(scores)

    def bounded(self, scores: np.ndarray) -> np.ndarray:
        return self.squashed(scores) if ((scores < 0) | (scores > 1)).any() else scores

    def error(self, predictions: np.ndarray, y: Labels) -> float:
        losses = -np.log(np.minimum(self.likelihoods(predictions[:, None], y), 1))
        return float(y.weight @ losses.reshape(len(y), -1).mean(axis=1) / y.weight.sum())

    def view_cost(self, scores: np.ndarray, y: Labels) -> float:
        return -mean_average_precision(y, scores)

    def row_errors(self, scores: np.ndarray, y: Labels) -> np.ndarray:
        return np.square(scores - y.truth[:, None]).sum(axis=2)

    def curvature(self, predictions: np.ndarray) -> np.ndarray:
        return np.maximum(predictions * (1 - predictions), _LEAST_CURVATURE)

    def misfits(self, probabilities: np.ndarray, decided: np.ndarray, y: Labels) -> np.ndarray:
        """For conformal sets: less the true class's probability, or -inf if it was predicted."""
        raise ValueError(f"coverage= gives sets of classes, which the task {self.name} lacks.")

    def skill(self, scores: np.ndarray, y: Labels) -> np.ndarray:
        """The chance that a view spoke of this row, and did not just give its average answer."""
        average = np.broadcast_to(np.average(scores, axis=0, weights=y.weight), scores.shape)
        own, usual = self.likelihoods(scores, y), self.likelihoods(average, y)
        return (own / (own + usual)).reshape(len(y), -1, scores.shape[1]).mean(axis=1)

    def likelihoods(self, scores: np.ndarray, y: Labels) -> np.ndarray:
        """(rows · questions, views): the probability that each view gave to the right outcome."""
        outcomes = self.to_outcomes(scores)
        right = np.einsum("ivqo,iqo->iqv", outcomes, self.to_outcomes(y.truth).astype(float))
        right /= np.einsum("ivqo->iqv", outcomes) + self.floor
        return right.reshape(-1, scores.shape[1]) + self.floor

    def check(self, y: Labels) -> None:
        if y.groups is None:
            return
        in_one_group = [np.ptp(y.groups[rows]) == 0 for rows in y.truth.T if rows.sum() > 1]
        if sum(in_one_group) > len(in_one_group) / 2:
            raise ValueError(
                "Most classes lie within a single group, so holding out a group removes its class. "
                "Each class needs rows from two or more groups."
            )

    @abc.abstractmethod
    def one_vs_rest(self) -> Self | Categorical:
        """The task in which each class is a question of its own."""

    @abc.abstractmethod
    def to_outcomes(self, scores: np.ndarray) -> np.ndarray:
        """(..., classes) probabilities or indicators, as (..., questions, outcomes)."""

    @abc.abstractmethod
    def from_outcomes(self, outcomes: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`to_outcomes`."""

    @abc.abstractmethod
    def votes(self, scores: np.ndarray) -> np.ndarray:
        """(..., classes): 1 for what the scores predict, shared where classes tie."""

    @abc.abstractmethod
    def predictions(self, decided: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """What ``predict`` returns, from (rows, classes) indicators."""

    def estimator_classes(self, names: np.ndarray) -> Any:
        """The columns' names in the form of a scikit-learn classifier's ``classes_``."""
        return names

    def margins(self, scores: np.ndarray) -> np.ndarray:
        """(rows, classes) ranking scores in the shape of scikit-learn's ``decision_function``."""
        return scores

    def is_right(self, scores: np.ndarray, y: Labels) -> np.ndarray:
        """For (rows, ..., classes) scores, the share of each row's questions answered rightly."""
        truth = np.expand_dims(y.truth, tuple(range(1, scores.ndim - 1)))
        found, wanted = (self.to_outcomes(s).argmax(axis=-1) for s in (scores, truth))
        return np.mean(found == wanted, axis=-1)


@compiled
def _raised(probabilities: np.ndarray) -> np.ndarray:
    """A copy with no zeros. NumPy takes the logarithms, several at a time."""
    raised = probabilities.copy()
    cells, tiny = raised.reshape(-1), np.finfo(raised.dtype).tiny
    for i in range(len(cells)):
        cells[i] = tiny if cells[i] < tiny else cells[i]
    return raised


@compiled
def _softened(logs: np.ndarray, floor: float, tail: float, centred: bool) -> np.ndarray:
    rows, log_floor = logs.reshape(-1, logs.shape[-1]), math.log(floor)
    for i in range(len(rows)):
        total = 0.0
        for j in range(rows.shape[1]):
            if rows[i, j] < log_floor:
                rows[i, j] = log_floor - tail * math.log(1 + log_floor - rows[i, j])
            total += rows[i, j]
        if centred:
            for j in range(rows.shape[1]):
                rows[i, j] -= total / rows.shape[1]
    return logs
