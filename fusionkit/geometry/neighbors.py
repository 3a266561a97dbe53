"""Nearest neighbours in bounded memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs
import numba
import numpy as np
from scipy import sparse

from fusionkit import sharing
from fusionkit.parallel import map_blocks

if TYPE_CHECKING:
    from fusionkit.geometry.points import Points

_DUPLICATE = 1e-9
_SHARED_CELLS = 36_000_000
_TILE_ROWS, _TILE_COLUMNS = 256, 2048


@attrs.frozen(eq=False, slots=False)
class Neighbors:
    """Each point's nearest, in order. Where there are too few, the distance is infinite."""

    indices: np.ndarray
    distances: np.ndarray
    n_reference: int

    def matrix(self, weights: np.ndarray) -> sparse.csr_array:
        """The (points, reference) matrix with ``weights`` at the neighbours' places."""
        n_points, k = self.indices.shape
        values = np.where(np.isfinite(self.distances), weights, 0.0).ravel()
        parts = (values, self.indices.flatten(), np.arange(n_points + 1) * k)
        matrix = sparse.csr_array(parts, shape=(n_points, self.n_reference))
        matrix.eliminate_zeros()
        return matrix


def find_neighbors(
    points: Points,
    k: int,
    reference: Points | None,
    groups: np.ndarray | None,
    skip_duplicates: bool,
) -> Neighbors:
    """See :meth:`Points.neighbors`."""
    if reference is None:
        reference, k = points, max(1, min(k, len(points) - 1))
        mine = theirs = np.arange(len(points)) if groups is None else groups.astype(np.intp)
    else:
        k = min(k, len(reference))
        mine, theirs = np.full(len(points), -1), np.zeros(len(reference), np.intp)
    indices, distances = np.zeros((len(points), k), np.intp), np.full((len(points), k), np.inf)
    everyone = np.arange(len(reference))[None]
    floor = _DUPLICATE if skip_duplicates else -np.inf

    def offer(rows: slice, tile: np.ndarray, candidates: np.ndarray) -> None:
        best = (indices[rows], distances[rows])
        _keep_nearest(np.ascontiguousarray(tile), candidates, mine[rows], theirs, floor, *best)

    def search_tiles(rows: slice) -> None:
        block = points[rows]
        with sharing.using(None):
            for columns, tile in tiles:
                offer(rows, block.distances(tile), everyone[:, columns].copy())

    cells = len(points) * len(reference)
    if cells <= _TILE_ROWS * _TILE_COLUMNS or (sharing.current.get() and cells <= _SHARED_CELLS):
        whole = points.distances(reference)
        map_blocks(lambda rows: offer(rows, whole[rows], everyone), len(points), 2 * _TILE_ROWS)
    else:
        spans = [slice(s, s + _TILE_COLUMNS) for s in range(0, len(reference), _TILE_COLUMNS)]
        tiles = [(columns, reference[columns]) for columns in spans]
        map_blocks(search_tiles, len(points), _TILE_ROWS)
    return Neighbors(indices, distances, len(reference))


@numba.njit(nogil=True, cache=True)
def _keep_nearest(
    tile: np.ndarray,
    candidates: np.ndarray,
    mine: np.ndarray,
    theirs: np.ndarray,
    floor: float,
    indices: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Merge a tile into each row's sorted best. ``candidates`` may have one row for all."""
    last = indices.shape[1] - 1
    for i in range(tile.shape[0]):
        # The margin makes ties stay ties, whichever way the batch's arithmetic rounded them.
        bar = distances[i, last] * (1 - 1e-10)
        for column in range(tile.shape[1]):
            d = tile[i, column]
            if d >= bar or d <= floor:
                continue
            j = candidates[i % candidates.shape[0], column]
            if mine[i] == theirs[j]:
                continue
            place = last
            while place > 0 and d < distances[i, place - 1] * (1 - 1e-10):
                indices[i, place] = indices[i, place - 1]
                distances[i, place] = distances[i, place - 1]
                place -= 1
            indices[i, place], distances[i, place] = j, d
            bar = distances[i, last] * (1 - 1e-10)
