"""The mutual nearest-neighbour graph, which has no hubs."""

from __future__ import annotations

import numpy as np
from scipy import sparse

import fusionkit as fk
from fusionkit_plugins.graphs.knn_gaussian import closeness
from fusionkit_plugins.graphs.reach import ReachGraph, is_among_first, is_nearer


class MutualKnn(ReachGraph):
    """Joins samples that are among each other's k nearest, with weight exp(-d / mean d).

    Each sample also keeps its one nearest, since the objective pulls a lone sample towards zero.
    """

    def connect(self, points: fk.Points) -> sparse.sparray:
        found = points.neighbors(self.k)
        weights = closeness(found.distances)
        directed = found.matrix(weights)
        nearest = found.matrix(weights * (np.arange(weights.shape[1]) == 0))
        return directed.minimum(directed.T).maximum(nearest.maximum(nearest.T))

    def connect_new(self, points: fk.Points) -> fk.Edges:
        found, reach = self._candidates(points)
        is_on_their_list = is_nearer(found.distances, reach[found.indices, -1])
        is_mutual = is_among_first(found, self.k) & is_on_their_list
        is_nearest = is_among_first(found, 1) | is_nearer(found.distances, reach[found.indices, 0])
        return found.edges(closeness(found.distances) * (is_mutual | is_nearest))
