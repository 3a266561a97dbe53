"""Some samples' places in one view: from features and a distance, or from a precomputed matrix."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np
from scipy import sparse

from fusionkit.data import arrays
from fusionkit.data.sampling import sample_rows, spread
from fusionkit.data.square import Square
from fusionkit.interfaces.distance import Distance

_SCALE_ROWS = 400
"""The mean distance is exact up to this many rows, and estimated from as many above."""


@attrs.frozen(eq=False, slots=False)
class FeatureSpace:
    """Prepared feature rows. ``absent`` marks those that lack the view, if any do."""

    name: str
    distance: Distance
    fill: np.ndarray
    scale: float = 1.0
    rows: Any = None
    absent: np.ndarray | None = None

    @classmethod
    def fit(cls, name: str, data: Any, distance: Distance) -> FeatureSpace:
        data = _matrix(name, data)
        fill = np.asarray(data.mean(axis=0, dtype=float))
        known = data
        if np.isnan(fill).any():
            fill = np.nansum(data, axis=0, dtype=float) / np.maximum(1, (data == data).sum(axis=0))
            known, absent = _filled(data, fill)
            known = known if absent is None or absent.all() else known[~absent]
        space = cls(name, distance.fit(known), fill).locate(data)
        sample = distance.prepare(known[sample_rows(known, _SCALE_ROWS)])
        return attrs.evolve(space, scale=_mean_off_diagonal(distance.between(sample, sample)))

    def locate(self, data: Any) -> FeatureSpace:
        data, absent = _filled(_matrix(self.name, data), self.fill)
        try:
            rows = self.distance.prepare(data)
        except ValueError as error:
            raise ValueError(f"View {self.name!r}: {error}") from None
        return FeatureSpace(self.name, self.distance, self.fill, self.scale, rows, absent)

    def __len__(self) -> int:
        return self.rows.shape[0]

    def __getitem__(self, rows: Any) -> FeatureSpace:
        absent = None if self.absent is None else self.absent[rows]
        return FeatureSpace(
            self.name, self.distance, self.fill, self.scale, self.rows[rows], absent
        )

    def kept(self) -> FeatureSpace:
        return self

    def between(self, other: FeatureSpace) -> np.ndarray:
        return self.distance.between(self.rows, other.rows)

    def among(self, other: FeatureSpace, candidates: np.ndarray) -> np.ndarray:
        rows = self.rows.toarray() if sparse.issparse(self.rows) else self.rows
        return self.distance.among(rows, other.rows, candidates)


def _matrix(name: str, data: Any) -> Any:
    return data if sparse.issparse(data) else arrays.numbers(data, f"The features of view {name!r}")


def _filled(data: Any, fill: np.ndarray) -> tuple[Any, np.ndarray | None]:
    """The data with each gap set to its column's mean, and the rows that were all gaps."""
    if sparse.issparse(data) or not np.isnan(data.min(initial=0)):
        return data, None
    gaps = np.isnan(data)
    absent = gaps.all(axis=1)
    return np.where(gaps, fill.astype(data.dtype), data), absent if absent.any() else None


@attrs.frozen(eq=False, slots=False)
class TableSpace:
    """Named rows of a precomputed matrix. Kernel values k become ``√(kii + kjj - 2kij)``."""

    name: str
    names: np.ndarray
    diagonal: np.ndarray
    is_kernel: bool
    square: Square | None
    witnesses: np.ndarray
    testimony: np.ndarray
    """The block among a few fitted rows, the witnesses, by which the matrix is known again."""
    scale: float = 1.0
    height: float = 1.0

    @classmethod
    def fit(cls, name: str, square: Square, is_kernel: bool) -> TableSpace:
        diagonal = square.matrix[square.rows, square.rows].astype(float)
        names, order = square.names[square.rows], np.argsort(square.rows)
        known = order[~np.isnan(diagonal[order])]
        few = spread(known, 8)
        space = cls(name, names, diagonal, is_kernel, square, names[few], np.asarray(square[few]))
        sample = space[spread(known, _SCALE_ROWS)]
        height = diagonal[known].mean() if np.any(diagonal[known] > 0) else 1.0
        return attrs.evolve(space, scale=_mean_off_diagonal(sample.between(sample)), height=height)

    def locate(self, square: Square) -> TableSpace:
        found = self._columns(square, self.witnesses)
        if not np.allclose(square.matrix[np.ix_(found, found)], self.testimony, equal_nan=True):
            raise ValueError(self._wrong_matrix)
        diagonal = square.matrix[square.rows, square.rows].astype(float)
        return attrs.evolve(self, names=square.names[square.rows], diagonal=diagonal, square=square)

    @property
    def absent(self) -> np.ndarray | None:
        return np.isnan(self.diagonal) if np.isnan(self.diagonal).any() else None

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: Any) -> TableSpace:
        square = None if self.square is None else self.square[rows]
        names, diagonal = self.names[rows], self.diagonal[rows]
        return attrs.evolve(self, names=names, diagonal=diagonal, square=square)

    def kept(self) -> TableSpace:
        return attrs.evolve(self, square=None)

    def entries(self, other: TableSpace) -> np.ndarray:
        assert self.square is not None, "Kept points serve only as the reference."
        columns = self._columns(self.square, other.names)
        block = self.square.matrix[np.ix_(self.square.rows, columns)].astype(float, copy=False)
        if (gaps := np.isnan(block)).any():
            block[gaps] = 0
            if gaps[np.ix_(self.diagonal == self.diagonal, other.diagonal == other.diagonal)].any():
                raise ValueError(
                    f"The matrix of view {self.name!r} holds scattered NaN. "
                    "A sample that lacks the view needs NaN in its whole row and column."
                )
        return block

    def between(self, other: TableSpace) -> np.ndarray:
        block = self.entries(other)
        if not self.is_kernel:
            return block
        return np.sqrt(np.fmax(self.diagonal[:, None] + other.diagonal - 2 * block, 0))

    def _columns(self, square: Square, names: np.ndarray) -> np.ndarray:
        if (found := square.find(names)) is None:
            raise ValueError(self._wrong_matrix)
        return found

    @property
    def _wrong_matrix(self) -> str:
        return (
            f"The matrix of view {self.name!r} does not hold the training rows where they stood. "
            "Give one square matrix over training and new rows, and take X[new] from it."
        )


def _mean_off_diagonal(distances: np.ndarray) -> float:
    total = float(distances.sum(dtype=float) - distances.trace(dtype=float))
    return total / (distances.size - len(distances)) if total > 0 else 1.0
