"""The command line, and the cost of a first call."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import fusionkit as fk
from benchmarks import datasets
from benchmarks.speed.harness import duration, race, report
from benchmarks.speed.tasks import forecasts


def _python(*arguments: object, **environment: str) -> None:
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)


_fusionkit = partial(_python, "-m", "fusionkit")


def first_call(data: Path) -> None:
    """The demo touches the most compiled code. An empty cache is what a fresh install has."""

    def cold() -> None:
        with tempfile.TemporaryDirectory() as empty:
            _fusionkit("demo", NUMBA_CACHE_DIR=empty)

    first, warm = race(cold, partial(_fusionkit, "demo"), rounds=3)
    note = f"{duration(first.seconds - warm.seconds)} more"
    report("`fusionkit demo`, first call; the peer is a warm one", first, warm, note=note)
    pair = race(partial(_fusionkit, "plugins"), partial(_python, "-c", "import sklearn"))
    report("`fusionkit plugins`, against importing scikit-learn", *pair)


def _time_wide_file(folder: Path) -> None:
    """Few rows of many features, where the cost of each column shows."""
    values, path = np.random.default_rng(0).normal(size=(40, 8_000)).round(3), folder / "wide.csv"
    pl.DataFrame(values).with_columns(label=np.arange(len(values)) % 2).write_csv(path)
    ours = partial(fk.read_dataset, features=[path], target="label")
    report("Reading 8,000 features, against pandas", *race(ours, partial(pd.read_csv, path)))


def commands(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        _time_wide_file(Path(folder))
    for n_rows in (1_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            _time_commands(Path(folder), n_rows)


def _time_commands(folder: Path, n_rows: int) -> None:
    """Six files of two-class scores, each in an order of its own. Half the rows have labels."""
    (X, y), random = datasets.generated(n_rows, 6, 2), np.random.default_rng(0)
    ids = "row-" + pl.Series(np.arange(n_rows)).cast(pl.String)
    files = [folder / f"model_{letter}.csv" for letter in "abcdef"]
    for view, path in enumerate(files):
        table = pl.DataFrame({"id": ids, "score": X.scores[:, view, 1]})
        table[random.permutation(n_rows)].write_csv(path)
    labels, output, model = folder / "labels.csv", folder / "fused.csv", folder / "model.fusion"
    pl.DataFrame({"id": ids, "label": y})[::2].write_csv(labels)
    (fuse,) = race(
        partial(_fusionkit, "fuse", *files, "--labels", labels, "-o", output, "--save", model),
        rounds=1,
    )
    fitted = fk.load(model)

    def read_and_write() -> None:
        rows = fk.read_dataset(files, labels=labels)
        fk.write_predictions(output, fitted, probabilities, rows.ids.filter(~rows.is_labeled))

    probabilities = random.dirichlet([1, 1], n_rows // 2)
    (plumbing,) = race(read_and_write, rounds=1)
    note = f"{plumbing.seconds / fuse.seconds:.0%} on reading, joining and writing"
    report(f"`fusionkit fuse`, {n_rows:,} rows in six files", fuse, note=note)
    for command in (["apply", model, "-o", output], ["compare", "--labels", labels]):
        (ours,) = race(partial(_fusionkit, *command[:-2], *files, *command[-2:]), rounds=1)
        report(f"`fusionkit {command[0]}`, the same files", ours)


def regression_commands(data: Path) -> None:
    """One file with six columns of forecasts. Half the rows have a true value."""
    for n_rows in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            names = "forecasts.csv", "labels.csv", "fused.csv", "model.fusion"
            scores, labels, output, model = (Path(folder) / name for name in names)
            (X, y), ids = forecasts(n_rows, 6), np.arange(n_rows)
            pl.DataFrame({"id": ids} | dict(zip("abcdef", X.T))).write_csv(scores)
            pl.DataFrame({"id": ids, "value": y})[::2].write_csv(labels)
            fuse = "fuse", scores, "--labels", labels, "--save", model
            for command in (fuse, ("apply", model, scores)):
                (ours,) = race(partial(_fusionkit, *command, "-o", output), rounds=1)
                report(f"`fusionkit {command[0]}`, {n_rows:,} rows of six forecasts", ours)
