"""What follows any strategy for numbers: a floor, and intervals in units of the error size."""

from __future__ import annotations

import math
from typing import Annotated

import attrs
import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.sampling import spread
from fusionkit.data.views import Views
from fusionkit.model.conformal import conformal_quantile
from fusionkit.model.stages import Stage
from fusionkit.optimize.error_size import ErrorSize
from fusionkit.runtime.arrays import Array, namespace

_SIZE_ROWS = 2_000
"""Enough for the few coefficients of the error's size."""


@attrs.frozen(eq=False, slots=False)
class NonNegative(Stage):
    """For labels that never were negative: nor is a result, unless one of its row's views is."""

    saved_as = "non-negative"
    output = "scores"
    inputs = ("views", "scores")

    def __call__(self, X: Views, predictions: Array) -> Array:
        xp = namespace(predictions)
        return xp.where(xp.any(X.scores < 0, axis=1), predictions, xp.maximum(predictions, 0.0))


@attrs.frozen(eq=False, slots=False)
class Intervals(Stage):
    """Normalised split conformal prediction: the half-width is a multiple of the error's size."""

    saved_as = "scaled-intervals"
    output = "intervals"
    inputs = ("views", "scores")

    sizes: list[ErrorSize]
    factors: Annotated[np.ndarray, "outputs"]
    floor: NonNegative | None

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        predictions: np.ndarray,
        y: Labels,
        coverage: float,
        floor: NonNegative | None = None,
    ) -> Intervals:
        """From the views' (rows, views, outputs) predictions, and the held-out fused ones.

        The coverage is exact only if the size is fitted on other rows than the factor. It gets a
        third of them, as long as the factor keeps twice the rows that it needs.
        """
        n_spare = min(len(y) // 3, len(y) - math.ceil(2 / (1 - coverage)), _SIZE_ROWS)
        spare = spread(y.order, max(n_spare, 0))
        rest = np.delete(np.arange(len(y)), spare)
        sizes = _fit_sizes(scores[spare], predictions[spare], y[spare])
        misfits = (np.abs(y.truth - predictions) / _units(sizes, scores, predictions))[rest]
        factors = [conformal_quantile(one, y.weight[rest], coverage) for one in misfits.T]
        return cls(sizes, np.array(factors), floor)

    def __call__(self, X: Views, predictions: Array) -> Array:
        """(rows, outputs, 2): the lower and the upper end."""
        xp = namespace(predictions)
        radius = xp.asarray(self.factors) * _units(self.sizes, X.scores, predictions)
        lower = predictions - radius if self.floor is None else self.floor(X, predictions - radius)
        return xp.stack([lower, predictions + radius], axis=2)


def _fit_sizes(scores: np.ndarray, predictions: np.ndarray, y: Labels) -> list[ErrorSize]:
    outputs = zip(scores.transpose(2, 0, 1), predictions.T, y.truth.T)
    return [ErrorSize.fit(*output, y.weight) for output in outputs]


def _units(sizes: list[ErrorSize], scores: Array, predictions: Array) -> Array:
    """(rows, outputs): the size of each error."""
    each = [size(scores[:, :, k], predictions[:, k]) for k, size in enumerate(sizes)]
    return namespace(predictions).stack(each, axis=1)
