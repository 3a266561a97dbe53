"""Settle the role of each column once, as a blueprint, and follow it through any later files."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
import polars as pl

from fusionkit.data.layout import Layout
from fusionkit.data.views import MATRICES, Views
from fusionkit.errors import examples
from fusionkit.interfaces.task import MANY_VALUES
from fusionkit.tables.blueprint import Blueprint, ScoreColumns
from fusionkit.tables.columns import candidates, numbers_among
from fusionkit.tables.inputs import (
    Inputs,
    Sources,
    categorical,
    find_features,
    named,
    read_features,
    read_pairs,
)
from fusionkit.tables.names import loose, match_views
from fusionkit.tables.options import Options
from fusionkit.tables.panels import locate_judges, widen
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import Holders, Target, label_column

FindViews = Callable[[Sheet, Target, Options, bool], dict[str, ScoreColumns]]
"""As :meth:`Files.find_views`."""


@attrs.frozen(eq=False)
class Dataset:
    """The rows of some files, joined."""

    X: Views
    """The views."""
    ids: pl.Series
    """Each row's id as text, or its number if no file has ids; named as the column was."""
    y: np.ndarray
    """The labels of the rows ``X[is_labeled]``."""
    is_labeled: np.ndarray
    """True for each row that has a label."""
    groups: np.ndarray | None
    """The groups of those same rows."""
    origin: Blueprint
    """What each column means. Kept on a model as ``origin_``, it governs later reading."""
    account: list[str]
    """A line for each file, on what became of its rows and columns."""
    has_ids: bool = True
    """False if ``ids`` only numbers the rows."""
    time: np.ndarray | None = None
    """The labelled rows' times, as numbers or dates."""
    known: np.ndarray | None = None
    """When their outcomes were known, on the same clock."""
    keys: pl.DataFrame | None = None
    """Each row's key, in the columns that it came in."""

    @property
    def task(self) -> str:
        """The name of the task that the files pose."""
        return self.origin.task

    def beside_keys(self, columns: Sequence[pl.Series]) -> pl.DataFrame:
        """A table of each row's key, and then these ``columns``."""
        return pl.DataFrame([*([self.ids] if self.keys is None else self.keys), *columns])

    def for_fit(self) -> dict[str, Any]:
        """The arguments of ``fit``: the labelled rows, or all the rows if none has a label."""
        if not self.is_labeled.any():
            return {"X": self.X, "y": None}
        more = {"groups": self.groups, "time": self.time, "known": self.known}
        given = {name: value for name, value in more.items() if value is not None}
        return {"X": self.X[self.is_labeled], "y": self.y, **given}

    def unlabeled(self) -> Dataset:
        """The rows without a label."""
        rows = ~self.is_labeled
        X, ids, is_labeled = self.X[rows], self.ids.filter(rows), self.is_labeled[rows]
        keys = None if self.keys is None else self.keys.filter(rows)
        account, has_ids = self.account, self.has_ids
        return Dataset(
            X, ids, self.y[:0], is_labeled, None, self.origin, account, has_ids, keys=keys
        )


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


def _decide_views(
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
    views = _decide_views(inputs.scores, find_views, target, options, len(inputs.scores) == 1)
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


def blueprint_of(like: Any) -> Blueprint:
    """That of a dataset, or of a fitted model."""
    return like.origin if isinstance(like, Dataset) else like.origin_ or _as_fitted_on_arrays(like)


def _as_fitted_on_arrays(model: Any) -> Blueprint:
    layout, shape = model.layout_, model.layout_.score_shape or ()
    views = {name: ScoreColumns("unsettled", []) for name in model.view_names_ if shape}
    features = {v: list(map(str, names)) if names else None for v, names in layout.columns.items()}
    classes = np.asarray(layout.classes or model.classes_).tolist()
    options = {"missing_values": [*layout.score_columns.missing, *layout.missing_words]}
    return Blueprint(
        classes,
        views,
        len(shape) == 1,
        features,
        options=options,
        task=model.task_.name,
        is_panel=layout.score_columns.votes is not None,
    )


def with_matrices(
    blueprint: Blueprint, inputs: Inputs, scores: np.ndarray | None, classes: list[Any] | None
) -> Views:
    """The estimator's input: the scores, and the files' features, distances and kernels."""
    features = {}
    for name, sheet in inputs.features.items():
        columns = blueprint.features.get(name)
        words = blueprint.categorical.get(name)
        if words is None:
            words = categorical(sheet, columns)
        features[name] = read_features(sheet, columns, words)
    X = Views(
        scores,
        features,
        {name: read_pairs(sheet, "distance") for name, sheet in inputs.distances.items()},
        {name: read_pairs(sheet, "kernel") for name, sheet in inputs.kernels.items()},
        list(blueprint.scores) or None,
        classes,
    )
    if not blueprint.is_panel:
        return X
    are_words = isinstance(blueprint.classes[0], str)
    return X.replace(are_votes=True, words=blueprint.classes if are_words else None)


def open_new(
    blueprint: Blueprint,
    layout: Layout,
    spare: list[Any],
    sources: Sequence[Sources],
    options: Options,
) -> tuple[Inputs, list[str]]:
    """New scores, features, distances and kernels, joined; and the files that aren't needed."""
    scores, *others = sources
    if bool(named(scores)) != bool(layout.score_shape):
        raise ValueError(f"The model was fitted {'without' if scores else 'on'} score files.")
    matrices, unread = _needed_matrices(layout, spare, others)
    # Sorted, so that the rows come out in one order whatever that of the files.
    inputs = Inputs.open(options, dict(sorted(named(scores).items())), *matrices)
    if blueprint.is_panel or options.long:
        options = widen(inputs.scores, options, [])
    n_files = len({view.file for view in blueprint.scores.values()})
    _settle_rows(inputs, layout, is_lone=len(inputs.scores) == 1 and not (spare and n_files > 1))
    inputs.join(options, blueprint.key, [*blueprint.used, *blueprint.reserved, *blueprint.unused])
    return inputs, unread


def _needed_matrices(
    layout: Layout, spare: list[Any], sources: Sequence[Sources]
) -> tuple[list[dict[str, str]], list[str]]:
    """The files of the model's features, distances and kernels, by view; and the other files."""
    needed, unread = [], []
    for noun, files in zip(MATRICES, sources):
        given, wanted = named(files), [v for v, its in layout.matrices.items() if its == noun]
        pairs = _match(wanted, spare, list(given), noun, {})
        needed.append({view: given[name] for view, name in pairs.items()})
        unread += [path for name, path in given.items() if name not in pairs.values()]
    return needed, unread


def _settle_rows(inputs: Inputs, layout: Layout, is_lone: bool) -> None:
    """A 1 x n MATLAB array is one row wherever the model takes n values for a row."""
    widths = {inputs.features[name]: width for name, width in layout.widths.items()}
    if shape := layout.score_shape:
        width = math.prod(shape if is_lone else shape[1:])
        widths |= dict.fromkeys(inputs.scores.values(), width)
    for sheet, width in widths.items():
        if sheet.table.may_be_one_row and len(sheet.table) == width > 1:
            sheet.table = sheet.table.as_one_row()


def locate(
    blueprint: Blueprint, inputs: Inputs, find_views: FindViews, options: Options, spare: list[Any]
) -> Blueprint:
    """The blueprint, with each view pointed at its new file, and without the ``spare`` views."""
    views, sheets = blueprint.scores, inputs.scores
    needed = [view for view in views if view not in spare]
    if blueprint.is_panel and (judges := locate_judges({v: views[v] for v in needed}, sheets)):
        return attrs.evolve(blueprint, scores=judges)
    holders = {v: [n for n, s in sheets.items() if _holds(s, view)] for v, view in views.items()}
    files = list(dict.fromkeys(view.file for view in views.values()))
    by_name = match_views(files, sheets)
    places = {v: by_name.get(view.file) for v, view in views.items()}
    if not all(places[v] in holders[v] for v in needed):
        are_told_apart = len({tuple(view.columns) for view in views.values()}) == len(views)
        places = {v: h[0] if are_told_apart and len(h) == 1 else None for v, h in holders.items()}
    is_overruled = options.score_columns or options.confidence or options.positive is not None
    are_placed = all(places[v] is not None for v in needed) and set(sheets) <= set(places.values())
    if are_placed and not is_overruled:
        found = {v: attrs.evolve(views[v], file=str(places[v])) for v in needed}
        return attrs.evolve(blueprint, scores=found)
    # The columns have other names, or the model never saw a file: they must speak for themselves.
    target = Target.absent(blueprint.classes, len(inputs.ids))
    is_lone = len(sheets) == 1 < len(views)
    shown = _decide_views(sheets, find_views, target, options, is_lone)
    by_column = {v: n for v in views for n in shown if {*shown[n].columns} == {*views[v].columns}}
    pairs = _match(needed, [v for v in views if v in spare], list(shown), "scores", by_column)
    found = {v: _as_fitted(v, views[v], shown[n]) for v, n in pairs.items()}
    return attrs.evolve(blueprint, scores=found)


def _holds(sheet: Sheet, view: ScoreColumns) -> bool:
    """Whether the sheet has the view's columns by name. A place in a file is not a name."""
    if view.form in ("unsettled", "array"):
        return False
    is_same_width = sheet.table.has_header or {*sheet.free} <= {*view.columns}
    return is_same_width and len(sheet.found(view.columns)) == len(view.columns)


def _as_fitted(name: Any, fitted: ScoreColumns, shown: ScoreColumns) -> ScoreColumns:
    forms = {fitted.form, shown.form}
    is_other_kind = len(forms) > 1 and "unsettled" not in forms and forms & {"votes", "confidence"}
    lost_its_class = shown.form == "single" and fitted.classes and not shown.classes
    if is_other_kind or lost_its_class:
        raise ValueError(
            f"View {name!r} was fitted on {examples(fitted.columns)}, and now has "
            f"{examples(shown.columns)}. Rename the columns, or say which class a single column "
            "is for with --positive."
        )
    return attrs.evolve(shown, is_probability=fitted.is_probability)


def _match(
    views: list[Any], spare: list[Any], found: list[str], noun: str, fallback: dict[Any, str]
) -> dict[Any, str]:
    """What was found for each view, in the views' order. The ``spare`` ones may be there too."""
    by_name = match_views([*views, *spare], found)
    for matches in (by_name, fallback):
        if matches.keys() >= set(views) and sorted(matches.values()) == sorted(found):
            return {view: matches[view] for view in views}
    lacking = [view for view in views if view not in by_name]
    unexpected = [name for name in found if name not in by_name.values()]
    raise ValueError(
        f"The {noun} don't match the model's views by name: missing {examples(lacking)}; "
        f"unexpected {examples(unexpected)}. To name a file, give it as VIEW=FILE."
    )
