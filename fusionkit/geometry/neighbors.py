"""Nearest neighbours in bounded memory."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np
from scipy import sparse

from fusionkit.data.state import Record
from fusionkit.geometry.index import Finder, Index, Recall, index_of
from fusionkit.geometry.protocols import PointSet
from fusionkit.runtime.compiling import compiled
from fusionkit.runtime.sharing import sharing
from fusionkit.runtime.threads import map_blocks

_DUPLICATE = 1e-9  # Distances have mean 1, so less than this is rounding.
_TIE_MARGIN = 1e-10  # Ties stay ties, whichever way the batch's arithmetic rounded them.
_RECALL_MARGIN = 1e-5  # The index and the exact search may round in single precision.
_WHOLE_CELLS = 3_000_000  # Up to 24 MB, one matrix is quicker than tiles, and can be shared.
_TILE_ROWS, _TILE_COLUMNS = 128, 1024  # 1 MB of distances, which stay in a core's cache.
_SELECTION_ROWS = 512  # Selecting from known distances is cheap, so a thread takes more rows.
_QUERY_ROWS = 1024  # Enough to hide the cost of a call to the index.
_INT32_ENTRIES = 2**30  # The matrix can still be added to its transpose with 32-bit indices.


@attrs.frozen(eq=False, slots=False)
class Neighbors(Record):
    """Each point's nearest, in order. Where there are too few, the distance is infinite.

    ``indices`` numbers them among the ``n_reference`` rows that were searched, and ``distances``
    says how far they are. Both are (points, neighbours).
    """

    saved_as = "neighbors"

    indices: Annotated[np.ndarray, "points", "neighbors"]
    distances: Annotated[np.ndarray, "points", "neighbors"]
    n_reference: int

    def validate(self) -> None:
        # SciPy's sparse products trust the indices that they are given.
        indices = self.indices
        if indices.dtype.kind not in "iu" or np.any((indices < 0) | (indices >= self.n_reference)):
            raise ValueError(f"Neighbours must be row numbers below {self.n_reference}.")

    def matrix(self, weights: np.ndarray) -> sparse.csr_array:
        """The (points, reference) matrix with ``weights`` at the neighbours' places."""
        n_points, k = self.indices.shape
        values = np.where(np.isfinite(self.distances), weights, 0.0).ravel()
        index_type = np.int32 if values.size < _INT32_ENTRIES else np.int64
        ends = np.arange(n_points + 1, dtype=index_type) * k
        parts = (values, self.indices.ravel().astype(index_type), ends)
        matrix = sparse.csr_array(parts, shape=(n_points, self.n_reference))
        if not values.all():
            matrix.eliminate_zeros()
        return matrix


def find_neighbors(
    points: PointSet,
    k: int,
    reference: PointSet | None,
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
    search = _Search(points, reference, k, mine, theirs, _DUPLICATE if skip_duplicates else -np.inf)
    has_groups = groups is not None and groups.max() + 1 < len(groups)
    index = None if has_groups else index_of(reference)
    if index is None:
        return search.exactly()
    # Only a graph among the fitted rows, which is saved, may come from rounded vectors. New rows
    # must find the same neighbours after every loading.
    for quantized in (True, False) if points is reference else (False,):
        if finder := index.finder(k, skip_duplicates, quantized, search.trial):
            return search.completed(search.through(index, finder))
    return search.exactly()


@attrs.frozen(eq=False)
class _Search:
    """A point passes over reference rows whose tag is its own, and any within ``floor``."""

    points: PointSet
    reference: PointSet
    k: int
    tags: np.ndarray
    reference_tags: np.ndarray
    floor: float

    def exactly(self) -> Neighbors:
        found, all_rows = self._blank(), np.arange(len(self.reference))[None]
        cells = len(self.points) * len(self.reference)
        if cells <= _WHOLE_CELLS or self.points.is_measured(self.reference):
            whole = self.points.distances(self.reference)
            map_blocks(
                lambda r: self._merge(found, r, whole[r], all_rows), len(whole), _SELECTION_ROWS
            )
            return found
        spans = [slice(s, s + _TILE_COLUMNS) for s in range(0, len(self.reference), _TILE_COLUMNS)]
        tiles = [(self.reference[span], all_rows[:, span].copy()) for span in spans]

        def search_tiles(rows: slice) -> None:
            block = self.points[rows]
            with sharing(None):
                for tile, columns in tiles:
                    self._merge(found, rows, block.distances(tile), columns)

        map_blocks(search_tiles, len(self.points), min(_TILE_ROWS, len(self.points) // 2 + 1))
        return found

    def through(self, index: Index, finder: Finder) -> Neighbors:
        """Rank the index's candidates by their true distances."""
        found = self._blank()
        # Rows of one cell visit the same part of the index, which then stays in the cache.
        order = index.order if self.points is self.reference else np.arange(len(self.points))

        def search_block(span: slice) -> None:
            block = self.points[rows := order[span]]
            candidates = finder(block)
            distances = block.among(self.reference, np.maximum(candidates, 0))
            self._merge(found, rows, np.where(candidates < 0, np.inf, distances), candidates)

        map_blocks(search_block, len(order), _QUERY_ROWS)
        return found

    def completed(self, found: Neighbors) -> Neighbors:
        """With an exact search for the points whose cells were empty."""
        if len(rows := np.flatnonzero(np.isinf(found.distances[:, 0]))):
            again = attrs.evolve(self, points=self.points[rows], tags=self.tags[rows]).exactly()
            found.indices[rows], found.distances[rows] = again.indices, again.distances
        return found

    def trial(self, index: Index) -> Recall:
        """A function that measures a finder's recall, on a sample of the reference."""
        rows, all_rows = index.sample, np.arange(len(self.reference))
        search = _Search(self.reference[rows], self.reference, self.k, rows, all_rows, self.floor)
        with sharing(None):
            radius = search.exactly().distances[:, -1:] * (1 + _RECALL_MARGIN)
        return lambda finder: float(np.mean(search.through(index, finder).distances <= radius))

    def _blank(self) -> Neighbors:
        shape = len(self.points), self.k
        return Neighbors(np.zeros(shape, np.intp), np.full(shape, np.inf), len(self.reference))

    def _merge(self, found: Neighbors, rows: Any, tile: np.ndarray, candidates: np.ndarray) -> None:
        best = found.indices[rows], found.distances[rows]
        tags = self.tags[rows], self.reference_tags
        _keep_nearest(np.ascontiguousarray(tile), candidates, *tags, self.floor, *best)
        found.indices[rows], found.distances[rows] = best


@compiled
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
        threshold = distances[i, last] * (1 - _TIE_MARGIN)
        for column in range(tile.shape[1]):
            d = tile[i, column]
            if d >= threshold or d <= floor:
                continue
            j = candidates[i % candidates.shape[0], column]
            if mine[i] == theirs[j]:
                continue
            place = last
            while place > 0 and d < distances[i, place - 1] * (1 - _TIE_MARGIN):
                indices[i, place] = indices[i, place - 1]
                distances[i, place] = distances[i, place - 1]
                place -= 1
            indices[i, place], distances[i, place] = j, d
            threshold = distances[i, last] * (1 - _TIE_MARGIN)
