"""The least few entries in each row of a matrix of distances."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fusionkit.runtime.arrays import Array, namespace

_TIE_MARGIN = 1e-10  # Ties stay ties, whichever way the batch's arithmetic rounded them.
_LEAST_GROUP = 3  # With smaller groups, two short sorts are no quicker than one long one.
_ADDED_BITS = 2**29 - 1  # The mantissa has 52 bits in float64, and 23 in float32.
_LARGEST = np.finfo(np.float32).max


def by_sorting(values: Array, k: int) -> Array:
    return namespace(values).argsort(values, axis=1, stable=False)[:, :k]


def by_partition(values: np.ndarray, k: int) -> np.ndarray:
    """Quicker, but only for NumPy's float32, and only the last column is in its place.

    Each value carries its column in the bits that float64 adds: ``argpartition`` is far slower.
    """
    tagged = np.fmax(np.fmin(values, _LARGEST), -_LARGEST).astype(np.float64)  # Only finite ones.
    bits = tagged.view(np.int64)
    bits |= np.arange(values.shape[1])
    tagged.partition(min(k, values.shape[1]) - 1, axis=1)
    return bits[:, :k] & _ADDED_BITS


def smallest(values: Array, k: int, select: Callable[[Array, int], Array] = by_sorting) -> Array:
    """The columns of each row's ``k`` least values, in ``select``'s order. Ties fall either way.

    They lie in the k groups of columns that have the least minima. With groups of √(n/k) columns,
    two sorts of √(nk) values replace one of all n.
    """
    xp, n_columns = namespace(values), values.shape[1]
    size = math.isqrt(n_columns // k)
    if size < _LEAST_GROUP:
        return select(values, k)
    n_groups = n_columns // size
    grouped = xp.reshape(values[:, : size * n_groups], (-1, size, n_groups))
    groups = select(xp.min(grouped, axis=1), k)
    members = groups[:, None, :] + n_groups * xp.arange(size)[:, None]
    ungrouped = xp.zeros_like(groups[:, :1]) + xp.arange(size * n_groups, n_columns)
    candidates = xp.concat([xp.reshape(members, (-1, size * k)), ungrouped], axis=1)
    order = select(xp.take_along_axis(values, candidates, axis=1), k)
    return xp.take_along_axis(candidates, order, axis=1)


def nearest(distances: np.ndarray, k: int) -> np.ndarray:
    """:func:`smallest`, with ties going to the earlier column."""
    columns = smallest(distances, k + 1)
    is_tie = _ties(np.take_along_axis(distances, columns, axis=1))
    columns = columns[:, :k]
    if len(rows := np.flatnonzero(is_tie[:, k - 1 :].any(axis=1))):
        # A tie for the last place may have more members than were found.
        among, last = distances[rows], distances[rows, columns[rows, -1], None]
        is_nearer = among < last * (1 - _TIE_MARGIN)
        is_level = ~is_nearer & (among * (1 - _TIE_MARGIN) <= last)
        has_place = is_level.cumsum(axis=1) <= k - is_nearer.sum(axis=1, keepdims=True)
        columns[rows] = np.nonzero(is_nearer | (is_level & has_place))[1].reshape(-1, k)
    if len(rows := np.flatnonzero(is_tie.any(axis=1))):
        found = distances[rows[:, None], columns[rows]]
        by_distance = np.take_along_axis(columns[rows], found.argsort(axis=1), axis=1)
        ranks = np.cumulative_sum(~_ties(np.sort(found)), axis=1, include_initial=True)
        columns[rows] = np.take_along_axis(by_distance, np.lexsort((by_distance, ranks)), axis=1)
    return columns


def _ties(ascending: np.ndarray) -> np.ndarray:
    """Whether each finite distance after the first equals the one before it."""
    later = ascending[:, 1:]
    return (later * (1 - _TIE_MARGIN) <= ascending[:, :-1]) & np.isfinite(later)
