"""Fit and query any scikit-learn estimator, with one column for every class or output."""

from __future__ import annotations

import abc
import functools
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

import fusionkit as fk
from fusionkit_plugins.meta_estimators import (
    fit_weighted,
    layers,
    needs_many_targets,
    prepared_copy,
)
from fusionkit_plugins.metrics.errors import RSquared

Outputs = list[tuple[int, np.ndarray]]
"""For each output of a classifier: the task's question, and the outcome in each column, or -1."""
Fitted = tuple[list[Any], list[Outputs]]
"""Estimators that answer all the questions between them, and how to read each classifier."""


class Adapter(abc.ABC):
    """How scikit-learn's estimators of one type serve a task."""

    def __init__(self, task: Any) -> None:
        self.task = task

    def fit(self, estimator: Any, data: Any, y: fk.Labels) -> Fitted:
        """Fit a copy for each question or output, or one for all if it needs several targets."""
        if isinstance(estimator, FrozenEstimator):
            return self.read(estimator, data, y)
        if isinstance(estimator, MultiOutputClassifier | MultiOutputRegressor):
            estimator = estimator.estimator
        return self._fit_copies(estimator, data, y)

    @abc.abstractmethod
    def read(self, estimator: Any, data: Any, y: fk.Labels) -> Fitted:
        """Match an estimator that the user fitted with the columns of ``y``."""

    @abc.abstractmethod
    def scores(self, fitted: Fitted, data: Any, n_columns: int) -> np.ndarray:
        """(rows, columns) predictions, or margins if the estimators give only those."""

    def gives_margins(self, fitted: Fitted) -> bool:
        return False

    @abc.abstractmethod
    def linear_model(self) -> Any:
        """An unfitted linear estimator of this type."""

    @abc.abstractmethod
    def merit(self, y: fk.Labels, scores: np.ndarray) -> float:
        """A measure without units, which is 1 for perfect scores."""

    @abc.abstractmethod
    def _fit_copies(self, estimator: Any, data: Any, y: fk.Labels) -> Fitted: ...


class Regressors(Adapter):
    def read(self, estimator: Any, data: Any, y: fk.Labels) -> Fitted:
        self._refuse_classifier(estimator)
        if (n_outputs := self.scores(([estimator], []), data, y.n_classes).shape[1]) != y.n_classes:
            raise ValueError(f"{estimator!r} predicts {n_outputs} output(s); y has {y.n_classes}.")
        return [estimator], []

    def scores(self, fitted: Fitted, data: Any, n_columns: int) -> np.ndarray:
        return np.column_stack([np.asarray(one.predict(data), float) for one in fitted[0]])

    def linear_model(self) -> Ridge:
        return Ridge(tol=1e-8)

    def merit(self, y: fk.Labels, scores: np.ndarray) -> float:
        return RSquared().value(y, scores)

    def _fit_copies(self, estimator: Any, data: Any, y: fk.Labels) -> Fitted:
        self._refuse_classifier(estimator)
        targets = [y.truth] if needs_many_targets(estimator) else y.truth.T
        copies = (prepared_copy(estimator, [], np.empty(0)) for _ in targets)
        fitted = [fit_weighted(one, data, target, y.weight) for one, target in zip(copies, targets)]
        return fitted, []

    def _refuse_classifier(self, estimator: Any) -> None:
        if is_classifier(estimator):
            raise TypeError(f"The task is {self.task.name}, and {estimator!r} is a classifier.")


class Classifiers(Adapter):
    def read(self, estimator: Any, data: Any, y: fk.Labels) -> Fitted:
        _refuse_pairwise_margins(estimator)
        n_questions, names = y.task.to_outcomes(y.truth).shape[1], _outcome_names(y)
        known = estimator.classes_
        if not isinstance(known, list) or not np.ndim(known[0]):
            shape: Any = np.shape(estimator.predict(data)) if n_questions > 1 else ()
            known = [[0, 1]] * shape[1] if len(shape) == 2 else [known]
        if len(known) != n_questions:
            raise ValueError(
                f"{estimator!r} was fitted on {len(known)} column(s) of labels; "
                f"y has {n_questions}."
            )
        outputs = []
        for question, labels in enumerate(np.asarray(one).tolist() for one in known):
            # Some of the numbers may be another numbering of the classes; some of the words can't.
            may_lack = n_questions > 1 or isinstance(labels[0], str)
            if not (set(labels) <= set(names) if may_lack else set(labels) == set(names)):
                raise ValueError(
                    f"{estimator!r} was fitted on the classes {labels}, and y has {names}. "
                    "Give y the labels that it knows, or pass the classifier unfitted."
                )
            outputs.append((question, np.array([names.index(label) for label in labels])))
        wrapped = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
        if isinstance(wrapped, MultiOutputClassifier):  # It hides its parts' margins.
            return list(wrapped.estimators_), [[output] for output in outputs]
        return [estimator], [outputs]

    def scores(self, fitted: Fitted, data: Any, n_columns: int) -> np.ndarray:
        n_questions, n_outcomes = self.task.to_outcomes(np.zeros(n_columns)).shape
        answers = {}
        for estimator, outputs in zip(*fitted):
            for (question, outcomes), given in zip(
                outputs, _ask(estimator, data, len(outputs)), strict=True
            ):
                if given.shape[1] != len(outcomes):
                    raise ValueError(
                        f"{estimator!r} gives {given.shape[1]} scores for {len(outcomes)} classes."
                    )
                # An unseen class gets no probability, or the row's least margin.
                scores = np.repeat(
                    np.minimum(given.min(axis=1, keepdims=True), 0), n_outcomes, axis=1
                )
                scores[:, outcomes[outcomes >= 0]] = given[:, outcomes >= 0]
                answers[question] = scores
        return self.task.from_outcomes(np.stack([answers[q] for q in range(n_questions)], axis=1))

    def gives_margins(self, fitted: Fitted) -> bool:
        return not all(hasattr(one, "predict_proba") for one in fitted[0])

    def linear_model(self) -> LogisticRegression:
        return LogisticRegression(max_iter=1000, tol=1e-8)

    def merit(self, y: fk.Labels, scores: np.ndarray) -> float:
        return fk.mean_average_precision(y, scores)

    def _fit_copies(self, estimator: Any, data: Any, y: fk.Labels) -> Fitted:
        """A copy sees the outcomes that occur, numbered from 0, as some libraries demand."""
        answers = y.task.to_outcomes(y.truth).argmax(axis=-1).T
        seen, targets = zip(*(np.unique(answer, return_inverse=True) for answer in answers))
        is_joint = needs_many_targets(estimator)
        fitted, outputs, together = [], [], []
        for question, (outcomes, target) in enumerate(zip(seen, targets)):
            if len(outcomes) == 1:
                fitted.append(DummyClassifier().fit(data, target))
            elif is_joint:
                together.append(question)
                continue
            else:
                copy = prepared_copy(estimator, _outcome_names(y), outcomes)
                fitted.append(fit_weighted(copy, data, target, y.weight))
            outputs.append([(question, outcomes)])
        if together:
            copy = prepared_copy(estimator, _outcome_names(y), seen[together[0]])
            fitted.append(fit_weighted(copy, data, np.column_stack(targets)[:, together], y.weight))
            outputs.append([(question, seen[question]) for question in together])
        for one in fitted:
            _refuse_pairwise_margins(one)
        return fitted, outputs


@functools.singledispatch
def adapter_for(task: fk.Task) -> Adapter:
    return Regressors(task)


adapter_for.register(fk.Categorical, Classifiers)


def _ask(estimator: Any, data: Any, n_outputs: int) -> list[np.ndarray]:
    """A (rows, outcomes) array for each output."""
    if hasattr(estimator, "predict_proba"):
        given, total = estimator.predict_proba(data), 1
    elif hasattr(estimator, "decision_function"):
        given, total = estimator.decision_function(data), 0
    else:
        raise TypeError(f"{estimator!r} has neither predict_proba nor decision_function.")
    if isinstance(given, list) and np.ndim(given[0]) == 2:
        return [np.asarray(output, float) for output in given]
    given = np.asarray(given, float)
    if given.ndim == 2 and n_outputs == 1:
        return [given]
    return [np.column_stack([total - yes, yes]) for yes in given.reshape(len(given), -1).T]


def _outcome_names(y: fk.Labels) -> list[Any]:
    n_questions, n_outcomes = y.task.to_outcomes(y.truth[:1]).shape[1:]
    return y.classes.tolist() if n_questions == 1 else list(range(n_outcomes))


def _refuse_pairwise_margins(estimator: Any) -> None:
    if not hasattr(estimator, "predict_proba") and any(
        getattr(layer, "decision_function_shape", None) == "ovo"
        and len(getattr(layer, "classes_", ())) > 2
        for layer in layers(estimator)
    ):
        raise ValueError(
            f"{estimator!r} gives a margin for each pair of classes, not for each class. "
            "Set decision_function_shape='ovr'."
        )
