"""All that differs between tasks in reading files. A new task adds one entry here."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np

from fusionkit.data.views import Views
from fusionkit.interfaces.task import MANY_VALUES
from fusionkit.tables.blueprint import Blueprint, ScoreColumns
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import Holders, Target, read_classes, read_many_labels
from fusionkit.tasks.classes import checks
from fusionkit.tasks.classes import columns as roles
from fusionkit.tasks.classes.scores import scale_of, stack
from fusionkit.tasks.values import checks as value_checks
from fusionkit.tasks.values import columns as values


@attrs.frozen(kw_only=True)
class TaskReader:
    """How the target and the views of one task are found, read and checked."""

    read_target: Callable[[dict[str, Holders], list[Sheet], Options], Target]
    """From the columns that hold each part of the target, if any, and the score files."""
    can_be_target: Callable[[Sheet, str], bool]
    find_views: Callable[[Sheet, Target, Options, bool], dict[str, ScoreColumns]]
    stack: Callable[[Blueprint, dict[Any, np.ndarray], dict[Any, bool | None]], np.ndarray]
    leaks: Callable[[Sheet, list[str], Any], Iterable[str]]
    """The columns that give the target away."""
    at_chance: Callable[[np.ndarray, np.ndarray], Iterable[str]]
    scale_of: Callable[[np.ndarray], Any] = lambda values: None
    """What to remember of a view that is checked by itself."""
    usual: Callable[[Views, Any], value_checks.Usual] = lambda X, target: {}
    """What to remember of views that are checked against each other."""
    wild_at_fit: Callable[[Views, Any, value_checks.Usual], Iterable[str]] = lambda *_: ()


def _read_classes(holders: dict[str, Holders], sheets: list[Sheet], options: Options) -> Target:
    if not holders:
        classes = roles.classes_without_labels(sheets[0], options)
        return Target(classes, np.full(len(sheets[0].places), -1))
    if len(holders) > 1:
        raise ValueError("--task classification takes one --target column.")
    return read_classes(next(iter(holders.values())), sheets, options)


_CLASSES = TaskReader(
    read_target=_read_classes,
    can_be_target=lambda sheet, column: sheet.table.is_discrete(column),
    find_views=roles.find_views,
    stack=stack,
    leaks=checks.functions_of_the_label,
    at_chance=checks.all_at_chance,
    scale_of=scale_of,
)
READERS = {
    "classification": _CLASSES,
    "multilabel": attrs.evolve(_CLASSES, read_target=read_many_labels),
    "regression": TaskReader(
        read_target=values.read_values,
        can_be_target=lambda sheet, column: True,
        find_views=values.find_predictions,
        stack=values.stack_predictions,
        leaks=value_checks.functions_of_the_target,
        at_chance=value_checks.all_at_chance,
        usual=value_checks.usual_values,
        wild_at_fit=value_checks.wild_at_fit,
    ),
}


def task_shown(holders: dict[str, Holders], sheets: list[Sheet], options: Options) -> str:
    """The task that the target's columns pose, or an error if they allow two."""
    of_classes = "multilabel" if len(holders) > 1 else "classification"
    if options.implies_classes:
        return of_classes
    if not holders:
        _refuse_bare_numbers(sheets[0], options)
    # In a submission file, the column with the target's name holds scores.
    whole = [[(s, c) for s, c in its.items() if s.table.is_discrete(c)] for its in holders.values()]
    if not all(whole):
        return "regression"
    widths = [len(sheet.table.numeric_columns) for sheet in sheets]
    widths += [array.shape[-1] for sheet in sheets for array in sheet.table.arrays.values()]
    for (sheet, column), *_ in whole:
        count = sheet.table.text(column).drop_nulls().n_unique()
        if sheet.table.is_numeric(column) and count > max([MANY_VALUES, *(w + 1 for w in widths)]):
            raise ValueError(
                f"{sheet.source}, column {column!r} holds {count:,} different whole numbers. Give "
                "--task regression if they are amounts, or --task classification if classes."
            )
    return of_classes


def _refuse_bare_numbers(sheet: Sheet, options: Options) -> None:
    """Without labels, a single column that is no probability may be a margin or an amount."""
    columns = sheet.found(options.score_columns) or roles.candidates(sheet)
    fractional = [column for column in columns if not sheet.table.is_discrete(column)]
    if len(fractional) == 1:
        numbers = sheet.table.numbers(fractional[0])
        if ((numbers < 0) | (numbers > 1)).any():
            raise ValueError(
                f"No labels, and {sheet.source}, column {fractional[0]!r} may hold amounts or one "
                "class's scores. Give --task regression or --task classification."
            )
