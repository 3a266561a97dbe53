"""Dominant-set weighting: Hou et al., "A Graph-Theoretic Approach to Classifier Combination"."""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk

_EXPONENTS = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0)
"""From equal weights, past the paper's 4, to nearly the best view alone."""
_TOLERANCE = 1e-7  # Kernel values are near 1, and may have been computed in single precision.
_RESOLUTION = 2.0**-40  # Violations count in these units, as an integer maximum is vectorised.
_LARGEST_VIOLATION = 4.0  # Beyond any for a kernel in [-1, 1]; the cap keeps the count in range.
_MAX_STEPS_PER_ROW = 1000  # A safeguard against an ascent that stalls.
_SHRINK_BELOW = 0.8  # Copying the matrix pays only once a fifth of its rows are gone.
_NUDGE_DIVISOR = 10  # Changing each share by up to a tenth leaves a saddle, but stays near it.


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


def dominant_sets(kernel: np.ndarray) -> np.ndarray:
    """Each row's set, numbered in the order in which the sets were peeled off.

    A dominant set is the support of a local maximum of xᵀAx on the simplex, where A is the kernel
    with a zero diagonal (Pavan and Pelillo). Infection–immunization dynamics find it (Rota Bulò).
    """
    similarity = np.array(kernel, float, order="C")
    np.fill_diagonal(similarity, 0)
    sets, remaining = np.full(len(kernel), -1), np.arange(len(kernel))
    totals, is_free, number = similarity.sum(axis=1), np.ones(len(kernel), bool), 0
    nudges = np.random.default_rng(0).random(len(kernel))
    while n_free := np.count_nonzero(is_free):
        if n_free < _SHRINK_BELOW * len(is_free):
            similarity = similarity[np.ix_(is_free, is_free)]
            remaining, totals, is_free = remaining[is_free], totals[is_free], is_free[is_free]
        x = is_free / n_free
        value = _ascend(similarity, is_free, x, totals / n_free)
        if value > 0 and _is_saddle(similarity, np.flatnonzero(x)):
            x *= 1 + nudges[: len(x)] / _NUDGE_DIVISOR
            x /= x.sum()
            _ascend(similarity, is_free, x, similarity @ x)
        members = np.flatnonzero(x)[: None if value > _TOLERANCE else 1]
        sets[remaining[members]], is_free[members] = number, False
        totals -= similarity[members].sum(axis=0)
        number += 1
    return sets


def _is_saddle(similarity: np.ndarray, members: np.ndarray) -> bool:
    """Whether xᵀAx curves upwards along some direction within the members' face of the simplex."""
    block = similarity[np.ix_(members, members)]
    along_face = block[1:, 1:] - block[:1, 1:] - block[1:, :1]
    try:
        np.linalg.cholesky(_TOLERANCE * np.eye(len(along_face)) - along_face)
    except np.linalg.LinAlgError:
        return True
    return False


@fk.compiled(fastmath={"reassoc", "nsz"}, error_model="numpy")
def _ascend(A: np.ndarray, is_free: np.ndarray, x: np.ndarray, payoff: np.ndarray) -> float:
    """Move ``x`` to an equilibrium in place, one row a step. ``payoff`` is ``A @ x``."""
    value, violations = 0.0, np.empty(len(x), np.int64)
    for _ in range(_MAX_STEPS_PER_ROW * len(x)):
        value = 0.0
        for i in range(len(x)):
            value += x[i] * payoff[i]
        # A row above the mean payoff may infect; one below it is driven out, if it is in.
        largest = 0
        for i in range(len(x)):
            excess = payoff[i] - value
            excess = max(excess * is_free[i], -excess * (x[i] > 0))
            violations[i] = int(min(excess, _LARGEST_VIOLATION) / _RESOLUTION)
            largest = max(largest, violations[i])
        if largest <= _TOLERANCE / _RESOLUTION:
            break
        best = 0  # The last of the largest. With no early exit, the loop is vectorised.
        for i in range(len(x)):
            best = max(best, i if violations[i] == largest else 0)
        slope, curvature = payoff[best] - value, value - 2 * payoff[best]
        limit = 1.0 if slope > 0 else x[best] / (x[best] - 1)
        peaks_sooner = curvature < 0 and abs(slope / curvature) < abs(limit)
        step = -slope / curvature if peaks_sooner else limit
        row = A[best]
        for i in range(len(x)):
            x[i] *= 1 - step
            payoff[i] += step * (row[i] - payoff[i])
        x[best] = 0.0 if step == limit and slope < 0 else x[best] + step
    return value
