"""Fuse four views of scikit-learn's digits, offline."""

from __future__ import annotations

import argparse

import fusionkit as fk
from fusionkit.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_report_option(parser)


def run(args: argparse.Namespace) -> None:
    import numpy as np
    from sklearn.datasets import load_digits
    from sklearn.model_selection import StratifiedKFold

    options.check_report(args)
    digits = load_digits()
    images = digits.images
    views = {
        "top half": images[:, :4].reshape(-1, 32),
        "bottom half": images[:, 4:].reshape(-1, 32),
        "row sums": images.sum(axis=2),
        "edges": np.abs(np.diff(images, axis=2)).sum(axis=1),
    }
    # Each third trains and the rest tests: with more labels, little is left to gain.
    thirds = StratifiedKFold(3, shuffle=True, random_state=0).split(images, digits.target)
    splits = [(third, rest) for rest, third in thirds]
    print(f"Fusing {len(views)} views of {len(images):,} handwritten digits.\n", flush=True)
    result = fk.compare(
        fk.Views(features=views), digits.target, ["auto", "sslf", "average"], cv=splits
    )
    print(result)
    if args.report:
        result.write_report(args.report, args.command_line)
