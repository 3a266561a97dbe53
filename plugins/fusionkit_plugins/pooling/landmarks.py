"""A few rows of one view, by whose distances any other row can be placed cheaply."""

from __future__ import annotations

import math
from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.distances.l2 import Euclidean
from fusionkit_plugins.spaces import as_features

_N_LANDMARKS = 32
_N_AXES = 16
"""In wider features, neighbours by this many coordinates tell as much about a view's skill."""
_FAINT = 1e-3
"""An axis with this share of the first one's spread is mostly rounding, and is not magnified."""
_EUCLIDEAN = Euclidean()


@attrs.frozen(eq=False, slots=False)
class Landmarks(fk.Record):
    saved_as = "landmarks"

    points: fk.Points
    mean_distances: Annotated[np.ndarray, "landmarks"]
    axes: Annotated[np.ndarray, "landmarks", "axes"] | None
    """From the distances to a few coordinates. None if the space is quick to search as it is."""

    @classmethod
    def fit(cls, X: fk.Views, distance: object, y: fk.Labels) -> tuple[Landmarks, np.ndarray]:
        """Landmarks among the rows of ``X``, and all the rows' distances to them."""
        points = fk.Points.of(X, distance)
        chosen = points[np.argsort(y.keys)[:_N_LANDMARKS]].kept()
        distances = points.distances(chosen)
        mean = distances.mean(axis=0)
        is_wide = any(math.prod(M.shape[1:]) > _N_LANDMARKS for M in X.features.values())
        return cls(chosen, mean, _axes(distances - mean) if is_wide else None), distances

    def distances(self, X: fk.Views) -> np.ndarray:
        return self.points.locate(X).distances(self.points)

    def unknown(self, X: fk.Views) -> np.ndarray | None:
        """(rows, columns), True at gaps and new categories. None if there are none."""
        ((name, space),) = self.points.spaces.items()
        return space.unknown(X.features[name]) if name in X.features else None

    def reduced(self, X: fk.Views, distances: np.ndarray) -> fk.Views:
        """The rows of ``X`` in the space where their neighbours are sought."""
        if self.axes is None:
            return X
        return as_features(X, {"coordinates": distances @ self.axes}, _EUCLIDEAN)


def _axes(centred: np.ndarray) -> np.ndarray:
    """Landmark scaling, after de Silva and Tenenbaum (2004).

    The distances vary along a direction as the square of the rows' own spread, hence the root.
    """
    contrasts = centred - centred.mean(axis=1, keepdims=True)
    _, sizes, directions = np.linalg.svd(contrasts, full_matrices=False)
    return directions[:_N_AXES].T / np.sqrt(sizes[:_N_AXES] + _FAINT * (sizes[0] or 1.0))
