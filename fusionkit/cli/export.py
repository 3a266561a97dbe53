"""Write a saved model in a form that runs without fusionkit."""

from __future__ import annotations

import argparse
import os

import fusionkit as fk
from fusionkit.cli import options, reading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="where to write, such as model.onnx"
    )
    parser.add_argument(
        "--to", metavar="ENGINE", help="for runs: opensearch, elasticsearch, qdrant or langchain"
    )


def run(args: argparse.Namespace) -> None:
    model = reading.load_model(args.model)
    if os.path.exists(args.output) and os.path.samefile(args.model, args.output):
        raise ValueError(f"{args.output} is the model itself. Give --output another name.")
    fk.export(model, args.output, **({} if args.to is None else {"to": args.to}))
