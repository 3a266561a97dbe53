"""What the normalizers that treat each view on its own have in common."""

from __future__ import annotations

import abc
from typing import Any

import numpy as np

import fusionkit as fk


class PerView(fk.Normalizer):
    """Fits one map for each view, on the rows that have it. All classes share the map."""

    @abc.abstractmethod
    def fit_view(self, scores: np.ndarray, y: Any) -> Any:
        """The map's parameters, from (rows, columns) scores without gaps."""

    @abc.abstractmethod
    def transform_view(self, scores: np.ndarray, fitted: Any) -> np.ndarray:
        """Apply the map."""

    def learn(self, X: fk.Views, y: fk.Labels | None) -> None:
        self.maps_ = []
        for view, name in enumerate(X.names):
            has = ~np.isnan(X.scores[:, view]).any(axis=1)
            if not has.any():
                raise ValueError(f"View {name!r} is missing (NaN) in every row, so {self} fails.")
            self.maps_.append(self.fit_view(X.scores[has, view], None if y is None else y[has]))

    def transform(self, scores: np.ndarray) -> np.ndarray:
        mapped = [self.transform_view(scores[:, v], fitted) for v, fitted in enumerate(self.maps_)]
        return np.where(np.isnan(scores), np.nan, np.stack(mapped, axis=1))
