"""Kernel ridge with exact held-out errors: on the whole kernel, or on landmarks for many rows.

Both solvers return the coefficients, and each row's error when its unit is left out of the fit.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator

import numpy as np
from scipy import linalg

import fusionkit as fk

LANDMARK_JITTER = 1e-4  # Steadies the kernel among landmarks, some of which may be nearly equal.
_THREADED_ROWS = 1000  # On smaller matrices, BLAS's threads cost more than they gain.
_BLOCK_ROWS = 1024  # Their kernel with a few hundred landmarks stays in a core's cache.
_PANEL_COLUMNS = 256  # Wide enough for a quick product, and narrow enough to skip most zeros.
_KEPT_CELLS = 64_000_000  # Up to 512 MB of the design are kept for the second pass, not made again.


def solve_exactly(
    kernel: Callable[[], np.ndarray], targets: np.ndarray, ridge: float, y: fk.Labels
) -> tuple[np.ndarray, np.ndarray]:
    """With H the inverse of K + ridge, a unit's held-out errors solve H[u, u]·e = (H·Y)[u].

    ``kernel`` makes a new matrix, which is overwritten.
    """
    root = _inverse_root(kernel, ridge / y.weight)
    with fk.single_threaded_blas():
        coefficients = root @ (root.T @ targets)
        errors = coefficients / np.vecdot(root, root)[:, None]
        for rows in _units_by_size(y.units):
            blocks = root[rows]
            errors[rows] = np.linalg.solve(blocks @ blocks.mT, coefficients[rows])
    return coefficients, errors


def solve_on_landmarks(
    design: Callable[[np.ndarray], np.ndarray],
    penalty: np.ndarray,
    landmarks: np.ndarray,
    targets: np.ndarray,
    ridge: float,
    y: fk.Labels,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise the weighted |D·c - Y|² + ridge·cᵀ·penalty·c. ``design`` gives rows of D.

    The first columns of D are the kernel with the rows ``landmarks``, and their penalty is the
    kernel among those (Nyström's method). A unit is held out along with its landmarks: the kernel
    peaks at a landmark, so its row would otherwise get a far noisier score than a new row does.
    """
    root_weight = np.sqrt(y.weight)[:, None]
    targets, blocks = root_weight * targets, _blocks_of_units(y.units)

    def weighted(number: int) -> np.ndarray:
        return design(blocks[number]) * root_weight[blocks[number]]

    block_of = functools.cache(weighted) if len(y) * len(penalty) <= _KEPT_CELLS else weighted

    def moments(span: slice) -> tuple[np.ndarray, np.ndarray]:
        gram, right = np.zeros(penalty.shape), np.zeros((len(penalty), targets.shape[1]))
        for number in range(len(blocks))[span]:
            block = block_of(number)
            gram += block.T @ block
            right += block.T @ targets[blocks[number]]
        return gram, right

    # A few spans, since each holds a Gram matrix.
    gram, right = map(sum, zip(*fk.map_blocks(moments, len(blocks), 1 + len(blocks) // 8)))
    root = _inverse_root(
        lambda: gram + ridge * penalty, np.full(len(penalty), ridge * LANDMARK_JITTER)
    )
    whitened_coefficients, errors = root.T @ right, np.empty_like(targets)
    owners = y.units[landmarks]

    def hold_out(span: slice) -> None:
        rows, whitened = blocks[span.start], _times_triangle(block_of(span.start), root)
        # Coefficient j is root[j]·(the whitened ones), so a projection holds it at zero.
        for unit in np.intersect1d(units := y.units[rows], owners):
            own, places = root[: len(owners)][owners == unit], units == unit
            whitened[places] -= np.linalg.solve(own @ own.T, own @ whitened[places].T).T @ own
        residuals = targets[rows] - whitened @ whitened_coefficients
        errors[rows] = residuals / (1 - np.vecdot(whitened, whitened))[:, None]
        for places in _units_by_size(units):
            errors[rows[places]] = _solve_without(whitened[places], residuals[places])

    fk.map_blocks(hold_out, len(blocks), 1)
    return root @ whitened_coefficients, errors / root_weight


def _inverse_root(make: Callable[[], np.ndarray], ridge: np.ndarray) -> np.ndarray:
    """An upper triangular R whose R·Rᵀ is the inverse of a newly made matrix with a ridge added."""
    for boost in 4.0 ** np.arange(30):
        matrix = make()
        matrix[np.diag_indices_from(matrix)] += boost * ridge
        with fk.single_threaded_blas() if len(ridge) < _THREADED_ROWS else contextlib.nullcontext():
            factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
            if not failed:
                return linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T
    raise ValueError("The kernel is nowhere near positive definite. Is it a matrix of distances?")


def _times_triangle(matrix: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The product, panel by panel. SciPy's dtrmm would keep other threads from running."""
    ends = range(_PANEL_COLUMNS, len(upper) + _PANEL_COLUMNS, _PANEL_COLUMNS)
    return np.hstack([matrix[:, :end] @ upper[:end, end - _PANEL_COLUMNS : end] for end in ends])


def _solve_without(whitened: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Solve (I - W·Wᵀ)·x = residuals for a stack of W, on whichever side of W is smaller."""
    _, n_rows, n_columns = whitened.shape
    if n_rows <= n_columns:
        return np.linalg.solve(np.eye(n_rows) - whitened @ whitened.mT, residuals)
    inner = np.eye(n_columns) - whitened.mT @ whitened
    return residuals + whitened @ np.linalg.solve(inner, whitened.mT @ residuals)


def _units_by_size(units: np.ndarray) -> Iterator[np.ndarray]:
    """For each size above 1, the (units, size) places of the rows of the units of that size."""
    order = np.argsort(units, kind="stable")
    _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
    for size in np.unique(sizes[sizes > 1]):
        yield order[starts[sizes == size, None] + np.arange(size)]


def _blocks_of_units(units: np.ndarray) -> list[np.ndarray]:
    """The row numbers, in blocks that keep each unit whole."""
    order = np.argsort(units, kind="stable")
    starts = np.unique(np.searchsorted(units[order], units[order[::_BLOCK_ROWS]]))
    return np.split(order, starts[1:])
