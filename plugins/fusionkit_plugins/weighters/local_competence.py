"""Weights from local accuracy, after Woods, Kegelmeyer and Bowyer (1997)."""

from __future__ import annotations

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.evidence import placed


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

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self.multilabel_, self.weight_ = y.multilabel, y.weight
        self.points_ = fk.Points.of(placed(X, y.multilabel)).kept()
        self.errors_ = np.square(X.scores - y.positive[:, None]).sum(axis=2)

    def weights(self, X: fk.Views) -> np.ndarray:
        points = self.points_.locate(placed(X, self.multilabel_))
        found = points.neighbors(self.k, self.points_, skip_duplicates=True)
        nearby = found.matrix(self.weight_[found.indices])
        errors = nearby @ self.errors_ / (nearby.sum(axis=1) + 1e-300)[:, None]
        return fk.softmax(-self.sharpness * errors)
