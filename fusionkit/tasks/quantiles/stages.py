"""The stages of a quantile forecast, before the strategy and after it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import attrs
import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.model.stages import Stage
from fusionkit.optimize.robust import median_of_views
from fusionkit.runtime.arrays import Array, may_hold, namespace


@attrs.frozen(eq=False, slots=False)
class DropWild(Stage):
    """Marks a value as missing if it is absurdly further from the outcomes than another view's.

    A median tells a glitch from a forecast only where most views agree. This also serves for two.
    """

    saved_as = "drop-wild-quantiles"
    output = "views"

    least: float
    greatest: float
    """Of the outcomes so far."""
    factor: float = 1e3
    """In distances from the outcomes, of which the shortest is their own size."""

    def __call__(self, X: Views) -> Views:
        xp, size = namespace(X.scores), max(abs(self.least), abs(self.greatest))
        distances = xp.abs(X.scores - (self.least + self.greatest) / 2) + size
        if not size or not may_hold(distances > self.factor * size):
            return X
        nearest = xp.min(xp.where(xp.isnan(distances), np.inf, distances), axis=1, keepdims=True)
        scores = xp.where(distances / self.factor > nearest, np.nan, X.scores)
        # A traced minimum has no known shape, and later stages need it.
        return X.replace(scores=xp.reshape(scores, (-1, *X.score_shape)))

    def updated(self, values: Mapping[str, Any], y: Labels) -> DropWild:
        least, greatest = y.truth.min(initial=self.least), y.truth.max(initial=self.greatest)
        return attrs.evolve(self, least=float(least), greatest=float(greatest))


@attrs.frozen(eq=False, slots=False)
class Complete(Stage):
    """Sorts each view's quantiles, and fills in the levels that it lacks.

    They are interpolated against the normal quantiles, which is exact for a normal forecast. Beyond
    its own levels a view keeps its overall slope; if it has one level, it takes the others' slope.
    """

    saved_as = "complete-quantiles"
    output = "views"

    probits: Annotated[np.ndarray, "levels"]
    """The standard normal's quantile at each level."""

    def __call__(self, X: Views) -> Views:
        xp = namespace(X.scores)
        gaps, probits = xp.isnan(X.scores), xp.asarray(self.probits)
        is_absent = xp.all(gaps, axis=2, keepdims=True)
        values = xp.sort(xp.where(gaps, np.inf, X.scores), axis=2)
        if not may_hold(gaps & ~is_absent):
            return X.replace(scores=xp.where(gaps, np.nan, values))
        values = xp.where(xp.isinf(values), np.nan, values)
        knots = xp.sort(xp.where(gaps, probits[-1], probits), axis=2)
        counts = xp.cumulative_sum(xp.astype(~gaps, xp.int64), axis=2)
        last = xp.maximum(counts[:, :, -1:] - 1, 0)

        def line(start: Array, end: Array) -> tuple[Array, Array, Array]:
            """The knot and the value at ``start``, and the slope to ``end``, or NaN."""
            x0, y0, x1, y1 = (
                xp.take_along_axis(one, at, axis=2)
                for at in (start, end)
                for one in (knots, values)
            )
            return x0, y0, (y1 - y0) / xp.where(end > start, x1 - x0, np.nan)

        overall = xp.reshape(line(xp.zeros_like(last), last)[2], (-1, X.score_shape[0], 1))
        knot, value, slope = line(xp.maximum(counts - 1, 0), xp.minimum(counts, last))
        for otherwise in (overall, median_of_views(overall), 0.0):
            slope = xp.where(xp.isnan(slope), otherwise, slope)
        filled = xp.reshape(value + slope * (probits - knot), (-1, *X.score_shape))
        is_signed = values[:, :, :1] < 0
        return X.replace(scores=xp.where(is_signed, filled, xp.maximum(filled, 0.0)))


@attrs.frozen(eq=False, slots=False)
class Rearrange(Stage):
    """Sorts the fused quantiles, which never raises their loss (Chernozhukov et al., 2010).

    None is negative unless an outcome was, or one of the row's views is.
    """

    saved_as = "rearrange"
    output = "scores"
    inputs = ("views", "scores")

    is_signed: bool
    """Whether any outcome so far was negative."""

    def __call__(self, X: Views, scores: Array) -> Array:
        xp = namespace(scores)
        scores = xp.sort(scores, axis=1)
        if self.is_signed:
            return scores
        has_negative = xp.any(X.scores < 0, axis=(1, 2))
        return xp.where(has_negative[:, None], scores, xp.maximum(scores, 0.0))

    def updated(self, values: Mapping[str, Any], y: Labels) -> Rearrange:
        return Rearrange(self.is_signed or bool((y.truth < 0).any()))


STAGES = (DropWild, Complete, Rearrange)
