"""Find the table in a grid of cells, among titles, blank rows and totals."""

from __future__ import annotations

import collections

import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.tables.grid import SAMPLE_ROWS, Grid, filled_cells, has_fractions
from fusionkit.tables.header import is_header
from fusionkit.tables.table import Table
from fusionkit.tables.titles import count_lone_titles, count_titles, lacks_row_heading
from fusionkit.tables.totals import ends_in_total


def find_table(whole: Grid, header: bool | None) -> Table:
    grid = _without_blank_rows(whole)
    if not len(grid):
        raise ValueError(f"{grid.source} is empty.")
    is_filled = filled_cells(grid.cells.head(SAMPLE_ROWS))
    is_one_column = is_filled.any(axis=0).sum() == 1
    start = count_lone_titles(grid) if is_one_column else count_titles(grid, is_filled)
    set_aside = [grid.describe(row, "a title") for row in range(start)]
    grid, used = grid[start:], np.flatnonzero(is_filled[start:].any(axis=0))
    names = _find_names(grid, used, header)
    body = grid if names is None else grid[1:]
    if not len(body):
        raise ValueError(f"{grid.source} has a header, but no rows.")
    # The table's lines run from its header or last title, to its total or the end of the file.
    after = grid.lines[0] if names is not None or start else 0
    before = whole.lines[-1] + 1
    if ends_in_total(body):
        set_aside.append(body.describe(len(body) - 1, "a total"))
        body, before = body[:-1], body.lines[-2]
    width = max(grid.widths[0], used[-1] + 1 if lacks_row_heading(grid) else 0)
    n_named = max((n for n, name in enumerate(names or [], 1) if name), default=width)
    _refuse_ragged_rows(body, width, n_named)
    if len(whole) > len(grid) + start:
        span = whole[np.flatnonzero((whole.lines > after) & (whole.lines < before))]
        body, notes = _with_missing_rows(body, span, whole, used)
        set_aside += notes
    return Table(
        grid.source,
        _named_columns(grid, body, names, width),
        may_use_commas=grid.may_use_commas,
        has_header=names is not None,
        set_aside=set_aside,
    )


def _without_blank_rows(grid: Grid) -> Grid:
    is_kept = filled_cells(grid.cells[:, :1])[:, 0].copy()
    if not is_kept.all():
        is_kept[~is_kept] = filled_cells(grid.cells.filter(~is_kept)).any(axis=1)
    return grid if is_kept.all() else grid[np.flatnonzero(is_kept)]


def _with_missing_rows(
    body: Grid, span: Grid, whole: Grid, used: np.ndarray
) -> tuple[Grid, list[str]]:
    """The body with those blank rows of ``span`` that are missing values, and an account of all."""
    is_blank = ~np.isin(span.lines, body.lines)
    is_missing = is_blank & _holds_a_place(span, body, used)
    fates = {"read as missing": is_missing, "skipped": is_blank & ~is_missing}
    notes = [
        f"blank lines {fate}: {examples(span.lines[rows].tolist())}"
        for fate, rows in fates.items()
        if rows.any()
    ]
    lines = np.union1d(body.lines, span.lines[is_missing])
    return whole[np.searchsorted(whole.lines, lines)], notes


def _holds_a_place(span: Grid, body: Grid, used: np.ndarray) -> np.ndarray:
    """Where a blank row is a row of missing values, without which the later rows would shift."""
    is_written = (span.widths > 1) | span.cells[:, 0].is_not_null().to_numpy()
    if len(used) == 1:
        return is_written | (span.lines < body.lines[-1])
    first = body.cells[:, int(used[0])]
    may_be_ids = not has_fractions(first) and first.n_unique() == len(first)
    return is_written & (not may_be_ids)


def _find_names(grid: Grid, used: np.ndarray, header: bool | None) -> list[str] | None:
    """The first row, if it is a header."""
    first = grid.row(0)
    if header is not False and lacks_row_heading(grid):
        first = ["", *first[:-1]]
    if header is not False and first[0].startswith("# "):  # As numpy.savetxt writes it.
        return [first[0][2:].strip(), *first[1:]]
    if header is None:
        below = grid.below(0)
        header = is_header([first[place] for place in used], [below[place] for place in used])
    if header is None:
        raise ValueError(
            f"{grid.source}, {grid.describe(0, 'may be a header or data')}. "
            f"Say which with --header {grid.source} or --no-header {grid.source}."
        )
    return first if header else None


def _named_columns(
    grid: Grid, body: Grid, names: list[str] | None, width: int
) -> dict[str, pl.Series]:
    """The columns that have a name or a value. Without a header, they are numbered."""
    columns = [
        (name, cells)
        for name, cells in zip(names or [""] * width, body.cells.get_columns()[:width])
        if name or cells.str.contains(r"\S").any()
    ]
    if names is None:
        return {f"column {number}": cells for number, (_, cells) in enumerate(columns, 1)}
    _refuse_unclear_names(grid, [name for name, _ in columns])
    return dict(columns)


def _refuse_ragged_rows(body: Grid, width: int, n_named: int) -> None:
    """Rows may differ from the header only by empty cells at the end."""
    is_ragged = (body.widths < n_named) | (body.widths > body.cells.width)
    if body.cells.width > width:
        is_ragged |= filled_cells(body.cells[:, int(width) :]).any(axis=1)
    if is_ragged.any():
        row = is_ragged.argmax()
        raise ValueError(
            f"{body.source}, line {body.lines[row]}: {body.widths[row]} cells, "
            f"where the table has {width}."
        )


def _refuse_unclear_names(grid: Grid, names: list[str]) -> None:
    where = f"{grid.source}, line {grid.lines[0]}"
    if "" in names[1:]:
        raise ValueError(f"{where}: the header has no name for column {names.index('', 1) + 1}.")
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"{where}: the header repeats {examples(repeated)}.")
