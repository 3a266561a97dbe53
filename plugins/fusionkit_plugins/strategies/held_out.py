"""Scores to calibrate on, for strategies that would flatter their own training rows."""

from __future__ import annotations

import numpy as np
from sklearn.base import clone

import fusionkit as fk

_ENOUGH_ROWS = 5_000
"""Plenty for a temperature, so large data needs only one fold."""


def held_out_scores(
    strategy: fk.Strategy, X: fk.Views, y: fk.Labels
) -> tuple[np.ndarray, fk.Labels]:
    """Scores from copies that were fitted without the rows they score, and those rows' labels."""
    scores, rows = [], []
    for train, test in y.folds():
        scores.append(fk.map_rows(clone(strategy).fit(X[train], y[train]).fuse, X[test]))
        rows.append(test)
        if sum(map(len, rows)) >= _ENOUGH_ROWS:
            break
    chosen, labels = y[np.concatenate(rows)].sample(_ENOUGH_ROWS)
    return np.concatenate(scores)[chosen], labels
