"""The rules that learn nothing, from Kittler et al., "On Combining Classifiers" (1998)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.upgrades import drop_multilabel_flag


class Average(fk.Strategy):
    """The mean of the views' scores."""

    tasks = ("classification", "multilabel", "regression", "quantiles", "ranking")
    gives_probabilities = True

    def fuse(self, X: fk.Views) -> fk.Array:
        return fk.namespace(X.scores).mean(X.scores, axis=1)

    def weights(self, X: fk.Views) -> np.ndarray:
        return np.full(X.scores.shape, 1 / len(X.names))


class Median(fk.Strategy):
    """Each class's median score over the views."""

    tasks = ("classification", "multilabel", "regression", "quantiles")
    gives_probabilities = True
    handles_missing = True

    def fuse(self, X: fk.Views) -> fk.Array:
        return fk.median_of_views(X.scores)[:, 0, :]


class Min(fk.Strategy):
    """Each class's lowest score in any view."""

    tasks = ("classification", "multilabel", "regression")
    gives_probabilities = True
    handles_missing = True

    def fuse(self, X: fk.Views) -> fk.Array:
        return -_highest(-X.scores)


class Max(fk.Strategy):
    """Each class's highest score in any view."""

    tasks = ("classification", "multilabel", "regression", "ranking")
    gives_probabilities = True
    handles_missing = True

    def fuse(self, X: fk.Views) -> fk.Array:
        return _highest(X.scores)


class Vote(fk.Strategy):
    """The share of the views that put a class first; for multi-label targets, above 1/2.

    A view that ties splits its vote, and a missing one abstains.
    """

    needs_probabilities = True
    handles_missing = True

    state_version = 2
    upgrade_from_1 = staticmethod(drop_multilabel_flag)

    def fuse(self, X: fk.Views) -> fk.Array:
        xp = fk.namespace(X.scores)
        has_score = xp.astype(~xp.isnan(X.scores), xp.float64)
        votes = xp.astype(self.task_.votes(X.scores), xp.float64)
        return xp.sum(votes * has_score, axis=1) / xp.sum(has_score, axis=1)


def _highest(scores: fk.Array) -> fk.Array:
    """Over the views that have a score; NaN where none has."""
    xp = fk.namespace(scores)
    if not fk.may_hold(gaps := xp.isnan(scores)):
        return xp.max(scores, axis=1)
    return xp.where(xp.all(gaps, axis=1), np.nan, xp.max(xp.where(gaps, -np.inf, scores), axis=1))
