"""Compiled loops that keep each point's nearest candidates."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusionkit.runtime.compiling import compiled

MOST_SCANNED_COLUMNS = 64  # For wider rows, a matrix product is quicker than differences.

_TIE_MARGIN = 1e-10  # Ties stay ties, whichever way the batch's arithmetic rounded them.
_RUN = 16  # Candidates that are tested at once. Most runs hold none that is near enough.
_TILE, _DEPTH = 256, 8  # Rows and columns that the scan takes at once, within a core's cache.


@compiled
def keep_nearest(
    tile: np.ndarray,
    candidates: np.ndarray,
    mine: np.ndarray,
    theirs: np.ndarray,
    floor: float,
    indices: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Merge a tile of distances into each point's sorted best, ``indices`` and ``distances``.

    ``candidates`` numbers the tile's entries, and may have one row for all. A point passes over
    the candidates whose tag in ``theirs`` is its own in ``mine``, unless that is empty, and any
    within ``floor``.
    """
    last, width = indices.shape[1] - 1, tile.shape[1]
    for i in range(len(tile)):
        threshold, row = distances[i, last] * (1 - _TIE_MARGIN), tile[i]
        for start in range(0, width, _RUN):
            if start + _RUN <= width and not _any_below(row, start, threshold):
                continue
            for column in range(start, min(start + _RUN, width)):
                d = row[np.uint64(column)]
                if d >= threshold or d <= floor:
                    continue
                j = candidates[min(i, len(candidates) - 1), column]
                if len(mine) and mine[i] == theirs[j]:
                    continue
                place = last
                while place > 0 and d < distances[i, place - 1] * (1 - _TIE_MARGIN):
                    indices[i, place] = indices[i, place - 1]
                    distances[i, place] = distances[i, place - 1]
                    place -= 1
                indices[i, place], distances[i, place] = j, d
                threshold = distances[i, last] * (1 - _TIE_MARGIN)


@compiled(inline="always")
def _any_below(row: np.ndarray, start: int, threshold: float) -> Any:
    found = False
    for offset in range(_RUN):
        found |= row[np.uint64(start + offset)] < threshold  # Unsigned, so that it vectorises.
    return found


def to_tiles(rows: np.ndarray) -> np.ndarray:
    """Dense rows as :func:`scan` reads them: in transposed tiles, padded with rows at infinity."""
    n_tiles, width = -(-len(rows) // _TILE), -(-rows.shape[1] // _DEPTH) * _DEPTH
    padded = np.zeros((n_tiles * _TILE, width))
    padded[: len(rows), : rows.shape[1]], padded[len(rows) :] = rows, np.inf
    tiles = padded.reshape(n_tiles, _TILE, width).swapaxes(1, 2)
    return np.ascontiguousarray(tiles).reshape(n_tiles, -1, _DEPTH * _TILE)


@compiled(fastmath={"contract"})
def scan(
    points: np.ndarray,
    tiles: np.ndarray,
    mine: np.ndarray,
    theirs: np.ndarray,
    floor: float,
    indices: np.ndarray,
    squares: np.ndarray,
) -> None:
    """:func:`keep_nearest` by squared Euclidean distance, which is never stored.

    Points go in pairs, so that each number that is loaded serves twice.
    """
    sums, numbers = np.empty((2, _TILE)), np.empty((1, _TILE), np.intp)
    one, other, width = np.empty(_DEPTH), np.empty(_DEPTH), points.shape[1]
    for number in range(len(tiles)):
        for j in range(_TILE):
            numbers[0, j] = number * _TILE + j
        for i in range(0, len(points), 2):
            end = min(i + 2, len(points))
            for first in range(0, width, _DEPTH):
                block = tiles[number, first // _DEPTH]
                for k in range(_DEPTH):
                    one[k] = points[i, first + k] if first + k < width else 0
                    other[k] = points[end - 1, first + k] if first + k < width else 0
                for j in range(_TILE):
                    of_one, of_other = (sums[0, j], sums[1, j]) if first else (0.0, 0.0)
                    for k in range(_DEPTH):
                        a, b = one[k] - block[k * _TILE + j], other[k] - block[k * _TILE + j]
                        of_one, of_other = of_one + a * a, of_other + b * b
                    sums[0, j], sums[1, j] = of_one, of_other
            best = indices[i:end], squares[i:end]
            keep_nearest(sums[: end - i], numbers, mine[i:end], theirs, floor, *best)
