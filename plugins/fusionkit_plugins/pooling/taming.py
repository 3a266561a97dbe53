"""Keep each view within reach of the others, so that one that is confidently wrong has no veto."""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk

_LEAST_VIEWS = 3
"""Of two views that disagree, either may be the wrong one."""
_REACH = 3.5
"""In standard deviations of a view's usual distance from the median."""
_QUANTILE, _ITS_NORMAL_VALUE = 0.9, 1.645
"""That deviation is read off this quantile, so that neither wild values nor a calm half set it."""
_FITTING_ROWS = 1_000
"""Enough for a mean and a deviation."""


@attrs.frozen(eq=False, slots=False)
class Tamer(fk.Record):
    """Clips each view, in its own standard units, to around the median of the row's views."""

    saved_as = "tamer"

    mean: Annotated[np.ndarray, "views", "classes"]
    deviation: Annotated[np.ndarray, "views", "one"]
    reach: Annotated[np.ndarray, "views", "one"]

    @classmethod
    def fit(cls, values: np.ndarray) -> Tamer | None:
        if values.shape[1] < _LEAST_VIEWS:
            return None
        values = values[fk.sample_rows(values, _FITTING_ROWS)]
        mean, deviation = values.mean(axis=0), values.std(axis=(0, 2))[:, None]
        deviation[deviation == 0] = 1
        standard = (values - mean) / deviation
        gaps = np.abs(standard - median_of_views(standard)).swapaxes(0, 1).reshape(len(mean), -1)
        usual = np.sort(gaps, axis=1)[:, int(_QUANTILE * gaps.shape[1])] / _ITS_NORMAL_VALUE
        return cls(mean, deviation, _REACH * np.maximum(usual, np.median(usual))[:, None])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        standard = (values - self.mean) / self.deviation
        standard -= (median := median_of_views(standard))
        np.minimum(standard, self.reach, out=standard)
        np.maximum(standard, -self.reach, out=standard)
        standard += median
        standard *= self.deviation
        standard += self.mean
        return standard


def median_of_views(values: np.ndarray) -> np.ndarray:
    """(rows, 1, classes). A sort of a few values is several times as fast as ``np.median``."""
    ordered, n_views = np.sort(values, axis=1), values.shape[1]
    return (ordered[:, (n_views - 1) // 2, None] + ordered[:, n_views // 2, None]) / 2
