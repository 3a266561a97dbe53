"""Dempster's rule on discounted views: Shafer (1976); for classifiers, Xu et al. (1992)."""

from __future__ import annotations

from typing import Annotated

import numpy as np

import fusionkit as fk
from fusionkit_plugins.upgrades import drop_multilabel_flag

_WITHOUT_LABELS = 0.9
"""Under 1, so that no view has a veto."""
_TINY = 1e-300
"""Makes a row of zeros uniform."""


class DempsterShafer(fk.Strategy):
    """Each view stakes its reliability on its probabilities, and leaves the rest uncommitted.

    The reliability is the view's smoothed accuracy on the labelled rows, or else 0.9. What is still
    uncommitted after combining is shared equally. A missing view commits nothing.
    """

    needs_probabilities = True
    gives_probabilities = True
    handles_missing = True

    reliability_: Annotated[np.ndarray, "views"]

    state_version = 2
    upgrade_from_1 = staticmethod(drop_multilabel_flag)

    def learn(self, X: fk.Views, y: fk.Labels | None) -> None:
        self.reliability_ = np.full(len(X.names), _WITHOUT_LABELS)
        if y is not None:
            found, wanted = (y.task.to_outcomes(s).argmax(axis=-1) for s in (X.scores, y.truth))
            is_right = np.mean(found == wanted[:, None], axis=-1)
            weight = y.weight[:, None] * ~np.isnan(X.scores).any(axis=2)
            self.reliability_ = (np.sum(weight * is_right, axis=0) + 1) / (weight.sum(axis=0) + 2)

    def fuse(self, X: fk.Views) -> fk.Array:
        xp = fk.namespace(X.scores)
        stakes = self.task_.to_outcomes(X.scores) + _TINY  # (rows, views, questions, outcomes)
        stakes = xp.where(xp.isnan(stakes), 0.0, stakes)
        shares = stakes / xp.clip(xp.sum(stakes, axis=-1, keepdims=True), _TINY, None)
        odds = xp.asarray(self.reliability_ / (1 - self.reliability_))[:, None, None]
        # An outcome's mass plus the uncommitted mass, relative to the uncommitted mass.
        logs = xp.sum(xp.log1p(odds * shares), axis=1)
        top = xp.max(logs, axis=-1, keepdims=True)
        masses = xp.exp(logs - top) - xp.exp(-top) * (1 - 1 / stakes.shape[-1])
        return self.task_.from_outcomes(masses / xp.sum(masses, axis=-1, keepdims=True))
