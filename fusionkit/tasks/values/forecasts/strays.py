"""Tell a backtest's other numbers, such as a fold or a price, from a poor model's forecasts."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from fusionkit.tables.checks import FEWEST_ROWS
from fusionkit.tables.table import Table
from fusionkit.tables.times import read_times

REASON = (
    "no forecast of y: it numbers the windows or steps, or lies far from y and doesn't follow it"
)
_FAR = 2.0
"""The factor by which a value must miss the whole range of its series' outcomes."""
_NEAR_ZERO = 0.01
"""As a share of that range."""
_FOLLOWS = 0.5
"""The rank correlation with the outcomes above which a column is a forecast, however biased."""


def find_strays(table: Table, columns: Sequence[str]) -> list[str]:
    """Those of the numeric ``columns`` that are plainly no forecasts."""
    series, ds, cutoff, y = map(table.find, ("unique_id", "ds", "cutoff", "y"))
    if not (series and ds and cutoff and y):
        return []
    times = {"ds": read_times(table, ds), "cutoff": read_times(table, cutoff)}
    rows = pl.DataFrame({"series": table.text(series), "y": table.numbers(y)} | times)
    each = (rows.with_columns(value=table.numbers(column)).fill_nan(None) for column in columns)
    return [column for column, its in zip(columns, each) if _is_counter(its) or _is_far(its)]


def _is_counter(rows: pl.DataFrame) -> bool:
    """Whether the values number the windows or the steps ahead, from 0 or from 1."""
    value, window = pl.col("value"), pl.col("cutoff").rank("dense")
    counts = window, window.over("series"), pl.col("ds").rank("dense").over("series", "cutoff")
    is_count = ((value + start).eq_missing(count).all() for count in counts for start in (0, 1))
    matches = pl.any_horizontal(one.alias(str(n)) for n, one in enumerate(is_count))
    return bool(rows.select(matches & (value.n_unique() > 1)).item())


def _is_far(rows: pl.DataFrame) -> bool:
    """Whether most values lie far outside their series' range, and don't rise with the outcomes.

    About zero is a forecast on any scale, and a series that never varies has no range.
    """
    value, y = pl.col("value"), pl.col("y")
    low, high = y.min().over("series"), y.max().over("series")
    if len(rows := rows.filter(low < high).drop_nulls()) < FEWEST_ROWS:
        return False
    is_below = value < pl.min_horizontal(low / _FAR, low * _FAR)
    is_above = value > pl.max_horizontal(high / _FAR, high * _FAR)
    is_zero = value.abs() < _NEAR_ZERO * (high - low)
    is_far = ((is_below | is_above) & ~is_zero).mean() > 0.5
    follows = pl.corr(value, y, method="spearman").fill_nan(0) > _FOLLOWS
    return bool(rows.select(is_far & ~follows).item())
