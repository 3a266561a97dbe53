"""Line the tables up with one list of rows: by key, or by position where there can be none."""

from __future__ import annotations

import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.tables.keys import is_row_numbers, places_in
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet

_FLAGS = "Name the key with --id, once for each of its columns, or join with --by-position."
_MOST_BY_CHANCE = 10
"""Two columns with more distinct values than this don't hold the same cells by accident."""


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
