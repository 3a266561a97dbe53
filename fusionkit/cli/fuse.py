"""Learn from the rows that have labels, and predict the others."""

from __future__ import annotations

import argparse
import sys
from typing import Any

import fusionkit as fk
from fusionkit.cli import options
from fusionkit.errors import examples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_options(parser)
    options.add_learning_options(parser)
    options.add_output_option(parser)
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
    parser.add_argument("--save", metavar="FILE", help="where to save the model")


def run(args: argparse.Namespace) -> None:
    options.check_outputs(args, args.output, args.save)
    chosen = options.strategies(args.strategy, args.set)
    ((name, strategy),) = chosen.items()
    if strategy.batch_only and args.save:
        raise ValueError(f"{name} ranks a whole batch, so there is no model to save.")
    has_labels = args.labels is not None or args.target is not None
    if strategy.needs_labels and not has_labels:
        raise ValueError(
            f"No labels, which {name} needs. Give --labels or --target, or use -s average."
        )
    data = options.read_dataset(args)
    new, ids = _rows_to_predict(args, data)
    model: Any = fk.ScoreFusion(
        strategy, normalizer=args.normalizer, missing_values=args.missing_values, n_jobs=args.jobs
    )
    if data.X.scores is None:
        model = fk.FusionClassifier(strategy, args.learner, n_jobs=args.jobs)
    if has_labels:
        options.check_scores(args, data, new)
    X, y = (data.X[data.is_labeled], data.y) if has_labels else (data.X, None)
    is_joint = args.joint or strategy.batch_only
    model.fit(X, y, groups=data.groups if has_labels else None, unlabeled=new if is_joint else None)
    model.origin_ = data.origin
    probabilities = model.unlabeled_proba_ if is_joint else model.predict_proba(new)
    result = options.compare(args, data, chosen, leave_out=False) if has_labels else None
    if args.save:
        fk.save(model, args.save)
    if args.output or len(new):
        options.write(args.output, model, probabilities, ids)
    if result is None:
        print(f"Fused {len(new):,} rows without labels.", file=sys.stderr)
        return
    done = (
        f"predicted {len(new):,}" if len(new) else "every row has one, so none is left to predict"
    )
    print(
        f"Learned from {len(data.y):,} rows with labels; {done}.",
        result.table([result.metric], tested=False).text(),
        result.verdict,
        sep="\n",
        file=sys.stderr if len(new) and not args.output else sys.stdout,
    )


def _rows_to_predict(args: argparse.Namespace, data: fk.Dataset) -> tuple[fk.Views, Any]:
    if not (args.test or args.test_features):
        return data.X[~data.is_labeled], data.ids.filter(~data.is_labeled)
    sources: dict[str, Any] = options.inputs(args) | {"scores": options.files(args.test)}
    if args.test_features:
        sources["features"] = options.files(args.test_features)
    test = options.accounted(fk.read_new_rows(data, **sources))
    shares_files = args.distances or args.kernels or (args.features and not args.test_features)
    if shares_files and len(repeated := test.ids.filter(test.ids.is_in(data.ids.implode()))):
        raise ValueError(
            f"The test rows share files with the others, and so need ids of their own; "
            f"both have {examples(repeated)}."
        )
    return test.X, test.ids
