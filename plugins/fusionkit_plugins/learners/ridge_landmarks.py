"""Kernel ridge on a few landmarks alone, which is Nyström's method."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.learners.ridge_algebra import (
    LANDMARK_JITTER,
    inverse_root,
    repeated,
    row_squares,
    solve_without,
)

_BLOCK_ROWS = 1024  # Their kernel with a few hundred landmarks stays in a core's cache.


def fit_landmarks(
    points: fk.Points, landmarks: fk.Points, targets: np.ndarray, ridge: float, y: fk.Labels
) -> tuple[np.ndarray, np.ndarray]:
    """The landmarks' coefficients, and each row's error when its unit is held out."""
    root_weight = np.sqrt(y.weight)[:, None]
    design, targets = np.empty((len(y), len(landmarks))), root_weight * targets

    def moments(rows: slice) -> np.ndarray:
        block = np.multiply(points[rows].kernel(landmarks), root_weight[rows], out=design[rows])
        return np.hstack([block.T @ block, block.T @ targets[rows]])

    gram, right = np.hsplit(sum(fk.map_blocks(moments, len(y), _BLOCK_ROWS)), [len(landmarks)])
    penalised = gram + ridge * landmarks.kernel()
    root = inverse_root(penalised.copy, np.full(len(landmarks), ridge * LANDMARK_JITTER))
    with fk.single_threaded_blas():
        whitened_coefficients = root.T @ right
    residuals, errors = np.empty_like(targets), np.empty_like(targets)

    def hold_out(rows: slice) -> None:
        design[rows] = whitened = design[rows] @ root
        residuals[rows] = targets[rows] - whitened @ whitened_coefficients
        errors[rows] = residuals[rows] / (1 - row_squares(whitened))[:, None]

    fk.map_blocks(hold_out, len(y), _BLOCK_ROWS)
    with fk.single_threaded_blas():
        for rows in repeated(y.units):
            errors[rows] = solve_without(design[rows], residuals[rows])
        return root @ whitened_coefficients, errors / root_weight
