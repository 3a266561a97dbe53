"""Rank within groups of rows that stand together, such as the documents of each query.

``starts`` holds each group's first row, and then the number of rows.
"""

from __future__ import annotations

import numpy as np


def query_starts(queries: np.ndarray) -> np.ndarray:
    """From each row's number in ``queries``: each query's first row, then the number of rows."""
    is_start = np.ones(len(queries) + 1, bool)
    is_start[1:-1] = queries[1:] != queries[:-1]
    return np.flatnonzero(is_start)


def row_groups(starts: np.ndarray) -> np.ndarray:
    """Each row's group, from 0. NumPy sorts such narrow numbers in linear time."""
    groups = np.arange(len(starts) - 1, dtype=np.min_scalar_type(len(starts)))
    return groups.repeat(starts[1:] - starts[:-1])


def dense_ranks(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Number the distinct (group, key) pairs from 0: by group, and then by falling key."""
    order = keys.argsort()[::-1]  # Several times as quick as lexsort.
    order = order[groups[order].argsort(kind="stable")]
    groups, keys = groups[order], keys[order]
    ranks = np.zeros(len(order), np.intp)
    ranks[order[1:]] = ((groups[1:] != groups[:-1]) | (keys[1:] != keys[:-1])).cumsum()
    return ranks


def ranks_within(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """(rows, views, columns) ranks from 1, highest first. Ties share their mean; NaN stays NaN.

    ``scores`` are ranked within each query. ``starts`` comes from :func:`query_starts`.
    """
    ranks, groups = np.full(scores.shape, np.nan), row_groups(starts)
    for view, column in np.ndindex(scores.shape[1:]):
        values = scores[:, view, column]
        rows = np.flatnonzero(~np.isnan(values))
        its_groups = groups[rows]
        ties = dense_ranks(its_groups, values[rows])
        n_tied = np.bincount(ties)
        mean_place = n_tied.cumsum() - (n_tied - 1) / 2
        ranks[:, view, column][rows] = mean_place[ties] - rows.searchsorted(starts)[its_groups]
    return ranks


def best_first(scores: np.ndarray, starts: np.ndarray, depth: int | None = None) -> np.ndarray:
    """The best ``depth`` rows of one group after another.

    Of tied rows the earlier comes first, and a row that scores minus infinity is in no list.
    """
    rows = np.flatnonzero(scores > -np.inf)
    groups, firsts = row_groups(starts)[rows], rows.searchsorted(starts)
    rows = np.sort(dense_ranks(groups, scores[rows]) * len(scores) + rows) % len(scores)
    return rows if depth is None else rows[np.arange(len(rows)) - firsts[groups] < depth]
