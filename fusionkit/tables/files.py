"""How a task's files are recognised, read, checked and written."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TextIO

import attrs
import numpy as np
import polars as pl

from fusionkit.data.frames import is_table
from fusionkit.data.labels import Labels
from fusionkit.data.layout import Layout
from fusionkit.data.views import MATRICES, Views
from fusionkit.errors import examples
from fusionkit.interfaces.task import Task, all_tasks
from fusionkit.registry.names import create
from fusionkit.tables.blueprint import Blueprint, ScoreColumns
from fusionkit.tables.checks import data_columns, functions_of_the_target, misjoined, stop_on
from fusionkit.tables.columns import (
    avoid_sentinels,
    blank_sentinels,
    find_predictions,
    read_numbers,
    stack_predictions,
)
from fusionkit.tables.dataset import Dataset, blueprint_of
from fusionkit.tables.formats import write_table
from fusionkit.tables.inputs import (
    Inputs,
    Sources,
    categorical,
    named,
    open_sheet,
    read_features,
    read_pairs,
)
from fusionkit.tables.names import loose
from fusionkit.tables.new_files import locate, open_new
from fusionkit.tables.options import Options, Source
from fusionkit.tables.panels import refuse_unknown_columns, widen
from fusionkit.tables.roles import decide, find_target, refuse_unclear_order, reserve
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import (
    Holders,
    Target,
    read_amounts,
    read_label_file,
    refuse_unnamed_truth,
)

Given = Mapping[str, Any]
"""The options that a command was given, by their Python names. Files are dicts by view name."""

_SOURCES = ("scores", *MATRICES)
_OF_NEW_ROWS = (*_SOURCES, *attrs.fields_dict(Options))
_OF_TRAINING = (*_OF_NEW_ROWS, "labels", "target", "groups", "time", "known", "task")


class Files:
    """A task's files. The defaults are for a table of numbers, with a column for each view.

    A task names its subclass in ``extensions["files"]``. One whose files are such tables, but
    with other meanings, overrides the methods from :meth:`task_of_target` on. One with a format
    of its own overrides those before it.
    """

    noun: ClassVar[str] = "tables"
    options: ClassVar[frozenset[str]] = frozenset(
        {
            *_OF_TRAINING,
            "test_features",
            "like",
            "fill",
            "learner",
            "joint",
            "coverage",
            "class_weight",
            "judges",
        }
    ) - {"scores", "task", "trust"}
    """The options that it takes, apart from those that every task does."""
    label_options: ClassVar[tuple[str, ...]] = ("labels", "target")
    needs_labels: ClassVar[str] = "No labels, which {} needs. Give --labels or --target"
    strategies: ClassVar[tuple[str, ...]] = ("auto", "average")
    """Those that are compared by default. The last needs no labels."""
    compression: ClassVar[str] = ""
    """A suffix that is no part of a view's name."""
    refused_suffixes: ClassVar[tuple[str, ...]] = (".gz",)
    written_as: ClassVar[str] = "predictions are written as .csv, .tsv or .parquet"

    def task_of_files(self, given: Given) -> str | None:
        """The name of the task, if the format of the files shows it."""
        return None

    def read(self, given: Given) -> Dataset:
        """The rows to learn from."""
        inputs, settled = _open(given)
        return _long(inputs, settled, given) or _wide(inputs, settled, given)

    def read_new(self, like: Any, given: Given) -> Dataset:
        """Rows with the views of ``like``, a fitted model or the result of :meth:`read`."""
        return read_new_rows(like, **{name: given[name] for name in _OF_NEW_ROWS if name in given})

    def settings(self, data: Dataset, given: Given) -> dict[str, Any]:
        """The parameters of the estimator and of ``compare`` that only this task can read."""
        return {}

    def learns_from_unlabeled(self, data: Dataset) -> bool:
        """Whether a fit with labels also gets the other rows, unasked. Then all get an answer."""
        return False

    def judges(self, model: Any, data: Dataset) -> tuple[str, pl.DataFrame] | None:
        """If the views are judges: a short table of them to print, and the whole one to write."""
        return None

    def predict(self, model: Any, rows: Dataset, given: Given) -> pl.DataFrame:
        """The table to write."""
        return rows.beside_keys(self.output_columns(model, predicted(model, rows, given)))

    def write(self, predictions: pl.DataFrame, destination: Source | TextIO) -> None:
        write_table(destination, predictions)

    def describe(self, model: Any, data: Dataset, new: Dataset, predictions: pl.DataFrame) -> str:
        """A line on what was learned from and predicted."""
        if not (n_labeled := len(data.y)):
            return f"Fused {len(new.X):,} rows without labels."
        n_new = np.count_nonzero(~new.is_labeled)
        done = f"predicted {n_new:,}" if n_new else "every row has one, so none is left to predict"
        return f"Learned from {n_labeled:,} rows with labels; {done}."

    def is_long(self, columns: Sequence[str]) -> bool:
        """Whether these are the columns of a long table that :meth:`read_long` reads."""
        return False

    def files_in(self, folder: Path) -> list[Path]:
        """The long tables in a folder, if one of its formats has folders."""
        return []

    def task_of_long(self, inputs: Inputs, options: Options, given: Given) -> str | None:
        """The name of the task, if the inputs are long tables that pose it."""
        return None

    def read_long(
        self, inputs: Inputs, options: Options, given: Given, like: Any = None
    ) -> Dataset | None:
        """None unless the inputs are long tables. ``like`` is as in :meth:`read_new`."""
        return None

    def check_frame(self, columns: dict[Any, Any], y: Any) -> None:
        """Refuse a frame of scores in which some columns can't be views."""

    def task_of_target(
        self, holders: dict[str, Holders], sheets: list[Sheet], options: Options
    ) -> str | None:
        """The name of the task, if the target's columns show it. ``sheets`` are the score files."""
        return None

    def read_target(self, holders: dict[str, Holders], inputs: Inputs, options: Options) -> Target:
        """From the files that hold each column of the target, if any."""
        if options.implies_classes:
            raise ValueError(
                "--classes, --positive and --confidence are not for regression or other numbers."
            )
        return read_amounts(holders, len(inputs.ids))

    def can_be_target(self, sheet: Sheet, column: str) -> bool:
        """Whether a column with the target's name may be a copy of it, and not a view."""
        return True

    def find_views(
        self, sheet: Sheet, target: Target, options: Options, is_lone: bool
    ) -> dict[str, ScoreColumns]:
        """The views among a sheet's free columns. Only a lone file may hold many unasked."""
        return find_predictions(sheet, target, options, is_lone)

    def read_view(
        self, sheet: Sheet, view: ScoreColumns, classes: list[Any], missing: Sequence[float]
    ) -> np.ndarray:
        return read_numbers(
            sheet, view, missing, "scores" if view.form == "array" else "predictions"
        )

    def remember(
        self, blueprint: Blueprint, values: dict[Any, np.ndarray], target: Target
    ) -> Blueprint:
        """The blueprint, with what later files need to know of each view's ``values``."""
        return blueprint

    def stack(self, blueprint: Blueprint, values: dict[Any, np.ndarray], model: Any) -> np.ndarray:
        """The views as one array of scores. ``model`` is the one they are for, if it is fitted."""
        return stack_predictions(blueprint, values)

    def column_names(self, blueprint: Blueprint, scores: np.ndarray | None) -> list[Any] | None:
        """The names along the last axis of the scores."""
        return blueprint.classes if blueprint.classes[1:] else None

    def check_columns(
        self, inputs: Inputs, blueprint: Blueprint, X: Views, target: Target
    ) -> Iterator[str]:
        """What the target says against the roles that the columns were given."""
        for sheet, columns in data_columns(inputs, blueprint):
            yield from functions_of_the_target(sheet, columns, target)

    def may_be_misread(self, data: Dataset) -> bool:
        """Whether to call :meth:`check_scores`. A long table's format leaves no doubt."""
        return not data.origin.long

    def check_scores(self, X: Views, y: Labels, new: Views | None) -> Iterator[str]:
        """Signs that the arranged scores are no honest predictions of ``y``."""
        yield from ()

    def output_names(self, classes: list[Any], has_coverage: bool) -> list[str]:
        parts = ["predicted", *["lower", "upper"] * has_coverage]
        return [f"{part}_{o}" for part in parts for o in classes] if classes[1:] else parts

    def output_columns(
        self, model: Any, answers: np.ndarray, intervals: np.ndarray | None = None
    ) -> list[pl.Series]:
        outputs = blueprint_of(model).classes
        parts = [answers, *([] if intervals is None else np.moveaxis(intervals, -1, 0))]
        cells = np.hstack([np.reshape(part, (len(answers), len(outputs))) for part in parts])
        return list(map(pl.Series, self.output_names(outputs, intervals is not None), cells.T))

    def match_template(
        self,
        sheet: Sheet,
        columns: list[str],
        classes: list[Any],
        positive: Any,
        offered: list[str],
    ) -> dict[str, str]:
        """Which of the ``offered`` output columns each of a template's ``columns`` gets."""
        # ``offered`` starts with each output's prediction, which the output's name also asks for.
        names = [*zip(classes, offered), *zip(offered, offered)]
        known = {loose(name): its for name, its in names}
        found = {column: known[loose(column)] for column in columns if loose(column) in known}
        rest = [column for column in columns if column not in found]
        if len(rest) == len(classes) == 1 and "predicted" not in found.values():
            is_free = rest[0].lower() not in ("lower", "upper")
            if is_free and sheet.table.is_numeric(rest[0]):
                return found | {rest[0]: "predicted"}
        if rest:
            raise ValueError(
                f"{sheet.source}: what goes in the column {rest[0]!r}? Give one such as --fill "
                f"{rest[0]} {offered[0]}, or --fill {rest[0]} keep to leave it as it is."
            )
        return found


def predicted(model: Any, rows: Dataset, given: Given) -> np.ndarray:
    """With ``joint``, the model was fitted with these rows unlabelled, and has their answers."""
    return model.unlabeled_scores_ if "joint" in given else model.predict(rows.X)


def files_of(task: Task | str) -> Files:
    """How a task, or the task of that name, reads and writes."""
    found = create("task", task) if isinstance(task, str) else task
    files: Files = found.extension("files", Files)()
    return files


def all_files() -> list[Files]:
    """Those of every registered task."""
    return [files_of(task) for task in all_tasks()]


def only_task(shown: Iterable[str | None]) -> str | None:
    """The one task that some files were taken for, if any."""
    names = sorted({name for name in shown if name is not None})
    if names[1:]:
        raise ValueError(f"The files may be for any of {examples(names)}. Say which with --task.")
    return names[0] if names else None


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
    known: str | None = None,
    task: str | None = None,
    **options: Any,
) -> Dataset:
    """Read files to learn from. Rows are joined by id, and classes by column name.

    Parameters
    ----------
    scores, features, distances, kernels
        Lists of files, or dicts from view name to file. One score file may hold every view.
        A data frame may stand for a file. Backtests and the folders of forecast hubs need no
        other argument.
    labels, target
        The file with the labels, and the name of their column. Either may do alone. Several
        columns of 0 and 1 are a multi-label target, and several of fractions are several outputs.
    groups
        The name of a column in any of the files, or a file of its own.
    time, known
        The names of columns of numbers or dates: when each row was predicted, and when its
        outcome was known.
    task
        One of ``available("task")``, where the target leaves doubt.
    **options
        What the files leave open, named like the command's flags. ``id_column``: the key's column
        or columns. ``by_position``: join keyless files by order. ``repeats``: average the rows of
        one id. ``allow_missing``: an id that a file lacks is a missing view. ``score_columns``,
        ``ignore``: the columns that are scores, and those to leave out. ``classes``: all the
        classes. ``positive``: the class that a single column is for. ``confidence``: the columns
        of a predicted label and its probability. ``missing_values``: numbers or words that mean
        no score. ``long``: the item, judge and vote columns of a table with a row for each vote.
        ``header``, ``no_header``: the files whose first row is names, and those where it is data.
        ``trust``: go on although the labels speak against the reading.
    """
    Options(**options)  # Refuses an unknown one.
    given: dict[str, Any] = dict(zip(_SOURCES, (scores, features, distances, kernels)))
    given |= {"labels": labels, "target": target, "groups": groups, "task": task}
    given |= {"time": time, "known": known, **options}
    return Files().read({name: value for name, value in given.items() if value is not None})


def read_long(given: Given, like: Any = None) -> Dataset | None:
    """The rows of long tables, which bring their own labels; None if the files are others."""
    return _long(*_open(given, like), given, like)


def _open(given: Given, like: Any = None) -> tuple[Inputs, Options]:
    settled = Options(**{name: given[name] for name in attrs.fields_dict(Options) if name in given})
    if like is not None:
        settled = settled.after(blueprint_of(like).options)
    scores, *matrices = (given.get(noun, ()) for noun in _SOURCES)
    inputs = Inputs.open(settled, _without_folders(scores), *matrices)
    if is_table(labels := given.get("labels")):
        inputs.labels.append(open_sheet(given["labels"], settled))
    elif labels is not None:
        table = read_label_file(labels, _targets(given), settled.has_header(labels))
        inputs.labels.append(Sheet(table))
    return inputs, settled


def _without_folders(sources: Sources) -> dict[str, Any]:
    found = {}
    for name, source in named(sources).items():
        is_folder = isinstance(source, str) and os.path.isdir(source)
        within = {p for one in all_files() for p in one.files_in(Path(source))} if is_folder else ()
        for own, path in (named(sorted(within)) or {name: source}).items():
            found[f"{name}/{own}" if own in found else own] = path
    return found


def _targets(given: Given) -> list[str]:
    target = given.get("target", ())
    return [target] if isinstance(target, str) else list(target)


def _long(inputs: Inputs, settled: Options, given: Given, like: Any = None) -> Dataset | None:
    task = given.get("task") if like is None else blueprint_of(like).task
    task = task or only_task(one.task_of_long(inputs, settled, given) for one in all_files())
    return None if task is None else files_of(task).read_long(inputs, settled, given, like)


def _wide(inputs: Inputs, settled: Options, given: Given) -> Dataset:
    """Tables with a row for each sample."""
    targets = _targets(given)
    groups, time, known, task = map(given.get, ("groups", "time", "known", "task"))
    if known is not None and time is None:
        raise ValueError("--known says when each outcome arrived, so it needs --time too.")
    group_column = None if groups is None or os.path.isfile(groups) else str(groups)
    if groups is not None and group_column is None:
        inputs.groups.append(open_sheet(groups, settled))
    reserved = [name for name in (*targets, group_column) if name is not None]
    refuse_unknown_columns(inputs.scores, settled)
    described = [*([] if inputs.labels else targets), group_column, time, known]
    settled = widen(inputs.scores, settled, [name for name in described if name is not None])
    inputs.join(settled, settled.long[:1], reserved, time, group_column)
    inputs.claim(group_column, "groups")
    inputs.claim(known, "time of the outcome")
    inputs.claim(time, "time")

    holders, sheets = find_target(inputs, targets, settled), list(inputs.scores.values())
    if not holders:  # The scores alone must then show the task and the classes.
        blank_sentinels(sheets, settled, settled.classes)
    task = task or only_task(one.task_of_target(holders, sheets, settled) for one in all_files())
    assert task is not None  # What is no class is an amount.
    files = files_of(task)
    truth = files.read_target(holders, inputs, settled)
    copies = reserve(inputs, list(holders), files.can_be_target, settled)
    blank_sentinels(sheets, settled, truth.classes)
    reserved += [
        c for s in inputs.labels for c, role in s.roles.items() if role in ("labels", "target")
    ]
    reserved += [name for name in (time, known) if name is not None]
    times = [None if n is None else inputs.read_time(n, truth.is_known) for n in (time, known)]
    truth = attrs.evolve(truth, time=times[0])
    group_numbers = None if groups is None else inputs.read_groups(group_column, truth.is_known)

    blueprint = attrs.evolve(decide(inputs, files.find_views, truth, reserved, settled), task=task)
    if not holders and not settled.long:
        refuse_unnamed_truth(blueprint.scores, settled)
    blueprint = files.remember(blueprint, _read_views(files, blueprint, inputs, settled), truth)
    refuse_unclear_order(blueprint, targets)
    X = _views(files, blueprint, inputs, settled)
    if not settled.trust:
        stop_on(
            [*misjoined(inputs, copies, truth), *files.check_columns(inputs, blueprint, X, truth)]
        )
    rows = _dataset(X, blueprint, inputs)
    return attrs.evolve(
        rows,
        y=truth.y,
        is_labeled=truth.is_known,
        groups=group_numbers,
        time=times[0],
        known=times[1],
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
    if (blueprint := blueprint_of(like)).long:
        Options(**options)  # Refuses an unknown one.
        given = dict(zip(_SOURCES, (scores, features, distances, kernels)))
        rows = read_long(given | options, like)
        assert rows is not None
        return attrs.evolve(rows, is_labeled=np.zeros(len(rows.X), bool)).unlabeled()
    if isinstance(like, Dataset):
        model, layout, spare = None, Layout.of(like.X), []
    else:
        model, layout = like, like.layout_
        spare = [view for view in like.view_names_ if view not in like.used_views_]
    files, settled = files_of(blueprint.task), Options(**options).after(blueprint.options)
    inputs, unread = open_new(
        blueprint, layout, spare, (scores, features, distances, kernels), settled
    )
    reserved = [name for name in blueprint.reserved if name not in blueprint.used]
    reserve(inputs, reserved, files.can_be_target, settled)
    blank_sentinels(inputs.scores.values(), settled, blueprint.classes)
    blueprint = locate(blueprint, inputs, files.find_views, settled, spare)
    X = _views(files, blueprint, inputs, settled, model)
    return _dataset(X, blueprint, inputs, unread)


def _dataset(X: Views, origin: Blueprint, inputs: Inputs, unread: Sequence[str] = ()) -> Dataset:
    """The rows, with no labels yet."""
    account = [sheet.account() for sheet in inputs.sheets]
    account += [f"{path}: all rows set aside (not needed)" for path in unread]
    y, is_labeled = np.empty(0), np.zeros(len(X), bool)
    return Dataset(
        X, inputs.ids, y, is_labeled, None, origin, account, inputs.has_ids, keys=inputs.keys
    )


def _read_views(
    files: Files, blueprint: Blueprint, inputs: Inputs, options: Options
) -> dict[Any, np.ndarray]:
    return {
        name: files.read_view(
            inputs.scores[view.file], view, blueprint.classes, options.missing_numbers
        )
        for name, view in blueprint.scores.items()
    }


def _views(
    files: Files, blueprint: Blueprint, inputs: Inputs, options: Options, model: Any = None
) -> Views:
    """The estimator's input: the scores, and the files' features, distances and kernels."""
    values = _read_views(files, blueprint, inputs, options)
    scores = files.stack(blueprint, values, model) if values else None
    if values and options.missing_numbers and not blueprint.is_panel:
        scores = avoid_sentinels(scores, options.missing_numbers)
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
        files.column_names(blueprint, scores),
    )
    if not blueprint.is_panel:
        return X
    are_words = isinstance(blueprint.classes[0], str)
    return X.replace(are_votes=True, words=blueprint.classes if are_words else None)
