"""Weights from local accuracy, after Woods, Kegelmeyer and Bowyer (1997)."""

from __future__ import annotations

import functools
from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.neighborhoods import features_or_scores, merge_equal_rows
from fusionkit_plugins.upgrades import drop_multilabel_flag


@fk.component
class LocalCompetence(fk.Weighter):
    """For each sample, a softmax of how well each view did on its nearest labelled rows.

    Rows are near by their features, or without any, by their scores. A labelled row is not judged
    by itself, unless it is one of many in a category.

    Parameters
    ----------
    k
        The number of neighbours.
    sharpness
        The weights are proportional to ``exp(-sharpness · mean squared error)``. In a regression,
        an error of e typical ones counts as log(1 + e²), so that no one row decides.
    """

    tasks = ("classification", "multilabel", "regression")
    needs_labels = True
    needs_scores = True
    needs_probabilities = True

    k: int = attrs.field(default=15, validator=attrs.validators.ge(1))
    sharpness: float = attrs.field(default=5.0, validator=attrs.validators.ge(0))

    points_: fk.Points
    weight_: Annotated[np.ndarray, "rows"]
    errors_: Annotated[np.ndarray, "rows", "views"]
    counts_: Annotated[np.ndarray, "rows"] | None = None
    """If the points are categories, each one's number of rows."""

    state_version = 2
    upgrade_from_1 = staticmethod(drop_multilabel_flag)

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        distinct, members = merge_equal_rows(features_or_scores(X, self.task_))
        self.points_, self.weight_ = fk.Points.of(distinct).kept(), members @ y.weight
        errors = _squared_errors(y.task, X.scores, y.truth[:, None])
        self.errors_ = members @ (errors * y.weight[:, None]) / self.weight_[:, None]
        self.counts_ = members.sum(axis=1) if len(distinct) < len(set(y.units)) else None

    def weights(self, X: fk.Views) -> np.ndarray:
        points = self.points_.locate(features_or_scores(self.arranged(X), self.task_))
        found = points.neighbors(self.k, self.points_, skip_duplicates=self.counts_ is None)
        weights = self.weight_[found.indices]
        if self.counts_ is not None:
            weights[:, 1:] *= np.cumsum(self.counts_[found.indices], axis=1)[:, :-1] < self.k
        return fk.softmax(-self.sharpness * found.edges(weights).mean(self.errors_))


@functools.singledispatch
def _squared_errors(task: fk.Task, scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(rows, views), damped where they have no bound."""
    return np.log1p(np.square(task.to_additive(scores) - task.to_additive(truth))).mean(axis=2)


@_squared_errors.register
def _(task: fk.Categorical, scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.square(scores - truth).sum(axis=2)
