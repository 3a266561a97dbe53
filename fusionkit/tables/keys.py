"""Find each table's key, and read its ids."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from fusionkit.data.long_votes import ITEM_NAMES
from fusionkit.errors import examples, unknown
from fusionkit.tables.cells import as_text
from fusionkit.tables.columns import LONG
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet

_ID = re.compile(r"(?i:(.*[\W_])?ids?)|.*[a-z](Id|ID)")
_UNNAMED = re.compile(r"|unnamed: 0|\.\.\.1", re.IGNORECASE)
"""What pandas and R call an index that has no name."""
_FORMULA_GUARD = r"^'([=+@-])"
_FEWEST_ROW_NUMBERS = 10
"""A shorter run of whole numbers may well be data."""
_MOST_SERIES_COLUMNS = 2
"""Such as a shop and a product. More columns would tell any rows apart."""


def is_row_numbers(cells: pl.Series) -> bool:
    """Whether the cells count up from 0 or 1."""
    numbers = cells.cast(pl.Int64, strict=False).to_numpy()
    return numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def find_keys(
    sheets: list[Sheet],
    options: Options,
    earlier: Sequence[str],
    data: Collection[str],
    fallback: Sequence[str] = (),
) -> None:
    """Give each sheet its key, if it has one. Columns known to be ``data`` are never one."""
    for sheet in sheets:
        sheet.key = _named_key(sheet, options, earlier, data)
    unkeyed = [] if options.by_position else [sheet for sheet in sheets if not sheet.key]
    distinct = {sheet: _distinct_columns(sheet, data) for sheet in unkeyed}
    for sheet, columns in distinct.items():
        # Words or dates that never repeat can be nothing else. Shared ones come first.
        text = [column for column in columns if not sheet.table.is_numeric(column)]
        sheet.key = sorted(text, key=lambda c: (-sum(c in s.table.columns for s in sheets), c))[:1]
    for sheet, columns in distinct.items():
        shared = (column for column in columns if _is_shared(sheet, column, sheets, distinct))
        sheet.key = sheet.key or sorted(shared)[:1]
    for sheet in () if any(sheet.key for sheet in sheets) else unkeyed:
        sheet.key = sheet.found(fallback)
    for sheet in sheets:
        sheet.assign(sheet.key, "key")
        sheet.set_aside(filter(_UNNAMED.fullmatch, sheet.free), "an index")
        if len(sheet.table) >= _FEWEST_ROW_NUMBERS and len(sheet.free) > 1:
            first = sheet.free[0]
            if first not in data and is_row_numbers(sheet.table.text(first)):
                sheet.set_aside([first], "row numbers")
        if sheet.key:
            _read_ids(sheet, options.repeats)


def series_and_time(
    sheets: list[Sheet], data: Collection[str], time: str | None, groups: str | None
) -> list[str]:
    """A time, and the fewest groups or words that tell rows apart with it, in every file."""
    first = sheets[0]
    shared = [column for column in first.free if all(_is_full(s, column) for s in sheets)]
    kinds = {column: first.table.kind(column) for column in shared if column not in data}
    times = first.found([time]) or [column for column, kind in kinds.items() if kind == "date"]
    if not times or times[0] not in shared or not first.table.is_discrete(times[0]):
        return []
    words = [c for c in shared if kinds.get(c) == "word" or c in first.found([groups])]
    for size in range(_MOST_SERIES_COLUMNS + 1):
        for series in itertools.combinations(words, size):
            key = [column for column in shared if column in (*series, times[0])]
            if all(_key_columns(s, s.found(key)).is_unique().all() for s in sheets):
                return key
    return []


def _is_full(sheet: Sheet, name: str) -> bool:
    return any(not sheet.table.columns[column].has_nulls() for column in sheet.found([name]))


def _named_key(
    sheet: Sheet, options: Options, earlier: Sequence[str], data: Collection[str]
) -> list[str]:
    table, given = sheet.table, options.id_column
    if given and len(sheet.found(given)) == len(given):
        return sheet.found(given)
    if given and table.has_header and not table.arrays and len(table.columns) > 1:
        lacking = next(name for name in given if table.find(name) is None)
        raise ValueError(f"{table.source}: {unknown('id column', lacking, table.columns)}")
    if earlier and all(earlier) and len(sheet.found(earlier)) == len(earlier):
        return sheet.found(earlier)
    if sheet.judges:  # A long table, pivoted.
        return list(table.columns)[:1]
    named = [column for column in sheet.free if _ID.fullmatch(column) and column not in data]
    named.sort(key=lambda column: (column.lower() != "id", column))
    distinct = (column for column in named if _is_distinct(sheet, column))
    if len(named) > 1 or options.by_position:
        named = list(distinct) or ([] if options.by_position else named)
    items = (c for c in sheet.found(ITEM_NAMES) if c in sheet.free and c not in data)
    return (named or [c for c in items if table.is_discrete(c) and _is_distinct(sheet, c)])[:1]


def _is_distinct(sheet: Sheet, column: str) -> bool:
    cells = sheet.table.columns[column]
    return not cells.has_nulls() and cells.n_unique() == len(cells)


def _distinct_columns(sheet: Sheet, data: Collection[str]) -> list[str]:
    table = sheet.table
    if len(table.columns) + len(table.arrays) == 1:
        return []
    free = [column for column in sheet.free if column not in data]
    return [column for column in free if table.is_discrete(column) and _is_distinct(sheet, column)]


def _is_shared(
    sheet: Sheet, column: str, sheets: list[Sheet], distinct: dict[Sheet, list[str]]
) -> bool:
    """Whether a column of whole numbers lists the rows that another file lists."""
    cells = sheet.table.text(column)
    is_index, counts = bool(_UNNAMED.fullmatch(column)), is_row_numbers(cells)
    if is_index and not counts:
        return True
    others = [other for other in sheets if other is not sheet]
    for other in others:
        for name in other.key or {column}.intersection(distinct.get(other, ())):
            theirs = other.table.text(name)
            if counts and (is_index or (not other.key and is_row_numbers(theirs))):
                if cells.equals(theirs):  # Joining by them is then joining by position.
                    return True
            elif cells.is_in(theirs.implode()).all() or theirs.is_in(cells.implode()).all():
                return True
    return counts and not others and (is_index or len(cells) >= _FEWEST_ROW_NUMBERS)


def _key_columns(sheet: Sheet, key: list[str]) -> pl.DataFrame:
    """Whole numbers and dates keep their type, if the file gave them one."""
    columns = {name: sheet.table.columns[name] for name in key}
    for name, cells in columns.items():
        if not (cells.dtype.is_integer() or cells.dtype.is_temporal()):
            columns[name] = as_text(cells).str.replace(_FORMULA_GUARD, "$1")
    return pl.DataFrame({name or "id": cells for name, cells in columns.items()})


def ids_of(keys: pl.DataFrame) -> pl.Series:
    """One text for each row of a key's columns."""
    parts = list(map(as_text, keys))
    if parts[1:]:  # Escaped, so that two keys never make one id.
        parts = [part.str.replace_all(r"([\\|])", r"\$1") for part in parts]
        parts = pl.select(pl.concat_str(parts, separator="|")).get_columns()
    return parts[0].rename("|".join(keys.columns))


def _read_ids(sheet: Sheet, may_repeat: bool) -> None:
    sheet.keys = _key_columns(sheet, sheet.key)
    ids = ids_of(sheet.keys)
    where = f"{sheet.source}, column {examples(sheet.key)}"
    if ids.has_nulls():
        raise ValueError(f"{where}, data row {ids.is_null().arg_true()[0] + 1}: the id is empty.")
    sheet.ids = ids
    if ids.n_unique() == len(ids):
        return
    if not may_repeat:
        raise ValueError(
            f"{where} has duplicate ids: "
            f"{examples(ids.filter(ids.is_duplicated()).unique(maintain_order=True))}. If other "
            "columns tell the rows apart, give --id for each. If rows come once for each repeat "
            "of a cross-validation, --repeats averages them. If there is no key, use --by-position."
            f" {LONG}"
        )
    sheet.ids, sheet.keys = ids.unique(maintain_order=True), sheet.keys[ids.arg_unique()]
    sheet.id_of_row = places_in(ids, sheet.ids)


def places_in(ids: pl.Series, others: pl.Series) -> np.ndarray:
    """Where each id stands among the distinct ``others``; -1 if it is not there."""
    if ids.equals(others):
        return np.arange(len(ids))
    numbered = others.to_frame("id").with_row_index("place")
    joined = ids.to_frame("id").join(numbered, "id", "left", maintain_order="left")
    return joined["place"].cast(pl.Int64).fill_null(-1).to_numpy()
