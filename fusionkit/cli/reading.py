"""Read the files that a command names."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

import attrs

import fusionkit as fk
from fusionkit.cli import progress
from fusionkit.cli.options import MATRICES


def files(arguments: list[str], dropping: str = "") -> dict[str, str]:
    """Paths by view name. An argument that is itself a file is never split at its ``=``."""
    from fusionkit.tables.names import view_names

    pairs = [a.split("=", 1) if "=" in a and not os.path.exists(a) else ["", a] for a in arguments]
    unnamed = [path for name, path in pairs if not name]
    default = dict(zip(unnamed, view_names(unnamed, dropping))) if unnamed else {}
    named = {name or default[path]: path for name, path in pairs}
    if len(named) < len(pairs):
        raise ValueError(f"Two files have the same view name among {' '.join(arguments)}.")
    return named


def inputs(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments that both ``read_dataset`` and ``read_new_rows`` take."""
    from fusionkit.tables.options import Options

    sources = {noun: files(getattr(args, noun)) for noun in ("scores", *MATRICES)}
    return sources | {name: getattr(args, name) for name in attrs.fields_dict(Options)}


def read_dataset(args: argparse.Namespace) -> fk.Dataset:
    about = {name: getattr(args, name) for name in ("labels", "target", "groups", "time", "task")}
    with progress.step("Reading"):
        data = fk.read_dataset(**about, **inputs(args))
    _print_account(data)
    return data


def read_new_rows(earlier: Any, sources: dict[str, Any]) -> fk.Dataset:
    with progress.step("Reading"):
        data = fk.read_new_rows(earlier, **sources)
    _print_account(data)
    return data


def load_model(path: str) -> Any:
    model = fk.load(path)
    if not hasattr(model, "layout_"):
        raise ValueError(f"{path} holds no fitted estimator, such as a ScoreFusion.")
    return model


def _print_account(data: fk.Dataset) -> None:
    """Tell the user what became of every row and column."""
    print(*data.account, sep="\n", file=sys.stderr)


def task(data: fk.Dataset) -> Any:
    from fusionkit.interfaces.task import task_of

    return task_of(data.y if len(data.y) else None, data.origin.task)


def check_scores(args: argparse.Namespace, data: fk.Dataset, new: fk.Views | None = None) -> None:
    """Stop if the labels show that the scores are not what they are taken for."""
    from fusionkit.comparing.task_comparison import comparison_of
    from fusionkit.model.training import read_training
    from fusionkit.tables.per_task import READERS
    from fusionkit.tasks.classes.checks import stop_on

    if args.trust or data.X.scores is None:
        return
    training = read_training(task(data), data.X[data.is_labeled], data.y)
    assert training.y is not None
    stop_on(READERS[data.origin.task].at_chance(training.X.scores, training.y.truth))
    arranged = training.layout.conform(new, "The model") if new is not None and len(new) else None
    in_sample = comparison_of(training.task).in_sample_views(training.X, training.y, arranged)
    stop_on(
        f"View {name!r} looks scored on its own training rows: {reason.rstrip('.')}. "
        "Give it out-of-fold scores."
        for name, reason in in_sample.items()
    )
