"""Find and read the views in a table of numbers, with a column for each view and output."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from fusionkit.data.columns import is_marked, without
from fusionkit.errors import examples
from fusionkit.tables.blueprint import Blueprint, ScoreColumns
from fusionkit.tables.names import class_groups, encode_predicted, group_name, loose, plain, typed
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.table import Table
from fusionkit.tables.target import Target, n_differing

_FOLD = re.compile(r"(cv_?|k_?)?fold", re.IGNORECASE)
WHICH = "Name the scores with --scores, or the other columns with --ignore."
LONG = "For a row per vote, give --long ITEM JUDGE VOTE."


def candidates(sheet: Sheet) -> list[str]:
    """The columns that may be views."""
    return [column for column in sheet.free if not _FOLD.fullmatch(column)]


def numbers_among(table: Table, columns: list[str]) -> list[str]:
    return [column for column in columns if has_numbers(table, column)]


def fractions_among(table: Table, columns: list[str]) -> list[str]:
    return [column for column in columns if not table.is_discrete(column)]


def has_numbers(table: Table, column: str) -> bool:
    return table.is_numeric(column) and not np.isnan(table.codes(column)).all()


def in_arrays(table: Table, classes: Sequence[Any], is_wide: bool) -> dict[str, ScoreColumns]:
    """The views in an array file. If ``is_wide``, a lone matrix has a column for each."""
    views = {}
    known = {loose(label): label for label in classes} | {str(label): label for label in classes}
    for name, array in table.arrays.items():
        if array.ndim > 3 or array.dtype.kind not in "biuf":
            raise ValueError(f"{table.source}: {name} must be numbers in up to three dimensions.")
        by_view = array.ndim == 3 or (is_wide and len(table.arrays) == 1)
        given = table.axis_names.get("classes") if array.ndim - by_view == 2 else None
        names = table.axis_names.get("views") or [f"view {v}" for v in range(array.shape[1])]
        if (by_view and len(names) != array.shape[1]) or (given and len(given) != array.shape[-1]):
            raise ValueError(f"{table.source}: the names don't fit {name}, of shape {array.shape}.")
        labels = typed(known.get(c, known.get(loose(c), c)) for c in given) if given else None
        for part, view in enumerate(names) if by_view else [(None, name)]:
            views[view] = ScoreColumns("array", [name], labels, part=part)
    return views


def blank_sentinels(sheets: Collection[Sheet], options: Options, classes: Sequence[Any]) -> None:
    """Empty the cells that mean "no score", so that they don't count in finding a column's role.

    Columns that already have a role, such as the key, keep theirs. So does a vote for a class.
    """
    marks, named = options.missing_numbers, set(map(loose, classes))
    words = [w for w in options.missing_values if isinstance(w, str) and loose(w) not in named]
    no_classes = [mark for mark in marks if plain(mark) not in map(plain, classes)]
    for sheet in sheets if words else ():
        sheet.table = sheet.table.without_words(sheet.free, words)
    for sheet in sheets if marks else ():
        table = sheet.table.without_numbers(sheet.free, no_classes)
        scores = [column for column in sheet.free if not _holds_classes(table, column, classes)]
        sheet.table = table.without_numbers(scores, marks)


def _holds_classes(table: Table, column: str, classes: Sequence[Any]) -> bool:
    cells = pl.Series(table.distinct(column), dtype=pl.String)
    return table.is_discrete(column) and not encode_predicted(cells, classes)[1]


def find_predictions(
    sheet: Sheet, target: Target, options: Options, is_lone: bool
) -> dict[str, ScoreColumns]:
    """The views among a sheet's free columns. Only a lone file may hold many unasked."""
    table, outputs = sheet.table, target.classes
    if table.arrays:
        return in_arrays(table, outputs, is_lone and len(outputs) == 1)
    chosen = sheet.found(options.score_columns)
    amounts = (column for column in candidates(sheet) if table.kind(column) == "number")
    columns = chosen or numbers_among(table, list(amounts))
    if not columns:
        raise ValueError(
            f"{sheet.source} has no predictions among {examples(table.columns, 8)}. {WHICH}"
        )
    if len(outputs) > 1:
        return _by_output(sheet, columns, outputs)
    if not chosen and not is_lone and target.columns:
        copies = [column for column in columns if _is_copy(sheet, column, target)]
        if len(copies) < len(columns):
            sheet.set_aside(copies, "a copy of the target")
            columns = [column for column in columns if column not in copies]
    if not chosen and len(columns) > 1:
        whole = list(filter(table.is_discrete, columns))
        if not is_lone:
            raise ValueError(
                f"{sheet.source}: which of {examples(columns)} holds the predictions? {WHICH}"
            )
        if 0 < len(whole) < len(columns):
            raise ValueError(
                f"{sheet.source}: are the whole numbers in {examples(whole)} predictions? {WHICH} "
                "If they are the key, give --id."
            )
    return {column: ScoreColumns("values", [column]) for column in columns}


def _by_output(sheet: Sheet, columns: list[str], outputs: list[Any]) -> dict[str, ScoreColumns]:
    if not sheet.table.has_header and len(columns) == len(outputs):
        return {"scores": ScoreColumns("values", columns)}
    views = {
        group_name(affixes): ScoreColumns("values", list(group.values()), list(group))
        for affixes, group in class_groups(columns, list(map(str, outputs))).items()
    }
    if not views:
        raise ValueError(f"{sheet.source} needs a column named after each of {examples(outputs)}.")
    return views


def _is_copy(sheet: Sheet, column: str, target: Target) -> bool:
    own, truth = sheet.take(sheet.table.numbers(column)), target.matrix[:, 0]
    return not np.isnan(own + truth).all() and not n_differing(own, truth)


def read_numbers(
    sheet: Sheet, view: ScoreColumns, missing: Sequence[float], role: str
) -> np.ndarray:
    """(rows,) for a single score and otherwise (rows, columns), in the view's own order."""
    table, columns = sheet.table, sheet.found(view.columns) or view.columns
    sheet.assign(columns, role)
    if view.form == "array":
        values = table.arrays[columns[0]]
        values = values if view.part is None else values[:, view.part]
    else:
        values = table.numbers(columns[0]) if view.form == "single" else table.matrix(columns)
    # Sentinels go first: once mirrored or averaged, they would pass for scores.
    return sheet.take(without(values, missing))


def avoid_sentinels(scores: Any, missing: Sequence[float]) -> np.ndarray:
    """Move a worked-out score, such as 1 - p, by its last digit if it is a ``missing`` value."""
    scores = np.asarray(scores, float)
    return np.where(is_marked(scores, missing), np.nextafter(scores, 0.5), scores)


def stack_predictions(blueprint: Blueprint, values: dict[Any, np.ndarray]) -> np.ndarray:
    """All the views, with their columns in the order of the blueprint's outputs."""
    arrays, outputs = [], list(map(str, blueprint.classes))
    for name, view in blueprint.scores.items():
        array = values[name].reshape(len(values[name]), -1)
        given = list(map(str, view.classes or outputs))
        if array.shape[1] != len(outputs) or set(given) != set(outputs):
            raise ValueError(f"View {name!r} needs one prediction for each of {examples(outputs)}.")
        arrays.append(array[:, [given.index(output) for output in outputs]])
    stacked = np.stack(arrays, axis=1)
    return stacked[:, :, 0] if blueprint.is_single else stacked
