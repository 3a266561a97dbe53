"""The user's ``cv`` as row numbers."""

from __future__ import annotations

import numbers
from typing import Any

import attrs
import numpy as np
from sklearn.model_selection import check_cv

from fusionkit.data.copies import without_recurring
from fusionkit.data.labels import Labels, Split
from fusionkit.data.views import Views


def read_splits(cv: Any, X: Views, labels: Labels) -> list[Split]:
    """Row numbers from a number of folds, a splitter, or (train, test) pairs.

    A splitter knows nothing of copies, so those of a test row are taken out of its training rows.
    In time order the earlier row is the original, so there the later one is not tested.
    """
    splits, copies = _checked_splits(cv, X, labels), labels.copies
    if copies is None or not splits:
        return splits
    if labels.time is None:
        return [(train[~np.isin(copies[train], copies[test])], test) for train, test in splits]
    seen = np.where(labels.weight > 0, copies, -1)
    splits = [(train, test[~np.isin(copies[test], seen[train])]) for train, test in splits]
    if not any(len(test) for _, test in splits):
        raise ValueError("Every row that cv tests is a copy of a row that it trains on.")
    return [(train, test) for train, test in splits if len(test)]


def with_weight(splits: list[Split], labels: Labels) -> list[Split]:
    """The splits with weight on both sides, each testing only its rows that have some."""
    counts = labels.weight > 0
    tested = [(train, test[counts[test]]) for train, test in splits]
    return [(train, test) for train, test in tested if len(test) and counts[train].any()]


def with_time_of(cv: Any, X: Views, labels: Labels) -> Labels:
    """A forward-chaining splitter says that the rows are in time order."""
    if cv is None or isinstance(cv, numbers.Integral) or labels.time is not None:
        return labels
    is_forward = _are_forward(_checked_splits(cv, X, labels))
    return in_time_order(labels.at_times(np.arange(len(labels)))) if is_forward else labels


def in_time_order(labels: Labels) -> Labels:
    """Labels that have times, under which a row that keeps coming back is no copy."""
    copies = None if labels.copies is None else without_recurring(labels.copies, labels.codes)
    return attrs.evolve(labels, copies=copies)


def _checked_splits(cv: Any, X: Views, labels: Labels) -> list[Split]:
    if isinstance(cv, numbers.Integral):
        if labels.time is not None and not labels.units.any():
            raise ValueError(
                "Rows with times are tested on models of earlier rows, but these form one period: "
                "nearly all have the same time, or their groups overlap in time. One period can't "
                "show what will hold in the next. Give more windows."
            )
        return labels.splits(check_cv(cv).get_n_splits())
    rows, pairs = np.arange(len(X)), check_cv(cv).split(X, np.asarray(labels), labels.groups)
    splits = [(rows[train], rows[test]) for train, test in pairs]
    if not splits or any(np.isin(test, train).any() for train, test in splits):
        raise ValueError("cv must give at least one split, and never test a row that it trains on.")
    groups, time = labels.groups, labels.time
    if time is not None and any(time[a].max() > time[b].min() for a, b in splits):
        raise ValueError("The rows have times, and cv trains on rows later than those it tests.")
    if groups is not None and any(np.isin(groups[a], groups[b]).any() for a, b in splits):
        raise ValueError(
            "cv puts rows of one group on both sides of a split. "
            "Use a number of folds, or a splitter such as GroupKFold."
        )
    return labels.without_unknown(splits)


def _are_forward(splits: list[Split]) -> bool:
    return len(splits) > 1 and all(train.max() < test.min() for train, test in splits)


def with_folds(labels: Labels, cv: Any, X: Views) -> Labels:
    """Make the folds of ``cv`` the groups, so that every component holds out the same rows."""
    splits = _checked_splits(cv, X, labels)
    fold = np.full(len(labels), -1)
    for number, (_, test) in enumerate(splits):
        fold[test] = number
    complete = all(len(train) + len(test) == len(labels) for train, test in splits)
    if not complete or (fold < 0).any() or sum(len(test) for _, test in splits) != len(labels):
        raise ValueError("cv must test each row exactly once, and train on all the others.")
    fold = fold[np.unique(labels.units, return_index=True)[1]][labels.units]  # Copies go along.
    return attrs.evolve(labels, groups=fold, n_folds=len(splits))
