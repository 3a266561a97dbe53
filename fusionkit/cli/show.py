"""Say what a saved model has learned."""

from __future__ import annotations

import argparse

from fusionkit.cli import options, reading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)


def run(args: argparse.Namespace) -> None:
    print(reading.load_model(args.model).summary())
