"""Notice score columns that fit the labels far better in another order."""

from __future__ import annotations

import numpy as np
from scipy import stats
from scipy.optimize import linear_sum_assignment

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.errors import examples

_ROWS = 2_000
"""A wrong order is plain from far fewer."""
_SURE = 5.0
"""In standard errors. It is high because the other order is the best of many."""
_LARGE_GAIN, _LARGE_RATIO = 0.2, 10.0
"""The other order must put right this share of all the rows, or this many times as many of the
moved classes' rows. Less can be honest: a view may confuse two classes more often than not."""


def refuse_misplaced_columns(X: Views, y: Labels) -> None:
    """Two swapped columns of two are a reversed view, which the normalizer turns round."""
    if y.n_classes < 3:
        return
    rows, y = y.sample(_ROWS)
    for name, scores in zip(X.names, X.scores[rows].swapaxes(0, 1)):
        has = ~np.isnan(scores).any(axis=1)
        if (order := _better_order(scores[has], y.codes[has])) is not None:
            moved = np.flatnonzero(order != np.arange(len(order)))
            raise ValueError(
                f"The score columns of view {name!r} seem to be in another order: those taken for "
                f"{examples(y.classes[order[moved]])} fit the labels {examples(y.classes[moved])} "
                "far better. Put the columns in one order, and name them with classes=. "
                "Unnamed columns stand for the sorted labels."
            )


def _better_order(scores: np.ndarray, codes: np.ndarray) -> np.ndarray | None:
    """For each class, the column that speaks for it, if that is clearly not its own."""
    in_order = np.arange(scores.shape[1])
    if np.array_equal(_best_order(scores.argmax(axis=1), codes, len(in_order)), in_order):
        return None
    ranks = stats.rankdata(scores, axis=0)  # Free of any bias towards a class.
    chosen = ranks.argmax(axis=1)
    order = _best_order(chosen, codes, len(in_order))
    is_moved = (order != in_order)[codes]
    reordered = np.sum(is_moved & (chosen == order[codes]))
    as_given = np.sum(is_moved & (chosen == codes))
    if reordered <= np.sum(is_moved & (ranks.argmin(axis=1) == codes)):
        return None  # It is a reversed view, such as a distance.
    # Even from noise, the best of all orders gets a few rows of each class right.
    sizes = np.bincount(codes[is_moved])
    by_luck = np.sum(sizes / len(order) + np.minimum(sizes, np.sqrt(sizes / len(order)) + 1))
    bar = max(as_given, by_luck)
    is_sure = reordered - bar > _SURE * np.sqrt(bar + 1)
    is_far = reordered - as_given > _LARGE_GAIN * len(codes) or reordered > _LARGE_RATIO * as_given
    return order if is_sure and is_far else None


def _best_order(chosen: np.ndarray, codes: np.ndarray, n_classes: int) -> np.ndarray:
    counts = np.bincount(codes * n_classes + chosen, minlength=n_classes**2)
    gains = counts.reshape(n_classes, -1) + np.eye(n_classes) / 2  # A tie keeps the given order.
    return linear_sum_assignment(gains, maximize=True)[1]
