"""Conformal prediction intervals that widen where the views disagree."""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.robust import median_of_views
from fusionkit.data.state import Record
from fusionkit.tasks.conformal import conformal_quantile

_SHARES = (0.1, 0.25, 0.5, 0.75, 0.9)
"""How much of the width may follow the disagreement. The narrowest intervals decide."""
_USUAL_QUANTILE, _MOST_TIMES = 0.99, 3.0
"""Disagreement counts up to this many times that quantile, so a wild view can't widen for ever."""


@attrs.frozen(eq=False, slots=False)
class Intervals(Record):
    """The half-width of each output's interval is ``fixed + slope · disagreement``."""

    saved_as = "intervals"

    offsets: Annotated[np.ndarray, "views", "outputs"]
    """Each view's usual distance from the views' median, which is no disagreement."""
    most: Annotated[np.ndarray, "outputs"]
    fixed: Annotated[np.ndarray, "outputs"]
    slope: Annotated[np.ndarray, "outputs"]

    @classmethod
    def fit(
        cls, scores: np.ndarray, predictions: np.ndarray, y: Labels, coverage: float
    ) -> Intervals:
        """From the views' (rows, views, outputs) predictions, and the held-out fused ones."""
        gaps = scores - median_of_views(scores)
        offsets = np.nan_to_num(median_of_views(gaps.swapaxes(0, 1))[:, 0])
        spread = _disagreement(scores, offsets)
        most = _MOST_TIMES * np.quantile(spread, _USUAL_QUANTILE, axis=0)
        outputs = zip(np.abs(predictions - y.truth).T, np.minimum(spread, most).T)
        fixed, slope = np.transpose([_narrowest(*pair, y.weight, coverage) for pair in outputs])
        return cls(offsets, most, fixed, slope)

    def __call__(self, scores: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """(rows, outputs, 2): the lower and the upper end."""
        reach = self.fixed + self.slope * np.minimum(_disagreement(scores, self.offsets), self.most)
        return np.stack([predictions - reach, predictions + reach], axis=2)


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
