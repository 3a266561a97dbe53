"""What graphs share whose rule asks where a new row would rank among a fitted row's nearest."""

from __future__ import annotations

from typing import Annotated

import numpy as np

import fusionkit as fk

_CANDIDATES_PER_NEIGHBOR = 8  # Rows further down a new row's list rarely have it on theirs.
_TIE_MARGIN = 1e-6  # A new row loses ties, however its batch was rounded.


class ReachGraph(fk.Graph):
    """Remembers each fitted row's distances to its k nearest."""

    reach_: Annotated[np.ndarray, "rows", "neighbors"] | None = None

    def learn_points(self, points: fk.Points) -> None:
        super().learn_points(points)
        found = points.neighbors(self.k).distances
        missing = min(self.k, len(points)) - found.shape[1]  # A new row would fill this place.
        self.reach_ = np.pad(found, [(0, 0), (0, missing)], constant_values=np.inf)

    def _candidates(self, points: fk.Points) -> tuple[fk.Neighbors, np.ndarray]:
        """The fitted rows near each new one, and the reach of every fitted row."""
        assert self.reach_ is not None
        return points.neighbors(_CANDIDATES_PER_NEIGHBOR * self.k, self.points_), self.reach_


def is_nearer(distances: np.ndarray, others: np.ndarray) -> np.ndarray:
    return distances + _TIE_MARGIN < others


def is_among_first(found: fk.Neighbors, count: int) -> np.ndarray:
    return np.arange(found.indices.shape[1]) < count
