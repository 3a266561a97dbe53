"""The mutual nearest-neighbour graph, which has no hubs."""

from __future__ import annotations

import numpy as np
from scipy import sparse

import fusionkit as fk
from fusionkit_plugins.graphs.knn_gaussian import closeness


class MutualKnn(fk.Graph):
    """Joins samples that are among each other's k nearest, with weight exp(-d / mean d).

    Each sample also keeps its one nearest, since the objective pulls a lone sample towards zero.
    """

    def connect(self, points: fk.Points) -> sparse.sparray:
        found = points.neighbors(self.k)
        weights = closeness(found.distances)
        directed = found.matrix(weights)
        nearest = found.matrix(weights * (np.arange(weights.shape[1]) == 0))
        return directed.minimum(directed.T).maximum(nearest.maximum(nearest.T))
