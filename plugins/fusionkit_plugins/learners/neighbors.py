"""Votes of the nearest labelled rows."""

from __future__ import annotations

import attrs
import numpy as np

import fusionkit as fk

_DOUBT = 0.02


@fk.component
class Neighbors(fk.Learner):
    """The labels of the k nearest rows, each weighted by the square of its lead over the next one.

    The weights fall to zero at the edge, so ties there change nothing. A row never votes for
    itself, its group or its exact duplicates.

    Parameters
    ----------
    k
        The number of voters.
    """

    k: int = attrs.field(default=15, validator=attrs.validators.ge(1))

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self.points_ = fk.Points.of(X).kept()
        self.positive_, self.weight_, self.frequency_ = y.positive, y.weight, y.frequency
        self.n_outcomes_ = 2 if y.multilabel else y.n_classes

    def fit_held_out(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        self.learn(X, y)
        points = fk.Points.of(X)
        return self._count(points.neighbors(self.k + 1, groups=y.units, skip_duplicates=True))

    def predict(self, X: fk.Views) -> np.ndarray:
        points = self.points_.locate(X)
        return self._count(points.neighbors(self.k + 1, self.points_, skip_duplicates=True))

    def _count(self, found: fk.Neighbors) -> np.ndarray:
        distances = np.where(np.isfinite(found.distances), found.distances, 0)
        edge = distances.max(axis=1, keepdims=True)
        lead = np.where(np.isfinite(found.distances), edge - distances, 0)
        say = np.square(lead) * self.weight_[found.indices]
        # Where every neighbour is equally far, a trace of the class frequencies decides.
        trace = np.square(1e-5 * edge) + 1e-300
        votes = found.matrix(say) @ self.positive_ + trace * self.frequency_
        votes /= say.sum(axis=1, keepdims=True) + trace
        return (votes + _DOUBT) / (1 + _DOUBT * self.n_outcomes_)
