"""The base of the estimators that are given scores: normalise, fill gaps, fuse, calibrate."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np
from scipy import special

from fusionkit.data.labels import Labels
from fusionkit.data.sampling import sample_rows
from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.estimators.base import Estimator
from fusionkit.optimize.calibration import Link
from fusionkit.runtime.sharing import shared, sharing

_SHARING_ROWS = 10_000
"""Above this, no matrix of distances is small enough to share, and a cache only holds memory."""
_UNLABELED_LINK_ROWS = 1_000
"""Without labels, a link only standardises the fused scores."""


class Fuser(Estimator):
    normalizer: Any

    n_features_in_: int
    normalizer_: Any
    strategy_: Any
    link_: Link | None

    def _check_input(self, X: Views, y: Any) -> None:
        self.part("strategy").check_input(X, y)
        self.part("normalizer").check_input(X, y)

    def _learn(self, X: Views, y: Labels | None, unlabeled: Views | None) -> None:
        if y is not None and not y.weight.all():
            X, y = X[y.weight > 0], y[y.weight > 0]
        self.n_features_in_, self.strategy_ = len(X.names), self.part("strategy")
        with sharing() if len(X) <= _SHARING_ROWS else contextlib.nullcontext():
            scores = X.only([]).replace(scores=X.scores, view_names=X.names)
            self.normalizer_ = self.fit_part("normalizer", scores, y)
            X, jointly = self._normalized(X)[0], np.empty((0, len(self.classes_)))
            if unlabeled is not None and len(unlabeled):
                self.strategy_.check_input(X, y)
                jointly = self.strategy_.fit_jointly(X, y, self._normalized(unlabeled)[0])
            else:
                self.strategy_.fit(X, y)
            self.link_ = self._fit_link(X, y)
        if unlabeled is not None:
            self.unlabeled_scores_, self.unlabeled_proba_ = jointly, self.to_probabilities(jointly)

    def _fit_link(self, X: Views, y: Labels | None) -> Link | None:
        bounded = self.normalizer_.bounded or self.strategy_.needs_probabilities
        if self.strategy_.gives_probabilities and bounded:
            return None
        if y is None:
            some = X[sample_rows(X.scores, _UNLABELED_LINK_ROWS)]
            return Link.fit_increasing(self.strategy_.fuse(some), None)
        return Link.fit_increasing(*self.strategy_.calibration_scores(X, y))

    def _normalized(self, X: Views) -> tuple[Views, np.ndarray | None]:
        """``X`` as the strategy sees it, and where its scores were missing, if anywhere."""
        scores, gaps = shared(self.normalizer_.transform, X.scores), None
        if self.strategy_.needs_probabilities and not self.normalizer_.bounded:
            scores = special.expit(scores)
        if math.isnan(scores.max()):
            gaps = np.isnan(scores)
            _refuse_empty_rows(gaps.all(axis=1).any(axis=1), X)
            if not self.strategy_.handles_missing:
                scores = np.where(gaps, np.nanmean(scores, axis=1, keepdims=True), scores)
        return X.replace(scores=scores, view_names=self.view_names_), gaps

    def to_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """The probabilities that (samples, classes) ranking scores stand for."""
        return self.task_.as_probabilities(scores) if self.link_ is None else self.link_(scores)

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
        X, gaps = self._normalized(X)
        weights = np.array(self.strategy_.weights(X), float)
        if gaps is None or self.strategy_.handles_missing:
            return weights
        # A gap was filled with the other views' mean, so they share its weight.
        of_gaps = np.sum(weights * gaps, axis=1, keepdims=True)
        return np.where(gaps, 0, weights + of_gaps / np.sum(~gaps, axis=1, keepdims=True))


def _refuse_empty_rows(is_empty: np.ndarray, X: Views) -> None:
    if is_empty.any():
        rows = X.row_labels(is_empty)
        raise ValueError(f"Every view is missing (NaN) in row {examples(rows)}: nothing to fuse.")
