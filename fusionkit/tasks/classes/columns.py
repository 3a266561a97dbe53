"""Decide which columns of a score file are views, and which class each column is for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.tables.blueprint import ScoreColumns
from fusionkit.tables.checks import is_correlated
from fusionkit.tables.columns import (
    LONG,
    WHICH,
    candidates,
    fractions_among,
    has_numbers,
    in_arrays,
    numbers_among,
)
from fusionkit.tables.names import (
    NO_VALUE,
    class_groups,
    class_named_by,
    class_within,
    encode,
    group_name,
    typed,
)
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.table import Table
from fusionkit.tables.target import Target
from fusionkit.tasks.classes.panel_columns import (
    ENOUGH_LABELS,
    find_judges,
    refuse_votes_beside_a_score,
)

_ROWS_TO_JUDGE = 2_000
_ROUNDING = 0.02
"""How far from 1 the sum of rounded probabilities may be."""


def find_views(
    sheet: Sheet, target: Target, options: Options, is_lone: bool
) -> dict[str, ScoreColumns]:
    """The views among a sheet's free columns. Only a lone file may hold many unasked."""
    table, classes = sheet.table, target.classes
    if table.arrays:
        return in_arrays(table, classes, is_lone and len(classes) == 2)
    if len(pair := sheet.found(options.confidence)) == 2:
        return {pair[1]: ScoreColumns("confidence", pair)}
    chosen = sheet.found(options.score_columns)
    if judges := [column for column in sheet.free if column in sheet.judges]:
        copies = [] if chosen else [c for c in judges if _is_no_judge(sheet, c, target)]
        sheet.set_aside(copies, "a copy of the labels")
        if judges := [column for column in judges if column not in copies]:
            if judges[1:] and not (is_lone or chosen):
                raise ValueError(
                    f"{sheet.source}: which of {examples(judges)} holds the votes? {WHICH}"
                )
            return {column: ScoreColumns("votes", [column]) for column in judges}
    columns = chosen or candidates(sheet)
    numeric = numbers_among(table, columns)
    views = _by_class(sheet, numeric, target, options)
    grouped = {column for view in views.values() for column in view.columns}
    rest = [column for column in columns if column not in grouped]
    if views and not chosen and not (is_lone and len(classes) == 2):
        if partial := [c for c in rest if is_lone and c in numeric and class_named_by(c, classes)]:
            raise ValueError(f"{sheet.source}: {examples(partial)} lack other classes. {WHICH}")
        return views
    is_one_each = not table.has_header and len(numeric) == len(classes)
    if is_one_each and (not is_lone or len(classes) > 2 or _sum_to_one(table, numeric)):
        return {"scores": ScoreColumns("classes", numeric)}
    if not chosen:
        rest = _plausible(sheet, rest, target, bool(views), is_lone)
    votes = [column for column in rest if _are_votes(table, column, classes)]
    singles = [column for column in rest if column not in votes]
    if (singles and len(classes) > 2) or (len(rest) > 1 and not (is_lone or chosen)):
        raise ValueError(
            f"{sheet.source}: which class is each of the columns {examples(rest)} for? Give each "
            f"of {examples(classes)} a column that is named after it. {WHICH} "
            "If the target is an amount, give --task regression."
        )
    for column in rest:
        named = class_named_by(column, classes) if options.positive is None else options.positive
        views[column] = (
            ScoreColumns("votes", [column])
            if column in votes
            else ScoreColumns("single", [column], None if named is None else [named])
        )
    if not views:
        raise ValueError(
            f"{sheet.source} has no scores among {examples(table.columns, 8)}. "
            f"Ids, labels and copies of the labels don't count. {WHICH}"
        )
    return views


def _is_no_judge(sheet: Sheet, column: str, target: Target) -> bool:
    """A copy has every label. A judge who is right on a few labels also votes on other items."""
    n_labels, n_cells = target.is_known.sum(), sheet.table.columns[column].count()
    if not n_labels or n_cells < n_labels:
        return False
    is_filled = sheet.text(column).is_not_null().to_numpy()
    is_conclusive = n_labels >= ENOUGH_LABELS or not is_filled[~target.is_known].any()
    has_all = is_filled[target.is_known].all()
    return bool(is_conclusive and has_all) and _is_copy_of_labels(sheet, column, target)


def classes_without_labels(sheets: list[Sheet], options: Options) -> list[Any]:
    """The classes that score files show by themselves."""
    sheet, table = sheets[0], sheets[0].table
    voted = find_judges(sheets, sorted(typed(options.classes)), options)
    for one in sheets if sheets[1:] or not voted else ():  # A lone file's columns are all views.
        refuse_votes_beside_a_score(one, options)
    if voted:
        return voted
    if "classes" in table.axis_names:
        return sorted(typed(table.axis_names["classes"]))
    if table.arrays:
        return list(range(next(iter(table.arrays.values())).shape[-1]))
    columns = sheet.found(options.score_columns) or candidates(sheet)
    scores = fractions_among(table, columns)
    if len(scores) > 1 and _sum_to_one(table, scores):
        if not table.has_header:
            return list(range(len(scores)))
        prefix = _shared_prefix(scores)
        return sorted(typed(column.removeprefix(prefix) for column in scores))
    if len(scores) == 1 and not options.confidence:
        is_numbered = options.positive is None or str(options.positive) in ("0", "1")
        return [0, 1] if is_numbered else sorted([f"not {options.positive}", str(options.positive)])
    raise ValueError(
        f"No labels, and {sheet.source} doesn't show what the classes are. "
        "Give --labels or --target, or list the classes with --classes. "
        f"For predicted amounts, give --task regression. {LONG}"
    )


def _shared_prefix(columns: list[str]) -> str:
    """What precedes the class in each name: ``p_`` in ``p_cat``, or ``prob`` in ``prob0``."""
    prefix = re.findall(r"^(?:.*[\W_]|[^\W\d]*(?=\d)|)", columns[0])[0]
    while not all(column.startswith(prefix) for column in columns):
        prefix = re.findall(r"^(?:.*[\W_]|)", prefix[:-1])[0]
    return prefix


def _by_class(
    sheet: Sheet, numeric: list[str], target: Target, options: Options
) -> dict[str, ScoreColumns]:
    """The sets of columns that have a column named after every class."""
    table, views = sheet.table, {}
    groups = class_groups(numeric, target.classes) if table.has_header else {}
    grouped = {column for group in groups.values() for column in group.values()}
    for affixes, group in groups.items():
        own = list(group.values())
        if not (options.classes or _sum_to_one(table, own)):
            is_whole = all(map(table.is_discrete, own))
            alike = (c for c in numeric if c not in grouped and table.is_discrete(c) == is_whole)
            more = {label: c for c in alike if (label := class_within(c, affixes))}
            if more and _sum_to_one(table, [*own, *more.values()]):
                group = dict(zip(typed([*group, *more]), [*own, *more.values()]))
            elif options.positive is not None:
                continue
            elif more or _may_be_runs(sheet, own, target):
                raise ValueError(
                    f"{sheet.source}: {examples([*own, *more.values()])} don't sum to 1. If each "
                    "is for a class, list the classes with --classes. If each is a view of its "
                    "own, name the class that they score with --positive. Or --ignore some."
                )
        views[group_name(affixes)] = ScoreColumns("classes", list(group.values()), list(group))
    return views


def _may_be_runs(sheet: Sheet, columns: list[str], target: Target) -> bool:
    """Whether ``net_0`` and ``net_1`` may be two runs. Classes would part on the labels."""
    if target.classes != [0, 1] or not target.is_known.any():
        return False
    values = np.ma.masked_invalid(sheet.take(sheet.table.matrix(columns)))
    rises = values[target.codes == 1].mean(axis=0) > values[target.codes == 0].mean(axis=0)
    return bool(rises[0] == rises[1])


def _plausible(
    sheet: Sheet, columns: list[str], target: Target, has_views: bool, is_lone: bool
) -> list[str]:
    """Of the columns that stand alone, those that can be scores or votes."""
    table, classes = sheet.table, target.classes
    fractional = fractions_among(table, columns)
    discrete = [column for column in columns if column not in fractional]
    copies = [column for column in discrete if _is_copy_of_labels(sheet, column, target)]
    sheet.set_aside(copies, "a copy of the labels")
    discrete = [column for column in discrete if column not in copies]
    votes = [column for column in discrete if _are_votes(table, column, classes)]
    whole = [column for column in discrete if column not in votes and has_numbers(table, column)]
    for column in fractional:
        values = table.numbers(column)
        is_top = 1 / len(classes) - _ROUNDING <= np.nanmin(values) and np.nanmax(values) <= 1
        if is_top and (likely := [c for c in discrete if _may_be_prediction(table, c, classes)]):
            raise ValueError(
                f"{sheet.source}: {column!r} may be the confidence in {likely[0]!r}. If so, give "
                f"--confidence {likely[0]} {column}. If it is one class's score, --scores {column}."
            )
    if fractional and not is_lone:
        _refuse_better_columns(sheet, fractional, votes + whole, target)
    if not is_lone:
        return fractional or votes + whole
    if fractional or votes or has_views:  # Beside those, a boolean is a flag.
        whole = [column for column in whole if table.kind(column) == "number"]
    if whole and (fractional or votes or has_views):
        raise ValueError(
            f"{sheet.source}: are the whole numbers in {examples(whole)} scores? {WHICH} "
            "If they are the key, give --id."
        )
    used = {*fractional, *whole, *([] if has_views else votes)}
    return [column for column in columns if column in used]


def _refuse_better_columns(
    sheet: Sheet, chosen: list[str], others: list[str], target: Target
) -> None:
    """Fractions are taken for the scores, unless only the ``others`` predict the labels."""

    def predicts(column: str) -> bool:
        cells = sheet.take(sheet.table.codes(column))[target.is_known]
        return is_correlated(cells[:, None, None], target.codes[target.is_known, None])

    if others and target.is_known.any() and not any(map(predicts, chosen)):
        for column in filter(predicts, others):
            raise ValueError(
                f"{sheet.source}: {column!r} predicts the labels, and {examples(chosen)} doesn't. "
                + WHICH
            )


def _some(table: Table, column: str) -> pl.Series:
    return table.text(column).gather_every(1 + len(table) // _ROWS_TO_JUDGE)


def _are_votes(table: Table, column: str, classes: Sequence[Any]) -> bool:
    if not table.is_discrete(column):
        return False
    codes, unmatched = encode(_some(table, column), classes)
    return not unmatched and bool((codes >= 0).any())


def _may_be_prediction(table: Table, column: str, classes: Sequence[Any]) -> bool:
    """As many values as there are classes, however they are spelled."""
    return 1 < len(set(_some(table, column).drop_nulls()) - NO_VALUE) <= len(classes)


def _is_copy_of_labels(sheet: Sheet, column: str, target: Target) -> bool:
    if sheet.id_of_row is not None:
        return False
    pairs = pl.DataFrame({"cell": sheet.text(column), "label": target.codes})
    pairs = pairs.filter(target.is_known).drop_nulls()
    counts = {pairs.n_unique(), pairs["cell"].n_unique(), pairs["label"].n_unique()}
    return len(counts) == 1 and 1 < counts.pop() < len(pairs)


def _sum_to_one(table: Table, columns: list[str]) -> bool:
    """Whether the columns are probabilities, percentages or log probabilities of all outcomes."""
    values = table.matrix(columns)
    values = values[~np.isnan(values).any(axis=1)][:_ROWS_TO_JUDGE]
    readings = (values, values / 100, np.exp(np.minimum(values, 1)))
    return any(np.allclose(one.sum(axis=1), 1, rtol=0, atol=_ROUNDING) for one in readings)
