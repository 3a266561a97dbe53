"""Carry each view's skill from the labelled rows to the samples near them."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np
from scipy import sparse

import fusionkit as fk
from fusionkit_plugins.cells import merge_equal_rows

N_CUES = 4
"""Skill among the neighbours, skill further along the graph, its broad trend, and remoteness."""
_N_FOLDS = 10
"""A labelled row's cues come from the other folds, so they have nine tenths of the evidence."""
_STEPS = 3
"""Along a graph of six neighbours, this reaches a few dozen rows."""
_PRIOR_MASS = 0.1
"""Draws the skill to its mean where hardly any labelled row is near."""
_N_LANDMARKS = 32
"""A trend is linear in the distances to this many rows."""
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
    fields: Annotated[np.ndarray, "points", "scales", "views and mass"]
    """At each point, the summed skill and the rows' weight: as they are, and diffused."""
    landmarks: fk.Points
    mean_distances: Annotated[np.ndarray, "landmarks"]
    trend: Annotated[np.ndarray, "landmarks", "views"]
    needed: np.ndarray
    """The columns of features in which the labelled rows were hardly ever unknown."""

    def cues(self, X: fk.Views) -> np.ndarray:
        """(rows, views, ``N_CUES``) for rows that it was not fitted on.

        They are NaN for a row that can't be placed, as with a new category. It would lie nearest
        to some known one, and inherit a skill that says nothing about it.
        """
        nearby = _neighbors_mean(self.graph.attach(X), self.fields)
        distances = self.landmarks.locate(X).distances(self.landmarks)
        cues = _cues(nearby, (distances - self.mean_distances) @ self.trend, distances)
        cues[_unknown(self.landmarks, X)[:, self.needed].any(axis=1)] = np.nan
        return cues


def fit_place(graph: Any, X: fk.Views, skill: np.ndarray, y: fk.Labels) -> tuple[Place, np.ndarray]:
    """From (rows, views) skill with mean zero: the place, and these rows' held-out cues."""
    distinct, members = merge_equal_rows(X)
    # A point that stands for many equal rows needs fewer neighbours.
    graph.k = max(1, round(graph.k * len(distinct) / len(X)))
    graph.fit(distinct)
    fold = y.fold_numbers(_N_FOLDS)
    # The last "fold" leaves nothing out, and is the one that new rows use.
    known = y.weight[:, None] * (fold[:, None] != np.arange(_N_FOLDS + 1))
    sums = _spread(members, known[:, :, None] * np.column_stack([skill, np.ones(len(y))])[:, None])
    walk, diffused = _transitions(graph.affinity_ + _self_loops(graph.affinity_)), sums
    for _ in range(_STEPS):
        diffused = _spread(walk, diffused)
    fields = np.stack([sums, diffused], axis=2)
    nearby = _spread(members.T @ _transitions(graph.attach(distinct)), fields)

    points = fk.Points.of(X, graph.distance)
    landmarks = points[np.argsort(y.keys)[:_N_LANDMARKS]].kept()
    distances = points.distances(landmarks)
    design = distances - distances.mean(axis=0)
    weighted = known.T[:, None] * design.T
    ridge = _TREND_RIDGE * np.eye(design.shape[1])
    trends = np.linalg.solve(weighted @ design + ridge, weighted @ skill)

    needed = np.flatnonzero(_unknown(points, X).sum(axis=0) < _LEAST_UNKNOWN)
    centre = distances.mean(axis=0)
    place = Place(graph, fields[:, -1].copy(), landmarks, centre, trends[-1], needed)
    rows = np.arange(len(y))
    return place, _cues(nearby[rows, fold], (design @ trends)[fold, rows], distances)


def _unknown(points: fk.Points, X: fk.Views) -> np.ndarray:
    found = (points.spaces[name].unknown(data) for name, data in X.features.items())
    return np.hstack([np.zeros((len(X), 0), bool), *found])


def _cues(nearby: np.ndarray, trend: np.ndarray, distances: np.ndarray) -> np.ndarray:
    cues = np.empty((*trend.shape, N_CUES))
    cues[:, :, :2] = (nearby[:, :, :-1] / (nearby[:, :, -1:] + _PRIOR_MASS)).swapaxes(1, 2)
    cues[:, :, 2] = trend
    # The nearest landmark is passed over, since for a labelled row it may be the row itself.
    nearest = np.sort(distances, axis=1)[:, min(1, distances.shape[1] - 1) : _N_NEAREST + 1]
    cues[:, :, 3] = np.log(nearest.mean(axis=1, keepdims=True) + _NEAR)
    return cues


def _spread(matrix: Any, values: np.ndarray) -> np.ndarray:
    """``matrix @ values`` along the first axis."""
    return (matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def _neighbors_mean(affinity: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """As spreading by :func:`_transitions`, without the cost of building a second matrix."""
    totals = np.add.reduceat(affinity.data, affinity.indptr[:-1])  # No attached row is empty.
    return _spread(affinity, values) / np.where(totals > 0, totals, 1)[:, None, None]


def _transitions(affinity: Any) -> sparse.csr_array:
    """Each row scaled to sum to 1."""
    matrix = sparse.csr_array(affinity, copy=True)
    totals = matrix @ np.ones(matrix.shape[1])
    matrix.data /= np.repeat(np.where(totals > 0, totals, 1), np.diff(matrix.indptr))
    return matrix


def _self_loops(affinity: sparse.csr_array) -> Any:
    """Each point keeps as much as its nearest neighbour gets."""
    return sparse.diags_array(affinity.max(axis=1).toarray().ravel())
