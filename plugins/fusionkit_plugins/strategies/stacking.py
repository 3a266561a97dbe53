"""Wolpert, "Stacked Generalization" (1992)."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

import fusionkit as fk
from fusionkit_plugins.estimators import Outputs, adapter_for
from fusionkit_plugins.pooling.taming import Tamer
from fusionkit_plugins.strategies.held_out import held_out_scores
from fusionkit_plugins.strategies.linear_stack import LinearStack
from fusionkit_plugins.upgrades import add_outputs, drop_multilabel_flag


@fk.component
class Stacking(fk.Strategy):
    """A second model, with all the views' scores side by side as its features.

    Parameters
    ----------
    estimator
        Any scikit-learn classifier or regressor. For classes, the default is a logistic regression
        with C = 10. For values it is a non-negative ridge regression that is shrunk towards the
        plain average, and that pulls in a view that strays far from the others.
    """

    tasks = ("classification", "multilabel", "regression")
    records = (LinearStack, Tamer)
    needs_labels = True

    estimator: Any = None

    classes_: np.ndarray
    estimators_: list[Any]
    outputs_: list[Outputs]
    linear_: LinearStack | None = None

    state_version = 3
    upgrade_from_1 = staticmethod(drop_multilabel_flag)
    upgrade_from_2 = staticmethod(add_outputs)

    @property
    def gives_probabilities(self) -> bool:  # type: ignore[override]
        return self.estimator is None or hasattr(self.estimator, "predict_proba")

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        estimator = _default_estimator(y.task) if self.estimator is None else self.estimator
        self.classes_, self.linear_ = y.classes, None
        if estimator is None:
            self.estimators_, self.outputs_, self.linear_ = [], [], LinearStack.fit(X.scores, y)
            return
        with fk.single_threaded_blas():  # The products are too small to repay a second thread.
            self.estimators_, self.outputs_ = adapter_for(y.task).fit(
                estimator, X.scores[y.order].reshape(len(X), -1), y[y.order]
            )

    def fuse(self, X: fk.Views) -> np.ndarray:
        if self.linear_ is not None:
            return self.linear_(X.scores, self.task_)
        fitted, features = (self.estimators_, self.outputs_), X.scores.reshape(len(X), -1)
        return adapter_for(self.task_).scores(fitted, features, len(self.classes_))

    def calibration_scores(self, X: fk.Views, y: fk.Labels) -> tuple[np.ndarray, fk.Labels]:
        return held_out_scores(self, X, y)


@functools.singledispatch
def _default_estimator(task: fk.Task) -> Any:
    """None stands for the linear stack."""
    return None


@_default_estimator.register
def _(task: fk.Categorical) -> Any:
    return LogisticRegression(C=10, max_iter=2_000)
