"""Test strategies against the single views, on held-out rows."""

from __future__ import annotations

import argparse

from fusionkit.cli import options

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
        help="default: auto and average",
    )
    parser.add_argument("--baseline", metavar="NAME", help="default: the best single view")
    parser.add_argument("--format", choices=_FORMATS, default="text", help="of the printed table")
    options.add_report_option(parser)


def run(args: argparse.Namespace) -> None:
    options.check_report(args)
    chosen = options.strategies(args.strategy or ["auto", "average"], args.set)
    if args.labels is None and args.target is None:
        raise ValueError("No labels: give a file with --labels, or a column with --target.")
    data = options.read_dataset(args)
    options.check_scores(args, data)
    result = options.compare(args, data, chosen, baseline=args.baseline)
    print(getattr(result, _FORMATS[args.format])())
    if args.report:
        result.write_report(args.report, args.command_line)
