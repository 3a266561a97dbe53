from __future__ import annotations

import abc

import numpy as np

from fusionkit.data.views import Views
from fusionkit.interfaces.trainable import Trainable


class Weighter(Trainable):
    """How far to trust each view. Only :meth:`weights` is required."""

    kind = "weighter"

    needs_probabilities: bool = False
    """Whether scores must lie in [0, 1]."""

    @abc.abstractmethod
    def weights(self, X: Views) -> np.ndarray:
        """Non-negative weights that sum to 1 over the views.

        The shape is (views,), (samples, views) or (samples, views, classes).
        """

    def prior(self, X: Views) -> np.ndarray:
        """The (samples, classes) fused scores. By default, the weighted sum."""
        X = self.arranged(X)
        return np.einsum("ivc,ivc->ic", self.full_weights(X), X.scores)

    def full_weights(self, X: Views) -> np.ndarray:
        """:meth:`weights`, broadcast to the shape of the scores."""
        X = self.arranged(X)
        weights = np.asarray(self.weights(X), float)
        return np.broadcast_to(weights if weights.ndim == 3 else weights[..., None], X.scores.shape)
