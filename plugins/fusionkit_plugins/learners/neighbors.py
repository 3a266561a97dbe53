"""Votes of the nearest labelled rows."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np

import fusionkit as fk

_DOUBT = 0.02
"""The share of a vote that every outcome gets, so that none is ruled out."""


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

    points_: fk.Points
    positive_: Annotated[np.ndarray, "rows", "classes"]
    weight_: Annotated[np.ndarray, "rows"]
    frequency_: Annotated[np.ndarray, "classes"]
    n_outcomes_: int
    doubt_: float

    state_version = 2

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self.points_ = fk.Points.of(X).kept()
        self.positive_, self.weight_, self.frequency_ = y.positive, y.weight, y.frequency
        self.n_outcomes_, self.doubt_ = y.task.to_outcomes(y.truth[:1]).shape[-1], _DOUBT

    def fit_held_out(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        self.learn(X, y)
        points = fk.Points.of(X)
        return self._count(points.neighbors(self.k + 1, groups=y.units, skip_duplicates=True))

    def predict(self, X: fk.Views) -> np.ndarray:
        points = self.points_.locate(X)
        return self._count(points.neighbors(self.k + 1, self.points_, skip_duplicates=True))

    @staticmethod
    def upgrade_from_1(state: dict[str, Any]) -> dict[str, Any]:
        return state | ({"doubt_": 0.02} if "points_" in state else {})

    def _count(self, found: fk.Neighbors) -> np.ndarray:
        distances = np.where(np.isfinite(found.distances), found.distances, 0)
        edge = distances.max(axis=1, keepdims=True)
        lead = np.where(np.isfinite(found.distances), edge - distances, 0)
        say = np.square(lead) * self.weight_[found.indices]
        # Where every neighbour is equally far, a trace of the class frequencies decides.
        trace = np.square(1e-5 * edge) + 1e-300
        votes = found.matrix(say) @ self.positive_ + trace * self.frequency_
        votes /= say.sum(axis=1, keepdims=True) + trace
        return (votes + self.doubt_) / (1 + self.doubt_ * self.n_outcomes_)
