"""Kernel ridge regression on the labels, whose held-out scores come free with the fit."""

from __future__ import annotations

import contextlib
from typing import Annotated, Any

import attrs
import numpy as np
from scipy import linalg

import fusionkit as fk
from fusionkit_plugins.upgrades import drop_multilabel_flag

_SHARPNESS = 8.0
"""The log odds between a regression value of 1 and one of 0."""
_BLOCK_CELLS = 250_000
"""A block of the kernel that stays in the cache."""


@fk.component
class KernelRidge(fk.Learner):
    """Regresses the centred class indicators on the kernel exp(-d / mean d).

    Its held-out scores are exactly those of refitting without each row, or without its group,
    centring included, on the same kernel and landmarks. They become probabilities through a
    softmax of 8 times the score.

    Parameters
    ----------
    ridge
        The penalty. A kernel that is not positive definite gets as much more as it needs.
    exact_rows, n_landmarks
        Above ``exact_rows`` rows, the kernel is approximated from ``n_landmarks`` of them
        (Nyström's method), and the work grows only linearly.
    """

    ridge: float = attrs.field(default=0.05, validator=attrs.validators.gt(0))
    exact_rows: int = attrs.field(default=6_000, validator=attrs.validators.ge(1))
    n_landmarks: int = attrs.field(default=2_000, validator=attrs.validators.ge(1))

    points_: fk.Points
    coefficients_: Annotated[np.ndarray, "rows", "classes"]
    frequency_: Annotated[np.ndarray, "classes"]
    sharpness_: float

    state_version = 2

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self.fit_held_out(X, y)

    def fit_held_out(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        self.task_, self.frequency_, self.sharpness_ = y.task, y.frequency, _SHARPNESS
        points, centred = fk.Points.of(X), y.positive - self.frequency_
        # The fit is linear, so the errors on a constant tell what another centring would change.
        targets = np.column_stack([centred, np.ones(len(y))])
        if len(y) <= max(self.exact_rows, self.n_landmarks):
            errors = self._fit_exactly(points, targets, y)
        else:
            errors = self._fit_on_landmarks(points, targets, y, y.sample(self.n_landmarks)[0])
        self.coefficients_ = np.ascontiguousarray(self.coefficients_[:, :-1])
        recentring = errors[:, -1:] * _mean_without_unit(centred, y)
        return self._probabilities(centred - errors[:, :-1] + recentring)

    @staticmethod
    def upgrade_from_1(state: dict[str, Any]) -> dict[str, Any]:
        return drop_multilabel_flag(state) | ({"sharpness_": 8.0} if "points_" in state else {})

    def predict(self, X: fk.Views) -> np.ndarray:
        return self._probabilities(self.points_.locate(X).kernel(self.points_) @ self.coefficients_)

    def _probabilities(self, centred: np.ndarray) -> np.ndarray:
        return self.task_.from_additive(self.sharpness_ * (centred + self.frequency_ - 0.5))

    def _fit_exactly(self, points: fk.Points, targets: np.ndarray, y: fk.Labels) -> np.ndarray:
        """With H the inverse of K + ridge, a unit's held-out errors solve H[u, u]·e = (H·Y)[u]."""
        root = _inverse_root(points, self.ridge / y.weight)
        with fk.single_threaded_blas():  # Idle BLAS threads would spin on while ours work.
            self.points_, self.coefficients_ = points.kept(), root @ (root.T @ targets)
        errors = self.coefficients_ / np.einsum("ij,ij->i", root, root)[:, None]
        for rows in _larger_units(y):
            block = root[rows]
            errors[rows] = np.linalg.solve(block @ block.T, self.coefficients_[rows])
        return errors

    def _fit_on_landmarks(
        self, points: fk.Points, targets: np.ndarray, y: fk.Labels, chosen: np.ndarray
    ) -> np.ndarray:
        """With S the hat matrix, a unit's held-out errors solve (I - S[u, u])·e = its errors."""
        self.points_ = landmarks = points[chosen].kept()
        scale = np.sqrt(y.weight)[:, None]
        size, block_rows = len(chosen), max(512, _BLOCK_CELLS // len(chosen))

        def design(rows: slice | np.ndarray) -> np.ndarray:
            block = points[rows].kernel(landmarks)
            return np.multiply(block, scale[rows], out=block)

        def moments(rows: slice) -> np.ndarray:
            total = np.zeros((size, size + targets.shape[1]))
            for start in range(rows.start, rows.stop, block_rows):
                block = design(part := slice(start, min(start + block_rows, rows.stop)))
                total[:, :size] += block.T @ block
                total[:, size:] += block.T @ (targets[part] * scale[part])
            return total

        gram, right = np.hsplit(np.sum(fk.map_blocks(moments, len(y), len(y) // 8 + 1), 0), [size])
        gram += self.ridge * points[chosen].kernel()
        root = _inverse_root(gram, np.full(size, 1e-12 * gram.trace()))
        with fk.single_threaded_blas():
            self.coefficients_ = root @ (root.T @ right)
        errors, leverage = targets * scale, np.empty((len(y), 1))

        def measure(rows: slice) -> None:
            block = design(rows)
            errors[rows] -= block @ self.coefficients_
            whitened = block @ root
            leverage[rows, 0] = np.einsum("ij,ij->i", whitened, whitened)

        fk.map_blocks(measure, len(y), block_rows)
        held_out = errors / (1 - leverage)
        for rows in _larger_units(y):
            held_out[rows] = _solve_without(design(rows) @ root, errors[rows])
        return held_out / scale


def _inverse_root(source: fk.Points | np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """A triangular R whose R·Rᵀ is the inverse of a matrix or kernel with a ridge added."""
    for boost in 4.0 ** np.arange(30):
        matrix = source.kernel() if isinstance(source, fk.Points) else source.copy()
        matrix[np.diag_indices_from(matrix)] += boost * ridge
        with fk.single_threaded_blas() if len(ridge) < 1000 else contextlib.nullcontext():
            factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
            if not failed:
                return linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T
    raise ValueError("The kernel is nowhere near positive definite. Is it a matrix of distances?")


def _solve_without(whitened: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Solve (I - W·Wᵀ)·x = errors, on whichever side of W is smaller."""
    n_rows, n_columns = whitened.shape
    if n_rows <= n_columns:
        return np.linalg.solve(np.eye(n_rows) - whitened @ whitened.T, errors)
    inner = np.eye(n_columns) - whitened.T @ whitened
    return errors + whitened @ np.linalg.solve(inner, whitened.T @ errors)


def _mean_without_unit(centred: np.ndarray, y: fk.Labels) -> np.ndarray:
    """For each row, the weighted mean of the other units' values, given that all sum to zero."""
    if not y.units.any():
        raise ValueError("Holding rows out needs at least two groups; there is only one.")
    sums = np.column_stack([np.bincount(y.units, y.weight * column) for column in centred.T])
    others = y.weight.sum() - np.bincount(y.units, y.weight)
    return -(sums / others[:, None])[y.units]


def _larger_units(y: fk.Labels) -> list[np.ndarray]:
    """The rows of each unit that has more than one."""
    rows = np.flatnonzero(np.bincount(y.units)[y.units] > 1)
    rows = rows[np.argsort(y.units[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(y.units[rows])) + 1) if len(rows) else []
