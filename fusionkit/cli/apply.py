"""Predict new rows with a saved model."""

from __future__ import annotations

import argparse
from typing import Any

from fusionkit.cli import options, outputs, progress, rankings, reading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    options.add_input_options(parser)
    options.add_output_options(parser)


def run(args: argparse.Namespace) -> None:
    model = reading.load_model(args.model)
    apply = rankings.apply if rankings.are_given(args, model) else _apply_to_tables
    apply(args, model)


def _apply_to_tables(args: argparse.Namespace, model: Any) -> None:
    from fusionkit.tables.forms import form_of
    from fusionkit.tables.output import prediction_table

    outputs.check_table_outputs(args, args.output)
    data = reading.read_new_rows(model, reading.inputs(args))
    pos_label = getattr(model, "pos_label", None)
    like = outputs.template(args, data, pos_label, model.coverage is not None)
    with progress.step("Fusing"):
        answers = form_of(model.task_.name).predict(model.set_params(n_jobs=args.jobs), data.X)
    outputs.write(prediction_table(model, *answers, data.ids, like), args.output)
