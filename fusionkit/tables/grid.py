"""The cells of a text file or a worksheet, before any table is found in them."""

from __future__ import annotations

import attrs
import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.tables.cells import end_to_end

SAMPLE_ROWS = 100  # The rows that show a file's shape. Every row is then checked against it.


@attrs.frozen(eq=False)
class Grid:
    """A text file or a worksheet, with every cell as text."""

    source: str
    cells: pl.DataFrame
    widths: np.ndarray
    """How many cells each row was written with."""
    lines: np.ndarray
    """Where each row starts in the file, counting from 1."""
    may_use_commas: bool = False
    may_have_row_names: bool = False

    def __getitem__(self, rows: slice | np.ndarray) -> Grid:
        return attrs.evolve(
            self, cells=self.cells[rows], widths=self.widths[rows], lines=self.lines[rows]
        )

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, number: int) -> list[str]:
        return [(cell or "").strip() for cell in self.cells.row(number)]

    def below(self, number: int) -> list[pl.Series]:
        """A sample of each column under this row."""
        return self.cells[number + 1 : SAMPLE_ROWS].get_columns()

    def describe(self, number: int, reason: str) -> str:
        return f"line {self.lines[number]}, {reason}: {examples(filter(None, self.row(number)))}"


def filled_cells(cells: pl.DataFrame) -> np.ndarray:
    flat = end_to_end(cells.get_columns()).rechunk().str.contains(r"\S").fill_null(False)
    return flat.to_numpy().reshape(cells.shape[::-1]).T


def has_fractions(cells: pl.Series) -> bool:
    return bool(cells.head(SAMPLE_ROWS).str.contains(r"^\s*-?\d*[.,]\d+\s*$").any())
