"""The first step of reading: settle the role of each column, as a blueprint."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.files import checks
from fusionkit.files.blueprint import Blueprint, ScoreColumns
from fusionkit.files.inputs import Inputs
from fusionkit.files.matrices import categorical, find_features
from fusionkit.files.names import loose, match_views
from fusionkit.files.options import Options
from fusionkit.files.roles import candidates, classes_without_labels, find_views
from fusionkit.files.scores import read_view, scale_of
from fusionkit.files.sheets import Sheet
from fusionkit.files.target import ManyLabels, Target, class_called, label_column, read_target

Namesakes = list[tuple[Sheet, str, Target]]
"""Other columns that have the name of a column of labels, and so should agree with it."""


def decide_target(inputs: Inputs, names: list[str], options: Options) -> tuple[Target, Namesakes]:
    """The target in one column, or in a column of 0 and 1 for each label."""
    if len(names) < 2:
        return _one_column(inputs, names[0] if names else None, options)
    if len(set(map(loose, names))) < len(names):
        raise ValueError(f"A --target is given twice among {examples(names)}.")
    if options.classes or options.confidence or options.positive is not None:
        raise ValueError("--classes, --positive and --confidence are for a single --target.")
    found = {name: _one_column(inputs, name, options) for name in names}
    target = ManyLabels.of({name: its for name, (its, _) in found.items()})
    return target, [namesake for _, namesakes in found.values() for namesake in namesakes]


def _one_column(inputs: Inputs, name: str | None, options: Options) -> tuple[Target, Namesakes]:
    if inputs.labels:
        name = label_column(inputs.labels[0], name)
        holders = {inputs.labels[0]: name}
    elif name is not None:
        holders = inputs.having(name, "target column")
        # In a submission file, the column with the target's name holds scores.
        holders = {s: c for s, c in holders.items() if s.table.is_discrete(c)} or holders
    elif inputs.scores:
        classes = classes_without_labels(next(iter(inputs.scores.values())), options)
        return Target(classes, np.full(len(inputs.ids), -1)), []
    else:
        raise ValueError("No labels: give a file with --labels, or a column with --target.")
    columns = [
        c for s in inputs.scores.values() for c in (*s.table.numeric_columns, *s.table.arrays)
    ]
    columns += [c for s in inputs.scores.values() for c in s.table.axis_names.get("classes", ())]
    target = read_target(holders, [c for c in columns if c != name], options)
    return target, [(s, c, target) for s, c in reserve(inputs, [name], options).items()]


def reserve(inputs: Inputs, names: list[str], options: Options) -> dict[Sheet, str]:
    """Keep columns of labels from being data, unless a score file has nothing else to offer."""
    reserved = {}
    for sheet in inputs.views:
        asked = sheet.found([*options.score_columns, *options.confidence])
        for column in sheet.found(names) if sheet.table.has_header else ():
            is_alone = candidates(sheet) == [column] and not sheet.table.arrays
            is_free = column in sheet.free and column not in asked
            if is_free and not is_alone and sheet.table.is_discrete(column):
                sheet.set_aside([column], "labels or groups")
                reserved[sheet] = column
    return reserved


def decide_views(
    sheets: dict[str, Sheet], target: Target, options: Options, is_lone: bool
) -> dict[Any, ScoreColumns]:
    """The views in score files, named after the file, their columns, or both."""
    if options.positive is not None:
        options = attrs.evolve(options, positive=class_called(options.positive, target.classes))
    if not target.is_exclusive:  # The labels are all known, and their scores need not sum to 1.
        options = attrs.evolve(options, classes=target.classes)
    views = {}
    for file, sheet in sheets.items():
        found = find_views(sheet, target, options, is_lone)
        for name, view in found.items():
            full = file if len(found) == 1 else name if is_lone else f"{file}/{name}"
            views[full] = attrs.evolve(view, file=file)
    return views


def decide(inputs: Inputs, target: Target, reserved: list[str], options: Options) -> Blueprint:
    for name in (*options.score_columns, *options.ignore, *options.confidence):
        inputs.having(name, "column")
    views = decide_views(inputs.scores, target, options, is_lone=len(inputs.scores) == 1)
    classes = sorted(
        {*target.classes, *(c for v in views.values() for c in v.classes or ())}, key=_order
    )
    is_single = bool(views)
    for name, view in views.items():
        values = read_view(inputs.scores[view.file], view, classes, options.missing_values)
        views[name] = attrs.evolve(view, scale=scale_of(values))
        is_single &= values.ndim == 1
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
        classes,
        views,
        is_single,
        features,
        words,
        key,
        reserved,
        unused,
        options.lasting(),
        target.is_exclusive,
    )


def _order(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def doubts(
    inputs: Inputs, blueprint: Blueprint, X: Views, target: Target, namesakes: Namesakes
) -> Iterator[str]:
    """What the labels say against the blueprint."""
    if not target.is_known.any():
        return
    for namesake in namesakes:
        yield from checks.contradicted_join(*namesake)
    for file, sheet in inputs.scores.items():
        used = [c for view in blueprint.scores.values() if view.file == file for c in view.columns]
        yield from checks.functions_of_the_label(sheet, used, target)
        yield from checks.unnoticed_repeats(sheet, target)
        if target.is_exclusive and sheet.free and X.scores is not None and X.classes is not None:
            own = X.scores[:, [view.file == file for view in blueprint.scores.values()]]
            own = np.stack([-own, own], axis=2) if blueprint.is_single else own
            yield from checks.unnamed_labels(sheet, own, blueprint.classes, target)
    for name, sheet in inputs.features.items():
        yield from checks.functions_of_the_label(sheet, blueprint.features[name] or [], target)
