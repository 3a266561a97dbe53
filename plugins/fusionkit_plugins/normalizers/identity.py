"""No normalisation."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk


class Identity(fk.Normalizer):
    """Leaves the scores as they are. It is bounded if the fitted ones lie in [0, 1]."""

    tasks = ("classification", "multilabel", "regression")
    bounded_: bool
    scored_: int | None = None

    def learn(self, X: fk.Views, y: Any) -> None:
        self.bounded_ = bool(np.nanmin(X.scores) >= 0 and np.nanmax(X.scores) <= 1)
        self.scored_ = None if self.bounded_ else X.scored

    @property
    def bounded(self) -> bool:  # type: ignore[override]
        return self.bounded_

    def within_queries(self, X: fk.Views, starts: np.ndarray) -> np.ndarray:
        return self.transform(X.scores)

    def transform(self, scores: np.ndarray) -> np.ndarray:
        if self.scored_ is None:
            return scores
        # Left as it is, a lone margin speaks for its class above zero and against it below.
        return scores[:, :, [self.scored_]] * np.where(np.arange(2) == self.scored_, 1, -1)
