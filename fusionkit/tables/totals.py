"""Tell a total under a table from its last row."""

from __future__ import annotations

import re

import numpy as np

from fusionkit.tables.cells import parse
from fusionkit.tables.grid import Grid

_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_TOTAL_TOLERANCE = 0.01  # A spreadsheet adds the cells before it rounds them.


def ends_in_total(body: Grid) -> bool:
    """Whether the last row is called Total, and sums or counts the rows above it."""
    last = body.row(len(body) - 1)
    label, *others = (place for place, cell in enumerate(last) if cell)
    if len(body) < 2 or not _TOTAL.fullmatch(last[label]) or body.cells.width == 1:
        return False
    columns = body.cells.get_columns()
    if (columns[label].str.strip_chars() == last[label]).sum() > 1:
        return False
    if not others:
        return True
    parsed = parse([columns[place] for place in others], body.may_use_commas)
    values = np.array([values for values, _ in parsed])
    values = np.where(np.isfinite(values), values, np.nan)
    above, totals = values[:, :-1], values[:, -1]
    is_sum = np.isclose(totals, np.nansum(above, axis=1), rtol=_TOTAL_TOLERANCE) & (totals != 0)
    is_known = ~np.isnan(totals)
    if is_known.any() and (is_sum | (totals == len(body) - 1) | (totals == 0))[is_known].all():
        return bool(totals[is_known].any())
    if (totals > np.fmax.reduce(np.abs(above), axis=1) + 1).any() or is_sum.any():
        raise ValueError(
            f"{body.source}, {body.describe(len(body) - 1, 'may be a total or data')}. "
            "Delete the row, or give it another name."
        )
    return False
