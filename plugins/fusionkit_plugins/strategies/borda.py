"""The Borda count of Ho et al., "Decision Combination in Multiple Classifier Systems" (1994)."""

from __future__ import annotations

import numpy as np
from scipy import stats

import fusionkit as fk


class Borda(fk.Strategy):
    """The share of the other classes that a class beats within a row, averaged over the views.

    In a search it is Aslam and Montague's Borda-fuse (2001). Of a query's n documents, a run gives
    its first n points, its second n - 1, and so on. Those that it missed share the points left.
    """

    tasks = ("classification", "multilabel", "ranking")

    def fuse(self, X: fk.Views) -> np.ndarray:
        if X.ranks is None:
            return (stats.rankdata(X.scores, axis=2).mean(axis=1) - 1) / (X.scores.shape[2] - 1)
        starts, is_found = fk.query_starts(X.queries), ~np.isnan(X.ranks)
        sizes = np.diff(starts)
        n_docs = sizes.repeat(sizes)[:, None, None]
        n_found = np.add.reduceat(is_found, starts[:-1], dtype=int).repeat(sizes, axis=0)
        return np.where(is_found, n_docs + 1 - X.ranks, (n_docs + 1 - n_found) / 2).sum(axis=1)
