"""Turn options into strategies, a metric and a comparison."""

from __future__ import annotations

import argparse
import tomllib
from pathlib import Path
from typing import Any

import fusionkit as fk

_OF_METRIC = ("metric.", "metric__")


def strategies(args: argparse.Namespace, choices: list[str]) -> dict[str, Any]:
    """Each name or recipe as a strategy. A setting goes to those that have its key."""
    from fusionkit.registry.recipes import configure

    found = {}
    for choice in choices:
        is_recipe = choice.lower().endswith(".toml")
        name = Path(choice).stem if is_recipe and Path(choice).stem not in found else choice
        found[name] = fk.read_recipe(choice) if is_recipe else fk.create("strategy", choice)
    for setting in args.set:
        if args.metric is not None and setting.startswith(_OF_METRIC):
            continue
        table = _as_table(setting)
        takers = [one for one in found.values() if table.keys() <= one.get_params(False).keys()]
        for strategy in takers or found.values():
            configure(strategy, table)
    return found


def metric(args: argparse.Namespace) -> Any:
    """The name after ``--metric``, or an instance if ``--set`` gives it parameters."""
    from fusionkit.registry.recipes import configure

    settings = [setting for setting in args.set if setting.startswith(_OF_METRIC)]
    if args.metric is None or not settings:
        return args.metric
    chosen = fk.create("metric", args.metric)
    for setting in settings:
        configure(chosen, _as_table(setting)["metric"], "metric.")
    return chosen


def _as_table(setting: str) -> dict[str, Any]:
    """``graph.k=10`` as ``{"graph": {"k": 10}}``."""
    key, has_value, text = setting.partition("=")
    if not has_value:
        raise ValueError(f"--set takes KEY=VALUE; got {setting!r}.")
    try:
        table = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        table = text
    for part in reversed(key.replace("__", ".").split(".")):
        table = {part: table}
    return table


def pos_label(args: argparse.Namespace, data: fk.Dataset) -> Any:
    """The class after ``--positive``, if the labels have two."""
    from fusionkit.tables.target import class_called

    if args.positive is None or len(classes := sorted(set(data.y.tolist()))) != 2:
        return None
    return class_called(args.positive, classes)


def class_weight(words: list[str] | None, data: fk.Dataset) -> Any:
    """What follows ``--class-weight``, as the estimators take it."""
    from fusionkit.tables.target import class_called

    if not words:
        return None
    if words == ["balanced"]:
        return "balanced"
    if not data.origin.is_exclusive:
        raise ValueError(
            "--class-weight LABEL=W needs one --target of classes. "
            "For many labels it can only be balanced."
        )
    weights = {}
    for word in words:
        name, _, number = word.rpartition("=")
        try:
            weight = float(number if name else "")
        except ValueError:
            raise ValueError(
                f"--class-weight takes balanced, or LABEL=NUMBER for each class; got {word!r}."
            ) from None
        if (label := class_called(name, data.origin.classes)) in weights:
            raise ValueError(f"--class-weight gives {label!r} two weights.")
        weights[label] = weight
    return weights


def compare(args: argparse.Namespace, data: fk.Dataset, chosen: Any, **more: Any) -> fk.Comparison:
    return fk.compare(
        data.X[data.is_labeled],
        data.y,
        chosen,
        task=data.origin.task,
        cv=args.folds,
        groups=data.groups,
        time=data.time,
        metric=metric(args),
        pos_label=pos_label(args, data),
        joint=args.joint,
        learner=args.learner,
        normalizer=args.normalizer,
        missing_values=args.missing_values,
        n_jobs=args.jobs,
        **more,
    )
