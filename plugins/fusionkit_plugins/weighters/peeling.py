"""Dominant-set clustering (Pavan and Pelillo) by infection–immunization dynamics (Rota Bulò)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk

_TOLERANCE = 1e-7  # Kernel values are near 1, and may have been computed in single precision.
_RESOLUTION = 2.0**-40  # Violations count in these units, as an integer maximum is vectorised.
_LARGEST_VIOLATION = 4.0  # Beyond any for a kernel in [-1, 1]; the cap keeps the count in range.
_MAX_STEPS_PER_ROW = 1000  # A safeguard against an ascent that stalls.
_SHRINK_BELOW = 0.8  # Copying the matrix pays only once a fifth of its rows are gone.
_NUDGE_DIVISOR = 10  # Changing each share by up to a tenth leaves a saddle, but stays near it.


def dominant_sets(kernel: np.ndarray) -> np.ndarray:
    """Each row's set, numbered in the order in which the sets were peeled off.

    A dominant set is the support of a local maximum of xᵀAx on the simplex, where A is the kernel
    with a zero diagonal.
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
