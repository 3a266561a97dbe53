"""What a run did not retrieve."""

from __future__ import annotations

import numpy as np


def is_retrieved(scores: np.ndarray) -> np.ndarray:
    """Which rows have a score in any view."""
    return ~np.isnan(scores).all(axis=(1, 2))


def floor_gaps(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A copy with 0 for each NaN; or the view's lowest score in that query, if that is less."""
    floors = np.fmin(np.fmin.reduceat(scores, starts[:-1]), 0)
    return np.where(np.isnan(scores), floors.repeat(np.diff(starts), axis=0), scores)
