"""The rules that learn nothing, from Kittler et al., "On Combining Classifiers" (1998)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.upgrades import drop_multilabel_flag


class Average(fk.Strategy):
    """The mean of the views' scores."""

    tasks = ("classification", "multilabel", "regression", "ranking")
    gives_probabilities = True

    def fuse(self, X: fk.Views) -> np.ndarray:
        return X.scores.mean(axis=1)

    def weights(self, X: fk.Views) -> np.ndarray:
        return np.full(X.scores.shape, 1 / len(X.names))


class Median(fk.Strategy):
    """Each class's median score over the views."""

    tasks = ("classification", "multilabel", "regression")
    gives_probabilities = True
    handles_missing = True

    def fuse(self, X: fk.Views) -> np.ndarray:
        return (np.nanmedian if np.isnan(X.scores).any() else np.median)(X.scores, axis=1)


class Min(fk.Strategy):
    """Each class's lowest score in any view."""

    tasks = ("classification", "multilabel", "regression")
    gives_probabilities = True
    handles_missing = True

    def fuse(self, X: fk.Views) -> np.ndarray:
        return np.nanmin(X.scores, axis=1)


class Max(fk.Strategy):
    """Each class's highest score in any view."""

    tasks = ("classification", "multilabel", "regression", "ranking")
    gives_probabilities = True
    handles_missing = True

    def fuse(self, X: fk.Views) -> np.ndarray:
        return np.nanmax(X.scores, axis=1)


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
