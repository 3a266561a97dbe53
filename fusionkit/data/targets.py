"""Match the user's labels, weights, groups and folds to the rows and score columns."""

from __future__ import annotations

import numbers
import warnings
from typing import Any

import attrs
import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.model_selection import check_cv
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets

from fusionkit.data import arrays
from fusionkit.data.labels import Labels, Split
from fusionkit.data.views import Views
from fusionkit.errors import examples


@attrs.frozen(eq=False)
class Targets:
    """The outcome of :func:`read_targets`."""

    classes: np.ndarray
    columns: np.ndarray
    """For each of ``classes``, its column in the scores as they were given."""
    labels: Labels | None


def read_targets(
    X: Views, y: Any, sample_weight: Any = None, class_weight: Any = None, groups: Any = None
) -> Targets:
    """Name the score columns, and encode ``y`` against them."""
    if y is None:
        names = np.arange(_n_columns(X) or 0) if X.classes is None else np.asarray(X.classes)
        return Targets(np.sort(names), np.argsort(names), None)
    y, label_names = _read_y(X, y)
    if y.ndim == 2:
        classes, positive = _match_indicators(X, y, label_names)
        columns = np.arange(len(classes))
    else:
        names = _name_columns(X, y)
        columns = np.argsort(names)
        classes = names[columns]
        positive = np.searchsorted(classes, y)[:, None] == np.arange(len(classes))
    weight = _read_weights(X, y, sample_weight, class_weight)
    if y.ndim == 1 and positive[weight > 0].any(axis=0).sum() < 2:
        raise ValueError(
            f"y has only one class, {examples(y[weight > 0][:1])}; fusion needs two or more."
        )
    if groups is not None:
        groups = np.unique(per_row(X, groups, "groups").astype(str), return_inverse=True)[1]
        in_one_group = [np.ptp(groups[rows]) == 0 for rows in positive.T if rows.sum() > 1]
        if sum(in_one_group) > len(in_one_group) / 2:
            raise ValueError(
                "Most classes lie within a single group, so holding out a group removes its class. "
                "Each class needs rows from two or more groups."
            )
    labels = Labels(positive, weight, X.row_keys(), classes, groups, multilabel=y.ndim == 2)
    return Targets(classes, columns, labels)


def per_row(X: Views, values: Any, what: str) -> np.ndarray:
    """An array with one entry for each row of ``X``, matched by index where both have one."""
    if arrays.is_pandas(values) and X.index is not None:
        # An index of 0, 1, 2, ... may be no more than pandas' default.
        numbered = any(np.array_equal(i, np.arange(len(i))) for i in (X.index, values.index))
        if not numbered or values.index.isin(X.index).all():
            values = arrays.align(values, X.index, what)
    array = values.toarray() if sparse.issparse(values) else np.asarray(values)
    if array.ndim == 0 or len(array) != len(X):
        raise ValueError(
            f"{what} has shape {array.shape}, but X has {len(X)} rows: inconsistent numbers of "
            "samples. Scores go in as (samples, views, classes)."
        )
    return array


def read_splits(cv: Any, X: Views, labels: Labels) -> list[Split]:
    """Row numbers from a number of folds, a splitter, or (train, test) pairs."""
    if isinstance(cv, numbers.Integral):
        return labels.folds(check_cv(cv).get_n_splits())
    rows, pairs = np.arange(len(X)), check_cv(cv).split(X, np.asarray(labels), labels.groups)
    return [(rows[train], rows[test]) for train, test in pairs]


def with_folds(labels: Labels, cv: Any, X: Views) -> Labels:
    """Make the folds of ``cv`` the groups, so that every component holds out the same rows."""
    splits = read_splits(cv, X, labels)
    fold = np.full(len(labels), -1)
    for number, (_, test) in enumerate(splits):
        fold[test] = number
    complete = all(len(train) + len(test) == len(labels) for train, test in splits)
    if not complete or (fold < 0).any() or sum(len(test) for _, test in splits) != len(labels):
        raise ValueError("cv must test each row exactly once, and train on all the others.")
    if labels.groups is not None:
        check_groups_whole(splits, labels.groups)
    return attrs.evolve(labels, groups=fold, n_folds=len(splits))


def check_groups_whole(splits: Any, groups: np.ndarray) -> None:
    if any(np.isin(groups[test], groups[train]).any() for train, test in splits):
        raise ValueError(
            "cv puts rows of one group on both sides of a split. "
            "Use a number of folds, or a splitter such as GroupKFold."
        )


def warn_if_columns_seem_misplaced(scores: np.ndarray, labels: Labels) -> None:
    """Unnamed columns follow the sorted labels, which is easy to get wrong and hard to notice."""
    rows, y = labels.sample(5_000)
    if y.multilabel or len(y) < 10 * y.n_classes:
        return
    counts = np.zeros((y.n_classes, y.n_classes))
    np.add.at(counts, (y.codes, np.nansum(scores[rows], axis=1).argmax(axis=1)), 1 / len(y))
    as_given, at_best = counts.trace(), counts[linear_sum_assignment(counts, maximize=True)].sum()
    if at_best > max(0.7, as_given + 0.3):
        warnings.warn(
            f"The score columns are taken for {examples(y.classes)}, and then match {as_given:.0%} "
            f"of the labels; in another order, {at_best:.0%}. Name them with classes=.",
            stacklevel=2,
        )


def _n_columns(X: Views) -> int | None:
    return None if X.scores is None else X.scores.shape[2] if X.scores.ndim == 3 else 2


def _read_y(X: Views, y: Any) -> tuple[np.ndarray, list[Any] | None]:
    array = per_row(X, y, "y")
    if array.ndim == 2 and array.shape[1] > 1:
        if not np.isin(array, (0, 1)).all():
            raise ValueError("A multi-label y must be an indicator matrix of 0 and 1.")
        return array.astype(np.int8), arrays.column_names(y)
    array = column_or_1d(array, warn=True)
    if array.dtype == object:
        if len(kinds := {type(label) for label in array}) > 1:
            found = ", ".join(sorted(kind.__name__ for kind in kinds))
            raise ValueError(f"y has missing labels or mixed types ({found}).")
    elif array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError("y contains NaN or infinity. Pass rows without labels as unlabeled=.")
    if array.dtype.kind not in "biuU":
        check_classification_targets(array)
    return array, None


def _match_indicators(X: Views, y: np.ndarray, names: Any) -> tuple[np.ndarray, np.ndarray]:
    if X.scores is not None and X.scores.shape[2:] != y.shape[1:]:
        raise ValueError(
            f"y has {y.shape[1]} labels, so scores must be (samples, views, {y.shape[1]}); "
            f"got {X.scores.shape}."
        )
    if names and X.classes is not None:
        y = y[:, arrays.positions(names, X.classes, "The columns of y and the classes")]
    known = X.classes if X.classes is not None else names
    return np.asarray(range(y.shape[1]) if known is None else known), y.astype(bool)


def _name_columns(X: Views, y: np.ndarray) -> np.ndarray:
    """The label that each score column stands for."""
    seen, n_columns = np.unique(y), _n_columns(X)
    if X.classes is not None and set(seen.tolist()) <= set(X.classes):
        return np.asarray(X.classes, object if y.dtype == object else None)
    if n_columns is None or len(seen) == 1 or (X.classes is None and len(seen) == n_columns):
        return seen
    if y.dtype.kind in "iuf" and seen[0] >= 0 and seen[-1] < n_columns:
        by_column = np.arange(n_columns, dtype=y.dtype)
        if X.classes is None:
            return by_column
        # cross_val_predict numbers the labels in sorted order, and a user in column order.
        by_sorting = np.argsort(np.argsort(X.classes)).astype(y.dtype)
        if X.scores.ndim == 2:
            return by_sorting
        best = np.nan_to_num(X.scores, nan=-np.inf).argmax(axis=2)
        return max(by_sorting, by_column, key=lambda names: (names[best] == y[:, None]).sum())
    if X.classes is not None:
        strangers = [label for label in seen.tolist() if label not in X.classes]
        raise ValueError(f"y holds {examples(strangers)}, not among classes={list(X.classes)}.")
    if X.scores.ndim == 2:
        raise ValueError(
            f"Only binary classification is supported with (samples, views) scores, and y has "
            f"{len(seen)} classes. Pass scores as (samples, views, classes)."
        )
    raise ValueError(
        f"The scores have {n_columns} class columns, but y has {len(seen)} labels "
        f"({examples(seen)}). Name the columns with Views(..., classes=)."
    )


def _read_weights(X: Views, y: np.ndarray, sample_weight: Any, class_weight: Any) -> np.ndarray:
    weight = np.ones(len(y))
    if sample_weight is not None:
        given = per_row(X, sample_weight, "sample_weight")
        given = check_array(given, ensure_2d=False, input_name="sample_weight")
        if given.ndim != 1 or given.min() < 0 or not given.any():
            raise ValueError("sample_weight must be one number a row, none negative, not all zero.")
        weight *= given
    if class_weight is not None:
        weight *= compute_sample_weight(class_weight, y)
    # Weights count rows. Fractions of a total would make the data look smaller than it is.
    return weight / min(1.0, weight[weight > 0].mean())
