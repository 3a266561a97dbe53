"""Keep each view within reach of the others, so that one that is wildly wrong has no veto."""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk

_QUANTILE, _ITS_NORMAL_VALUE = 0.9, 1.645
"""A deviation is read off this quantile, so that neither wild values nor a calm half set it."""
_BLOCK_CELLS = 128
"""For each view. A few dozen views then stay in the first-level cache."""
FITTING_ROWS = 1_000
"""Enough for a mean and a deviation."""


@attrs.frozen(eq=False, slots=False)
class Tamer(fk.Record):
    """Clips each view, in its own standard units, to around the median of the row's views."""

    saved_as = "tamer"

    mean: Annotated[np.ndarray, "views", "classes"]
    deviation: Annotated[np.ndarray, "views", "one"]
    reach: Annotated[np.ndarray, "views", "one"]
    row_reach: float = 0.0
    """The reach is at least this many times the median distance among the row's own views."""
    bias: np.ndarray | float = 0.0
    """Taken off each view afterwards."""
    size_reach: float = 0.0
    """The reach is at least this share of the median's own distance from the training mean."""

    def validate(self) -> None:
        if self.reach.shape[1] != 1:
            raise ValueError("Each view needs one deviation and one reach.")

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1:] != self.mean.shape:  # The compiled loops check no bounds.
            raise ValueError(f"A row has shape {values.shape[1:]}; fitted was {self.mean.shape}.")
        reaches = self.reach, self.row_reach, self.size_reach
        return _tamed(
            np.ascontiguousarray(values, float), self.mean, self.bias, self.deviation, *reaches
        )


def usual_distances(standard: np.ndarray) -> np.ndarray:
    """(views, 1): the deviation of each view from the middle of its rows."""
    by_view = np.ascontiguousarray(standard.swapaxes(0, 1), float).reshape(standard.shape[1], -1)
    gaps = np.abs(by_view - _middle(by_view))
    return np.sort(gaps, axis=1)[:, [int(_QUANTILE * gaps.shape[1])]] / _ITS_NORMAL_VALUE


@fk.compiled(error_model="numpy")
def _tamed(
    values: np.ndarray,
    mean: np.ndarray,
    bias: np.ndarray | float,
    deviation: np.ndarray,
    reach: np.ndarray,
    row_reach: float,
    size_reach: float,
) -> np.ndarray:
    n_rows, n_views, n_classes = values.shape
    new_mean = mean - bias
    tamed, step = np.empty(values.shape), 1 + _BLOCK_CELLS // n_classes
    for start in range(0, n_rows, step):
        given, result = values[start : start + step], tamed[start : start + step]
        standard = np.empty((n_views, len(given) * n_classes))
        for view in range(n_views):
            gain = 1 / deviation[view, 0]
            for i in range(len(given)):
                for c in range(n_classes):
                    standard[view, i * n_classes + c] = (given[i, view, c] - mean[view, c]) * gain
        middle = _middle(standard)
        least_reach = size_reach * np.abs(middle)
        if row_reach:
            least_reach = np.maximum(least_reach, row_reach * _median(np.abs(standard - middle)))
        for view in range(n_views):
            own, usual, unit = standard[view], reach[view, 0], deviation[view, 0]
            for cell in range(len(own)):
                limit = max(usual, least_reach[cell])
                own[cell] = min(max(own[cell], middle[cell] - limit), middle[cell] + limit) * unit
            for i in range(len(given)):
                for c in range(n_classes):
                    result[i, view, c] = own[i * n_classes + c] + new_mean[view, c]
    return tamed


@fk.compiled
def _middle(standard: np.ndarray) -> np.ndarray:
    """The median. Of two views, the one nearer to the training mean, zero, is the less suspect."""
    padded = np.zeros((len(standard) + (len(standard) == 2), standard.shape[1]))
    for view in range(len(standard)):
        for cell in range(standard.shape[1]):
            padded[view, cell] = standard[view, cell]
    return _median(padded)


@fk.compiled
def _median(views: np.ndarray) -> np.ndarray:
    """Of (views, cells) values, which it sorts.

    Batcher's network compares the same pairs whatever they hold, so many cells sort at once.
    """
    n_views, run = len(views), 1
    while run < n_views:
        gap = run
        while gap:
            for start in range(gap % run, n_views - gap, 2 * gap):
                for low in range(start, min(start + gap, n_views - gap)):
                    if low ^ (low + gap) < 2 * run:  # Both lie in the two runs being merged.
                        lower, upper = views[low], views[low + gap]
                        for cell in range(len(lower)):
                            a, b = lower[cell], upper[cell]
                            lower[cell], upper[cell] = min(a, b), max(a, b)
            gap //= 2
        run *= 2
    return (views[(n_views - 1) // 2] + views[n_views // 2]) / 2
