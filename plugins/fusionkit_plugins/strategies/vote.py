"""Plurality voting, as in Xu et al., "Methods of Combining Multiple Classifiers" (1992)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


class Vote(fk.Strategy):
    """The share of the views that put a class first; for multi-label targets, above 1/2.

    A view that ties splits its vote, and a missing one abstains.
    """

    needs_probabilities = True
    handles_missing = True

    def learn(self, X: fk.Views, y: fk.Labels | None) -> None:
        self.multilabel_ = y is not None and y.multilabel

    def fuse(self, X: fk.Views) -> np.ndarray:
        if self.multilabel_:
            votes = X.scores > 0.5
        else:
            votes = X.scores == np.fmax.reduce(X.scores, axis=2, keepdims=True)
            votes = votes / np.maximum(votes.sum(axis=2, keepdims=True), 1)
        return np.mean(votes, axis=1, where=~np.isnan(X.scores))
