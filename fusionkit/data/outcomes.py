"""Tell one outcome in several rows, as with several horizons, from values that are equal by chance.

Chance repeats the values of a grid, such as counts. Elsewhere, a value that merely persists, as a
price does, is repeated a geometric number of times, and a mix of such rates is more uneven still.
Only the layout of a table gives the values nearly equal numbers of rows.
"""

from __future__ import annotations

import attrs
import numpy as np
from scipy import ndimage

from fusionkit.data.labels import Labels

_WINDOW = 21
"""The neighbouring values by which to tell a grid."""
_UNEVEN_GAPS = 1.5
"""Gaps on a grid are equal, and nearly so after a logarithm. Skipping a point doubles one."""
_STATE = 10
"""A value with this many times the usual number of rows is a state, such as no sales."""
_EVEN = 0.5
"""As a share of the geometric variance. Chance on a half-empty grid stays above 0.69."""
_DEVIATIONS = 3.5
"""How far the variance must also fall short, in its own standard errors."""


def with_recurring_outcomes(y: Labels) -> Labels:
    """The labels, with each outcome that recurs by design kept from the rows that test it.

    In time order it is known only after its last row. Otherwise its rows count as copies.
    Rows that share their time too don't say how far ahead each was forecast, and are refused.
    """
    if y.truth.dtype == bool or np.diff(np.sort(y.truth[:, 0])).all():
        return y
    originals = np.arange(len(y)) if y.copies is None else y.copies
    values, first, sets = np.unique(y.truth[:, 0], return_index=True, return_inverse=True)
    sizes = np.bincount(sets[originals == np.arange(len(y))], minlength=len(values))
    is_outcome = _are_off_grid(values) & (sizes <= _STATE * np.median(sizes))
    if not _are_even(sizes[is_outcome]):
        return y
    if y.issued is None:
        return attrs.evolve(y, copies=np.where(is_outcome[sets], first[sets], originals))
    rows = np.flatnonzero(is_outcome[sets])
    appearances = np.unique(np.column_stack([sets[rows], y.issued[rows]]), axis=0)
    if np.median(np.unique(appearances[:, 0], return_counts=True)[1]) == 1:
        raise ValueError(
            "Each outcome has several rows with one time, as when time= is the date forecast for. "
            "Give time= when each forecast was made, and known= when its outcome arrived. If "
            "these times are both, give them as known= too."
        )
    last = y.issued.copy()
    last[rows] = _last_appearances(sets[rows], y.issued[rows])
    return y.at_times(y.issued, np.nextafter(last, np.inf))


def _are_off_grid(values: np.ndarray) -> np.ndarray:
    """Which of some sorted values lie where most of the possible ones never occur."""
    gaps = np.diff(values, prepend=np.nan, append=np.nan)
    is_regular = np.maximum(gaps[1:], gaps[:-1]) < _UNEVEN_GAPS * np.minimum(gaps[1:], gaps[:-1])
    return np.asarray(ndimage.uniform_filter1d(is_regular.astype(float), _WINDOW) < 0.5)


def _are_even(sizes: np.ndarray) -> bool:
    """Whether the values' numbers of rows vary far less than geometric ones, by m(m - 1)."""
    # A few levels with many rows each are a scale of measurement.
    if len(sizes) < _WINDOW or (mean := sizes.mean()) > len(sizes):
        return False
    # The logarithm of that ratio has a standard error of 2 / sqrt(n).
    share = min(_EVEN, np.exp(-2 * _DEVIATIONS / np.sqrt(len(sizes))))
    return bool(sizes.var() < share * mean * (mean - 1))


def _last_appearances(sets: np.ndarray, issued: np.ndarray) -> np.ndarray:
    """For each row, the last time of its outcome. After a long absence, a value is a new one."""
    times, ranks = np.unique(issued, return_inverse=True)
    order = np.lexsort((ranks, sets))
    is_same, steps = np.diff(sets[order]) == 0, np.diff(ranks[order])
    usual_span = np.median(np.bincount(np.cumsum(~is_same), steps * is_same))
    # Values that are scattered over most of the history are drawn from a list, such as of prices.
    if 2 * usual_span > len(times) and (steps[is_same] != 1).mean() > 0.5:
        return issued
    ends = np.flatnonzero(np.append(~is_same | (steps > usual_span), True))
    last = np.empty(len(sets))
    last[order] = issued[order[ends]].repeat(np.diff(ends, prepend=-1))
    return last
