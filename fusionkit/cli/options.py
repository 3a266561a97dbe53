"""The options that several commands share, and what they turn into."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import tomllib
from pathlib import Path
from typing import Any

import attrs

import fusionkit as fk

MATRICES = ("features", "distances", "kernels")


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scores",
        nargs="*",
        metavar="[VIEW=]FILE",
        help="a score file for each model, or one for all",
    )
    for noun in MATRICES:
        add_files_option(parser, f"--{noun}", f"each view's {noun}")
    _add_reading_options(parser)
    parser.add_argument("-j", "--jobs", type=int, metavar="N", help="joblib workers")


def _add_reading_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what the files leave open").add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("--id", dest="id_column", action="append", metavar="COLUMN", help="a column of the key")
    add("--by-position", action="store_true", help="join files without a key by order")
    add("--repeats", action="store_true", help="average the rows that share an id")
    add("--allow-missing", action="store_true", help="take an unmatched id as a missing view")
    add("--scores", dest="score_columns", metavar="COLUMN", help="the score columns", **several)
    add("--ignore", metavar="COLUMN", help="columns to leave out", **several)
    add("--classes", metavar="CLASS", help="all the classes", **several)
    add("--positive", metavar="CLASS", help="the class that a single column and AP are for")
    add("--confidence", nargs=2, metavar=("LABEL", "SCORE"), help="a prediction, and how sure")
    add("--missing-values", type=float, metavar="NUMBER", help="these mean no score", **several)
    add("--header", action="append", metavar="FILE", help="its first row is names")
    add("--no-header", action="append", metavar="FILE", help="its first row is data")
    add("--trust", action="store_true", help="go on although the files look misread")


def add_files_option(parser: argparse.ArgumentParser, flag: str, description: str) -> None:
    parser.add_argument(
        flag, nargs="+", action="extend", default=[], metavar="[VIEW=]FILE", help=description
    )


def add_learning_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--labels", metavar="FILE", help="a file of ids and labels")
    add("--target", metavar="COLUMN", help="the labels' column")
    add("--groups", metavar="COLUMN|FILE", help="rows to keep on one side of every split")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="such as graph.k=10")
    add("--normalizer", default="auto", metavar="NAME", help="for raw scores (default: auto)")
    add("--learner", default="kernel-ridge", metavar="NAME", help="trains views that lack scores")
    add("--joint", action="store_true", help="let the strategy see the rows that it will predict")
    add("--folds", type=int, default=5, metavar="N", help="for the held-out figures (default: 5)")
    add("--metric", help="what is tested (default: AP for two classes, or else mAP)")


def files(arguments: list[str]) -> dict[str, str]:
    """Paths by view name. An argument that is itself a file is never split at its ``=``."""
    from fusionkit.files.names import view_names

    pairs = [a.split("=", 1) if "=" in a and not os.path.exists(a) else ["", a] for a in arguments]
    unnamed = [path for name, path in pairs if not name]
    default = dict(zip(unnamed, view_names(unnamed))) if unnamed else {}
    named = {name or default[path]: path for name, path in pairs}
    if len(named) < len(pairs):
        raise ValueError(f"Two files have the same view name among {' '.join(arguments)}.")
    return named


def inputs(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments that both ``read_dataset`` and ``read_new_rows`` take."""
    from fusionkit.files.options import Options

    sources = {noun: files(getattr(args, noun)) for noun in ("scores", *MATRICES)}
    return sources | {name: getattr(args, name) for name in attrs.fields_dict(Options)}


def read_dataset(args: argparse.Namespace) -> fk.Dataset:
    data = fk.read_dataset(
        labels=args.labels, target=args.target, groups=args.groups, **inputs(args)
    )
    return accounted(data)


def accounted(data: fk.Dataset) -> fk.Dataset:
    """Tell the user what became of every row and column."""
    print(*data.account, sep="\n", file=sys.stderr)
    return data


def check_scores(args: argparse.Namespace, data: fk.Dataset, new: fk.Views | None = None) -> None:
    """Stop if the labels show that the scores are not what they are taken for."""
    from fusionkit.evaluation.leaks import in_sample_views
    from fusionkit.files.checks import all_at_chance, stop_on
    from fusionkit.tasks.classification import task_of_classes
    from fusionkit.tasks.training import read_training

    if args.trust or data.X.scores is None:
        return
    training = read_training(task_of_classes(data.y), data.X[data.is_labeled], data.y)
    assert training.y is not None
    stop_on(all_at_chance(training.X.scores, training.y.truth))
    arranged = training.layout.conform(new, "The model") if new is not None and len(new) else None
    stop_on(
        f"View {name!r} looks scored on its own training rows: {reason.rstrip('.')}. "
        "Give it out-of-fold scores."
        for name, reason in in_sample_views(training.X, training.y, arranged).items()
    )


def strategies(choices: list[str], settings: list[str]) -> dict[str, Any]:
    """Each name or recipe as a strategy. A setting goes to those that have its key."""
    from fusionkit.registry.recipes import configure

    found = {}
    for choice in choices:
        is_recipe = choice.lower().endswith(".toml")
        name = Path(choice).stem if is_recipe and Path(choice).stem not in found else choice
        found[name] = fk.read_recipe(choice) if is_recipe else fk.create("strategy", choice)
    for setting in settings:
        key, has_value, text = setting.partition("=")
        if not has_value:
            raise ValueError(f"--set takes KEY=VALUE; got {setting!r}.")
        try:
            table = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            table = text
        for part in reversed(key.replace("__", ".").split(".")):
            table = {part: table}
        takers = [one for one in found.values() if part in one.get_params(deep=False)]
        for strategy in takers or found.values():
            configure(strategy, table)
    return found


def compare(args: argparse.Namespace, data: fk.Dataset, chosen: Any, **more: Any) -> fk.Comparison:
    from fusionkit.files.target import class_called

    if args.positive is not None and len(classes := sorted(set(data.y.tolist()))) == 2:
        more["pos_label"] = class_called(args.positive, classes)
    names = ("metric", "joint", "learner", "normalizer", "missing_values")
    more |= {name: getattr(args, name) for name in names}
    X = data.X[data.is_labeled]
    return fk.compare(
        X, data.y, chosen, cv=args.folds, groups=data.groups, n_jobs=args.jobs, **more
    )


def check_outputs(args: argparse.Namespace, *outputs: str | None) -> None:
    """Refuse, before any work, to write over an input or where nothing can be written."""
    from fusionkit.files.formats import split_key

    nouns = ("scores", *MATRICES, "test", "test_features")
    read = [path for noun in nouns for path in files(getattr(args, noun, [])).values()]
    read += [getattr(args, name, None) or "" for name in ("labels", "groups", "model")]
    read += [choice for choice in getattr(args, "strategy", []) if choice.lower().endswith(".toml")]
    taken = [Path(split_key(path)[0]) for path in read if path]
    for output in map(Path, filter(None, outputs)):
        if output.is_dir() or not output.parent.is_dir():
            raise ValueError(f"Can't write {output}: it is a folder, or its folder does not exist.")
        for other in taken:
            both_exist = output.exists() and other.exists()
            if output.samefile(other) if both_exist else output.resolve() == other.resolve():
                raise ValueError(f"Won't write {output}: it is also an input or another output.")
        taken.append(output)


def add_output_option(parser: argparse.ArgumentParser) -> None:
    def table(path: str) -> str:
        if Path(path).suffix.lower() in (".npy", ".npz", ".mat", ".xlsx", ".gz", ".json"):
            raise argparse.ArgumentTypeError("predictions are written as .csv, .tsv or .parquet")
        return path

    parser.add_argument(
        "-o",
        "--output",
        type=table,
        metavar="FILE",
        help="CSV, TSV or Parquet (default: print CSV)",
    )


def add_report_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="FILE", help="also write an HTML page")


def check_report(args: argparse.Namespace) -> None:
    """Fail before the work if the report has no place to go, or the extra is missing."""
    check_outputs(args, args.report)
    if args.report:
        importlib.import_module("fusionkit.plots")


def write(output: str | None, model: Any, probabilities: Any, ids: Any) -> None:
    fk.write_predictions(sys.stdout if output is None else output, model, probabilities, ids)
