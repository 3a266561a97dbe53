"""Dominant-set weighting: Hou et al., "A Graph-Theoretic Approach to Classifier Combination"."""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.weighters.peeling import dominant_sets

_EXPONENTS = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0)
"""From equal weights, past the paper's 4, to nearly the best view alone."""


@fk.component
class DominantSet(fk.FixedWeighter):
    """Weights each view by how well the dominant sets of its kernel match the classes.

    After fitting, ``accuracies_`` holds that match for each view, and ``sets_`` the set of each
    of the rows ``rows_`` in each view.

    Parameters
    ----------
    exponent
        The weights are the accuracies to this power; the paper's is 4. None takes the one from 0
        to 8 with the best mean average precision on the labelled rows.
    max_rows
        Above this many rows, a sample of them is clustered.
    """

    needs_features = True

    exponent: float | None = None
    max_rows: int = attrs.field(default=2_000, validator=attrs.validators.ge(2))

    rows_: Annotated[np.ndarray, "rows"]
    sets_: Annotated[np.ndarray, "views", "rows"]
    accuracies_: Annotated[np.ndarray, "views"]
    exponent_: float

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        names = X.paired_feature_views("The weighter dominant-set")
        rows, y = y.sample(self.max_rows)
        self.rows_, y = rows[y.order], y[y.order]
        X = X[self.rows_]
        points = fk.Points.of(X)
        jobs = [(points.view(name),) for name in names]
        self.sets_ = np.array(list(fk.map_jobs(_cluster, jobs)))
        self.accuracies_ = np.array([match(sets, y.positive) for sets in self.sets_])
        self.exponent_ = self._choose(X, y, points) if self.exponent is None else self.exponent
        self.weights_ = self._weights_at(self.exponent_)

    def _weights_at(self, exponent: float) -> np.ndarray:
        return fk.shares(fk.shares(self.accuracies_) ** exponent)

    def _choose(self, X: fk.Views, y: fk.Labels, points: fk.Points) -> float:
        scores = X.scores
        if scores is None:
            scores = np.stack([_class_affinity(points.view(name), y) for name in X.names], axis=1)
        return max(
            _EXPONENTS, key=lambda e: fk.mean_average_precision(y, self._weights_at(e) @ scores)
        )


def match(sets: np.ndarray, positive: np.ndarray) -> float:
    """The mean over classes of share × concentration, among the sets that each class touches."""
    sizes = np.bincount(sets)
    terms = []
    for members in positive.T[positive.any(axis=0)]:
        touched = sizes[np.unique(sets[members])]
        terms.append(members.sum() * np.linalg.norm(touched) / touched.sum() ** 2)
    return float(np.mean(terms))


def _cluster(points: fk.Points) -> np.ndarray:
    return dominant_sets(points.kernel())


def _class_affinity(points: fk.Points, y: fk.Labels) -> np.ndarray:
    """A stand-in for scores: a row's mean kernel value with each class, less its overall mean."""
    others = y.units[:, None] != y.units
    kernel = points.kernel() * others
    overall = kernel.sum(axis=1, keepdims=True) / np.maximum(others.sum(axis=1, keepdims=True), 1)
    members = y.positive.astype(float)
    return (kernel - overall * others) @ members / np.maximum(others @ members, 1)
