"""The default: the views under a gate, with whichever experts help."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.linear import Linear
from fusionkit_plugins.strategies.auto import blending, experts
from fusionkit_plugins.strategies.auto.gaps import GapFiller
from fusionkit_plugins.strategies.auto.predictor import Blend, Expert, Inputs, Predictor
from fusionkit_plugins.strategies.auto.screening import screen
from fusionkit_plugins.strategies.auto.upgrades import from_version_1
from fusionkit_plugins.weighters.pool import most_rows

_LEAST_ROWS = 50
"""Experts that learn from fewer rows add only noise."""
_TRIAL_ROWS, _TRIAL_SHARE, _MOST_TRIAL_ROWS = 400, 1 / 8, 2_000
"""Experts on the scores are tried on a sample first, since they often have nothing to add."""
_SCORE_EXPERT_ROWS = 2_500
"""They learn from at most this many, which bounds the time to predict a row."""


def _small_kernel_ridge() -> fk.Learner:
    return fk.create("learner", "kernel-ridge", exact_rows=_SCORE_EXPERT_ROWS, n_landmarks=256)


@fk.component
class Automatic(fk.Strategy):
    """Weights the views for each sample, and adds experts where they help.

    1. Views that know no more than chance are left out, and gaps are filled from the others.
    2. The weighter fuses the views.
    3. Experts are tried: a learner on all the scores, another on all the features, and votes of
       the nearest labelled rows, in each view and in all together.
    4. Those whose held-out scores improve on the weighter's result are blended with it.

    Parameters
    ----------
    weighter
        Fuses the views.
    score_learner, feature_learner
        The experts on all the scores, and on all the features. None leaves one out.
    vote_learner
        The expert on each feature view, or without features on each view's scores. Or None.
    """

    needs_labels = True
    needs_probabilities = True
    gives_probabilities = True
    handles_missing = True

    weighter: Any = "gate"
    score_learner: Any = attrs.Factory(_small_kernel_ridge)
    feature_learner: Any = "kernel-ridge"
    vote_learner: Any = "neighbors"

    predictor_: Predictor

    records = (Predictor, Inputs, GapFiller, Expert, Blend, Linear)
    state_version = 2
    upgrade_from_1 = staticmethod(from_version_1)

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        rows, y = y.sample(most_rows(X))
        X = X if len(rows) == len(X) else X[rows]
        inputs, strength = screen(X, y)
        X, weighter = inputs(X), self.part("weighter")
        base = weighter.fit_held_out(X, y)
        self.predictor_ = Predictor(inputs, weighter)
        if len(y) < _LEAST_ROWS:
            return
        planned = experts.candidates(self._learner, X, strength)
        if not X.feature_views:
            planned = self._after_trial(planned, X, y, base)
            rows, y = y.sample(_SCORE_EXPERT_ROWS)
            X, base = X[rows], base[rows]
        if kept := blending.helpful(base, experts.train(planned, X, y), y):
            blend = blending.fit_blend(base, kept, y)
            self.predictor_ = Predictor(inputs, weighter, [one.expert for one in kept], blend)

    def fuse(self, X: fk.Views) -> np.ndarray:
        return self.predictor_.predict(X)

    def weights(self, X: fk.Views) -> np.ndarray:
        """The weighter's weights. A view that is missing or was left out gets none."""
        return self.predictor_.weights(X)

    def _learner(self, part: str) -> fk.Learner | None:
        return None if getattr(self, part) is None else self.part(part)

    def _after_trial(
        self, planned: list[Expert], X: fk.Views, y: fk.Labels, base: np.ndarray
    ) -> list[Expert]:
        n_rows = int(np.clip(_TRIAL_SHARE * len(y), _TRIAL_ROWS, _MOST_TRIAL_ROWS))
        if len(y) < 2 * n_rows:
            return planned
        rows, y = y.sample(n_rows)
        kept = blending.helpful(base[rows], experts.train(planned, X[rows], y), y)
        return [one.expert for one in kept]
