from __future__ import annotations

import abc
import copy
import itertools

import numpy as np

from fusionkit.data.views import Views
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
    keeps_probabilities: bool = False
    """Whether, as fitted, it leaves every probability as it is. Votes then pass it by."""

    def describe(self, view: int) -> str:
        """A word or two on the scale of the view with this number, for the model's summary."""
        return type(self).__name__

    def within_queries(self, X: Views, starts: np.ndarray) -> np.ndarray:
        """A search's scores, with a copy fitted to each query. Override this with a shortcut."""
        queries = [X[start:end] for start, end in itertools.pairwise(starts)]
        parts = [copy.copy(self).fit(query).transform(query.scores) for query in queries]
        return np.concatenate([X.scores[:0], *parts])

    @abc.abstractmethod
    def transform(self, scores: np.ndarray) -> np.ndarray:
        """The normalised scores, in the same shape. Each row is treated on its own."""
