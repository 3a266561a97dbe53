"""What a run did not retrieve."""

from __future__ import annotations

import numpy as np


def is_retrieved(scores: np.ndarray) -> np.ndarray:
    """Which rows have a score in any view."""
    return ~np.isnan(scores.T, order="C").all(axis=(0, 1))  # Far quicker along long rows.


def floor_gaps(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A copy with 0 for each NaN; or the view's lowest score in that query, if that is less."""
    floors = np.fmin(np.fmin.reduceat(scores, starts[:-1]), 0)
    return np.fmax(scores, floors.repeat(starts[1:] - starts[:-1], axis=0))
