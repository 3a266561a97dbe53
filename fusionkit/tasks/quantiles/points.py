"""Quantiles around a fused point forecast."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import attrs
import numpy as np
from scipy import optimize

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.model.stages import Stage
from fusionkit.optimize.robust import median_of_views
from fusionkit.runtime.arrays import Array, namespace

_EDGES = np.sinh(np.linspace(-10, 10, 1001))
"""Of the bins, in error sizes: 0.02 apart near zero, and 2% apart in the tails."""
_HALF_LIFE_PERIODS = 15
_HALF_LIFE_TAIL_ROWS = 10
"""A half-life also lasts until this many rows are expected beyond the outermost level."""


@attrs.frozen(eq=False, slots=False)
class ErrorQuantiles(Stage):
    """The point, plus the row's error size times each quantile of the errors in that unit.

    The errors are kept as a histogram, in which the old ones fade if the rows have times.
    """

    saved_as = "error-quantiles"
    output = "scores"
    inputs = ("views", "scores")

    size: np.ndarray
    levels: Annotated[np.ndarray, "levels"]
    edges: Annotated[np.ndarray, "edges"]
    counts: Annotated[np.ndarray, "bins"]

    @classmethod
    def fit(cls, X: Views, points: np.ndarray, y: Labels, levels: np.ndarray) -> ErrorQuantiles:
        """From ``points`` that were fused without their own rows' outcomes."""
        terms, errors = _terms(X.scores, points), np.abs(y.truth - points)[:, 0]
        unit = np.ones(len(y))
        for _ in range(5):  # Reweighted least squares for the Laplace likelihood.
            size = optimize.nnls(terms / unit[:, None], errors / unit)[0]
            unit = np.maximum(terms @ size, 1e-6 * errors.mean() or 1.0)
        empty = cls(size, levels, _EDGES, np.zeros(len(_EDGES) - 1))
        return empty.updated({"views": X, "scores": points}, y)

    def __call__(self, X: Views, points: Array) -> Array:
        below = np.append(0, np.cumsum(self.counts))
        quantiles = np.interp(self.levels * below[-1], below, self.edges)
        return points + self._size(X, points) * namespace(points).asarray(quantiles)

    def _size(self, X: Views, points: Array) -> Array:
        return _terms(X.scores, points) @ namespace(points).asarray(self.size[:, None])

    def updated(self, values: Mapping[str, Any], y: Labels) -> ErrorQuantiles:
        errors, size = y.truth - values["scores"], self._size(values["views"], values["scores"])
        errors = np.divide(errors, size, out=np.zeros(errors.shape), where=size > 0)[:, 0]
        of_earlier, of_rows = self._discounts(y)
        bins = np.searchsorted(self.edges[1:-1], errors)
        added = np.bincount(bins, y.weight * of_rows, len(self.counts))
        return attrs.evolve(self, counts=of_earlier * self.counts + added)

    def _discounts(self, y: Labels) -> tuple[float, np.ndarray]:
        """What is left of the earlier errors' weight, and of each of these rows'."""
        if y.known is None:
            return 1.0, np.ones(len(y))
        _, period, n_rows = np.unique(y.known, return_inverse=True, return_counts=True)
        tail = min(self.levels[0], 1 - self.levels[-1])
        age = np.cumsum(np.minimum(1 / _HALF_LIFE_PERIODS, n_rows * tail / _HALF_LIFE_TAIL_ROWS))
        return 0.5 ** age[-1], 0.5 ** (age[-1] - age[period])


def _terms(scores: Array, points: Array) -> Array:
    xp = namespace(points)
    spread = median_of_views(xp.abs(scores - points[:, None, :]))[:, 0, :]
    return xp.concat([xp.ones_like(points), xp.abs(points), spread], axis=1)
