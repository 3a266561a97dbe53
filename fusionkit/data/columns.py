"""The one place where score columns are put into the order of the classes."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from fusionkit.data.state import Record
from fusionkit.data.views import Views


@attrs.frozen(eq=False, slots=False)
class Columns(Record):
    """How scores as given become the float64 (samples, views, classes) that components see."""

    saved_as = "columns"

    order: np.ndarray | None = None
    """For each class, the column that it was given in. None if they are in order."""
    scored: int | None = None
    """With one score a view for two classes: the class that the score is for."""
    pivots: np.ndarray | None = None
    """Then each view's score for the other class is its pivot less the given score."""

    @classmethod
    def for_one_score(cls, scores: np.ndarray, scored: int) -> Columns:
        """A probability is mirrored within [0, 1], and any other score about its mean."""
        known = np.isfinite(scores)
        means = np.sum(scores, axis=0, where=known, dtype=float) / np.maximum(known.sum(axis=0), 1)
        is_outside = ((scores < 0) | (scores > 1)).any(axis=0)
        return cls(scored=scored, pivots=np.where(is_outside, 2 * means, 1.0))

    def arrange(self, X: Views) -> Views:
        scores = X.scores
        if scores is None:
            return X
        if scores.ndim == 3:
            scores = scores if self.order is None else scores[:, :, self.order]
        elif self.scored is None:
            scores = scores[:, :, None]
        else:
            scores = with_other_class(scores, self.scored, self.pivots)
        return X.replace(scores=np.asarray(scores, float), classes=None, scored=self.scored)


def with_other_class(scores: np.ndarray, scored: int, pivots: Any) -> np.ndarray:
    """(samples, views) scores for class ``scored``, as (samples, views, 2)."""
    pair = np.empty((*scores.shape, 2))
    pair[:, :, scored] = scores
    np.subtract(pivots, pair[:, :, scored], out=pair[:, :, 1 - scored])
    return pair
