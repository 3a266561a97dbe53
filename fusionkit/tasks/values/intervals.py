"""Conformal prediction intervals that widen where the views disagree or are missing."""

from __future__ import annotations

from statistics import NormalDist
from typing import Annotated

import attrs
import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.fixed_weighter import shares
from fusionkit.model.conformal import conformal_quantile
from fusionkit.model.stages import Stage
from fusionkit.optimize.robust import median_of_rows, median_of_views
from fusionkit.runtime.state import Record

_SHARES = (0.1, 0.25, 0.5, 0.75, 0.9)
"""How much of the width may follow the disagreement. The narrowest intervals decide."""
_COVARIANCE_ROWS = 5_000
"""Enough for the views' errors and how they go together."""
_USUAL_QUANTILE, _MOST_TIMES = 0.99, 3.0
"""Disagreement counts up to this many times that quantile, so a wild view can't widen for ever."""


@attrs.frozen(eq=False, slots=False)
class GapCost(Record):
    """What a row's missing views add to the square of its half-width.

    Held-out rows can't show this for a view that was always there, but the views' errors can.
    """

    saved_as = "gap-cost"

    covariance: Annotated[np.ndarray, "outputs", "views", "views"]
    """Of the views' errors, times the squared normal quantile of the coverage."""
    usual: Annotated[np.ndarray, "outputs"]
    """The median variance of the held-out rows, for which the plain width allows."""

    @classmethod
    def fit(cls, scores: np.ndarray, y: Labels, coverage: float) -> GapCost:
        rows, y = y.sample(_COVARIANCE_ROWS)
        errors = scores[rows] - y.truth[:, None]
        has = (~np.isnan(errors)).astype(float).T
        errors = np.nan_to_num(errors - median_of_rows(errors)).T
        covariance = errors @ errors.mT / np.maximum(has @ has.mT, 1)
        covariance *= NormalDist().inv_cdf((1 + coverage) / 2) ** 2
        return cls(covariance, np.median(_variance(scores[rows], covariance), axis=0))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        cost, lacks = np.zeros_like(scores[:, 0], float), np.isnan(scores).any(axis=(1, 2))
        cost[lacks] = np.maximum(_variance(scores[lacks], self.covariance) - self.usual, 0)
        return cost


@attrs.frozen(eq=False, slots=False)
class Intervals(Stage):
    """The half-width of each output's interval is ``fixed + slope · disagreement``."""

    saved_as = "intervals"
    output = "intervals"
    inputs = ("views", "scores")

    offsets: Annotated[np.ndarray, "views", "outputs"]
    """Each view's usual distance from the views' median, which is no disagreement."""
    most: Annotated[np.ndarray, "outputs"]
    fixed: Annotated[np.ndarray, "outputs"]
    slope: Annotated[np.ndarray, "outputs"]
    gap_cost: GapCost | None = None

    @classmethod
    def fit(
        cls, scores: np.ndarray, predictions: np.ndarray, y: Labels, coverage: float
    ) -> Intervals:
        """From the views' (rows, views, outputs) predictions, and the held-out fused ones."""
        offsets = median_of_rows(scores - median_of_views(scores))
        spread = _disagreement(scores, offsets)
        most = _MOST_TIMES * np.quantile(spread, _USUAL_QUANTILE, axis=0)
        gap_cost = GapCost.fit(scores, y, coverage)
        errors = np.sqrt(np.maximum(np.square(predictions - y.truth) - gap_cost(scores), 0))
        outputs = zip(errors.T, np.minimum(spread, most).T)
        fixed, slope = np.transpose([_narrowest(*pair, y.weight, coverage) for pair in outputs])
        return cls(offsets, most, fixed, slope, gap_cost)

    def __call__(self, X: Views, predictions: np.ndarray) -> np.ndarray:
        """(rows, outputs, 2): the lower and the upper end."""
        scores = X.scores
        reach = self.fixed + self.slope * np.minimum(_disagreement(scores, self.offsets), self.most)
        if self.gap_cost is not None:
            reach = np.sqrt(np.square(reach) + self.gap_cost(scores))
        return np.stack([predictions - reach, predictions + reach], axis=2)


def _variance(scores: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """(rows, outputs): of the error of the inverse-variance mean of the views that a row has."""
    own = np.diagonal(covariance, axis1=1, axis2=2)[:, None]
    own = own / (own.max(axis=2, keepdims=True) + np.finfo(float).tiny) + np.finfo(float).eps
    weights = shares(~np.isnan(scores).transpose(2, 0, 1) / own, axis=2)
    return np.sum(weights @ covariance * weights, axis=2).T


def _disagreement(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    aligned = scores - offsets
    return np.nanmean(np.abs(aligned - median_of_views(aligned)), axis=1)


def _narrowest(
    errors: np.ndarray, spread: np.ndarray, weight: np.ndarray, coverage: float
) -> tuple[float, float]:
    mean = np.average(spread, weights=weight) or 1.0
    width, share = min(
        (conformal_quantile(errors / (1 - share + share * spread / mean), weight, coverage), share)
        for share in _SHARES
    )
    return width * (1 - share), width * share / mean
