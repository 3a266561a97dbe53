from __future__ import annotations

import abc

import numpy as np

from fusionkit.interfaces.trainable import Trainable


class Normalizer(Trainable):
    """Brings every view's raw scores to a common scale, on which higher is better.

    Scores are (samples, views, classes) and may hold NaN, which stays NaN. Two classes given as
    one score a view also arrive as two columns: ``X.scored`` is the given one, and the other is
    its mirror image.
    """

    kind = "normalizer"
    needs_scores = True

    bounded: bool = True
    """Whether the results lie in [0, 1]."""

    def describe(self, view: int) -> str:
        """A word or two on the scale of the view with this number, for the model's summary."""
        return type(self).__name__

    @abc.abstractmethod
    def transform(self, scores: np.ndarray) -> np.ndarray:
        """The normalised scores, in the same shape. Each row is treated on its own."""
