"""Carry each view's skill from the labelled rows to the samples near them."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np
from scipy import sparse

import fusionkit as fk
from fusionkit_plugins.cells import equal_rows
from fusionkit_plugins.pooling.landmarks import Landmarks

N_CUES = 4
"""Skill among the neighbours, skill further along the graph, its broad trend, and remoteness."""
_N_FOLDS = 10
"""A labelled row's cues come from the other folds, so they have nine tenths of the evidence."""
_STEPS = 3
"""Along a graph of six neighbours, this reaches a few dozen rows."""
_PRIOR_MASS = 0.1
"""Draws the skill to its mean where hardly any labelled row is near."""
_N_NEAREST, _NEAR = 3, 0.1
"""Remoteness is the log distance to this many landmarks, and is level under this distance."""
_TREND_RIDGE = 1.0
"""Against distances with mean 1."""
_LEAST_UNKNOWN = 10
"""It takes this many labelled rows with a gap or no known category to learn what that means."""


@attrs.frozen(eq=False, slots=False)
class Place(fk.Record):
    """The labelled rows in one space, with what some views' skill is at each."""

    saved_as = "place"

    graph: fk.Graph
    fields: Annotated[np.ndarray, "points", "fields"]
    """At each point, each view's summed skill and the rows' weight; and then the same, diffused."""
    landmarks: Landmarks
    trend: Annotated[np.ndarray, "landmarks", "views"]
    """The skill's broad trend is linear in the distances to the landmarks."""
    often_unknown: np.ndarray
    """The columns of features in which the labelled rows show what a gap means."""

    def cues(self, X: fk.Views) -> np.ndarray:
        """(rows, views, ``N_CUES``) for rows that it was not fitted on.

        They are NaN for a row that can't be placed, as with a new category. It would lie nearest
        to some known one, and inherit a skill that says nothing about it.
        """
        distances = self.landmarks.distances(X)
        nearby = self.graph.average(self.landmarks.reduced(X, distances), self.fields)
        cues = _cues(nearby, (distances - self.landmarks.mean_distances) @ self.trend, distances)
        if (unknown := self.landmarks.unknown(X)) is not None:
            cues[np.delete(unknown, self.often_unknown, axis=1).any(axis=1)] = np.nan
        return cues


def fit_place(graph: Any, X: fk.Views, skill: np.ndarray, y: fk.Labels) -> tuple[Place, np.ndarray]:
    """From (rows, views) skill with mean zero: the place, and these rows' held-out cues."""
    rows, fold = np.arange(len(y)), y.fold_numbers(_N_FOLDS)
    # The last "fold" leaves nothing out, and is the one that new rows use.
    known = y.weight[:, None] * (fold[:, None] != np.arange(_N_FOLDS + 1))
    landmarks, distances = Landmarks.fit(X, graph.distance, y)

    first, members = equal_rows(X)
    distinct = landmarks.reduced(X if len(first) == len(X) else X[first], distances[first])
    # A point that stands for many equal rows needs fewer neighbours.
    graph.k = max(1, round(graph.k * len(distinct) / len(X)))
    graph.distance = graph.distance if landmarks.axes is None else None
    graph.fit(distinct)
    sums = _spread(members, known[:, :, None] * np.column_stack([skill, np.ones(len(y))])[:, None])
    walk, diffused = _transitions(graph.affinity_ + _self_loops(graph.affinity_)), sums
    for _ in range(_STEPS):
        diffused = _spread(walk, diffused)
    fields = np.concatenate([sums, diffused], axis=2)
    nearby = members.T @ graph.average(distinct, fields.reshape(len(fields), -1))
    nearby = nearby.reshape(len(y), *fields.shape[1:])

    design = distances - landmarks.mean_distances
    weighted = known.T[:, None] * design.T
    ridge = _TREND_RIDGE * np.eye(design.shape[1])
    trends = np.linalg.solve(weighted @ design + ridge, weighted @ skill)

    unknown = landmarks.unknown(X)
    often_unknown = np.flatnonzero(unknown is not None and unknown.sum(axis=0) >= _LEAST_UNKNOWN)
    place = Place(graph, fields[:, -1].copy(), landmarks, trends[-1], often_unknown)
    return place, _cues(nearby[rows, fold], (design @ trends)[fold, rows], distances)


@fk.compiled
def _cues(nearby: np.ndarray, trend: np.ndarray, distances: np.ndarray) -> np.ndarray:
    n_rows, n_views = trend.shape
    cues, nearest = np.empty((n_rows, n_views, N_CUES)), np.empty(_N_NEAREST + 1)
    # The nearest landmark is passed over, since for a labelled row it may be the row itself.
    first, end = min(1, distances.shape[1] - 1), min(len(nearest), distances.shape[1])
    for i in range(n_rows):
        nearest[:] = np.inf
        for d in distances[i]:
            for place in range(len(nearest)):
                nearest[place], d = min(nearest[place], d), max(nearest[place], d)
        remoteness = np.log(nearest[first:end].mean() + _NEAR)
        for view in range(n_views):
            for scale in range(2):
                start = scale * (n_views + 1)
                mass = nearby[i, start + n_views] + _PRIOR_MASS
                cues[i, view, scale] = nearby[i, start + view] / mass
            cues[i, view, 2], cues[i, view, 3] = trend[i, view], remoteness
    return cues


def _spread(matrix: Any, values: np.ndarray) -> np.ndarray:
    """``matrix @ values`` along the first axis."""
    return (matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def _transitions(affinity: Any) -> sparse.csr_array:
    """Each row scaled to sum to 1."""
    matrix = sparse.csr_array(affinity, copy=True)
    totals = matrix @ np.ones(matrix.shape[1])
    matrix.data /= np.repeat(np.where(totals > 0, totals, 1), np.diff(matrix.indptr))
    return matrix


def _self_loops(affinity: sparse.csr_array) -> Any:
    """Each point keeps as much as its nearest neighbour gets."""
    return sparse.diags_array(affinity.max(axis=1).toarray().ravel())
