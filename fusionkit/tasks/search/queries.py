"""Work within each query. A query's rows stand together, and ``starts`` ends with the row count.

NumPy sorts several times faster than numba. So it sorts the rows of all the queries at once, and a
compiled loop then deals that ``order`` out to the queries.
"""

from __future__ import annotations

import operator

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
    scores = scores.astype(np.result_type(scores, np.float32), copy=False)  # For the minus sign.
    keys = np.fmin(-scores, np.inf)  # A NaN would slow the sort.
    return _mean_ranks(scores, keys.argsort(axis=0), starts)


def best_first(scores: np.ndarray, starts: np.ndarray, depth: int | None = None) -> np.ndarray:
    """The best ``depth`` rows of one query after another.

    Of tied rows the earlier comes first, and a row that scores minus infinity is in no list.
    """
    depth = len(scores) if depth is None else min(depth, len(scores))
    return _best_first(scores, (-scores).argsort(), starts, operator.index(depth))


def number_pairs(keys: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Number the distinct (query, key) pairs from 0: by query, and then by falling key."""
    return _number_pairs(keys, keys.argsort()[::-1], starts)


@compiled
def _row_queries(starts: np.ndarray) -> np.ndarray:
    """Each row's query, counted from 0."""
    queries = np.empty(starts[-1], np.int32)
    for query in range(len(starts) - 1):
        queries[starts[query] : starts[query + 1]] = query
    return queries


@compiled
def _places(
    values: np.ndarray, order: np.ndarray, queries: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Where each row would stand if its query's rows were in ``order``.

    Tied rows share the first of their places. A NaN takes no place, and gets -1.
    """
    places, free = np.full(len(values), -1), starts.copy()
    last_row = np.full(len(starts), -1)
    for row in order:
        if not np.isnan(values[row]):
            query = queries[row]
            last = last_row[query]
            places[row] = places[last] if last >= 0 and values[last] == values[row] else free[query]
            last_row[query] = row
            free[query] += 1
    return places


@compiled
def _mean_ranks(scores: np.ndarray, order: np.ndarray, starts: np.ndarray) -> np.ndarray:
    ranks, queries = np.full(scores.shape, np.nan), _row_queries(starts)
    for view, column in np.ndindex(scores.shape[1], scores.shape[2]):
        places = _places(scores[:, view, column].copy(), order[:, view, column], queries, starts)
        n_tied = np.bincount(places + 1)
        for row, place in enumerate(places):
            if place >= 0:
                n_above = place - starts[queries[row]]
                ranks[row, view, column] = n_above + (n_tied[place + 1] + 1) / 2
    return ranks


@compiled
def _best_first(
    scores: np.ndarray, order: np.ndarray, starts: np.ndarray, depth: int
) -> np.ndarray:
    queries = _row_queries(starts)
    rows, n_taken = np.full(len(scores), -1), np.zeros(len(scores), np.intp)
    for row, first in enumerate(_places(scores, order, queries, starts)):
        if scores[row] > -np.inf:
            place = first + n_taken[first]
            n_taken[first] += 1
            if place - starts[queries[row]] < depth:
                rows[place] = row
    return rows[rows >= 0]


@compiled
def _number_pairs(keys: np.ndarray, order: np.ndarray, starts: np.ndarray) -> np.ndarray:
    places = _places(keys, order, _row_queries(starts), starts)
    is_taken = np.zeros(len(keys), np.intp)
    is_taken[places] = 1
    return is_taken.cumsum()[places] - 1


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
