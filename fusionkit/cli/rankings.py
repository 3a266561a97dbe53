"""What fuse, apply and compare do when their files are search results."""

from __future__ import annotations

import argparse
import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import fusionkit as fk
from fusionkit.cli import learning, outputs, progress, reading
from fusionkit.errors import examples, unknown

_TASK = "ranking"
_ONLY_FOR_RUNS = ("qrels", "depth", "lower_is_better")
_ALSO_FOR_RUNS = {
    *("scores", "model", "test", "task", "trust", "jobs", "output", "save", "report", "format"),
    *("strategy", "set", "normalizer", "metric", "max_views", "folds", "baseline"),
    *("no_summary", "no_contributions"),
}


def are_given(args: argparse.Namespace, model: Any = None) -> bool:
    """Whether the files are runs. Options that are for the other kind of file are refused."""
    from fusionkit.tasks.search.run_files import is_run_file

    task = model.task_.name if model is not None else args.task
    paths = reading.files(args.scores).values()
    if task is not None:
        are_runs = task == _TASK
    else:
        are_runs = args.qrels is not None or any(map(is_run_file, paths))
    for path in paths if model is not None and not are_runs else ():
        if is_run_file(path):
            raise ValueError(f"{path} is a TREC run, but the model is for {task}.")
    for name, flag in _given_options(args).items():
        if are_runs and name not in (*_ONLY_FOR_RUNS, *_ALSO_FOR_RUNS):
            hint = " Give judgements with --qrels." if name in ("labels", "target") else ""
            raise ValueError(f"{flag} is not for rankings.{hint}")
        if not are_runs and name in _ONLY_FOR_RUNS:
            raise ValueError(f"{flag} is only for rankings, such as TREC run files.")
    return are_runs


def fuse(args: argparse.Namespace) -> None:
    outputs.check_run_outputs(args, args.output, args.save)
    for option in ("metric", "max_views") if args.qrels is None else ():
        if getattr(args, option) is not None:
            raise ValueError(f"--{option.replace('_', '-')} needs judgements. Give --qrels.")
    runs, qrels, settings = _training(args)
    from fusionkit.tasks.search.task import Retrieval

    chosen = learning.strategies(args, args.strategy)
    ((name, strategy),) = chosen.items()
    if args.qrels is None and strategy.for_task(Retrieval()).needs_labels:
        raise ValueError(f"{name} needs judgements. Give --qrels, or use -s auto.")
    model = fk.RankFusion(strategy, max_views=args.max_views, **settings)
    with progress.step("Fitting"):
        model.fit(runs, qrels)
    fused = _fused(model, _runs_for(model, args.test, args) if args.test else runs, args.depth)
    summary = [f"Fused {len(model.used_views_)} runs over {fused['query'].n_unique():,} queries."]
    if args.max_views is not None:
        summary.append(f"The model needs {examples(model.used_views_, args.max_views)}.")
    if qrels is not None and not args.no_summary:
        asked = {"leave_out": False, "max_views": args.max_views}
        result = fk.compare(runs, qrels, chosen, task=_TASK, cv=args.folds, **settings, **asked)
        summary += [result.table([result.metric], tested=False).text(), result.verdict]
    del runs  # Writing needs the memory.
    outputs.write_run(fused, args.output, model, args.save)
    print(*summary, sep="\n", file=sys.stdout if args.output and args.qrels else sys.stderr)


def apply(args: argparse.Namespace, model: Any) -> None:
    outputs.check_run_outputs(args, args.output)
    model.set_params(n_jobs=args.jobs)
    outputs.write_run(_fused(model, _runs_for(model, args.scores, args), args.depth), args.output)


def compare(args: argparse.Namespace, **more: Any) -> fk.Comparison:
    chosen = learning.strategies(args, args.strategy or ["auto", "rrf"])
    if args.qrels is None:
        raise ValueError("No judgements: give a file with --qrels.")
    runs, qrels, settings = _training(args)
    return fk.compare(runs, qrels, chosen, task=_TASK, cv=args.folds, **settings, **more)


def _given_options(args: argparse.Namespace) -> dict[str, str]:
    """The flag of each option that differs from its default."""
    return {
        action.dest: action.option_strings[-1]
        for action in args.parser._actions
        if action.option_strings and getattr(args, action.dest, action.default) != action.default
    }


def _training(args: argparse.Namespace) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """The runs, the judgements, and the settings that a model and a comparison both take."""
    from fusionkit.tasks.search.run_files import read_qrels_file

    paths = _paths(args.scores)
    for name in args.lower_is_better:
        if name not in paths:
            raise ValueError(f"--lower-is-better: {unknown('run', name, paths)}")
    with ThreadPoolExecutor(1) as background:  # Reading large runs takes as long as the imports.
        pending = background.submit(_read, paths, args.lower_is_better, args.trust)
        importlib.import_module("fusionkit.tasks.search.estimator")
        runs = pending.result()
    qrels = None if args.qrels is None else read_qrels_file(args.qrels, runs.values())
    settings = {"metric": learning.metric(args), "n_jobs": args.jobs}
    settings["lower_is_better"] = args.lower_is_better or None
    if args.normalizer != "auto":
        settings["normalizer"] = args.normalizer
    return runs, qrels, settings


def _runs_for(model: Any, arguments: list[str], args: argparse.Namespace) -> dict[Any, Any]:
    """Only the very name will do, since bm25 and bm25_rm3 are different runs."""
    from fusionkit.tasks.search.runs import run_names

    paths, known = _paths(arguments), {str(name): name for name in model.view_names_}
    advice = "Say which run a file is with NAME=FILE."
    for name in paths:
        if name not in known:
            raise ValueError(
                f"The model has no run {name!r}, only {examples(known, len(known))}. {advice}"
            )
    if absent := [name for name in model.used_views_ if str(name) not in paths]:
        raise ValueError(f"The model also needs run {examples(absent)}.")
    needed = {name: paths[str(name)] for name in model.used_views_}
    return _read(needed, run_names(model.lower_is_better), args.trust, is_fitted=True)


def _paths(arguments: list[str]) -> dict[str, str]:
    if not arguments:
        raise ValueError("No input: give a run file for each retriever.")
    return reading.files(arguments, dropping=".gz")


def _read(
    paths: dict[Any, str], falling: Any, trust: bool, is_fitted: bool = False
) -> dict[Any, Any]:
    from fusionkit.tasks.search.run_files import read_run_file

    runs = {}
    for name, path in paths.items():
        with progress.step(f"Reading {path}"):
            run = read_run_file(path, name in falling)
        if not trust and run.lower_is_better not in (None, name in falling):
            trend, remedy = ("rise", "with") if run.lower_is_better else ("fall", "without")
            raise ValueError(
                f"{path}: the scores {trend} as the rank grows. "
                f"{'Fit the model' if is_fitted else 'Run this'} again {remedy} "
                f"--lower-is-better {name}; or add --trust if it is the ranks that are wrong."
            )
        runs[name] = run.table
    return runs


def _fused(model: Any, runs: dict[Any, Any], depth: int | None) -> Any:
    with progress.step("Fusing"):
        return model.fuse(runs, depth)
