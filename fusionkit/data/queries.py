"""Work within each query. A query's rows stand together, and ``starts`` ends with the row count."""

from __future__ import annotations

import itertools

import numpy as np

from fusionkit.runtime.compiling import compiled

_SHORT_LIST = 32
"""Up to this depth, keeping the best so far in order beats sorting all the rows."""


@compiled
def query_starts(queries: np.ndarray) -> np.ndarray:
    """From each row's number in ``queries``: each query's first row, then the number of rows."""
    changes = [row for row in range(len(queries)) if row == 0 or queries[row] != queries[row - 1]]
    changes.append(len(queries))
    return np.array(changes)


def ranks_within(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """(rows, views, columns) ranks from 1, highest first. Ties share their mean; NaN stays NaN.

    ``scores`` are ranked within each query. ``starts`` comes from :func:`query_starts`.
    """
    # NumPy sorts several times faster than numba, but only where there is no NaN.
    keys, order = np.fmin(-scores, np.inf), np.empty(scores.shape, np.intp)
    for start, end in itertools.pairwise(starts.tolist()):
        order[start:end] = keys[start:end].argsort(axis=0)
    return _mean_ranks(scores, order, starts)


@compiled
def _mean_ranks(scores: np.ndarray, order: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """``order`` lists each query's rows best first, counting from the query's start."""
    ranks = np.full(scores.shape, np.nan)
    for query, view, column in np.ndindex(len(starts) - 1, scores.shape[1], scores.shape[2]):
        span = slice(starts[query], starts[query + 1])
        values, its_ranks = scores[span, view, column], ranks[span, view, column]
        rows, first = [row for row in order[span, view, column] if not np.isnan(values[row])], 0
        for end in range(1, len(rows) + 1):
            if end == len(rows) or values[rows[end]] != values[rows[first]]:
                for place in range(first, end):
                    its_ranks[rows[place]] = (first + end + 1) / 2
                first = end
    return ranks


@compiled
def is_retrieved(scores: np.ndarray) -> np.ndarray:
    """Which rows have a score in any view."""
    found = np.zeros(len(scores), np.bool_)
    for row in range(len(scores)):
        for view in range(scores.shape[1]):
            found[row] |= not np.isnan(scores[row, view, 0])
    return found


@compiled
def floor_gaps(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A copy with 0 for each NaN; or the view's lowest score in that query, if that is less."""
    filled = scores.copy()
    for query, view in np.ndindex(len(starts) - 1, scores.shape[1]):
        values, floor = filled[starts[query] : starts[query + 1], view, 0], 0.0
        for value in values:
            floor = value if value < floor else floor
        for row, value in enumerate(values):
            values[row] = floor if np.isnan(value) else value
    return filled


@compiled
def top_grades(scores: np.ndarray, grades: np.ndarray, starts: np.ndarray, k: int) -> np.ndarray:
    """(queries, k): the grades of the best rows, padded with zeros.

    Of tied rows the earlier comes first, and a row that scores minus infinity is in no list.
    """
    top, best = np.zeros((len(starts) - 1, k)), np.empty(k)
    for query in range(len(top)):
        best[:] = -np.inf
        rows = np.arange(starts[query], starts[query + 1])
        if k > _SHORT_LIST:
            rows = rows[np.argsort(-scores[rows], kind="mergesort")][:k]
        for seen, row in enumerate(rows):
            place = min(seen, k - 1)
            if scores[row] > best[place]:
                while place and scores[row] > best[place - 1]:
                    best[place], top[query, place] = best[place - 1], top[query, place - 1]
                    place -= 1
                best[place], top[query, place] = scores[row], grades[row]
    return top
