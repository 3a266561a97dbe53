"""Settle the role of each column once, as a blueprint."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from fusionkit.errors import examples
from fusionkit.interfaces.task import MANY_VALUES
from fusionkit.tables.blueprint import Blueprint, ScoreColumns
from fusionkit.tables.columns import candidates, numbers_among
from fusionkit.tables.inputs import Inputs, categorical, find_features
from fusionkit.tables.names import loose, match_views
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import Holders, Target, label_column

FindViews = Callable[[Sheet, Target, Options, bool], dict[str, ScoreColumns]]
"""As :meth:`Files.find_views`."""


def find_target(inputs: Inputs, names: list[str], options: Options) -> dict[str, Holders]:
    """By name, where each column of the target is. A file of labels comes before the others."""
    if len(set(map(loose, names))) < len(names):
        raise ValueError(f"A --target is given twice among {examples(names)}.")
    if not (names or inputs.labels or inputs.scores):
        raise ValueError("No labels: give a file with --labels, or a column with --target.")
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


def reserve(
    inputs: Inputs, names: list[str], can_be_target: Callable[[Sheet, str], bool], options: Options
) -> list[tuple[Sheet, str, str]]:
    """Keep columns of labels from being data, unless a score file has nothing else to offer."""
    reserved = []
    for sheet in inputs.views:
        if not sheet.table.has_header:
            continue
        scores = _as_scores(inputs, sheet, names, options)
        for name in names:
            column = sheet.table.find(name)
            if column in sheet.free and column not in scores and can_be_target(sheet, column):
                sheet.set_aside([column], "labels, groups or time")
                reserved.append((sheet, column, name))
    return reserved


def decide_views(
    sheets: dict[str, Sheet], find_views: FindViews, target: Target, options: Options, is_lone: bool
) -> dict[Any, ScoreColumns]:
    """The views in score files, named after the file, their columns, or both.

    ``is_lone`` says that one file stands for all the views, and so may hold many.
    """
    views = {}
    for file, sheet in sheets.items():
        found = find_views(sheet, target, options, is_lone)
        for name, view in found.items():
            among_many = name if is_lone else f"{file}/{name}"
            views[file if len(found) == 1 else among_many] = attrs.evolve(view, file=file)
    return views


def decide(
    inputs: Inputs, find_views: FindViews, target: Target, reserved: list[str], options: Options
) -> Blueprint:
    """What the names and kinds of the columns show. The task's ``Files`` completes it."""
    for name in (*options.score_columns, *options.ignore, *options.confidence):
        inputs.having(name, "column")
    views = decide_views(inputs.scores, find_views, target, options, len(inputs.scores) == 1)
    scored = {label for view in views.values() for label in view.classes or ()}
    for part in inputs.parts[1:]:  # A matrix takes the name of the score view that it goes with.
        pairs = match_views(list(views), part)
        if len(pairs) == len(views) == len(part):
            part.update({view: part.pop(pairs[view]) for view in views})
    features = {name: find_features(sheet) for name, sheet in inputs.features.items()}
    words = {name: categorical(inputs.features[name], its) for name, its in features.items()}
    key = next((sheet.key for sheet in inputs.views if sheet.key), [])
    unused = {
        column
        for file, sheet in inputs.scores.items()
        for column in set(sheet.free).difference(
            *(v.columns for v in views.values() if v.file == file)
        )
    }
    classes = sorted({*target.classes, *scored}, key=_numbers_first)
    return Blueprint(
        classes=classes,
        scores=views,
        is_single=bool(views) and len(classes) == 1,
        features=features,
        categorical=words,
        key=key,
        reserved=reserved,
        unused=sorted(unused - set(key)),
        options=options.lasting(),
    )


def _numbers_first(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def refuse_unclear_order(blueprint: Blueprint, targets: list[str]) -> None:
    """Unnamed score columns could follow the sorted labels, or the labels as they were given."""
    for name, view in blueprint.scores.items():
        if view.classes is None and targets != sorted(targets):
            raise ValueError(
                f"View {name!r} doesn't say which label each score is for. Name its columns after "
                "the labels, or put both them and the --target columns in sorted order."
            )
