from __future__ import annotations

import abc

import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.trainable import Trainable, predict_in_folds


class Learner(Trainable):
    """A classifier for one view. Implement ``learn`` and :meth:`predict`.

    ``X`` holds the view alone, as features, distances or a kernel; :class:`Points` gives
    distances and kernels from any of them. A class may have no rows.
    """

    kind = "learner"
    needs_labels = True
    needs_features = True

    reads_text: bool = False
    """Whether it can use a column of free text. Categories are fine for any learner."""

    @abc.abstractmethod
    def predict(self, X: Views) -> np.ndarray:
        """The (samples, classes) scores, in [0, 1]."""

    def fit_held_out(self, X: Views, y: Labels) -> np.ndarray:
        """Fit, and return scores for these rows that their own unit's labels had no part in.

        By default a copy is fitted for each of ``y.folds()``. Override this with a shortcut.
        """
        scores = predict_in_folds(self, "predict", X, y)
        self.fit(X, y)
        return scores
