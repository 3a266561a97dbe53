"""The cells of an inverted file, laid out so that one instruction measures many rows.

faiss's own scan takes a row at a time, which is slower for vectors this short.
"""

from __future__ import annotations

import attrs
import numpy as np

from fusionkit.runtime.compiling import compiled

DEPTH = 16  # Columns in a run: few enough for the compiler to unroll the loop over them.
_TILE_ROWS = 64  # Several vector registers wide, yet a cell's last tile wastes little.


@attrs.frozen(eq=False)
class Lists:
    """Each cell fills whole tiles of rows, stored column by column."""

    tiles: np.ndarray
    """(tiles, runs of columns, ``DEPTH`` columns, rows)."""
    members: np.ndarray
    """(tiles, rows): the row numbers, and -1 for padding."""
    starts: np.ndarray
    """Each cell's first tile, and then the number of tiles."""

    @classmethod
    def of(cls, vectors: np.ndarray, cells: np.ndarray, n_cells: int) -> Lists:
        order, sizes = np.argsort(cells, kind="stable"), np.bincount(cells, minlength=n_cells)
        starts = np.append(0, np.cumsum(-(-sizes // _TILE_ROWS)))
        padding_before = starts[:-1] * _TILE_ROWS - (np.cumsum(sizes) - sizes)
        members = np.full((starts[-1], _TILE_ROWS), -1)
        members.flat[np.arange(len(order)) + padding_before[cells[order]]] = order
        rows = vectors[members]
        rows[members < 0] = np.inf
        return cls(
            rows.swapaxes(1, 2).copy().reshape(len(rows), -1, DEPTH, _TILE_ROWS), members, starts
        )

    def nearest(self, queries: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
        """For each query, the nearest rows within its ``cells``, padded with -1."""
        found = np.full((len(queries), count), -1)
        runs = queries.reshape(len(queries), -1, DEPTH)
        _scan(runs, cells, self.tiles, self.members, self.starts, found)
        return found


@compiled(fastmath={"contract"})
def _scan(
    queries: np.ndarray,
    cells: np.ndarray,
    tiles: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    found: np.ndarray,
) -> None:
    least, squares = np.empty(found.shape[1], np.float32), np.empty(tiles.shape[3], np.float32)
    for i in range(len(queries)):
        for place in range(len(least)):
            least[place] = np.inf
        for cell in cells[i]:
            for tile in range(starts[cell], starts[cell + 1]):
                threshold, n_nearer = least[-1], 0
                for run in range(queries.shape[1]):
                    n_nearer = 0
                    for j in range(len(squares)):
                        total = squares[j] if run else np.float32(0)
                        for k in range(DEPTH):
                            gap = queries[i, run, k] - tiles[tile, run, k, j]
                            total += gap * gap
                        squares[j] = total
                        n_nearer += total < threshold
                    if not n_nearer:  # The leading components have already ruled the tile out.
                        break
                for j in range(len(squares) if n_nearer else 0):
                    place = len(least) - 1
                    if squares[j] < least[place]:
                        while place > 0 and squares[j] < least[place - 1]:
                            least[place], found[i, place] = least[place - 1], found[i, place - 1]
                            place -= 1
                        least[place], found[i, place] = squares[j], members[tile, j]
