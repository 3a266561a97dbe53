"""Predict new rows with a saved model."""

from __future__ import annotations

import argparse

import fusionkit as fk
from fusionkit.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from fuse --save or fusionkit.save")
    options.add_input_options(parser)
    options.add_output_option(parser)


def run(args: argparse.Namespace) -> None:
    options.check_outputs(args, args.output)
    model = fk.load(args.model)
    if not hasattr(model, "layout_"):
        raise ValueError(f"{args.model} holds no fitted ScoreFusion or FusionClassifier.")
    data = options.accounted(fk.read_new_rows(model, **options.inputs(args)))
    probabilities = model.set_params(n_jobs=args.jobs).predict_proba(data.X)
    options.write(args.output, model, probabilities, data.ids)
