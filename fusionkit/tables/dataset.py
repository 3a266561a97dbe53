"""Score, feature and label files, joined into the input of an estimator."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import polars as pl

from fusionkit.data.layout import Layout
from fusionkit.data.views import MATRICES, Views
from fusionkit.tables.blueprint import Blueprint
from fusionkit.tables.decide import decide, decide_target, doubts, reserve
from fusionkit.tables.fitted import blueprint_of, gave_probabilities
from fusionkit.tables.follow import follow, locate, match
from fusionkit.tables.inputs import Inputs, Sources, named, open_sheet
from fusionkit.tables.options import Options, Source
from fusionkit.tables.per_task import READERS
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import read_label_file
from fusionkit.tasks.classes.checks import stop_on
from fusionkit.tasks.classes.columns import empty_marks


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
    """For the labelled rows, numbers in the order of their times."""

    def unlabeled(self) -> Dataset:
        """The rows without a label."""
        rows = ~self.is_labeled
        X, ids, is_labeled = self.X[rows], self.ids.filter(rows), self.is_labeled[rows]
        return attrs.evolve(
            self, X=X, ids=ids, y=self.y[:0], is_labeled=is_labeled, groups=None, time=None
        )


def read_dataset(
    scores: Sources = (),
    *,
    labels: Source | None = None,
    target: str | Sequence[str] | None = None,
    features: Sources = (),
    distances: Sources = (),
    kernels: Sources = (),
    groups: Source | None = None,
    time: str | None = None,
    task: str | None = None,
    **options: Any,
) -> Dataset:
    """Read files to learn from. Rows are joined by id, and classes by column name.

    Parameters
    ----------
    scores, features, distances, kernels
        Lists of files, or dicts from view name to file. One score file may hold every view.
    labels, target
        The file with the labels, and the name of their column. Either may do alone. Several
        columns of 0 and 1 are a multi-label target, and several of fractions are several outputs.
    groups
        The name of a column in any of the files, or a file of its own.
    time
        The name of a column of numbers or dates.
    task
        ``"classification"``, ``"multilabel"`` or ``"regression"``, where the target leaves doubt.
    **options
        What the files leave open, named like the command's flags. ``id_column``: the key's column
        or columns. ``by_position``: join keyless files by order. ``repeats``: average the rows of
        one id. ``allow_missing``: an id that a file lacks is a missing view. ``score_columns``,
        ``ignore``: the columns that are scores, and those to leave out. ``classes``: all the
        classes. ``positive``: the class that a single column is for. ``confidence``: the columns
        of a predicted label and its probability. ``missing_values``: numbers that mean no score.
        ``header``, ``no_header``: the files whose first row is names, and those where it is data.
        ``trust``: go on although the labels speak against the reading.
    """
    settled = Options(**options)
    inputs = Inputs.open(settled, scores, features, distances, kernels)
    targets = [target] if isinstance(target, str) else list(target or ())
    if labels is not None:
        inputs.labels.append(Sheet(read_label_file(labels, targets, settled.has_header(labels))))
    group_column = None if groups is None or os.path.isfile(groups) else str(groups)
    if groups is not None and group_column is None:
        inputs.groups.append(open_sheet(groups, settled))
    reserved = [name for name in (*targets, group_column) if name is not None]
    inputs.join(settled, (), reserved)
    inputs.claim(group_column, "groups")
    inputs.claim(time, "time")
    task, truth, namesakes = decide_target(inputs, targets, task, settled)
    reserved += [
        c for s in inputs.labels for c, role in s.roles.items() if role in ("labels", "target")
    ]
    reserved += [] if time is None else [time]
    times = None if time is None else inputs.read_time(time, truth.is_known)
    group_numbers = None if groups is None else inputs.read_groups(group_column, truth.is_known)
    blueprint = decide(inputs, task, truth, reserved, settled)
    _refuse_unclear_order(blueprint, targets)
    X, _ = follow(blueprint, inputs, settled, {})
    blueprint = attrs.evolve(blueprint, usual=READERS[task].usual(X, truth))
    if not settled.trust:
        stop_on(doubts(inputs, blueprint, X, truth, namesakes))
    return Dataset(
        X=X,
        ids=inputs.ids,
        y=truth.y,
        is_labeled=truth.is_known,
        groups=group_numbers,
        origin=blueprint,
        account=_account(inputs, blueprint),
        has_ids=inputs.has_ids,
        time=times,
    )


def read_new_rows(
    like: Any,
    scores: Sources = (),
    *,
    features: Sources = (),
    distances: Sources = (),
    kernels: Sources = (),
    **options: Any,
) -> Dataset:
    """Read rows with the views of ``like``, a fitted model or a dataset. Files match by name.

    Only the model's ``used_views_`` are required. ``scores``, ``features``, ``distances``,
    ``kernels`` and the other ``options`` are those of :func:`read_dataset`.
    """
    if isinstance(like, Dataset):
        layout, blueprint, spare = Layout.of(like.X), like.origin, []
    else:
        layout, blueprint = like.layout_, like.origin_ or blueprint_of(like)
        spare = [view for view in like.view_names_ if view not in like.used_views_]
    if bool(scores) != bool(layout.score_shape):
        raise ValueError(f"The model was fitted {'without' if scores else 'on'} score files.")
    settled = Options(**options).after(blueprint.options)
    matrices, unread = _needed_matrices(layout, spare, (features, distances, kernels))
    # Sorted, so that the rows come out in one order whatever that of the files.
    inputs = Inputs.open(settled, dict(sorted(named(scores).items())), *matrices)
    n_files = len({view.file for view in blueprint.scores.values()})
    _settle_rows(inputs, layout, is_lone=len(inputs.scores) == 1 and not (spare and n_files > 1))
    used = [*(view.columns for view in blueprint.scores.values()), *blueprint.features.values()]
    data = [column for columns in used for column in columns or ()]
    inputs.join(settled, blueprint.key, [*data, *blueprint.reserved, *blueprint.unused])
    reserved = [name for name in blueprint.reserved if name not in data]
    reserve(inputs, reserved, READERS[blueprint.task], settled)
    empty_marks(inputs.scores.values(), settled.missing_values, blueprint.classes)
    blueprint = locate(blueprint, inputs, settled, spare)
    unscaled = [n for n, v in blueprint.scores.items() if v.form == "single" and v.scale is None]
    known = {} if isinstance(like, Dataset) else {n: gave_probabilities(like, n) for n in unscaled}
    X, changes = follow(blueprint, inputs, settled, known)
    if not settled.trust:
        stop_on(changes)
    skipped = [f"{path}: all rows set aside (not needed)" for path in unread]
    return Dataset(
        X=X,
        ids=inputs.ids,
        y=np.empty(0),
        is_labeled=np.zeros(len(X), bool),
        groups=None,
        origin=blueprint,
        account=_account(inputs, blueprint) + skipped,
        has_ids=inputs.has_ids,
    )


def _needed_matrices(
    layout: Layout, spare: list[Any], sources: Sequence[Sources]
) -> tuple[list[dict[str, str]], list[str]]:
    """The files of the model's features, distances and kernels, by view; and the other files."""
    needed, unread = [], []
    for noun, files in zip(MATRICES, sources):
        given, wanted = named(files), [v for v, its in layout.matrices.items() if its == noun]
        pairs = match(wanted, spare, list(given), noun, {})
        needed.append({view: given[name] for view, name in pairs.items()})
        unread += [path for name, path in given.items() if name not in pairs.values()]
    return needed, unread


def _refuse_unclear_order(blueprint: Blueprint, targets: list[str]) -> None:
    """Unnamed score columns could follow the sorted labels, or the labels as they were given."""
    for name, view in blueprint.scores.items():
        if view.classes is None and targets != sorted(targets):
            raise ValueError(
                f"View {name!r} doesn't say which label each score is for. Name its columns after "
                "the labels, or put both them and the --target columns in sorted order."
            )


def _settle_rows(inputs: Inputs, layout: Layout, is_lone: bool) -> None:
    """A 1 x n MATLAB array is one row wherever the model takes n values for a row."""
    widths = {inputs.features[name]: width for name, width in layout.widths.items()}
    if shape := layout.score_shape:
        width = math.prod(shape if is_lone else shape[1:])
        widths |= dict.fromkeys(inputs.scores.values(), width)
    for sheet, width in widths.items():
        if sheet.table.may_be_one_row and len(sheet.table) == width > 1:
            sheet.table = sheet.table.as_one_row()


def _account(inputs: Inputs, blueprint: Blueprint) -> list[str]:
    for view in blueprint.scores.values():
        if view.form == "single":
            sheet, (label,) = inputs.scores[view.file], view.classes or blueprint.classes[-1:]
            sheet.assign(sheet.found(view.columns), f"scores for class {label!r}")
    return [sheet.account() for sheet in inputs.sheets]
