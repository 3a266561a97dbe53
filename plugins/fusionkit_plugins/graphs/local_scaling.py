"""Zelnik-Manor and Perona, "Self-Tuning Spectral Clustering" (2004)."""

from __future__ import annotations

import numpy as np
from scipy import sparse

import fusionkit as fk
from fusionkit_plugins.graphs.knn_gaussian import closeness
from fusionkit_plugins.graphs.reach import ReachGraph, is_among_first, is_nearer

_LEAST_RADIUS = 1e-12  # A sample whose neighbours are all duplicates would divide by zero.


class LocalScaling(ReachGraph):
    """Joins each sample to its k nearest with weight exp(-d² / (r_i·r_j)).

    A sample's radius r is the distance to its k-th neighbour, so sparse regions count like dense.
    """

    def connect(self, points: fk.Points) -> sparse.sparray:
        found = points.neighbors(self.k)
        distances = np.where(np.isfinite(found.distances), found.distances, 0)
        radii = np.maximum(distances.max(axis=1), _LEAST_RADIUS)
        directed = found.matrix(closeness(distances**2 / (radii[:, None] * radii[found.indices])))
        return directed.maximum(directed.T)

    def connect_new(self, points: fk.Points) -> fk.Edges:
        found, reach = self._candidates(points)
        distances = np.where(np.isfinite(found.distances), found.distances, 0)
        mine = np.maximum(distances[:, : self.k].max(axis=1, keepdims=True), _LEAST_RADIUS)
        # A fitted row's radius shrinks if the new row becomes one of its k nearest.
        outer, inner = reach[:, -1][found.indices], reach[:, :-1].max(axis=1, initial=0)
        theirs = np.clip(distances, inner[found.indices], outer).clip(min=_LEAST_RADIUS)
        is_joined = is_among_first(found, self.k) | is_nearer(distances, outer)
        return found.edges(closeness(distances**2 / (mine * theirs)) * is_joined)
