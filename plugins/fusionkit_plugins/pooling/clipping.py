"""Keep each view near the others, so that one that is wildly wrong has no veto."""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk

_QUANTILE, _ITS_NORMAL_VALUE = 0.9, 1.645
"""A deviation is read off this quantile, so that neither wild values nor a calm half set it."""
FITTING_ROWS = 1_000
"""Enough for a mean and a deviation."""


@attrs.frozen(eq=False, slots=False)
class Clipping(fk.Record):
    """Clips each view, in its own standard units, to around the median of the row's views."""

    saved_as = "clipping"

    mean: Annotated[np.ndarray, "views", "classes"]
    deviation: Annotated[np.ndarray, "views", "one"]
    radius: Annotated[np.ndarray, "views", "one"]

    def validate(self) -> None:
        if self.radius.shape[1] != 1:
            raise ValueError("Each view needs one deviation and one radius.")

    def __call__(self, values: fk.Array) -> fk.Array:
        if values.shape[1:] != self.mean.shape:
            raise ValueError(f"A row has shape {values.shape[1:]}; fitted was {self.mean.shape}.")
        xp = fk.namespace(values)
        # A whole row of each, since NumPy is slow to broadcast along a short last axis.
        mean, deviation, radius = (
            xp.asarray(np.broadcast_to(array, self.mean.shape).copy())
            for array in (self.mean, self.deviation, self.radius)
        )
        standard = values - mean
        standard /= deviation  # In place, since new arrays cost more than this arithmetic.
        middle = fk.median_of_views(standard)
        standard -= middle
        clipped = xp.minimum(xp.maximum(standard, -radius), radius)
        clipped += middle
        clipped *= deviation
        clipped += mean
        return clipped


def distances_from_middle(standard: np.ndarray) -> np.ndarray:
    return np.abs(standard - fk.median_of_views(np.asarray(standard, float)))


def usual_size(distances: np.ndarray) -> np.ndarray:
    """(views, 1): the deviation that each view's (rows, views, ...) distances have."""
    by_view = distances.swapaxes(0, 1).reshape(distances.shape[1], -1)
    return np.sort(by_view, axis=1)[:, [int(_QUANTILE * by_view.shape[1])]] / _ITS_NORMAL_VALUE
