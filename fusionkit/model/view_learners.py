"""The base of the estimators that train a learner for each view, and then fuse the learners."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from fusionkit.data import arrays, frames
from fusionkit.data.blocks import map_rows
from fusionkit.data.folds import read_splits, with_folds
from fusionkit.data.labels import Labels, Split
from fusionkit.data.views import Views
from fusionkit.data.wide import split_columns
from fusionkit.interfaces.learner import Learner
from fusionkit.model.estimator import Estimator
from fusionkit.model.fuser import Fuser
from fusionkit.model.held_out import learner_held_out
from fusionkit.model.summary import Summary
from fusionkit.model.training import Training
from fusionkit.registry.names import create, resolve
from fusionkit.runtime.sharing import sharing
from fusionkit.runtime.workers import map_jobs


class ViewLearners(Estimator):
    learner: Any
    views: Mapping[str, Any] | None

    learners_: dict[Any, Learner]
    held_out_scores_: np.ndarray
    fusion_: Fuser
    n_unscored_: int = 0
    """How many rows forward validation did not test, so that the fuser never saw them.

    They are the earliest rows, later copies of a row, and any that ``cv`` skips.
    """

    def view_scores(self, X: Any) -> np.ndarray:
        """Each view's own scores, (samples, views, classes); NaN where a row lacks the view."""
        return self._map(self._view_scores, X, self._shape_by_view)

    @abc.abstractmethod
    def _new_fuser(self) -> Fuser: ...

    def _views(self, X: Any) -> Views:
        views = self.views
        if views is not None and self.__sklearn_is_fitted__():
            views = {name: views[name] for name in self.used_views_ if name in views}
        return split_columns(X, views)

    @property
    def _fuser(self) -> Fuser:
        return self.fusion_

    def _summary(self) -> Summary:
        summary = self.fusion_._summary()
        views = [
            attrs.evolve(view, scale=str(self.learners_.get(name, "")).removeprefix("the "))
            for name, view in zip(self.view_names_, summary.views)
        ]
        notes = dict(summary.notes)
        if self.n_unscored_:
            notes["Left out"] = (
                f"{self.n_unscored_:,} rows with no held-out score, such as the earliest and any "
                "later copies of a row"
            )
        return Summary(views, summary.measure, notes)

    def _check_input(self, X: Views, y: Any) -> None:
        name = type(self).__name__
        if X.scores is not None:
            fuser = type(self._new_fuser()).__name__
            raise ValueError(f"X has scores, which {name} would ignore. Use {fuser}.")
        if y is None:
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        self.part("strategy")  # A misspelt name should fail before the views are trained.

    def _learn(self, X: Views, y: Labels | None, unlabeled: Views | None) -> None:
        assert y is not None
        splits = None
        if y.time is not None:
            splits = read_splits(y.n_folds if self.cv is None else self.cv, X, y)
        elif self.cv is not None:
            y = with_folds(y, self.cv, X)
        with sharing():
            scored, y = self._fit_learners(X, y, splits)
            self.held_out_scores_ = scored.scores
            if unlabeled is not None:
                new_scores = map_rows(self._view_scores, unlabeled)
                unlabeled = with_scores(unlabeled, new_scores, scored.feature_views)
            self.fusion_ = self._new_fuser().fit_training(Training.of(scored, y), unlabeled)
        self.learners_ = {name: self.learners_[name] for name in self.used_views_}
        if unlabeled is not None:
            self.unlabeled_scores_ = self.fusion_.unlabeled_scores_
            self.unlabeled_proba_ = self.fusion_.unlabeled_proba_

    def _fit_learners(
        self, X: Views, y: Labels, splits: list[Split] | None
    ) -> tuple[Views, Labels]:
        """Fit each view's learner, and return the rows that have weight and held-out scores."""
        jobs = [(self._learner_for(name), X.only([name]), y, splits) for name in X.names]
        learners, scores = zip(*map_jobs(_fit_view, jobs))
        self.learners_ = dict(zip(self.view_names_, learners))
        scored, counts = with_scores(X, np.stack(scores, axis=1)), y.weight > 0
        if splits is not None:
            is_tested = np.isin(np.arange(len(y)), np.concatenate([test for _, test in splits]))
            self.n_unscored_ = int(np.sum(counts & ~is_tested))
            counts &= is_tested
        return (scored, y) if counts.all() else (scored[counts], y[counts])

    def _learner_for(self, name: str) -> Learner:
        choice = self.learner
        if isinstance(choice, Mapping):
            arrays.positions(list(choice), self.view_names_, "The keys of learner and the views")
            choice = choice[name]
        if hasattr(choice, "fit") and not isinstance(choice, Learner):
            return create("learner", "scikit-learn", estimator=choice)
        return resolve("learner", choice)

    def _for_fuser(self, X: Views) -> Views:
        placed = X.only(list(self.fusion_.layout_.matrices))
        return placed.replace(scores=self._view_scores(X), view_names=self.view_names_)

    def _view_scores(self, X: Views) -> np.ndarray:
        scores = np.full((len(X), len(self.view_names_), len(self.classes_)), np.nan)
        for name, learner in self.learners_.items():
            number = self.view_names_.index(name)
            view, present = X.only([name]), X.present(name)
            if present.any():
                scores[present, number] = learner.predict(view if present.all() else view[present])
        return scores

    def _scores(self, X: Views) -> np.ndarray:
        return self.fusion_._scores(self._for_fuser(X))

    def _calibrated(self, X: Views) -> np.ndarray:
        return self.fusion_._calibrated(self._for_fuser(X))

    def _weights(self, X: Views) -> np.ndarray:
        return self.fusion_._weights(self._for_fuser(X))


def with_scores(X: Views, scores: np.ndarray, placed: Sequence[str] | None = None) -> Views:
    """What the fuser sees. The scores, and the features of the views that are ``placed``."""
    placed = placed_views(X) if placed is None else placed
    return X.only(placed).replace(scores=scores, view_names=X.feature_views)


def placed_views(X: Views) -> list[str]:
    """The views in which rows have distances. Free text has none, so only its scores count."""
    return [name for name in X.feature_views if not frames.has_free_text(X.features.get(name))]


def _fit_view(
    learner: Learner, X: Views, y: Labels, splits: list[Split] | None
) -> tuple[Learner, np.ndarray]:
    learner.check_task(y.task)
    (name,) = X.feature_views
    present = X.present(name) & (y.weight > 0)
    if not learner.reads_text and not placed_views(X):
        raise ValueError(
            f"View {name!r} has a column of text in which nearly every value differs, like ids or "
            f"documents, and {learner} can't use that. Leave the column out, or give the view a "
            "scikit-learn pipeline that encodes it."
        )
    if present.sum() < 2:
        raise ValueError(f"View {name!r} is missing (NaN) in nearly every training row.")
    scores = np.full(y.truth.shape, np.nan)
    if not present.all():
        X, y = X[present], y[present]
        place = np.cumsum(present) - 1
        splits = splits and [(place[a[present[a]]], place[b[present[b]]]) for a, b in splits]
    scores[present] = learner_held_out(learner, X, y, splits)
    return learner, scores
