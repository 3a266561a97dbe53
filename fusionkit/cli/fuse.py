"""Learn from the rows that have labels, and predict the others."""

from __future__ import annotations

import argparse
import sys
from typing import Any

import fusionkit as fk
from fusionkit.cli import learning, options, outputs, progress, rankings, reading
from fusionkit.errors import examples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_options(parser)
    options.add_learning_options(parser)
    options.add_output_options(parser)
    parser.add_argument(
        "-s",
        "--strategy",
        nargs=1,
        default=["auto"],
        metavar="NAME|RECIPE.toml",
        help="default: auto",
    )
    options.add_files_option(
        parser, "--test", "score files to predict, in place of unlabelled rows"
    )
    options.add_files_option(parser, "--test-features", "the features of those rows")
    add = parser.add_argument
    add("--save", metavar="FILE", help="where to save the model")
    add("--max-views", type=int, metavar="N", help="keep at most this many views")
    add("--coverage", type=float, metavar="SHARE", help="add sets or intervals, right this often")
    add("--class-weight", nargs="+", action="extend", metavar="LABEL=W", help="or balanced")
    add("--no-summary", action="store_true", help="skip the cross-validated figures")


def run(args: argparse.Namespace) -> None:
    fuse = rankings.fuse if rankings.are_given(args) else _fuse_tables
    fuse(args)


def _fuse_tables(args: argparse.Namespace) -> None:
    from fusionkit.tables.forms import form_of
    from fusionkit.tables.output import prediction_table

    outputs.check_table_outputs(args, args.output, args.save)
    chosen = learning.strategies(args, args.strategy)
    ((name, strategy),) = chosen.items()
    if strategy.batch_only and args.save:
        raise ValueError(f"{name} ranks a whole batch, so there is no model to save.")
    has_labels = args.labels is not None or args.target is not None
    if not has_labels:
        _refuse_what_needs_labels(args, name, strategy)
    data = reading.read_dataset(args)
    new, model = _rows_to_predict(args, data), _model(args, data, strategy)
    like = outputs.template(args, new, learning.pos_label(args, data), args.coverage is not None)
    if has_labels:
        reading.check_scores(args, data, new.X)
    is_joint = args.joint or strategy.batch_only
    unlabeled = new.X if is_joint else None
    with progress.step("Fitting"):
        if has_labels:
            X = data.X[data.is_labeled]
            model.fit(X, data.y, groups=data.groups, time=data.time, unlabeled=unlabeled)
        else:
            model.fit(data.X, None, unlabeled=unlabeled)
    model.origin_ = data.origin
    with progress.step("Fusing"):
        answers = form_of(data.origin.task).predict(model, new.X, is_joint)
    predictions = prediction_table(model, *answers, new.ids, like)
    if has_labels:
        summary = _summary(args, data, chosen, model, len(new.X))
    else:
        summary = [f"Fused {len(new.X):,} rows without labels."]
    outputs.write(predictions, args.output, model, args.save)
    is_stdout_free = has_labels and (args.output or not len(predictions))
    print(*summary, sep="\n", file=sys.stdout if is_stdout_free else sys.stderr)


def _refuse_what_needs_labels(args: argparse.Namespace, name: str, strategy: Any) -> None:
    if strategy.needs_labels:
        raise ValueError(
            f"No labels, which {name} needs. Give --labels or --target, or use -s average."
        )
    for option in ("metric", "max_views", "coverage", "class_weight"):
        if getattr(args, option) is not None:
            flag = option.replace("_", "-")
            raise ValueError(f"No labels, which --{flag} needs. Give --labels or --target.")


def _model(args: argparse.Namespace, data: fk.Dataset, strategy: Any) -> Any:
    from fusionkit.comparing.cross_validation import new_estimator

    task = reading.task(data)
    asked = {"metric": learning.metric(args), "pos_label": learning.pos_label(args, data)}
    asked |= _requests(args, data) | {"n_jobs": args.jobs}
    if data.X.scores is None:
        model = task.extension("learning_estimator")(strategy, args.learner)
    else:
        model = new_estimator(task, strategy, args.normalizer, missing_values=args.missing_values)
    asked = {name: value for name, value in asked.items() if value is not None}
    if refused := asked.keys() - model.get_params(deep=False).keys():
        raise ValueError(f"--{min(refused).replace('_', '-')} is not for {data.origin.task}.")
    return model.set_params(**asked)


def _requests(args: argparse.Namespace, data: fk.Dataset) -> dict[str, Any]:
    """What both the model and its summary are asked for."""
    weights = learning.class_weight(args.class_weight, data)
    return {"max_views": args.max_views, "coverage": args.coverage, "class_weight": weights}


def _summary(
    args: argparse.Namespace, data: fk.Dataset, chosen: Any, model: Any, n_new: int
) -> list[str]:
    done = f"predicted {n_new:,}" if n_new else "every row has one, so none is left to predict"
    lines = [f"Learned from {len(data.y):,} rows with labels; {done}."]
    if args.max_views is not None:
        lines.append(f"The model needs {examples(model.used_views_, args.max_views)}.")
    if args.no_summary:
        return lines
    result = learning.compare(args, data, chosen, leave_out=False, **_requests(args, data))
    return [*lines, result.table([result.metric], tested=False).text(), result.verdict]


def _rows_to_predict(args: argparse.Namespace, data: fk.Dataset) -> fk.Dataset:
    if not (args.test or args.test_features):
        return data.unlabeled()
    sources: dict[str, Any] = reading.inputs(args) | {"scores": reading.files(args.test)}
    if args.test_features:
        sources["features"] = reading.files(args.test_features)
    test = reading.read_new_rows(data, sources)
    shares_files = args.distances or args.kernels or (args.features and not args.test_features)
    if shares_files and len(repeated := test.ids.filter(test.ids.is_in(data.ids.implode()))):
        raise ValueError(
            f"The test rows share files with the others, and so need ids of their own; "
            f"both have {examples(repeated)}."
        )
    return test
