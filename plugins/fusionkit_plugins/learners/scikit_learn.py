"""Any scikit-learn classifier as a learner."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

import fusionkit as fk
from fusionkit_plugins.estimators import class_scores, fit_copies
from fusionkit_plugins.upgrades import drop_multilabel_flag


@fk.component
class Estimator(fk.Learner):
    """Cross-validates a scikit-learn classifier for held-out scores, and calibrates any margins.

    A classifier that is already fitted is used as it is, and should not have seen these rows. If
    it is nearly perfect on them while cross-validated copies are not, it is taken to have seen
    them, and the copies supply the held-out scores. ``FrozenEstimator`` skips that test.

    Parameters
    ----------
    estimator
        The classifier; by default a logistic regression. For a view given as distances or a
        kernel, it must take precomputed input.
    """

    estimator: Any = None

    classes_: np.ndarray
    points_: fk.Points | None
    estimators_: list[Any]
    link_: fk.Link | None

    state_version = 2
    upgrade_from_1 = staticmethod(drop_multilabel_flag)

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self.fit_held_out(X, y)

    def fit_held_out(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        estimator = self.estimator
        if estimator is None:
            estimator = make_pipeline(MaxAbsScaler(), LogisticRegression(max_iter=1000, tol=1e-8))
        if len(X.feature_views) > 1:
            raise ValueError(f"A scikit-learn learner takes one view; got {X.feature_views}.")
        if not X.features and not get_tags(estimator).input_tags.pairwise:
            raise TypeError(
                f"View {X.feature_views[0]!r} is a square matrix, and {estimator!r} does not take "
                "precomputed input."
            )
        self.task_, self.classes_ = y.task, y.classes
        self.points_ = None if X.features else fk.Points.of(X).kept()
        data = self._data(X)
        if _is_fitted(estimator):
            self.estimators_ = [estimator]
            scores = self._scores(self.estimators_, data)
            if not isinstance(estimator, FrozenEstimator):
                scores = self._unless_memorised(scores, estimator, data, y)
        else:
            self.estimators_ = fit_copies(estimator, data, y)
            scores = self._cross_validate(estimator, data, y)
        self.link_ = None
        if not all(hasattr(one, "predict_proba") for one in self.estimators_):
            self.link_ = fk.Link.fit_increasing(scores, y)
        return scores if self.link_ is None else self.link_(scores)

    def predict(self, X: fk.Views) -> np.ndarray:
        scores = self._scores(self.estimators_, self._data(X))
        return scores if self.link_ is None else self.link_(scores)

    def _data(self, X: fk.Views) -> Any:
        if self.points_ is None:
            return next(iter(X.features.values()))
        return self.points_.locate(X).precomputed(self.points_)

    def _scores(self, fitted: list[Any], data: Any) -> np.ndarray:
        return class_scores(fitted, data, self.classes_, self.task_.is_multilabel)

    def _cross_validate(self, estimator: Any, data: Any, y: fk.Labels) -> np.ndarray:
        rows, scores = getattr(data, "iloc", data), np.empty(y.positive.shape)
        for train, test in y.folds():
            seen, unseen = rows[train], rows[test]
            if self.points_ is not None:
                seen, unseen = seen[:, train], unseen[:, train]
            scores[test] = self._scores(fit_copies(estimator, seen, y[train]), unseen)
        return scores

    def _unless_memorised(
        self, scores: np.ndarray, estimator: Any, data: Any, y: fk.Labels
    ) -> np.ndarray:
        shortfall = 1 - fk.mean_average_precision(y, scores)
        if shortfall > 0.02:
            return scores
        held_out = self._cross_validate(estimator, data, y)
        if 1 - fk.mean_average_precision(y, held_out) < 10 * shortfall + 0.005:
            return scores
        warnings.warn(
            f"{estimator!r} seems to have been fitted on these very rows, so the fuser learns from "
            "cross-validated copies of it. If it was not, wrap it in FrozenEstimator.",
            stacklevel=2,
        )
        return held_out


def _is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True
