"""The base of the estimators that train a learner for each view, and then fuse the learners."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from fusionkit.data import arrays, tables
from fusionkit.data.blocks import map_rows
from fusionkit.data.folds import with_folds
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.data.wide import split_columns
from fusionkit.estimators.base import Estimator
from fusionkit.estimators.fuser import Fuser
from fusionkit.interfaces.learner import Learner
from fusionkit.registry.names import create, resolve
from fusionkit.runtime.sharing import sharing
from fusionkit.runtime.workers import map_jobs
from fusionkit.tasks.training import Training


class ViewLearners(Estimator):
    learner: Any
    views: Mapping[str, Any] | None
    cv: Any

    learners_: dict[Any, Learner]
    held_out_scores_: np.ndarray
    fusion_: Fuser

    def view_scores(self, X: Any) -> np.ndarray:
        """Each view's own scores, (samples, views, classes); NaN where a row lacks the view."""
        return self._map(self._view_scores, X, by_view=True)

    @abc.abstractmethod
    def _new_fuser(self) -> Fuser: ...

    def _views(self, X: Any) -> Views:
        return split_columns(X, self.views)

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
        if self.cv is not None:
            y = with_folds(y, self.cv, X)
        if not y.weight.all():
            X, y = X[y.weight > 0], y[y.weight > 0]
        with sharing():
            jobs = [(self._learner_for(name), X.only([name]), y) for name in self.view_names_]
            learners, scores = zip(*map_jobs(_fit_view, jobs))
            self.learners_ = dict(zip(self.view_names_, learners))
            self.held_out_scores_ = np.stack(scores, axis=1)
            training = Training.of(with_scores(X, self.held_out_scores_), y)
            if unlabeled is not None:
                new_scores = map_rows(self._view_scores, unlabeled)
                unlabeled = with_scores(unlabeled, new_scores, training.X.feature_views)
            self.fusion_ = self._new_fuser().fit_training(training, unlabeled)
        if unlabeled is not None:
            self.unlabeled_scores_ = self.fusion_.unlabeled_scores_
            self.unlabeled_proba_ = self.fusion_.unlabeled_proba_

    def _learner_for(self, name: str) -> Learner:
        choice = self.learner
        if isinstance(choice, Mapping):
            arrays.positions(list(choice), self.view_names_, "The keys of learner and the views")
            choice = choice[name]
        if hasattr(choice, "fit") and not isinstance(choice, Learner):
            return create("learner", "scikit-learn", estimator=choice)
        return resolve("learner", choice)

    def _scored(self, X: Views) -> Views:
        return with_scores(X, self._view_scores(X), list(self.fusion_.layout_.matrices))

    def _view_scores(self, X: Views) -> np.ndarray:
        scores = np.full((len(X), len(self.learners_), len(self.classes_)), np.nan)
        for number, (name, learner) in enumerate(self.learners_.items()):
            view, present = X.only([name]), X.present(name)
            if present.any():
                scores[present, number] = learner.predict(view if present.all() else view[present])
        return scores

    def _scores(self, X: Views) -> np.ndarray:
        return self.fusion_._scores(self._scored(X))

    def _calibrated(self, X: Views) -> np.ndarray:
        return self.fusion_._calibrated(self._scored(X))

    def _weights(self, X: Views) -> np.ndarray:
        return self.fusion_._weights(self._scored(X))


def with_scores(X: Views, scores: np.ndarray, placed: Sequence[str] | None = None) -> Views:
    """What the fuser sees. The scores, and the features of the views that are ``placed``."""
    placed = placed_views(X) if placed is None else placed
    return X.only(placed).replace(scores=scores, view_names=X.feature_views)


def placed_views(X: Views) -> list[str]:
    """The views in which rows have distances. Free text has none, so only its scores count."""
    return [name for name in X.feature_views if not tables.has_free_text(X.features.get(name))]


def _fit_view(learner: Learner, X: Views, y: Labels) -> tuple[Learner, np.ndarray]:
    learner.check_task(y.task)
    present = X.present(name := X.feature_views[0])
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
    scores[present] = learner.fit_held_out(X, _with_equal_rows_in_folds(X, y))
    return learner, scores


def _with_equal_rows_in_folds(X: Views, y: Labels) -> Labels:
    """Hold out the rows that are equal in this view a fold at a time.

    Left out one by one, their scores would differ only by their own labels, and give these away.
    """
    cells = np.unique(X.row_keys(), return_inverse=True)[1]
    if cells.max() + 1 == len(y) or not y.units.any():
        return y
    return attrs.evolve(y, copies=cells * y.n_folds + y.fold_numbers(y.n_folds))
