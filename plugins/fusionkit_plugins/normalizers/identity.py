"""No normalisation."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk


class Identity(fk.Normalizer):
    """Leaves the scores as they are. It is bounded if the fitted ones lie in [0, 1]."""

    def learn(self, X: fk.Views, y: Any) -> None:
        self.bounded_ = bool(np.nanmin(X.scores) >= 0 and np.nanmax(X.scores) <= 1)

    @property
    def bounded(self) -> bool:  # type: ignore[override]
        return self.bounded_

    def transform(self, scores: np.ndarray) -> np.ndarray:
        return scores
