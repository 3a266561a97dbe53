"""Test strategies against the single views, on held-out rows."""

from __future__ import annotations

import argparse

from fusionkit.cli import learning, options, outputs, reading

_FORMATS = {"text": "__repr__", "markdown": "to_markdown", "latex": "to_latex"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_options(parser)
    options.add_learning_options(parser, folds=5)
    parser.add_argument(
        "-s",
        "--strategy",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME|RECIPE.toml",
        help="default: auto and average; for runs, auto and rrf",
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
    from fusionkit.tables.files import files_of

    outputs.check_report(args)
    files, given = reading.choose_files(args)
    chosen = learning.strategies(args, args.strategy or list(files.strategies))
    data = reading.read_labeled(files, given, f"{files.needs_labels.format('compare')}.")
    files = files_of(data.task)
    reading.check_scores(files, given, data)
    asked = learning.settings(args, files, given, data)
    asked |= {"baseline": args.baseline, "leave_out": not args.no_contributions}
    result = learning.compare(args, data.task, data.for_fit(), chosen, **asked)
    print(getattr(result, _FORMATS[args.format])())
    if args.report:
        result.write_report(args.report, args.command_line)
