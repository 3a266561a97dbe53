"""Fit and query any scikit-learn regressor, with one column for every output."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import is_classifier

import fusionkit as fk
from fusionkit_plugins.meta_estimators import fit_weighted, needs_many_targets, prepared_copy


def fit_regressors(estimator: Any, data: Any, y: fk.Labels) -> list[Any]:
    """Fit a copy for each output, or one for all if the estimator needs several targets."""
    _refuse_classifier(estimator)
    targets = [y.truth] if needs_many_targets(estimator) else y.truth.T
    copies = (prepared_copy(estimator, [], np.empty(0)) for _ in targets)
    return [fit_weighted(copy, data, target, y.weight) for copy, target in zip(copies, targets)]


def read_regressor(estimator: Any, data: Any, y: fk.Labels) -> list[Any]:
    """Check a regressor that the user fitted against ``y``."""
    _refuse_classifier(estimator)
    if (n_outputs := predicted_values([estimator], data).shape[1]) != y.n_classes:
        raise ValueError(f"{estimator!r} predicts {n_outputs} output(s); y has {y.n_classes}.")
    return [estimator]


def predicted_values(estimators: list[Any], data: Any) -> np.ndarray:
    """(rows, outputs)."""
    return np.column_stack([np.asarray(one.predict(data), float) for one in estimators])


def _refuse_classifier(estimator: Any) -> None:
    if is_classifier(estimator):
        raise TypeError(f"The task is regression, and {estimator!r} is a classifier.")
