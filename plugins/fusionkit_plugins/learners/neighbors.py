"""Votes of the nearest labelled rows."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.cells import merge_equal_rows

_DOUBT = 0.02
"""The share of a vote that every outcome gets, so that none is ruled out."""
_TINY = np.finfo(float).tiny
_TIE = 1e-5
"""Leads under this share of the distance are rounding."""


@fk.component
class Neighbors(fk.Learner):
    """The labels of the k nearest rows, each weighted by the square of its lead over the next one.

    The weights fall to zero at the edge, so ties there change nothing, and equal rows all vote.
    In held-out scores, a row never gets a vote from itself, its group or its copies.

    Parameters
    ----------
    k
        The number of voters.
    """

    tasks = ("classification", "multilabel", "regression")
    k: int = attrs.field(default=15, validator=attrs.validators.ge(1))

    points_: fk.Points
    """The distinct rows."""
    truth_: Annotated[np.ndarray, "points", "classes"]
    weight_: Annotated[np.ndarray, "points"]
    counts_: Annotated[np.ndarray, "points"]
    frequency_: Annotated[np.ndarray, "classes"]
    doubt_: float
    skips_equal_rows_: bool = False

    state_version = 2

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        distinct, members = merge_equal_rows(X)
        self.points_ = fk.Points.of(distinct).kept()
        self.counts_, self.weight_ = members.sum(axis=1), members @ y.weight
        self.truth_ = members @ (y.truth * y.weight[:, None]) / self.weight_[:, None]
        self.frequency_, self.doubt_ = y.frequency, _DOUBT

    def fit_held_out(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        self.fit(X, y)
        if len(self.points_) == len(y):
            return self._count(fk.Points.of(X).neighbors(self.k + 1, groups=y.units))
        return super().fit_held_out(X, y)  # A point may hold rows of several units.

    def predict(self, X: fk.Views) -> np.ndarray:
        points, skip = self.points_.locate(X), self.skips_equal_rows_
        return self._count(points.neighbors(self.k + 1, self.points_, skip_duplicates=skip))

    def _count(self, found: fk.Neighbors) -> np.ndarray:
        voters = self.truth_, self.weight_, self.counts_
        votes = _votes(found.indices, found.distances, self.k, *voters, self.frequency_)
        return self.task_.doubted(votes, self.doubt_)

    @staticmethod
    def upgrade_from_1(state: dict[str, Any]) -> dict[str, Any]:
        """Version 1 kept every row, and never let one vote for an equal row."""
        if "points_" not in state:
            return state
        truth = state.pop("positive_")
        # Version 1 told many labels from classes only by their two outcomes.
        if state.pop("n_outcomes_") != truth.shape[1]:
            state["task_"] = state["task_"].one_vs_rest()
        old = {"counts_": np.ones(len(truth)), "doubt_": 0.02, "skips_equal_rows_": True}
        return state | old | {"truth_": truth}


@fk.compiled(boundscheck=True)
def _votes(
    indices: np.ndarray,
    distances: np.ndarray,
    k: int,
    truth: np.ndarray,
    weight: np.ndarray,
    counts: np.ndarray,
    frequency: np.ndarray,
) -> np.ndarray:
    votes = np.empty((len(indices), len(frequency)))
    for i in range(len(indices)):
        # The edge is the first point past those that hold k rows, or else the last one found.
        n_voters, n_rows, last = 0, 0.0, np.isfinite(distances[i]).sum() - 1
        while n_voters < last and n_rows < k:
            n_rows, n_voters = n_rows + counts[indices[i, n_voters]], n_voters + 1
        edge = distances[i, n_voters] if last >= 0 else 0.0
        # Where every neighbour is equally far, a trace of the class frequencies decides.
        total = (_TIE * edge) ** 2 + _TINY
        for c in range(len(frequency)):
            votes[i, c] = total * frequency[c]
        for place in range(n_voters):
            say = (edge - distances[i, place]) ** 2 * weight[indices[i, place]]
            total += say
            for c in range(len(frequency)):
                votes[i, c] += say * truth[indices[i, place], c]
        for c in range(len(frequency)):
            votes[i, c] /= total
    return votes
