"""Linear algebra for ridge regression with held-out errors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np
from scipy import linalg

import fusionkit as fk

LANDMARK_JITTER = 1e-4  # Steadies the kernel among landmarks, some of which may be nearly equal.
THREADED_ROWS = 1000  # On smaller matrices, BLAS's threads cost more than they gain.


def inverse_root(make: Callable[[], np.ndarray], ridge: np.ndarray) -> np.ndarray:
    """A triangular R whose R·Rᵀ is the inverse of a newly made matrix with a ridge added."""
    for boost in 4.0 ** np.arange(30):
        matrix = make()
        matrix[np.diag_indices_from(matrix)] += boost * ridge
        with fk.single_threaded_blas() if len(ridge) < THREADED_ROWS else contextlib.nullcontext():
            factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
            if not failed:
                return linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T
    raise ValueError("The kernel is nowhere near positive definite. Is it a matrix of distances?")


def times(root: np.ndarray, matrix: np.ndarray, transposed: bool = False) -> np.ndarray:
    """R·M or Rᵀ·M, for an R from :func:`inverse_root`."""
    if len(root) < THREADED_ROWS:  # NumPy does twice the work, but lets other threads run.
        return (root.T if transposed else root) @ matrix
    return linalg.blas.dtrmm(1.0, root.T, matrix.T, side=1, lower=1, trans_a=transposed).T


def solve_without(whitened: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Solve (I - W·Wᵀ)·x = errors, on whichever side of W is smaller."""
    n_rows, n_columns = whitened.shape
    if n_rows <= n_columns:
        return np.linalg.solve(np.eye(n_rows) - whitened @ whitened.T, errors)
    inner = np.eye(n_columns) - whitened.T @ whitened
    return errors + whitened @ np.linalg.solve(inner, whitened.T @ errors)


def repeated(ids: np.ndarray) -> list[np.ndarray]:
    """The places of each number that occurs more than once."""
    rows = np.flatnonzero(np.bincount(ids)[ids] > 1)
    rows = rows[np.argsort(ids[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(ids[rows])) + 1) if len(rows) else []


def row_squares(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", matrix, matrix)
