"""Tell the titles above a table from its first row."""

from __future__ import annotations

import collections
import re

import numpy as np
import polars as pl

from fusionkit.tables.cells import mostly_numbers
from fusionkit.tables.grid import SAMPLE_ROWS, Grid, filled_cells, has_fractions
from fusionkit.tables.header import is_header

_LABELS = re.compile(r"labels?|target|class|y", re.IGNORECASE)


def count_titles(grid: Grid, is_filled: np.ndarray) -> int:
    """Titles are the leading rows that don't span the table."""
    width = _usual_width(grid)
    is_used = np.asarray(is_filled[len(is_filled) // 2 :, :width].any(axis=0))
    is_used[is_used.argmax()] = False  # An index may go unnamed.
    for row, filled in enumerate(is_filled[:-1]):
        if filled[:width][is_used].all() and not filled[width:].any():
            return row
        rest = grid[row:]
        if is_header(rest.row(1)[:width], rest.below(1)[:width]):
            continue
        # No header follows, so a row that could belong to the table is kept, and checked.
        cells, has_several = rest.row(0), filled.sum() > 1
        heads_row_names = lacks_row_heading(rest) and (has_several or cells[0].isidentifier())
        is_ragged = has_several and (has_fractions(pl.Series(cells)) or not grid.may_have_row_names)
        if grid.widths[row] == width or heads_row_names or is_ragged:
            return row
    return 0


def count_lone_titles(grid: Grid) -> int:
    """In one column, titles are phrases or set-off lines above a row that is plainly its header."""
    count = 0
    for row in range(1, min(len(grid), SAMPLE_ROWS) - 1):
        above, name, below = grid.row(row - 1)[0], grid.row(row)[0], grid.below(row)[:1]
        is_set_off = grid.lines[row] > grid.lines[row - 1] + 1
        if not re.search(r"[^\W\d]{2}", above) or not (" " in above or is_set_off):
            break
        is_name = _LABELS.fullmatch(name) or (name[:1].isalpha() and mostly_numbers(below)[0])
        if is_name and is_header([name], below):
            count = row
    return count


def lacks_row_heading(grid: Grid) -> bool:
    """R's write.table puts no heading over the row names, which are all different."""
    if not grid.may_have_row_names or len(grid) < 2 or grid.widths[0] + 1 != _usual_width(grid):
        return False
    if has_fractions(pl.Series(grid.row(0))):
        return False
    width, rows = int(grid.widths[0]), grid.cells[1:]
    return bool(filled_cells(rows[:, width : width + 1]).any() and rows[:, 0].is_unique().all())


def _usual_width(grid: Grid) -> int:
    return collections.Counter(grid.widths[:SAMPLE_ROWS][::-1].tolist()).most_common(1)[0][0]
