"""Which class each score column stands for, and whether the labels bear that out."""

from __future__ import annotations

import numpy as np
from scipy import stats
from scipy.optimize import linear_sum_assignment

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.errors import examples

_SURE = 3.0
"""In standard errors: how much better one of two readings must fit, to rule out the other."""
_SURE_OF_ORDER = 5.0
"""In standard errors. It is high because the other order is the best of many."""
_LARGE_GAIN, _LARGE_RATIO = 0.2, 10.0
"""The other order must put right this share of all the rows, or this many times as many of the
moved classes' rows. Less can be honest: a view may confuse two classes more often than not."""


def name_columns(X: Views, y: np.ndarray) -> np.ndarray:
    """The label that each score column stands for; for votes, the classes voted for."""
    seen, n_columns = np.unique(y), X.n_classes
    if X.classes is not None and set(seen.tolist()) <= set(X.classes):
        return np.asarray(X.classes, object if y.dtype == object else None)
    if n_columns is None or len(seen) == 1 or (X.classes is None and len(seen) == n_columns):
        return seen
    is_numeric = y.dtype.kind in "iuf"
    if is_numeric and seen[0] >= 0 and seen[-1] < n_columns:
        return _numbered(X, y, n_columns)
    if X.classes is not None:
        unknown = [label for label in seen.tolist() if label not in X.classes]
        raise ValueError(f"y holds {examples(unknown)}, not among classes={list(X.classes)}.")
    if X.scores.ndim == 3:
        raise ValueError(
            f"The scores have {n_columns} class columns, but y has {len(seen)} labels "
            f"({examples(seen)}). Name the columns with Views(..., classes=)."
        )
    raise ValueError(
        f"Only binary classification is supported with (samples, views) scores, and y has "
        f"{len(seen)} classes. Pass scores as (samples, views, classes). If these are votes, "
        "list every class in Views(..., classes=)."
    )


def name_columns_without_labels(X: Views) -> np.ndarray:
    return np.arange(X.n_classes or 0) if X.classes is None else np.asarray(X.classes)


def _numbered(X: Views, y: np.ndarray, n_columns: int) -> np.ndarray:
    """Labels are column numbers, or as in ``cross_val_predict``, places among the sorted names."""
    by_column = np.arange(n_columns, dtype=y.dtype)
    by_sorting = by_column if X.classes is None else np.argsort(np.argsort(X.classes))
    if np.array_equal(by_column, by_sorting):
        return by_column
    if X.scores.ndim == 2:
        chosen = (X.scores > np.nanmedian(X.scores, axis=0)).astype(int)
    else:
        chosen = np.nan_to_num(X.scores, nan=-np.inf).argmax(axis=2)
    lead = np.mean(by_column[chosen] == y[:, None], axis=1)
    lead -= np.mean(by_sorting[chosen] == y[:, None], axis=1)
    if abs(lead.sum()) <= _SURE * np.sqrt(len(lead) * lead.var()):
        raise ValueError(
            f"y holds numbers, and the columns are named classes={list(X.classes)}. The numbers "
            "may count the columns or the sorted names. Give y as names."
        )
    return by_column if lead.sum() > 0 else by_sorting.astype(y.dtype)


def refuse_misplaced_columns(X: Views, y: Labels) -> None:
    """For three or more classes. Two swapped columns of two are only a reversed view."""
    for name, scores in zip(X.names, X.scores.swapaxes(0, 1)):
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
    is_sure = reordered - bar > _SURE_OF_ORDER * np.sqrt(bar + 1)
    is_far = reordered - as_given > _LARGE_GAIN * len(codes) or reordered > _LARGE_RATIO * as_given
    return order if is_sure and is_far else None


def _best_order(chosen: np.ndarray, codes: np.ndarray, n_classes: int) -> np.ndarray:
    counts = np.bincount(codes * n_classes + chosen, minlength=n_classes**2)
    gains = counts.reshape(n_classes, -1) + np.eye(n_classes) / 2  # A tie keeps the given order.
    return linear_sum_assignment(gains, maximize=True)[1]
