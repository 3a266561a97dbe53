"""Read a column of numbers or dates as times."""

from __future__ import annotations

import numpy as np
import polars as pl

from fusionkit.tables.table import MISSING, Table

_DAYS = [
    *("%Y-%m-%d", "%Y-%b-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%b-%d-%Y"),
    *("%y-%m-%d", "%d-%m-%y", "%m-%d-%y", "%d-%b-%y", "%b-%d-%y"),
    *("%Y-%m", "%m-%Y", "%b-%Y", "%Y-%b", "%b-%y"),
]
_CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%p", "%I:%M%p", "%H:%M:%S%.f%#z", "%H:%M%#z"]
_IN_DATES = r"\d[-/:]\d|\.\d{1,2}\.|\d [0-9]{1,2} "
_MONTH = r"(?<m>0?[1-9]|1[0-2])"
_MONTHS_WITH_A_POINT = (rf"^(?<y>\d{{4}})\.{_MONTH}$", rf"^{_MONTH}\.(?<y>(?:19|20)\d\d)$")
_PARTS = r"^(?<day>.*?)(?:[T\s,]+(?<clock>\d{1,2}:\d\d.*))?$"
_RESPELLINGS = {
    r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\W+": "",
    r"(\d)(ST|ND|RD|TH)\b": "$1",
    r"([A-Z]{3})[A-Z]+": "$1",
    r"[\s,./-]+": "-",
    r"^Q([1-4])-?(\d{4})$": "$2-Q$1",
    **{rf"^(\d{{4}})-?Q{quarter + 1}$": f"$1-{3 * quarter + 1}" for quarter in range(4)},
}


def holds_numbers(table: Table, column: str) -> bool:
    """As ``is_numeric``, but not for dates that are written in digits."""
    if not table.is_numeric(column) or table.columns[column].dtype != pl.String:
        return table.is_numeric(column)
    cells = table.text(column).drop_nulls()
    cells = cells.filter(~cells.str.to_lowercase().is_in(MISSING))
    return cells.is_empty() or not cells.str.contains(_IN_DATES).all()


def holds_dates(table: Table, column: str) -> bool:
    dtype = table.columns[column].dtype
    return dtype in (pl.Date, pl.Datetime) or not (
        dtype.is_temporal() or holds_numbers(table, column)
    )


def read_times(table: Table, column: str) -> np.ndarray:
    """Numbers as they are, and dates as microseconds since 1970. An empty cell is NaN."""
    if table.columns[column].dtype in (pl.Date, pl.Datetime):
        return table.columns[column].dt.epoch("us").cast(pl.Float64).to_numpy()
    if table.columns[column].dtype.is_temporal():
        return table.columns[column].to_physical().cast(pl.Float64).to_numpy()
    if holds_numbers(table, column):
        _refuse_months_as_decimals(table, column)
        return table.numbers(column)
    cells = table.text(column)
    distinct = cells.drop_nulls().unique(maintain_order=True)
    distinct = distinct.filter(~distinct.str.to_lowercase().is_in(MISSING))
    moments = _moments(distinct, f"{table.source}, column {column!r}")
    return cells.replace_strict(distinct, moments, default=None).cast(pl.Float64).to_numpy()


def _refuse_months_as_decimals(table: Table, column: str) -> None:
    """As decimals, 2015.10 comes before 2015.9, and 01.2016 before 02.2015."""
    if table.columns[column].dtype != pl.String:
        return
    cells = table.text(column).drop_nulls().unique()
    for pattern in _MONTHS_WITH_A_POINT:
        year, month = (cells.str.extract_groups(pattern).struct[n].cast(int) for n in "ym")
        if year.has_nulls() or (12 * year + month).rank().equals(cells.cast(float).rank()):
            continue
        raise ValueError(
            f"{table.source}, column {column!r}, may hold months or decimals, which fall into "
            "different orders. Write months as 2024-02."
        )


def _moments(cells: pl.Series, where: str) -> pl.Series:
    """Microseconds, by the one spelling that fits every cell."""
    days, clocks = cells.str.to_uppercase().str.extract_groups(_PARTS).struct.unnest()
    for pattern, plain in _RESPELLINGS.items():
        days = days.str.replace_all(pattern, plain)
    has_century = days.str.contains(r"\d{4}")
    readings = []
    for spelling in _DAYS:
        dated, spelled = (days, spelling) if "%d" in spelling else (days + "-1", f"{spelling}-%d")
        read = dated.str.to_datetime(spelled, time_unit="us", strict=False).dt.epoch("us")
        readings.append(read.set(has_century != ("%Y" in spelling), None))
    best, times = min(readings, key=pl.Series.null_count), _since_midnight(clocks)
    if len(unread := cells.filter((best + times).is_null())):
        raise ValueError(
            f"{where}: {unread[0]!r} is not a number, or a date like the others. "
            "Write dates as 2024-02-01."
        )
    for other in readings:
        if not other.has_nulls() and len(unclear := cells.filter(other != best)):
            raise ValueError(
                f"{where}: {unclear[0]!r} may be either of two dates, and no other cell shows "
                "which. Write dates as 2024-02-01."
            )
    return best + times


def _since_midnight(clocks: pl.Series) -> pl.Series:
    clocks = clocks.fill_null("0:00").str.replace_all(r"\s", "").str.replace("UTC$", "Z")
    readings = (
        ("1970-01-01 " + clocks).str.to_datetime(f"%F {spelling}", time_unit="us", strict=False)
        for spelling in _CLOCKS
    )
    return pl.select(pl.coalesce(one.dt.epoch("us") for one in readings)).to_series()
