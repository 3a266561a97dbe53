from __future__ import annotations

import abc

import numpy as np

from fusionkit.data.blocks import map_rows
from fusionkit.data.labels import Labels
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

    def fit_held_out(self, X: Views, y: Labels) -> np.ndarray:
        """Fit, and return the prior of these rows.

        Override this if :meth:`prior` would know a training row's own label.
        """
        return map_rows(self.fit(X, y).prior, X)

    def describe(self) -> dict[str, str]:
        """For the model's summary: what it found, by topic."""
        return {}

    def full_weights(self, X: Views) -> np.ndarray:
        """:meth:`weights`, broadcast to the shape of the scores."""
        X = self.arranged(X)
        weights = np.asarray(self.weights(X), float)
        return np.broadcast_to(weights if weights.ndim == 3 else weights[..., None], X.scores.shape)
