"""Find each table's key, and join the tables: by key, or by position where there can be none."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from fusionkit.errors import examples, unknown
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.times import holds_numbers

_ID = re.compile(r"(?i:(.*[\W_])?ids?)|.*[a-z](Id|ID)")
_UNNAMED = re.compile(r"|unnamed: 0|\.\.\.1", re.IGNORECASE)
"""What pandas and R call an index that has no name."""
_FORMULA_GUARD = r"^'([=+@-])"
_FEWEST_ROW_NUMBERS = 10
"""A shorter run of whole numbers may well be data."""
_FLAGS = "Name the key with --id, once for each of its columns, or join with --by-position."
_MOST_BY_CHANCE = 10
"""Two columns with more distinct values than this don't hold the same cells by accident."""


def is_row_numbers(cells: pl.Series) -> bool:
    """Whether the cells count up from 0 or 1."""
    numbers = cells.cast(pl.Int64, strict=False).to_numpy()
    return numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def find_keys(
    sheets: list[Sheet], options: Options, earlier: Sequence[str], data: Collection[str]
) -> None:
    """Give each sheet its key, if it has one. Columns known to be ``data`` are never one."""
    for sheet in sheets:
        sheet.key = _named_key(sheet, options, earlier, data)
    unkeyed = [] if options.by_position else [sheet for sheet in sheets if not sheet.key]
    distinct = {sheet: _distinct_columns(sheet, data) for sheet in unkeyed}
    for sheet, columns in distinct.items():
        # Words or dates that never repeat can be nothing else. Shared ones come first.
        text = [column for column in columns if not holds_numbers(sheet.table, column)]
        sheet.key = sorted(text, key=lambda c: (-sum(c in s.table.columns for s in sheets), c))[:1]
    for sheet, columns in distinct.items():
        shared = (column for column in columns if _is_shared(sheet, column, sheets, distinct))
        sheet.key = sheet.key or sorted(shared)[:1]
    for sheet in sheets:
        sheet.assign(sheet.key, "key")
        sheet.set_aside(filter(_UNNAMED.fullmatch, sheet.free), "an index")
        if len(sheet.table) >= _FEWEST_ROW_NUMBERS and len(sheet.free) > 1:
            first = sheet.free[0]
            if first not in data and is_row_numbers(sheet.table.text(first)):
                sheet.set_aside([first], "row numbers")
        if sheet.key:
            _read_ids(sheet, options.repeats)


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
    items = (c for c in sheet.found(["item", "task"]) if c in sheet.free and c not in data)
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


def _read_ids(sheet: Sheet, may_repeat: bool) -> None:
    parts = [sheet.table.text(column).str.replace(_FORMULA_GUARD, "$1") for column in sheet.key]
    if len(parts) > 1:  # Escaped, so that two keys never make one id.
        parts = [part.str.replace_all(r"([\\|])", r"\$1") for part in parts]
    ids = pl.select(pl.concat_str(parts, separator="|")).to_series() if parts[1:] else parts[0]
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
        )
    sheet.ids = ids.unique(maintain_order=True)
    sheet.id_of_row = places_in(ids, sheet.ids)


def places_in(ids: pl.Series, others: pl.Series) -> np.ndarray:
    """Where each id stands among the distinct ``others``; -1 if it is not there."""
    if ids.equals(others):
        return np.arange(len(ids))
    numbered = others.to_frame("id").with_row_index("place")
    joined = ids.to_frame("id").join(numbered, "id", "left", maintain_order="left")
    return joined["place"].cast(pl.Int64).fill_null(-1).to_numpy()


def join(
    leading: list[Sheet],
    matrices: list[Sheet],
    labels: list[Sheet],
    groups: list[Sheet],
    options: Options,
) -> pl.Series:
    """Set each sheet's ``places``, and return the ids of the rows, which are the leading sheets'.

    Matrices may have more rows, labels fewer, and groups either.
    """
    sheets = [*leading, *matrices, *labels, *groups]
    keyed = {sheet: sheet.ids for sheet in sheets if sheet.ids is not None}
    first = next((sheet for sheet in leading if sheet in keyed), leading[0])
    unkeyed = [sheet for sheet in sheets if sheet not in keyed]
    named = first if first in keyed else next(iter(keyed), first)
    for sheet in [*unkeyed, named]:
        if len(sheet) != len(first):
            raise ValueError(
                f"{first.source} has {len(first):,} rows and {sheet.source} has {len(sheet):,}, "
                "with no ids to join them by. Name the key with --id."
            )
        sheet.places = np.arange(len(sheet))
    if unkeyed and not options.by_position:
        _refuse_possible_keys(sheets)
    if not keyed:
        return pl.Series("row", np.arange(len(first))).cast(pl.String)
    ids = keyed[named]
    if unkeyed and any(len(its) == len(ids) and not its.equals(ids) for its in keyed.values()):
        raise ValueError(f"{unkeyed[0].source} has no ids, and the other files differ in order.")
    if options.allow_missing and not unkeyed:
        ids = pl.concat([keyed[sheet] for sheet in leading]).unique(maintain_order=True)
    for sheet, its in keyed.items():
        sheet.places = places_in(ids, its)
        if options.allow_missing:
            continue
        if sheet in leading + matrices and (sheet.places < 0).any():
            raise _unmatched(named, sheet)
        if sheet in leading + labels and np.count_nonzero(sheet.places >= 0) < len(sheet):
            raise _unmatched(sheet, named)
    return ids.rename("|".join(named.key) or "id")


def _unmatched(one: Sheet, other: Sheet) -> ValueError:
    assert one.ids is not None
    assert other.ids is not None
    return ValueError(
        f"{one.source} has ids that {other.source} lacks: "
        f"{examples(one.ids.filter(places_in(one.ids, other.ids) < 0))}. "
        "Name another key with --id, or go on without those rows with --allow-missing."
    )


def _refuse_possible_keys(sheets: list[Sheet]) -> None:
    """A join by position must not go against anything that could be a key."""
    unkeyed = [sheet for sheet in sheets if sheet.ids is None]
    for sheet in sheets:
        if sheet.ids is not None and not is_row_numbers(sheet.ids):
            raise ValueError(
                f"{unkeyed[0].source} has no ids, and {sheet.source} has {examples(sheet.key)}, "
                f"so their rows may be in different orders. {_FLAGS}"
            )
    for place, one in enumerate(unkeyed):
        for other in unkeyed[:place]:
            if columns := _reordered_columns(one, other):
                raise ValueError(
                    f"{other.source} and {one.source} have the same {examples(columns)} in "
                    f"different orders. {_FLAGS}"
                )


def _reordered_columns(one: Sheet, other: Sheet) -> list[str]:
    shared = [c for c in one.free if c in other.table.columns and one.table.is_discrete(c)]
    if not shared:
        return []
    ours, theirs = (pl.DataFrame({c: s.table.columns[c] for c in shared}) for s in (one, other))
    theirs = theirs.cast(ours.schema, strict=False)
    alike = ours.select(pl.all().sort()) == theirs.select(pl.all().sort())
    same = [c for c, is_same in zip(ours.columns, alike.select(pl.all().all()).row(0)) if is_same]
    if not same or ours[same].equals(theirs[same]):
        return []
    return same if ours[same].n_unique() > min(_MOST_BY_CHANCE, len(ours) - 1) else []
