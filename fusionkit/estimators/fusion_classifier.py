"""The estimator that trains a classifier for each view, and then fuses them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fusionkit.data import arrays
from fusionkit.data.labels import Labels
from fusionkit.data.layout import Layout
from fusionkit.data.targets import Targets, read_targets, with_folds
from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.estimators.base import Classifier
from fusionkit.estimators.score_fusion import ScoreFusion
from fusionkit.interfaces.component import resolve
from fusionkit.interfaces.learner import Learner
from fusionkit.registry.names import create
from fusionkit.runtime.sharing import sharing
from fusionkit.runtime.workers import map_jobs, using_jobs


class FusionClassifier(Classifier):
    """Go from features, distances or kernels to a fused prediction.

    Each view gets a learner. The fuser sees only scores that were held out from it.

    Parameters
    ----------
    strategy
        The fusion method, by name or as an instance.
    learner
        A learner, its name, or any scikit-learn classifier; or a dict of these by view name.
        A classifier that is already fitted is used as it is.
    views
        For one wide table: a dict from view name to its columns. Without it, a DataFrame with
        two levels of column names has a view for each upper name, and any other table is one view.
    cv
        How rows are held out: a number of folds, or a splitter that tests each row once. By
        default each learner does what suits it, such as exact leave-one-out.
    class_weight
        ``"balanced"``, or a dict from label to weight.
    n_jobs
        joblib workers for the views. With None, the numerical kernels still use every core.

    Attributes
    ----------
    classes_, view_names_
        The names along the class and view axes of every result.
    learners_
        The fitted learner of each view.
    held_out_scores_
        (samples, views, classes): what the fuser learned from.
    fusion_
        The fitted :class:`ScoreFusion`.
    unlabeled_scores_, unlabeled_proba_
        The ranking scores and the probabilities of the rows given as ``unlabeled=``.
    """

    def __init__(
        self,
        strategy: Any = "auto",
        learner: Any = "kernel-ridge",
        *,
        views: Mapping[str, Any] | None = None,
        cv: Any = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.strategy = strategy
        self.learner = learner
        self.views = views
        self.cv = cv
        self.class_weight = class_weight
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        unlabeled: Any = None,
        groups: Any = None,
    ) -> Self:
        """Learn from ``X``, a :class:`Views` or one wide table. See :meth:`ScoreFusion.fit`.

        Rows of one group never help to score each other.
        """
        X = self._views(X)
        if X.scores is not None:
            raise ValueError("X has scores, which FusionClassifier would ignore. Use ScoreFusion.")
        if y is None or not len(X):
            raise ValueError("FusionClassifier requires y to be passed, with one or more samples.")
        self.part("strategy")  # A misspelt name should fail before the views are trained.
        targets = read_targets(X, y, sample_weight, self.class_weight, groups)
        return self.fit_targets(X, targets, unlabeled)

    def fit_targets(self, X: Views, targets: Targets, unlabeled: Any) -> Self:
        """:meth:`fit`, for a caller that has already encoded the labels."""
        self._forget()
        layout, labels = Layout.of(X, None), targets.labels
        assert labels is not None
        if self.cv is not None:
            labels = with_folds(labels, self.cv, X)
        if not labels.weight.all():
            X, labels = X[labels.weight > 0], labels[labels.weight > 0]
        self.classes_, self.view_names_ = targets.classes, X.feature_views
        self.multilabel_ = labels.multilabel
        learners = {name: self._learner_for(name) for name in self.view_names_}
        with sharing(), using_jobs(self.n_jobs):
            self.learners_, self.held_out_scores_ = _fit_views(learners, X, labels)
            if unlabeled is not None:
                new = layout.conform(self._views(unlabeled), type(self).__name__)
                unlabeled = with_scores(new, new.in_blocks(lambda X: self._view_scores(X, 0)))
            self.fusion_ = ScoreFusion(self.strategy, normalizer="identity").fit_targets(
                with_scores(X, self.held_out_scores_),
                Targets(targets.classes, np.arange(len(self.classes_)), labels),
                unlabeled,
            )
        if unlabeled is not None:
            self.unlabeled_scores_ = self.fusion_.unlabeled_scores_
            self.unlabeled_proba_ = self.fusion_.unlabeled_proba_
        self.layout_ = layout
        return self

    def view_scores(self, X: Any) -> np.ndarray:
        """Each view's own scores, (samples, views, classes); NaN where a row lacks the view."""
        return self._map(self._view_scores, X, per_view=True)

    def _learner_for(self, name: str) -> Learner:
        choice = self.learner
        if isinstance(choice, Mapping):
            arrays.positions(list(choice), self.view_names_, "The keys of learner and the views")
            choice = choice[name]
        if hasattr(choice, "fit") and not isinstance(choice, Learner):
            return create("learner", "scikit-learn", estimator=choice)
        return resolve("learner", choice)

    def _views(self, X: Any) -> Views:
        return split_columns(X, self.views)

    def _scored(self, X: Views) -> Views:
        return with_scores(X, self._view_scores(X, 0))

    def _view_scores(self, X: Views, first_row: int) -> np.ndarray:
        scores = np.full((len(X), len(self.learners_), len(self.classes_)), np.nan)
        for number, (name, learner) in enumerate(self.learners_.items()):
            view, present = X.only([name]), X.present(name)
            if present.any():
                scores[present, number] = learner.predict(view if present.all() else view[present])
        return scores

    def _scores(self, X: Views, first_row: int) -> np.ndarray:
        return self.fusion_._scores(self._scored(X), first_row)

    def _probabilities(self, X: Views, first_row: int) -> np.ndarray:
        return self.fusion_._probabilities(self._scored(X), first_row)

    def _weights(self, X: Views, first_row: int) -> np.ndarray:
        return self.fusion_._weights(self._scored(X), first_row)


def with_scores(X: Views, scores: np.ndarray) -> Views:
    """What the fuser sees. A table with text has no distances, so it counts by its scores alone."""
    numeric = [name for name in X.feature_views if not arrays.has_text(X.features.get(name))]
    classes = list(range(scores.shape[2]))
    return X.only(numeric).replace(scores=scores, view_names=X.feature_views, classes=classes)


def split_columns(table: Any, views: Mapping[str, Any] | None) -> Views:
    """A wide table as feature views. A ``Views`` passes through."""
    if isinstance(table, Views):
        return table
    if isinstance(table, Mapping):
        return Views(features=table)
    if views is None:
        if arrays.is_pandas(table) and table.ndim == 2 and table.columns.nlevels == 2:
            return Views(features={name: table[name] for name in table.columns.unique(0)})
        return Views(features={"features": table})
    if not arrays.is_pandas(table):
        table = arrays.read_features("table", table)
        return Views(features={name: table[:, columns] for name, columns in views.items()})
    features = {}
    for name, columns in views.items():
        wanted = [columns] if isinstance(columns, str) else columns
        if isinstance(wanted, slice):
            wanted = table.loc[:, wanted].columns
        if absent := [column for column in wanted if column not in table.columns]:
            raise ValueError(f"The table lacks columns of view {name!r}: {examples(absent)}.")
        features[name] = table[list(wanted)]
    return Views(features=features)


def _fit_views(
    learners: dict[str, Learner], X: Views, y: Labels
) -> tuple[dict[str, Learner], np.ndarray]:
    jobs = ((learner, X.only([name]), y) for name, learner in learners.items())
    fitted, scores = zip(*map_jobs(_fit_view, jobs))
    return dict(zip(learners, fitted)), np.stack(scores, axis=1)


def _fit_view(learner: Learner, X: Views, y: Labels) -> tuple[Learner, np.ndarray]:
    present = X.present(name := X.feature_views[0])
    if present.sum() < 2:
        raise ValueError(f"View {name!r} is missing (NaN) in nearly every training row.")
    scores = np.full(y.positive.shape, np.nan)
    scores[present] = learner.fit_held_out(*((X, y) if present.all() else (X[present], y[present])))
    return learner, scores
