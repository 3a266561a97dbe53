from __future__ import annotations

import abc
from typing import Any

import attrs
import numpy as np
from scipy import sparse

from fusionkit.data.views import Views
from fusionkit.geometry import Neighbors, Points
from fusionkit.interfaces.component import component
from fusionkit.interfaces.trainable import Trainable


@component
class Graph(Trainable):
    """Which samples should get similar fused scores. Only :meth:`connect` is required.

    After ``fit(X)``, ``affinity_`` holds the graph over the rows of ``X``.

    Parameters
    ----------
    k
        The number of neighbours.
    distance
        The distance for every feature view. By default each view has its own.
    """

    kind = "graph"
    needs_features = True

    k: int = attrs.field(default=6, validator=attrs.validators.ge(1))
    distance: Any = None

    affinity_: sparse.csr_array
    points_: Points

    @abc.abstractmethod
    def connect(self, points: Points) -> sparse.sparray:
        """The (n, n) affinities: sparse, symmetric, non-negative, and zero on the diagonal.

        ``points.neighbors(self.k)`` gives each row's nearest others.
        """

    def learn(self, X: Views, y: Any) -> None:
        points = Points.of(X, self.distance)
        self.affinity_ = sparse.csr_array(self.connect(points))
        self.points_ = points.kept()

    def attach(self, X: Views) -> sparse.csr_array:
        """The (len(X), n) affinities of new rows to the fitted ones. No row may be empty."""
        found: Neighbors = self.points_.locate(X).neighbors(self.k, self.points_)
        # Only ratios within a row matter, and this way an outlier's don't all underflow.
        return found.matrix(np.exp(found.distances[:, :1] - found.distances))
