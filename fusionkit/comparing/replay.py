"""The steps of a backtest: which outcomes have arrived, and which rows to predict next."""

from __future__ import annotations

import math

import numpy as np

from fusionkit.data.labels import Labels, Split

_MOST_STEPS = 100
"""With more times than this, a step predicts several, so that a long history stays quick."""


def replay_steps(y: Labels, splits: list[Split]) -> list[list[Split]]:
    """For each forward split, its steps: the rows to learn from first, and the rows to predict.

    The very first step learns from the first split's training rows. No row is learned from twice.
    """
    assert y.issued is not None
    usable_from = _usable_from(y, np.concatenate([test for _, test in splits]))
    is_pending = y.weight > 0
    by_split: list[list[Split]] = []
    for _, test in splits:
        times, ranks = np.unique(y.issued[test], return_inverse=True)
        n_steps = min(len(times), math.ceil(_MOST_STEPS / len(splits)))
        numbers = ranks * n_steps // len(times)
        steps: list[Split] = []
        for rows in (test[numbers == number] for number in range(n_steps)):
            arrived = np.flatnonzero(is_pending & (usable_from <= y.issued[rows].min()))
            arrived = arrived if by_split or steps else splits[0][0]
            is_pending[arrived] = False
            steps.append((arrived, rows))
        by_split.append(steps)
    return by_split


def _usable_from(y: Labels, tested: np.ndarray) -> np.ndarray:
    """When each row's outcome is known, and no copy of it or row of its group is still to test."""
    assert y.issued is not None
    assert y.known is not None
    times = y.known
    for ids in (y.groups, y.copies):
        if ids is not None:
            last_tests = np.full(ids.max() + 1, -np.inf)
            np.maximum.at(last_tests, ids[tested], y.issued[tested])
            times = np.maximum(times, np.nextafter(last_tests[ids], np.inf))
    return times
