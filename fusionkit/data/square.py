"""A precomputed distance or kernel matrix that survives being split into folds."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np

from fusionkit.data.sampling import row_keys
from fusionkit.runtime.state import Record


@attrs.frozen(eq=False, slots=False)
class Square(Record):
    """Some rows of a square matrix. Slicing keeps every column, for use against any other rows.

    ``numpy.asarray(square)`` is the block among the rows themselves.
    """

    saved_as = "square"

    matrix: Annotated[np.ndarray, "all rows", "all rows"]
    rows: np.ndarray
    names: Annotated[np.ndarray, "all rows"]
    """What identifies each row of the whole matrix: a DataFrame's index, or else its number."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.rows)

    def __getitem__(self, rows: Any) -> Square:
        return Square(self.matrix, self.rows[rows], self.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.matrix[np.ix_(self.rows, self.rows)], dtype)

    def fingerprints(self) -> np.ndarray:
        """(rows, 2) fractions that are equal where the rows of the whole matrix are."""
        halves = row_keys(self.matrix)[self.rows].view(np.uint32).reshape(-1, 2)
        return halves[:, ::-1] / 2**32

    def find(self, names: np.ndarray) -> np.ndarray | None:
        """Where ``names`` stand in the whole matrix, or None if any of them is not there."""
        if names.dtype.kind != self.names.dtype.kind:
            return None
        order = np.argsort(self.names)
        found = order[np.searchsorted(self.names, names, sorter=order) % len(order)]
        return found if np.array_equal(self.names[found], names) else None
