"""The estimator that fuses scores."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Self

import attrs
import numpy as np
from scipy import special

from fusionkit.data.labels import Labels
from fusionkit.data.layout import Layout
from fusionkit.data.sampling import sample_rows
from fusionkit.data.targets import Targets, read_targets, warn_if_columns_seem_misplaced
from fusionkit.data.views import Views
from fusionkit.estimators.base import Classifier, refuse_empty_rows
from fusionkit.optimize.calibration import Link
from fusionkit.runtime.memory import require_memory
from fusionkit.runtime.sharing import shared, sharing
from fusionkit.runtime.workers import using_jobs


class ScoreFusion(Classifier):
    """Fuse several classifiers' scores into one prediction.

    The scores that it learns from must be held out: not from rows their classifier trained on.

    Parameters
    ----------
    strategy
        The fusion method, by name or as an instance.
    normalizer
        What brings each view's raw scores to a common scale.
    class_weight
        ``"balanced"``, or a dict from label to weight.
    n_jobs
        joblib workers for a strategy's independent parts and for chunks of predictions. With
        None, the numerical kernels still use every core.

    Attributes
    ----------
    classes_, view_names_
        The names along the class and view axes of every result.
    strategy_, normalizer_
        The fitted components.
    unlabeled_scores_, unlabeled_proba_
        The ranking scores and the probabilities of the rows given as ``unlabeled=``.
    """

    def __init__(
        self,
        strategy: Any = "auto",
        *,
        normalizer: Any = "auto",
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.strategy = strategy
        self.normalizer = normalizer
        self.class_weight = class_weight
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        unlabeled: Any = None,
        groups: Any = None,
    ) -> Self:
        """Learn from ``X``, a :class:`Views` or a bare score array.

        ``y`` holds labels of any type or a multi-label indicator matrix; strategies that need no
        labels do without it. Rows given as ``unlabeled`` are fused jointly with the labelled ones.
        Rows of one group are never split by a strategy's inner validation.
        """
        X = Views.of(X)
        if not len(X):
            raise ValueError(f"X has 0 sample(s) (shape={X.shape}); a minimum of 1 is required.")
        self.part("strategy").check_input(X, y)
        self.part("normalizer").check_input(X, y)
        targets = read_targets(X, y, sample_weight, self.class_weight, groups)
        return self.fit_targets(X, targets, unlabeled)

    def fit_targets(self, X: Views, targets: Targets, unlabeled: Any) -> Self:
        """:meth:`fit`, for a caller that has already encoded the labels."""
        self._forget()
        require_memory(
            24.0 * X.scores.size,
            f"Fitting on scores of shape {X.scores.shape}",
            "Fit on a sample of the rows; prediction streams over any number.",
        )
        y = targets.labels
        named = X.classes if X.classes is not None else targets.classes[np.argsort(targets.columns)]
        layout = Layout.of(X, list(named) if X.classes is not None or y is not None else None)
        self.classes_, self.view_names_ = targets.classes, X.names
        self.n_features_in_ = len(X.names)
        self.multilabel_ = y is not None and y.multilabel
        in_order = np.array_equal(targets.columns, np.arange(len(targets.columns)))
        self.columns_ = None if in_order else targets.columns
        if y is not None and not y.weight.all():
            X, y = X[y.weight > 0], y[y.weight > 0]
        if unlabeled is not None:
            unlabeled = layout.conform(Views.of(unlabeled), type(self).__name__)
        # No matrix of distances is shared at larger sizes, and sharing keeps everything alive.
        with sharing() if len(X) <= 10_000 else contextlib.nullcontext(), using_jobs(self.n_jobs):
            self._fit_components(X, y, unlabeled)
        self.layout_ = layout
        return self

    def _fit_components(self, X: Views, y: Labels | None, unlabeled: Views | None) -> None:
        self.strategy_ = self.part("strategy")
        raw = X.only([]).replace(scores=self._raw(X), view_names=self.view_names_)
        self.normalizer_ = self.fit_part("normalizer", raw, self._labels_of_columns(X, y))
        are_columns_unnamed = X.classes is None and X.scores.ndim == 3
        X = self._normalized(X, 0)[0]
        if y is not None and are_columns_unnamed:
            shared(warn_if_columns_seem_misplaced, X.scores, y)
        joint = None
        if unlabeled is not None and len(unlabeled):
            self.strategy_.check_input(X, y)
            joint = self.strategy_.fit_jointly(X, y, self._normalized(unlabeled, 0)[0])
        else:
            self.strategy_.fit(X, y)
        self.link_ = None
        bounded = self.normalizer_.bounded or self.strategy_.needs_probabilities
        if not (self.strategy_.gives_probabilities and bounded):
            if y is None:
                seen = self.strategy_.fuse(X[sample_rows(X.scores, 1_000)]), y
            else:
                seen = self.strategy_.calibration_scores(X, y)
            self.link_ = Link.fit_increasing(*seen)
        if unlabeled is not None:
            self.unlabeled_scores_ = np.empty((0, len(self.classes_))) if joint is None else joint
            self.unlabeled_proba_ = self.to_probabilities(self.unlabeled_scores_)

    def _raw(self, X: Views) -> np.ndarray:
        return shared(_as_columns, X.scores, self.columns_)

    def _labels_of_columns(self, X: Views, y: Labels | None) -> Labels | None:
        if y is None or X.scores.ndim == 3:
            return y
        scored = [1 if self.columns_ is None else 0]
        return attrs.evolve(
            y, positive=y.positive[:, scored], classes=y.classes[scored], multilabel=True
        )

    def _normalized(self, X: Views, first_row: int) -> tuple[Views, np.ndarray | None]:
        """``X`` as the strategy sees it, and where its scores were missing, if anywhere."""
        scores = shared(self.normalizer_.transform, self._raw(X))
        bounded = self.normalizer_.bounded
        if self.strategy_.needs_probabilities and not bounded:
            scores, bounded = special.expit(scores), True
        if X.scores.ndim == 2:
            scores = shared(_two_columns, scores, bounded, self.columns_ is not None)
        gaps = None
        if math.isnan(scores.max()):
            gaps = np.isnan(scores)
            refuse_empty_rows(gaps.all(axis=1).any(axis=1), X, first_row)
            if not self.strategy_.handles_missing:
                scores = np.where(gaps, np.nanmean(scores, axis=1, keepdims=True), scores)
        return X.replace(scores=scores, view_names=self.view_names_, classes=None), gaps

    def to_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """The probabilities that (samples, classes) ranking scores stand for."""
        if self.link_ is not None:
            return self.link_(scores)
        if self.multilabel_:
            return scores.clip(0, 1)
        scores = scores + 1e-300  # A row of zeros becomes uniform.
        return scores / scores.sum(axis=1, keepdims=True)

    def _scores(self, X: Views, first_row: int) -> np.ndarray:
        if self.strategy_.batch_only:
            raise ValueError(
                f"No row can be predicted on its own by {self.strategy_}, which ranks a whole "
                "batch. Pass the rows to fit as unlabeled=, and read unlabeled_scores_."
            )
        return self.strategy_.fuse(self._normalized(X, first_row)[0])

    def _probabilities(self, X: Views, first_row: int) -> np.ndarray:
        return self.to_probabilities(self._scores(X, first_row))

    def _weights(self, X: Views, first_row: int) -> np.ndarray:
        if not hasattr(self.strategy_, "weights"):
            raise TypeError(f"fusion_weights needs weights, which {self.strategy_} does not offer.")
        X, gaps = self._normalized(X, first_row)
        weights = np.array(self.strategy_.weights(X), float)
        if gaps is None or self.strategy_.handles_missing:
            return weights
        # A gap was filled with the other views' mean, so its weight is really theirs.
        owed = np.sum(weights * gaps, axis=1, keepdims=True) / np.sum(~gaps, axis=1, keepdims=True)
        return np.where(gaps, 0, weights + owed)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # scikit-learn's tags describe two-dimensional input, which here means two classes.
        tags.classifier_tags.multi_class = False
        tags.input_tags.three_d_array = True
        return tags


def _as_columns(scores: np.ndarray, columns: np.ndarray | None) -> np.ndarray:
    if scores.ndim == 2:
        return np.asarray(scores, float)[:, :, None]
    return np.asarray(scores if columns is None else scores[:, :, columns], float)


def _two_columns(scores: np.ndarray, bounded: bool, first_is_scored: bool) -> np.ndarray:
    pair = [bounded - scores, scores]
    return np.concatenate(pair[::-1] if first_is_scored else pair, axis=2)
