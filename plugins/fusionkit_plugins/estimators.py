"""Fit and query any scikit-learn classifier, with one column for every class."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

import fusionkit as fk


def fit_copies(estimator: Any, data: Any, y: fk.Labels) -> list[Any]:
    """One fitted copy, or for multi-label targets one for each label."""
    targets = y.positive.T.astype(int) if y.multilabel else [y.classes[y.codes]]
    options = {} if (y.weight == 1).all() else {_weight_parameter(estimator): y.weight}
    return [
        _seeded(estimator).fit(data, target, **options)
        if len(set(target)) > 1
        else DummyClassifier().fit(data, target)
        for target in targets
    ]


def class_scores(fitted: list[Any], data: Any, classes: np.ndarray, multilabel: bool) -> np.ndarray:
    """(rows, classes) probabilities, or margins from a classifier that has none."""
    if not multilabel:
        return _columns(fitted[0], data, classes.tolist())
    if len(fitted) == len(classes):
        return np.column_stack([_columns(one, data, [0, 1])[:, 1] for one in fitted])
    scores = _method(fitted[0])(data)
    return np.column_stack([s[:, -1] for s in scores]) if isinstance(scores, list) else scores


def _method(estimator: Any) -> Any:
    for name in ("predict_proba", "decision_function"):
        if hasattr(estimator, name):
            return getattr(estimator, name)
    raise TypeError(f"{estimator!r} has neither predict_proba nor decision_function.")


def _columns(estimator: Any, data: Any, classes: list[Any]) -> np.ndarray:
    given = np.asarray(_method(estimator)(data), float)
    given = np.column_stack([-given, given]) if given.ndim == 1 else given
    known = np.asarray(estimator.classes_).tolist()
    if not set(known) & set(classes):
        raise ValueError(f"{estimator!r} was fitted on the classes {known}, and y has {classes}.")
    # An unseen class gets no probability, or the row's least margin.
    scores = np.zeros((len(given), len(classes))) + np.minimum(given.min(axis=1, keepdims=True), 0)
    for label, column in zip(known, given.T):
        if label in classes:
            scores[:, classes.index(label)] = column
    return scores


def _seeded(estimator: Any) -> Any:
    """A copy that gives the same result on every run."""
    settings = estimator.get_params().items()
    unset = [name for name, value in settings if name.endswith("random_state") and value is None]
    return clone(estimator).set_params(**dict.fromkeys(unset, 0))


def _weight_parameter(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_parameter(last)}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise TypeError(f"The rows have weights, and {estimator!r} takes no sample_weight.")
    return "sample_weight"
