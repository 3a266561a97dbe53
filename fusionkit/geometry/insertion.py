"""The edges that a graph's rule gives to new points, each added on its own."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from fusionkit.geometry.neighbors import Edges
from fusionkit.geometry.points import Points
from fusionkit.runtime.sharing import sharing

_FEW_ROWS = 400  # A rule takes about a millisecond on this many, so it may see them all.
_LEAST_AROUND, _AROUND_PER_NEIGHBOR = 128, 16  # Enough to hold the neighbours' own neighbours.
_EQUAL = 1e-6  # Distances have mean 1, and a root of rounding errors stays below this.


def connect_each(
    connect: Callable[[Points], sparse.sparray], points: Points, fitted: Points, k: int
) -> Edges:
    """Apply ``connect`` to each point together with the fitted points nearest to it."""
    count = _FEW_ROWS if len(fitted) <= _FEW_ROWS else max(_LEAST_AROUND, _AROUND_PER_NEIGHBOR * k)
    found = points.neighbors(count, fitted)
    needed = np.unique(found.indices)
    joined, places = fitted[needed].followed_by(points), np.searchsorted(needed, found.indices)
    weights = np.zeros(places.shape)
    with sharing(None):
        for row, is_found in enumerate(np.isfinite(found.distances)):
            order = np.flatnonzero(is_found)[np.argsort(places[row, is_found])]
            local = joined[np.append(places[row, order], len(needed) + row)]
            affinity = sparse.csr_array(connect(local))
            last = slice(*affinity.indptr[-2:])
            edges = np.bincount(affinity.indices[last], affinity.data[last], len(local))
            weights[row, order] = edges[:-1]
    # Whatever the rule, a point is joined to an equal if it has one, and never left alone.
    strongest, is_equal = weights.max(axis=1), found.distances < _EQUAL
    lacks_equal = is_equal[:, 0] & ~(is_equal & (weights > 0)).any(axis=1)
    weights = np.where(is_equal & lacks_equal[:, None], strongest[:, None], weights)
    weights[strongest < np.finfo(float).tiny, 0] = 1
    return found.edges(weights)
