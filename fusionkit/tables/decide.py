"""The first step of reading: settle the role of each column, as a blueprint."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from fusionkit.data.views import Views
from fusionkit.errors import examples, unknown
from fusionkit.interfaces.task import MANY_VALUES
from fusionkit.tables.blueprint import Blueprint, ScoreColumns
from fusionkit.tables.inputs import Inputs
from fusionkit.tables.matrices import categorical, find_features
from fusionkit.tables.names import loose, match_views
from fusionkit.tables.options import Options
from fusionkit.tables.per_task import READERS, TaskReader, task_shown
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import Holders, Target, class_called, label_column
from fusionkit.tasks.classes import checks
from fusionkit.tasks.classes.columns import candidates, empty_marks, numbers_among
from fusionkit.tasks.classes.scores import read_view

Namesakes = list[tuple[Sheet, str, str]]
"""Other columns that have the name of a column of labels, which they should agree with."""


def decide_target(
    inputs: Inputs, names: list[str], task: str | None, options: Options
) -> tuple[str, Target, Namesakes]:
    """The task, and its target in the columns ``names``."""
    if task is not None and task not in READERS:
        raise ValueError(unknown("task", task, READERS))
    if len(set(map(loose, names))) < len(names):
        raise ValueError(f"A --target is given twice among {examples(names)}.")
    holders, sheets = _holders(inputs, names, options), list(inputs.scores.values())
    if not holders and not sheets:
        raise ValueError("No labels: give a file with --labels, or a column with --target.")
    if not holders:  # The scores alone must then show the task and the classes.
        empty_marks(sheets, options.missing_values, options.classes)
    task = task or task_shown(holders, sheets, options)
    target = READERS[task].read_target(holders, sheets, options)
    namesakes = reserve(inputs, list(holders), READERS[task], options)
    empty_marks(sheets, options.missing_values, target.classes)
    return task, target, namesakes


def _holders(inputs: Inputs, names: list[str], options: Options) -> dict[str, Holders]:
    """By name, where each column of the target is. A file of labels comes before the others."""
    if inputs.labels:
        (sheet,) = inputs.labels
        columns = [label_column(sheet, name) for name in names] or [label_column(sheet, None)]
        return {name: {sheet: column} for name, column in zip(names or columns, columns)}
    found = {}
    for name in names:
        having = inputs.having(name, "target column")
        others = {s: c for s, c in having.items() if c not in _as_scores(inputs, s, names, options)}
        found[name] = others or having
    return found


def _as_scores(inputs: Inputs, sheet: Sheet, names: list[str], options: Options) -> list[str]:
    """A score file's columns that may bear the target's ``names``: it has nothing else to offer."""
    if sheet not in inputs.scores.values() or sheet.table.arrays:
        return []
    columns, namesakes = candidates(sheet), set(sheet.found(names))
    numeric = numbers_among(sheet.table, columns)
    # Beside words, which may be votes, a few whole numbers are labels.
    amounts = [c for c in numeric if sheet.table.columns[c].n_unique() > MANY_VALUES]
    if not set(columns) <= namesakes:
        columns = amounts if set(numeric) <= namesakes else []
    return [*columns, *sheet.found([*options.score_columns, *options.confidence])]


def reserve(inputs: Inputs, names: list[str], reader: TaskReader, options: Options) -> Namesakes:
    """Keep columns of labels from being data, unless a score file has nothing else to offer."""
    reserved = []
    for sheet in inputs.views:
        if not sheet.table.has_header:
            continue
        scores = _as_scores(inputs, sheet, names, options)
        for name in names:
            column = sheet.table.find(name)
            if (
                column in sheet.free
                and column not in scores
                and reader.can_be_target(sheet, column)
            ):
                sheet.set_aside([column], "labels, groups or time")
                reserved.append((sheet, column, name))
    return reserved


def decide_views(
    sheets: dict[str, Sheet], reader: TaskReader, target: Target, options: Options, is_lone: bool
) -> dict[Any, ScoreColumns]:
    """The views in score files, named after the file, their columns, or both.

    ``is_lone`` says that one file stands for all the views, and so may hold many.
    """
    if options.positive is not None:
        options = attrs.evolve(options, positive=class_called(options.positive, target.classes))
    if not target.is_exclusive:  # The columns are all known, and need not sum to 1.
        options = attrs.evolve(options, classes=target.classes)
    views = {}
    for file, sheet in sheets.items():
        found = reader.find_views(sheet, target, options, is_lone)
        for name, view in found.items():
            among_many = name if is_lone else f"{file}/{name}"
            views[file if len(found) == 1 else among_many] = attrs.evolve(view, file=file)
    return views


def decide(
    inputs: Inputs, task: str, target: Target, reserved: list[str], options: Options
) -> Blueprint:
    for name in (*options.score_columns, *options.ignore, *options.confidence):
        inputs.having(name, "column")
    reader = READERS[task]
    views = decide_views(inputs.scores, reader, target, options, is_lone=len(inputs.scores) == 1)
    scored = {label for view in views.values() for label in view.classes or ()}
    classes = sorted({*target.classes, *scored}, key=_numbers_first)
    is_single = bool(views)
    for name, view in views.items():
        values = read_view(inputs.scores[view.file], view, classes, options.missing_values)
        views[name] = attrs.evolve(view, scale=reader.scale_of(values))
        is_single &= values.ndim == 1 or len(classes) == 1
    if is_single and all(view.classes == classes[:1] for view in views.values()):
        classes.reverse()  # The scores stay as they are, however tiny.
    for part in inputs.parts[1:]:  # A matrix takes the name of the score view that it goes with.
        pairs = match_views(list(views), part)
        if len(pairs) == len(views) == len(part):
            part.update({view: part.pop(pairs[view]) for view in views})
    features = {name: find_features(sheet) for name, sheet in inputs.features.items()}
    words = {name: categorical(inputs.features[name], its) for name, its in features.items()}
    key = next((sheet.key for sheet in inputs.views if sheet.key), [])
    unused = sorted({c for sheet in inputs.scores.values() for c in sheet.free} - set(key))
    return Blueprint(
        classes=classes,
        scores=views,
        is_single=is_single,
        features=features,
        categorical=words,
        key=key,
        reserved=reserved,
        unused=unused,
        options=options.lasting(),
        is_exclusive=target.is_exclusive,
        task=task,
    )


def _numbers_first(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def doubts(
    inputs: Inputs, blueprint: Blueprint, X: Views, target: Target, namesakes: Namesakes
) -> Iterator[str]:
    """What the labels say against the blueprint."""
    reader = READERS[blueprint.task]
    yield from reader.wild_at_fit(X, target, blueprint.usual)
    if not target.is_known.any():
        return
    for namesake in namesakes:
        yield from checks.contradicted_join(*namesake, target)
    for file, sheet in inputs.scores.items():
        used = [c for view in blueprint.scores.values() if view.file == file for c in view.columns]
        yield from reader.leaks(sheet, used, target)
        yield from checks.unnoticed_repeats(sheet, target)
        if target.is_exclusive and sheet.free and X.scores is not None and X.classes is not None:
            own = X.scores[:, [view.file == file for view in blueprint.scores.values()]]
            own = np.stack([-own, own], axis=2) if blueprint.is_single else own
            yield from checks.unnamed_labels(sheet, own, blueprint.classes, target)
    for name, sheet in inputs.features.items():
        yield from reader.leaks(sheet, blueprint.features[name] or [], target)
