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
    from fusionkit.files.forms import form_of
    from fusionkit.files.output import prediction_table

    outputs.check_outputs(args, args.output)
    model = reading.load_model(args.model)
    data = reading.accounted(fk.read_new_rows(model, **reading.inputs(args)))
    pos_label = getattr(model, "pos_label", None)
    like = outputs.template(args, data, pos_label, model.coverage is not None)
    answers = form_of(model.task_.name).predict(model.set_params(n_jobs=args.jobs), data.X)
    outputs.write(prediction_table(model, *answers, data.ids, like), args.output)
