"""Weighted edges from each of some points to a few reference rows."""

from __future__ import annotations

import attrs
import numpy as np
from scipy import sparse

_INT32_ENTRIES = 2**30  # The matrix can still be added to its transpose with 32-bit indices.


@attrs.define(eq=False)
class Edges:
    """What :meth:`Neighbors.edges` gives: a sparse matrix that costs next to nothing to make.

    ``indices`` and ``weights`` are both (points, neighbours). The indices are numbers of the
    ``n_reference`` rows.
    """

    indices: np.ndarray
    weights: np.ndarray
    n_reference: int

    def matrix(self) -> sparse.csr_array:
        """The weights as a (points, reference) matrix."""
        n_points, k = self.indices.shape
        values = self.weights.flatten()
        index_type = np.int32 if values.size < _INT32_ENTRIES else np.int64
        ends = np.arange(n_points + 1, dtype=index_type) * k
        parts = (values, self.indices.ravel().astype(index_type), ends)
        matrix = sparse.csr_array(parts, shape=(n_points, self.n_reference))
        if not values.all():
            matrix.eliminate_zeros()
        return matrix

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Each point's weighted mean of (reference, columns) ``values``; 0 if it has no edge."""
        totals = self.weights.sum(axis=1, keepdims=True)
        shares = self.weights / np.where(totals == 0, 1, totals)
        return attrs.evolve(self, weights=shares).matrix() @ values
