"""Work within each query. A query's rows stand together, and ``starts`` ends with the row count."""

from __future__ import annotations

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


@compiled
def ranks_within(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """(rows, views, columns) ranks from 1, highest first. Ties share their mean; NaN stays NaN.

    ``scores`` are ranked within each query. ``starts`` comes from :func:`query_starts`.
    """
    ranks = np.full(scores.shape, np.nan)
    for query, view, column in np.ndindex(len(starts) - 1, scores.shape[1], scores.shape[2]):
        values = scores[starts[query] : starts[query + 1], view, column]
        rows = np.flatnonzero(~np.isnan(values))
        rows, first = rows[np.argsort(-values[rows])], 0
        for end in range(1, len(rows) + 1):
            if end == len(rows) or values[rows[end]] != values[rows[first]]:
                for place in range(first, end):
                    ranks[starts[query] + rows[place], view, column] = (first + end + 1) / 2
                first = end
    return ranks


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
