"""Join tables: by key, or by position where there can be none."""

from __future__ import annotations

import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.tables.cells import as_text
from fusionkit.tables.keys import ids_of, is_row_numbers, places_in
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.times import respelled

_FLAGS = "Name the key with --id, once for each of its columns, or join with --by-position."
_MOST_BY_CHANCE = 10
"""Two columns with more distinct values than this don't hold the same cells by accident."""


def join(
    leading: list[Sheet],
    matrices: list[Sheet],
    labels: list[Sheet],
    groups: list[Sheet],
    options: Options,
) -> pl.DataFrame:
    """Set each sheet's ``places``, and return the keys of the rows, which are the leading sheets'.

    Matrices may have more rows, labels fewer, and groups either.
    """
    sheets = [*leading, *matrices, *labels, *groups]
    keyed = [sheet for sheet in sheets if sheet.key]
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
    if (keys := named.keys) is None:
        return pl.Series("row", np.arange(len(first))).cast(pl.String).to_frame()
    for sheet in leading if options.allow_missing and not unkeyed else ():
        own = keys_like(sheet, keys)
        if own.width == keys.width and (is_new := places_in(ids_of(own), ids_of(keys)) < 0).any():
            keys = pl.concat([keys.with_columns(map(as_text, keys)), own.filter(is_new)])
    ids = ids_of(keys)
    each = {sheet: ids_of(keys_like(sheet, keys)) for sheet in keyed}
    if unkeyed and any(len(its) == len(ids) and not its.equals(ids) for its in each.values()):
        raise ValueError(f"{unkeyed[0].source} has no ids, and the other files differ in order.")
    for sheet, its in each.items():
        sheet.places = places_in(ids, its)
        if sheet in labels:
            _refuse_lost_labels(sheet, its, named, ids)
        if options.allow_missing:
            continue
        if sheet in leading + matrices and (sheet.places < 0).any():
            raise _unmatched(named, ids, sheet, its)
        if sheet in leading + labels and np.count_nonzero(sheet.places >= 0) < len(sheet):
            raise _unmatched(sheet, its, named, ids)
    return keys


def keys_like(sheet: Sheet, like: pl.DataFrame) -> pl.DataFrame:
    """A sheet's keys as text, with the names of ``like`` and its spelling of dates and numbers."""
    assert sheet.keys is not None
    if sheet.keys.width != like.width:
        return sheet.keys
    return pl.DataFrame(
        {
            other.name: respelled(
                _numbers_like(as_text(own), as_text(other)),
                as_text(other),
                f"{sheet.source}, column {own.name!r}",
            )
            for own, other in zip(sheet.keys, like)
        }
    )


def _numbers_like(cells: pl.Series, like: pl.Series) -> pl.Series:
    """A float is ``7.0`` in a CSV file and ``7`` from a typed one. A column with both has codes."""
    if not any(one.str.ends_with(".0").any() for one in (cells, like)):
        return cells
    ours, theirs = (one.drop_nulls().unique() for one in (cells, like))
    own, other = (one.str.replace(r"^(-?\d+)\.0$", "$1") for one in (ours, theirs))
    if own.is_duplicated().any() or other.is_duplicated().any():
        return cells
    return cells.replace(ours, own.replace_strict(other, theirs, default=ours))


def _refuse_lost_labels(labels: Sheet, own: pl.Series, rows: Sheet, ids: pl.Series) -> None:
    """A label may be for an absent row, but not for one whose id is only written another way."""
    if np.count_nonzero(labels.places >= 0) == len(own):
        return
    lost, free = own.filter(places_in(own, ids) < 0), ids.filter(labels.places < 0)
    ours, theirs = (
        one.str.to_lowercase().str.replace_all(r"(^|\D)0+(\d)", "${1}${2}") for one in (lost, free)
    )
    for place in ours.is_in(theirs.implode()).arg_true()[:1]:
        raise ValueError(
            f"{labels.source} has ids that {rows.source} lacks, such as {lost[place]!r}, which may "
            f"be its {free.filter(theirs == ours[place])[0]!r}. Write the ids alike in both."
        )
    if len(lost) == len(own):
        raise ValueError(
            f"{labels.source} has ids that {rows.source} lacks, and none that it has: "
            f"{examples(own, 3)} against {examples(ids, 3)}. Write the ids alike in both, or name "
            "another key with --id."
        )


def _unmatched(one: Sheet, ids: pl.Series, other: Sheet, theirs: pl.Series) -> ValueError:
    return ValueError(
        f"{one.source} has ids that {other.source} lacks: "
        f"{examples(ids.filter(places_in(ids, theirs) < 0))}. "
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
    ours, theirs = (pl.DataFrame({c: s.table.text(c) for c in shared}) for s in (one, other))
    same = [c for c in shared if ours[c].sort().equals(theirs[c].sort())]
    for columns in (same, *([column] for column in same)) if same else ():
        own, its = ours[columns], theirs[columns]
        is_shuffled = not own.equals(its) and own.sort(columns).equals(its.sort(columns))
        if is_shuffled and own.n_unique() > min(_MOST_BY_CHANCE, len(own) - 1):
            return columns
    return []
