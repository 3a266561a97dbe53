"""Predict new rows with a saved model."""

from __future__ import annotations

import argparse

import fusionkit as fk
from fusionkit.cli import options, outputs, reading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    options.add_input_options(parser)
    options.add_output_options(parser)


def run(args: argparse.Namespace) -> None:
    from fusionkit.files.output import prediction_table

    outputs.check_outputs(args, args.output)
    model = reading.load_model(args.model)
    data = reading.accounted(fk.read_new_rows(model, **reading.inputs(args)))
    like = outputs.template(args, data, model.pos_label, model.coverage is not None)
    probabilities = model.set_params(n_jobs=args.jobs).predict_proba(data.X)
    outputs.write(prediction_table(model, probabilities, data.ids, like), args.output)
