"""Labelled rows on which experts are trained and tried."""

from __future__ import annotations

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.predictor import Blend, Expert
from fusionkit_plugins.strategies.auto import blending, experts
from fusionkit_plugins.strategies.auto.experts import Trained

_MOST_TRIAL_ROWS = 2_500
_CLEAR_SHARE = 0.02
"""Of the loss. On a trial's rows, the estimate varies by about half of this."""
_TRIAL_SHARE = 1 / 8
_TRIAL_ROWS_A_CLASS = 100
"""With fewer, an expert has not yet seen enough of each class to show its worth."""


@attrs.frozen
class Trials:
    X: fk.Views
    y: fk.Labels
    base: np.ndarray
    """The weighter's held-out result."""
    trained: list[Trained] = attrs.Factory(list)

    def sample(self, n_rows: int) -> Trials:
        rows, y = self.y.sample(n_rows)
        if len(rows) == len(self.y):
            return self
        return Trials(self.X[rows], y, self.base[rows], [one[rows] for one in self.trained])

    def train(self, planned: list[Expert], most_rows: int | None = None) -> Trials:
        """With these experts too, each fitted on up to ``most_rows`` rows."""
        trained = experts.train(planned, self.X, self.y, self.base, most_rows)
        return attrs.evolve(self, trained=self.trained + trained)

    def are_promising(self, planned: list[Expert], least_rows: int) -> bool:
        """Whether experts help on a sample. If not, as is common, their full training is saved."""
        by_size = _TRIAL_ROWS_A_CLASS * self.y.n_classes, int(_TRIAL_SHARE * len(self.y))
        n_rows = min(max(least_rows, *by_size), _MOST_TRIAL_ROWS)
        if not planned or len(self.y) < 3 * n_rows:
            return True
        tried = Trials(self.X, self.y, self.base).sample(n_rows).train(planned)
        return bool(blending.helpful(tried.base, tried.trained, tried.y))

    def would_gain_from(self, expert: Expert) -> bool:
        """Whether, on a sample, one more expert adds clearly to those that are trained."""
        tried = self.sample(_MOST_TRIAL_ROWS).train([expert])
        return blending.share_saved_by_last(tried.base, tried.trained, tried.y) > _CLEAR_SHARE

    def blend(self) -> tuple[list[Expert], Blend | None]:
        """The experts that help, and how to join them to the weighter's result."""
        if not (kept := blending.helpful(self.base, self.trained, self.y)):
            return [], None
        return [one.expert for one in kept], blending.fit_blend(self.base, kept, self.y)
