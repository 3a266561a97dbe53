"""Kernel ridge regression on the labels, whose held-out scores come free with the fit."""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.learners.ridge_solvers import (
    Regions,
    fit_landmarks,
    fit_regions,
    inverse_root,
    repeated,
    row_squares,
    times,
)
from fusionkit_plugins.learners.smoothing import count_outcomes
from fusionkit_plugins.upgrades.learners import kernel_ridge_from_1, kernel_ridge_from_2

_SHARPNESS = 8.0
"""The log odds between a regression value of 1 and one of 0."""
_FIRST_LANDMARKS, _ROWS_PER_LANDMARK = 16, 8
"""Landmarks come in gradually past ``exact_rows``, so that the time does not jump."""
_LEAST_REGION_ROWS = 128
"""Smaller regions would cost more in calls than they save in arithmetic."""


@fk.component
class KernelRidge(fk.Learner):
    """Regresses the centred target, or class indicators, on the kernel exp(-d / mean d).

    Its held-out scores are exactly those of refitting without each row, or without its group,
    centring included, on the same kernel. For classes, they become probabilities through a
    softmax of 8 times the score.

    Parameters
    ----------
    ridge
        The penalty. A kernel that is not positive definite gets as much more as it needs.
    exact_rows, n_landmarks
        Above ``exact_rows`` rows, the kernel stays exact within regions of similar rows, and
        between regions it is approximated from up to ``n_landmarks`` rows (Nyström's method).
        The regions shrink gradually from ``exact_rows`` rows, and the work grows only linearly.
    regions
        False leaves the regions out, and uses the landmarks alone. That is less accurate, but
        prediction is quicker and the model keeps only the landmarks.
    """

    tasks = ("classification", "multilabel", "regression")
    ridge: float = attrs.field(default=0.05, validator=attrs.validators.gt(0))
    exact_rows: int = attrs.field(default=6_000, validator=attrs.validators.ge(1))
    n_landmarks: int = attrs.field(default=2_000, validator=attrs.validators.ge(1))
    regions: bool = True

    points_: fk.Points
    coefficients_: Annotated[np.ndarray, "rows", "classes"]
    frequency_: Annotated[np.ndarray, "classes"]
    sharpness_: float | None
    """The slope from estimates to log odds. None for a number, which is its own estimate."""
    regions_: Regions | None = None

    records = (Regions,)
    state_version = 3
    upgrade_from_1 = staticmethod(kernel_ridge_from_1)
    upgrade_from_2 = staticmethod(kernel_ridge_from_2)

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self._fit(X, y)

    def fit_held_out(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        errors, centred = self._fit(X, y), y.truth - y.frequency
        recentring = errors[:, -1:] * _mean_without_unit(centred, y)
        return self._predictions(centred - errors[:, :-1] + recentring)

    def _fit(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        """Fit, and return the held-out errors on the centred target and on a constant."""
        self.task_, self.frequency_ = y.task, y.frequency
        self.sharpness_ = _SHARPNESS if count_outcomes(y) else None
        points, centred = fk.Points.of(X), y.truth - self.frequency_
        # The fit is linear, so the errors on a constant tell what another centring would change.
        targets = np.column_stack([centred, np.ones(len(y))])
        approximate = self._fit_by_region if self.regions else self._fit_by_landmarks
        fit = self._fit_exactly if len(y) <= self._most_exact_rows else approximate
        return fit(points, targets, y)

    def predict(self, X: fk.Views) -> np.ndarray:
        points = self.points_.locate(X)
        kernel = points.kernel(self.points_)
        centred = kernel @ fk.namespace(kernel).asarray(self.coefficients_)
        if self.regions_ is not None:
            centred += self.regions_.correction(points, kernel)
        return self._predictions(centred)

    @property
    def _most_exact_rows(self) -> int:
        return max(self.exact_rows, self.n_landmarks)

    def _predictions(self, centred: fk.Array) -> fk.Array:
        estimates = centred + fk.namespace(centred).asarray(self.frequency_)
        if self.sharpness_ is None:
            return estimates
        return self.task_.from_additive(self.sharpness_ * (estimates - 0.5))

    def _fit_exactly(self, points: fk.Points, targets: np.ndarray, y: fk.Labels) -> np.ndarray:
        """With H the inverse of K + ridge, a unit's held-out errors solve H[u, u]·e = (H·Y)[u]."""
        root = inverse_root(points.kernel, self.ridge / y.weight)
        with fk.single_threaded_blas():
            coefficients = times(root, times(root, targets, transposed=True))
        self.points_, self.regions_ = points.kept(), None
        self.coefficients_ = coefficients[:, :-1].copy()
        errors = coefficients / row_squares(root)[:, None]
        for rows in repeated(y.units):
            block = root[rows]
            errors[rows] = np.linalg.solve(block @ block.T, coefficients[rows])
        return errors

    def _fit_by_landmarks(self, points: fk.Points, targets: np.ndarray, y: fk.Labels) -> np.ndarray:
        landmarks = points[y.sample(self.n_landmarks)[0]]
        coefficients, errors = fit_landmarks(points, landmarks, targets, self.ridge, y)
        self.points_, self.coefficients_ = landmarks.kept(), coefficients[:, :-1].copy()
        self.regions_ = None
        return errors

    def _fit_by_region(self, points: fk.Points, targets: np.ndarray, y: fk.Labels) -> np.ndarray:
        """Just past the limit, one region holds nearly all rows, so the fit is nearly exact."""
        limit = self._most_exact_rows
        least_size = min(limit, max(self.n_landmarks // 2, _LEAST_REGION_ROWS))
        size = max(limit**2 // len(y), least_size)
        rank = min(self.n_landmarks, _FIRST_LANDMARKS + (len(y) - limit) // _ROWS_PER_LANDMARK)
        landmarks = points[y.sample(rank)[0]]
        fitted, errors = fit_regions(points, landmarks, size, targets, self.ridge / y.weight, y)
        self.regions_ = attrs.evolve(
            fitted,
            coefficients=fitted.coefficients[:, :-1].copy(),
            shares=fitted.shares[..., :-1].copy(),
        )
        self.points_, self.coefficients_ = landmarks.kept(), self.regions_.shares.sum(axis=0)
        return errors


def _mean_without_unit(centred: np.ndarray, y: fk.Labels) -> np.ndarray:
    """For each row, the weighted mean of the other units' values, given that all sum to zero."""
    if not y.units.any():
        raise ValueError("Holding rows out needs at least two groups; there is only one.")
    sums = np.column_stack([np.bincount(y.units, y.weight * column) for column in centred.T])
    others = y.weight.sum() - np.bincount(y.units, y.weight)
    return -(sums / others[:, None])[y.units]
