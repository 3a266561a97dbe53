"""Weights from local accuracy, after Woods, Kegelmeyer and Bowyer (1997)."""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.spaces import features_or_scores
from fusionkit_plugins.upgrades import drop_multilabel_flag


@fk.component
class LocalCompetence(fk.Weighter):
    """For each sample, a softmax of how well each view did on its nearest labelled rows.

    Rows are near by their features, or without any, by their scores. A labelled row is not judged
    by itself.

    Parameters
    ----------
    k
        The number of neighbours.
    sharpness
        The weights are proportional to ``exp(-sharpness · mean squared error)``.
    """

    needs_labels = True
    needs_scores = True
    needs_probabilities = True

    k: int = attrs.field(default=15, validator=attrs.validators.ge(1))
    sharpness: float = attrs.field(default=5.0, validator=attrs.validators.ge(0))

    points_: fk.Points
    weight_: Annotated[np.ndarray, "rows"]
    errors_: Annotated[np.ndarray, "rows", "views"]

    state_version = 2
    upgrade_from_1 = staticmethod(drop_multilabel_flag)

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self.weight_ = y.weight
        self.points_ = fk.Points.of(features_or_scores(X, self.task_)).kept()
        self.errors_ = np.square(X.scores - y.positive[:, None]).sum(axis=2)

    def weights(self, X: fk.Views) -> np.ndarray:
        points = self.points_.locate(features_or_scores(self.arranged(X), self.task_))
        found = points.neighbors(self.k, self.points_, skip_duplicates=True)
        nearby = found.matrix(self.weight_[found.indices])
        errors = nearby @ self.errors_ / (nearby.sum(axis=1) + np.finfo(float).tiny)[:, None]
        return fk.softmax(-self.sharpness * errors)
