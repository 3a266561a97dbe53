"""The graph of Liu et al., "Sample-Specific Late Fusion for Visual Category Recognition"."""

from __future__ import annotations

import numpy as np
from scipy import sparse

import fusionkit as fk

_FARTHEST = 200  # exp(-200) is about 1e-87, so products of such weights don't underflow.


def closeness(distances: np.ndarray) -> np.ndarray:
    """``exp(-d)``, kept above zero so that an outlier stays joined to its neighbours."""
    return np.exp(-np.minimum(distances, _FARTHEST))


class KnnGaussian(fk.Graph):
    """Joins each sample to its k nearest, in either direction, with weight exp(-d / mean d)."""

    def connect(self, points: fk.Points) -> sparse.sparray:
        found = points.neighbors(self.k)
        directed = found.matrix(closeness(found.distances))
        return directed.maximum(directed.T)

    def connect_new(self, points: fk.Points) -> fk.Edges:
        """As in the paper, a new row is joined to its k nearest only."""
        found = points.neighbors(self.k, self.points_)
        # Only ratios within a row matter, and this way an outlier's don't all underflow.
        return found.edges(np.exp(found.distances[:, :1] - found.distances))
