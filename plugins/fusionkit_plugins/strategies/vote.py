"""Plurality voting, as in Xu et al., "Methods of Combining Multiple Classifiers" (1992)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.upgrades import drop_multilabel_flag


class Vote(fk.Strategy):
    """The share of the views that put a class first; for multi-label targets, above 1/2.

    A view that ties splits its vote, and a missing one abstains.
    """

    needs_probabilities = True
    handles_missing = True

    state_version = 2
    upgrade_from_1 = staticmethod(drop_multilabel_flag)

    def fuse(self, X: fk.Views) -> np.ndarray:
        return np.mean(self.task_.votes(X.scores), axis=1, where=~np.isnan(X.scores))
