"""The base of the estimators that are given scores: normalise, fill gaps, fuse, calibrate."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from fusionkit.data.arrays import has_gaps
from fusionkit.data.folds import read_splits, with_weight
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.model.describing import describe
from fusionkit.model.estimator import Estimator
from fusionkit.model.held_out import fused_held_out
from fusionkit.model.selection import rank_views
from fusionkit.model.summary import Summary, ViewSummary
from fusionkit.optimize.calibration import Link
from fusionkit.runtime.sharing import shared, sharing

_SHARING_ROWS = 10_000
"""Above this, no matrix of distances is small enough to share, and a cache only holds memory."""


class Fuser(Estimator):
    normalizer: Any

    n_features_in_: int
    normalizer_: Any
    strategy_: Any
    link_: Link | None
    used_: list[int] | None = None
    """The numbers of the views that ``max_views`` chose."""
    summary_: Summary | None = None

    _is_inner = False
    """Whether it serves only to give held-out predictions."""

    def _check_input(self, X: Views, y: Any) -> None:
        self.part("strategy").for_task(self._task_for(y)).check_input(X, y)
        self.part("normalizer").check_input(X, y)

    def _learn(self, X: Views, y: Labels | None, unlabeled: Views | None) -> None:
        self.n_features_in_ = len(X.names)
        with sharing() if len(X) <= _SHARING_ROWS else contextlib.nullcontext():
            held_out = self._held_out(X, y) if y is not None and self._needs_held_out(y) else None
            if y is not None:
                X, y = self._select(X, y)
            self._fit_components(X, y, unlabeled)
            if held_out is not None:
                self._fit_on_held_out(*held_out)

    def _select(self, X: Views, y: Labels) -> tuple[Views, Labels]:
        """Choose the views that ``max_views`` allows, and return the rows to learn from."""
        if not y.weight.all():
            X, y = X[y.weight > 0], y[y.weight > 0]
        if self.max_views is None or self.max_views >= len(X.names):
            return X, y
        self.used_ = sorted(rank_views(X, y, self.max_views, self.normalizer))
        rows = y.task.rows_to_fit(self.can_answer(X))
        return X[rows], y[rows]

    def _fit_components(self, given: Views, y: Labels | None, unlabeled: Views | None) -> None:
        self.strategy_, used = self._new_strategy(), self._used(given)
        scores = used.only([]).replace(scores=used.scores, view_names=used.names)
        self.normalizer_ = self._fit_normalizer(scores, y)
        X = self._normalized(given)[0]
        jointly = np.empty((0, len(self.classes_)))
        if unlabeled is not None and len(unlabeled):
            self.strategy_.check_input(X, y)
            jointly = self.strategy_.fit_jointly(X, y, self._normalized(unlabeled)[0])
        else:
            self.strategy_.fit(X, y)
        self.link_ = self._fit_link(X, y)
        self.summary_ = describe(self, given, X, y)
        if unlabeled is not None:
            self.unlabeled_scores_, self.unlabeled_proba_ = jointly, self.to_probabilities(jointly)

    def _fit_normalizer(self, X: Views, y: Labels | None) -> Any:
        return self.fit_part("normalizer", X, y)

    def _needs_held_out(self, y: Labels) -> bool:
        wants_decision = y.metric is not None and y.metric.sets_decision
        return not self._is_inner and (wants_decision or self.coverage is not None)

    def _held_out(self, X: Views, y: Labels) -> tuple[Views, Labels, np.ndarray]:
        """Some training rows, their labels, and their predictions by copies of this model."""
        inner = type(self)(**self.get_params(deep=False) | {"cv": None, "n_jobs": None})
        inner._is_inner = True
        splits = y.splits() if self.cv is None else read_splits(self.cv, X, y)
        if not (splits := with_weight(splits, y)):
            raise ValueError("No rows can be held out: no split has weight on both of its sides.")
        rows, predictions = fused_held_out(inner, X, y, splits)
        return X[rows], y[rows].without_class_weight(), predictions

    def _fit_on_held_out(self, X: Views, y: Labels, predictions: np.ndarray) -> None:
        """Set the decision rule, and whatever gives the coverage."""

    def can_answer(self, X: Views) -> np.ndarray:
        """Which of some arranged rows have any of the views that the model uses."""
        return np.asarray(~np.isnan(self._used(X).scores).all(axis=1).any(axis=1))

    def _used(self, X: Views) -> Views:
        X = X.replace(view_names=self.view_names_)
        return X if self.used_ is None else X.with_views(self.used_)

    @property
    def _fuser(self) -> Fuser:
        return self

    def _summary(self) -> Summary:
        return self.summary_ or Summary([ViewSummary(name=str(name)) for name in self.view_names_])

    def _fit_link(self, X: Views, y: Labels | None) -> Link | None:
        """What turns fused scores into probabilities, where that is needed."""
        return None

    def _normalized(self, X: Views) -> tuple[Views, np.ndarray | None]:
        """``X`` as the strategy sees it, and where its scores were missing, if anywhere."""
        X = self._used(X)
        scores, gaps = shared(self.normalizer_.transform, X.scores), None
        if self.strategy_.needs_probabilities and not self.normalizer_.bounded:
            scores = self.task_.squashed(scores)
        if has_gaps(scores):
            gaps = np.isnan(scores)
            _refuse_empty_rows(gaps.all(axis=1).any(axis=1), X)
            if not self.strategy_.handles_missing:
                scores = np.where(gaps, self._stand_ins(scores), scores)
        return X.replace(scores=scores), gaps

    def _stand_ins(self, scores: np.ndarray) -> np.ndarray:
        """What fills a gap for a strategy that allows none."""
        return np.nanmean(scores, axis=1, keepdims=True)

    def to_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """The probabilities that (samples, classes) ranking scores stand for."""
        return self.task_.as_predictions(scores) if self.link_ is None else self.link_(scores)

    def _scores(self, X: Views) -> np.ndarray:
        if self.strategy_.batch_only:
            raise ValueError(
                f"No row can be predicted on its own by {self.strategy_}, which ranks a whole "
                "batch. Pass the rows to fit as unlabeled=, and read unlabeled_scores_."
            )
        return self.strategy_.fuse(self._normalized(X)[0])

    def _calibrated(self, X: Views) -> np.ndarray:
        return self.to_probabilities(self._scores(X))

    def _weights(self, X: Views) -> np.ndarray:
        if not hasattr(self.strategy_, "weights"):
            raise TypeError(f"fusion_weights needs weights, which {self.strategy_} does not offer.")
        found = np.zeros(X.scores.shape)
        X, gaps = self._normalized(X)
        weights = np.asarray(self.strategy_.weights(X), float)
        if gaps is not None and not self.strategy_.handles_missing:
            # A gap was filled with the other views' mean, so they share its weight.
            of_gaps = np.sum(weights * gaps, axis=1, keepdims=True)
            weights = np.where(gaps, 0, weights + of_gaps / np.sum(~gaps, axis=1, keepdims=True))
        found[:, slice(None) if self.used_ is None else self.used_] = weights
        return found


def _refuse_empty_rows(is_empty: np.ndarray, X: Views) -> None:
    if is_empty.any():
        rows = X.row_labels(is_empty)
        raise ValueError(f"Every view is missing (NaN) in row {examples(rows)}: nothing to fuse.")
