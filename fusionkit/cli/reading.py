"""Read the files that a command names, in the way of their task."""

from __future__ import annotations

import argparse
import os
import sys
from typing import TYPE_CHECKING, Any

import fusionkit as fk
from fusionkit.cli import progress
from fusionkit.cli.options import MATRICES
from fusionkit.errors import examples

if TYPE_CHECKING:
    from fusionkit.tables.files import Files

FILE_LISTS = ("scores", *MATRICES, "test", "test_features")


def paths(arguments: list[str], dropping: str = "") -> dict[str, str]:
    """Paths by view name. An argument that is itself a file is never split at its ``=``."""
    from fusionkit.tables.names import view_names

    pairs = [a.split("=", 1) if "=" in a and not os.path.exists(a) else ["", a] for a in arguments]
    unnamed = [path for name, path in pairs if not name]
    default = dict(zip(unnamed, view_names(unnamed, dropping))) if unnamed else {}
    named = {name or default[path]: path for name, path in pairs}
    if len(named) < len(pairs):
        raise ValueError(f"Two files have the same view name among {' '.join(arguments)}.")
    return named


def given_options(args: argparse.Namespace, dropping: str = "") -> dict[str, Any]:
    """The options that were given, with lists of files as dicts by view name."""
    given = {
        name: paths(value, dropping) if name in FILE_LISTS else value
        for name, value in vars(args).items()
        if value is not None and value is not False and value != []
    }
    if given.get("normalizer") == "auto":  # It stands for whichever is the task's own.
        del given["normalizer"]
    return {"scores": {}} | given


def choose_files(args: argparse.Namespace, model: Any = None) -> tuple[Files, dict[str, Any]]:
    """How the files are read, and the options for it. Those of other kinds of file are refused.

    The task of a table shows only once it is read, so ``Files`` itself stands in until then.
    """
    from fusionkit.tables.files import Files, all_files, files_of, only_task

    given, known = given_options(args), all_files()
    shown = only_task(one.task_of_files(given) for one in known) if "task" not in given else None
    task = model.task_ if model is not None else given.get("task", shown)
    files = Files() if task is None else files_of(task)
    if model is not None and shown is not None and (noun := files_of(shown).noun) != files.noun:
        raise ValueError(f"The files are {noun}, but the model is for {model.task_.name}.")
    for name in given:
        takers = sorted({one.noun for one in known if name in one.options})
        if takers and name not in files.options:
            flag = next(a.option_strings[-1] for a in args.parser._actions if a.dest == name)
            if name not in Files.options:
                raise ValueError(f"{flag} is only for {' and '.join(takers)}.")
            hint = f" Give --{files.label_options[0]}." if name in Files.label_options else ""
            raise ValueError(f"{flag} is not for {files.noun}.{hint}")
    given = given_options(args, files.compression)
    return files, given if shown is None else given | {"task": shown}


def has_labels(data: fk.Dataset) -> bool:
    return data.y is not None and len(data.y) > 0


def read(files: Files, given: dict[str, Any], like: Any = None) -> fk.Dataset:
    """The rows to learn from, or new ones for ``like``. It prints what became of each column."""
    with progress.step("Reading"):
        data = files.read(given) if like is None else files.read_new(like, given)
    return _with_account(data)


def read_labeled(files: Files, given: dict[str, Any], refusal: str | None) -> fk.Dataset:
    """:func:`read`, or the ``refusal`` if there are no labels. Long tables bring their own."""
    from fusionkit.tables.files import read_long

    if refusal is None or any(name in given for name in files.label_options):
        return read(files, given)
    with progress.step("Reading"):
        data = read_long(given) if "labels" in files.options else None
    if data is None or not len(data.y):
        raise ValueError(refusal)
    return _with_account(data)


def _with_account(data: fk.Dataset) -> fk.Dataset:
    for line in data.account:
        print(line, file=sys.stderr)
    return data


def rows_to_predict(files: Files, given: dict[str, Any], data: fk.Dataset) -> fk.Dataset:
    if not given.keys() & {"test", "test_features"}:
        return data if files.learns_from_unlabeled(data) else data.unlabeled()
    sources = given | {"scores": given.get("test", {})}
    shared = given.keys() & set(MATRICES)
    if "test_features" in given:
        sources["features"] = given["test_features"]
        shared -= {"features"}
    test = read(files, sources, data)
    if shared and len(repeated := test.ids.filter(test.ids.is_in(data.ids.implode()))):
        raise ValueError(
            f"The test rows share files with the others, and so need ids of their own; "
            f"both have {examples(repeated)}."
        )
    return test


def load_model(path: str) -> Any:
    model = fk.load(path)
    if not hasattr(model, "layout_"):
        raise ValueError(f"{path} holds no fitted estimator, such as a ScoreFusion.")
    return model


def check_scores(
    files: Files, given: dict[str, Any], data: fk.Dataset, new: fk.Dataset | None = None
) -> None:
    """Stop if the labels show that a table's scores are not what they are taken for."""
    from fusionkit.model.training import read_training
    from fusionkit.tables.checks import stop_on

    if "trust" in given or not isinstance(data.X, fk.Views) or data.X.scores is None:
        return
    if not files.may_be_misread(data):
        return
    task = fk.create("task", data.task)
    training = read_training(task, data.X[data.is_labeled], data.y, time=data.time)
    assert training.y is not None
    rows = None if new is None or new.is_labeled.all() else new.unlabeled().X
    arranged = None if rows is None else training.layout.conform(rows, "The model")
    stop_on(files.check_scores(training.X, training.y, arranged))


def check_views(model: Any, given: dict[str, Any], new: fk.Dataset) -> None:
    """Stop if a view of the rows to predict has broken since those that the model learned from."""
    from fusionkit.tables.checks import stop_on

    if "trust" not in given and model.profile_ is not None:
        found = model.suspect_views(new.X).items()
        stop_on(f"View {name!r} looks broken in the new rows: {why}." for name, why in found)
