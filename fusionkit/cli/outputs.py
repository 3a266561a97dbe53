"""Check where a command will write, and write there."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fusionkit as fk
from fusionkit.cli import progress
from fusionkit.cli.reading import FILE_LISTS, paths

if TYPE_CHECKING:
    from fusionkit.tables.files import Files
    from fusionkit.tables.predictions import Template

_NEVER_WRITTEN = (
    *(".npy", ".npz", ".mat", ".json", ".jsonl", ".ndjson"),
    *(".xlsx", ".xlsm", ".xls", ".ods"),
)
"""Plain text under one of these suffixes could not be read back."""


def check_outputs(args: argparse.Namespace, *outputs: str | None) -> None:
    """Refuse, before any work, to write over an input or where nothing can be written."""
    from fusionkit.tables.formats import split_key

    read = [path for noun in FILE_LISTS for path in paths(getattr(args, noun, [])).values()]
    read += [
        getattr(args, name, None) or "" for name in ("labels", "qrels", "groups", "model", "like")
    ]
    read += [choice for choice in getattr(args, "strategy", []) if choice.lower().endswith(".toml")]
    taken = [Path(split_key(path)[0]) for path in read if path]
    taken += [path for folder in taken if folder.is_dir() for path in folder.rglob("*")]
    for output in map(Path, filter(None, outputs)):
        if output.is_dir() or not output.parent.is_dir():
            raise ValueError(f"Can't write {output}: it is a folder, or its folder does not exist.")
        for other in taken:
            both_exist = output.exists() and other.exists()
            if output.samefile(other) if both_exist else output.resolve() == other.resolve():
                raise ValueError(f"Won't write {output}: it is also an input or another output.")
        taken.append(output)


def check_predictions(args: argparse.Namespace, files: Files, *others: str | None) -> None:
    if Path(args.output or "").suffix.lower() in (*_NEVER_WRITTEN, *files.refused_suffixes):
        args.parser.error(f"argument -o/--output: {files.written_as}")
    check_outputs(args, args.output, *others)


def check_report(args: argparse.Namespace) -> None:
    """Fail before the work if the report has no place to go, or the extra is missing."""
    check_outputs(args, args.report)
    if args.report:
        importlib.import_module("fusionkit.plots")


def template(
    args: argparse.Namespace, rows: fk.Dataset, pos_label: Any, has_coverage: bool
) -> Template | None:
    """The file after ``--like``, matched to the rows that will be predicted."""
    from fusionkit.tables.options import Options
    from fusionkit.tables.predictions import read_template

    if args.like is None:
        if args.fill:
            raise ValueError("--fill is for the columns of a file given with --like.")
        return None
    if rows.origin.long:
        raise ValueError("--like is not for long tables, whose output has their own layout.")
    settled = Options(by_position=args.by_position, header=args.header, positive=pos_label)
    found = read_template(args.like, rows, dict(args.fill), has_coverage, settled)
    print(found.account, file=sys.stderr)
    return found


def write(
    files: Files, predictions: Any, output: str | None, model: Any = None, save: str | None = None
) -> None:
    """Write the result and the model. Neither replaces its file until both are written."""
    from fusionkit.runtime.atomic import replacing

    with contextlib.ExitStack() as drafts:
        if save:
            fk.save(model, drafts.enter_context(replacing(save)))
        if output:
            with progress.step("Writing"):
                files.write(predictions, drafts.enter_context(replacing(output)))
            return
        try:
            if len(predictions):
                files.write(predictions, sys.stdout)
            sys.stdout.flush()
        except BrokenPipeError:  # A reader such as head has had enough: keep the model.
            drafts.close()
            raise
