"""Which class each score column stands for."""

from __future__ import annotations

import numpy as np

from fusionkit.data.views import Views
from fusionkit.errors import examples

_SURE = 3.0
"""In standard errors: how much better one of two readings must fit, to rule out the other."""
_VOTERS_AGREE = 0.3
"""Votes for a class coincide in more of the rows than this, and measured scores don't."""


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
    if is_numeric and np.isin(X.scores[~np.isnan(X.scores)], seen).all():
        return seen
    raise ValueError(
        f"Only binary classification is supported with (samples, views) scores, and y has "
        f"{len(seen)} classes. Pass scores as (samples, views, classes). If these are votes, "
        "list every class in Views(..., classes=)."
    )


def name_columns_without_labels(X: Views) -> np.ndarray:
    if X.classes is not None:
        return np.asarray(X.classes)
    if X.scores is not None and X.scores.ndim == 2 and _may_be_votes(X.scores):
        raise ValueError(
            f"The views {examples(X.names)} give whole numbers that often agree. If these are "
            "votes for a class, list all the classes in Views(..., classes=). If they are scores "
            "for the second of two classes, name those two."
        )
    return np.arange(X.n_classes or 0)


def _may_be_votes(scores: np.ndarray) -> bool:
    known = scores[np.isfinite(scores)]
    is_ids = (known == np.rint(known)).all() and not np.isin(known, (0, 1)).all()
    return is_ids and np.mean(scores[:, 0] == scores[:, -1]) > _VOTERS_AGREE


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
