"""Fusion by a weighter alone."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk


@fk.component
class Weighted(fk.Strategy):
    """The weighter's prior: for most weighters, the weighted sum of the views' scores.

    Parameters
    ----------
    weighter
        What decides how far to trust each view.
    """

    gives_probabilities = True

    weighter: Any = "pool"

    weighter_: fk.Weighter

    @property
    def needs_labels(self) -> bool:  # type: ignore[override]
        return self.part("weighter").needs_labels

    @property
    def needs_probabilities(self) -> bool:  # type: ignore[override]
        return (getattr(self, "weighter_", None) or self.part("weighter")).needs_probabilities

    def learn(self, X: fk.Views, y: fk.Labels | None) -> None:
        self.weighter_ = self.fit_part("weighter", X, y)

    def fuse(self, X: fk.Views) -> np.ndarray:
        return self.weighter_.prior(X)

    def weights(self, X: fk.Views) -> np.ndarray:
        return self.weighter_.full_weights(X)
