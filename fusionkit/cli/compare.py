"""Test strategies against the single views, on held-out rows."""

from __future__ import annotations

import argparse
from typing import Any

import fusionkit as fk
from fusionkit.cli import learning, options, outputs, rankings, reading

_FORMATS = {"text": "__repr__", "markdown": "to_markdown", "latex": "to_latex"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_options(parser)
    options.add_learning_options(parser)
    parser.add_argument(
        "-s",
        "--strategy",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME|RECIPE.toml",
        help="default: auto and average; for rankings, auto and rrf",
    )
    parser.add_argument("--baseline", metavar="NAME", help="default: the best single view")
    parser.add_argument("--format", choices=_FORMATS, default="text", help="of the printed table")
    parser.add_argument(
        "--no-contributions",
        action="store_true",
        help="skip the refits that show what each view adds",
    )
    options.add_report_option(parser)


def run(args: argparse.Namespace) -> None:
    outputs.check_report(args)
    compare = rankings.compare if rankings.are_given(args) else _compare_tables
    result = compare(args, baseline=args.baseline, leave_out=not args.no_contributions)
    print(getattr(result, _FORMATS[args.format])())
    if args.report:
        result.write_report(args.report, args.command_line)


def _compare_tables(args: argparse.Namespace, **more: Any) -> fk.Comparison:
    chosen = learning.strategies(args, args.strategy or ["auto", "average"])
    if args.labels is None and args.target is None:
        raise ValueError("No labels: give a file with --labels, or a column with --target.")
    data = reading.read_dataset(args)
    reading.check_scores(args, data)
    return learning.compare(args, data, chosen, **more)
