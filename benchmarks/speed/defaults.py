"""Each task's default model: how its time grows with the rows, and what coverage adds."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import fusionkit as fk
from benchmarks import datasets
from benchmarks.speed.harness import race, report
from benchmarks.speed.scale import search_job
from benchmarks.speed.tasks import forecasts

Job = Callable[[], Any]


def _classes(n_rows: int, n_classes: int = 10, **settings: Any) -> Job:
    return partial(fk.ScoreFusion(**settings).fit, *datasets.generated(n_rows, 6, n_classes))


def _numbers(n_rows: int, **settings: Any) -> Job:
    return partial(fk.RegressionFusion(**settings).fit, *forecasts(n_rows, 6))


def _context(n_rows: int, **settings: Any) -> Job:
    """All views miss an interaction of two columns, which only an expert can learn."""
    (scores, y), random = forecasts(n_rows, 6), np.random.default_rng(1)
    table = pd.DataFrame(random.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    table["shop"] = random.choice(list("pqrstuvw"), n_rows)
    X, missed = fk.Views(scores, features={"context": table}), 2 * np.sin(table.a * table.b)
    return partial(fk.RegressionFusion(**settings).fit, X, y + missed.to_numpy())


def _votes(n_rows: int) -> Job:
    """Twelve judges, each of whom skips half of the rows, and no labels."""
    votes = datasets.generated(n_rows, 12, 5)[0].scores.argmax(axis=2).astype(float)
    votes[:, 1:][np.random.default_rng(1).random((n_rows, 11)) < 0.5] = np.nan
    return partial(fk.ScoreFusion().fit, fk.Views(votes, classes=list(range(5))))


def _time(n_rows: int, **settings: Any) -> Job:
    """Ten series, whose history grows longer."""
    (scores, y), (days, series) = forecasts(n_rows, 6), np.divmod(np.arange(n_rows), 10)
    X = fk.Views(scores, features={"context": pd.DataFrame({"series": series.astype(str)})})
    return partial(fk.RegressionFusion(**settings).fit, X, y, time=days)


def _quantiles(n_rows: int) -> Job:
    (points, y), levels = forecasts(n_rows, 6), [0.05, 0.25, 0.5, 0.75, 0.95]
    scores = points[:, :, None] + 2 * special.ndtri(levels)
    return partial(fk.QuantileFusion(levels=levels).fit, scores, y)


WITH_COVERAGE: dict[str, Callable[..., Job]] = {
    "ten classes": _classes,
    "two classes": partial(_classes, n_classes=2),
    "numbers": _numbers,
    "numbers with context": _context,
    "forecasts over time": _time,
}
JOBS = WITH_COVERAGE | {"votes": _votes, "quantiles": _quantiles, "search": search_job}


def growth(data: Path) -> None:
    for name, job in JOBS.items():
        small, large = race(job(3_000), job(30_000), rounds=1)
        note = f"{large.seconds / small.seconds:.1f} times as long; {_peak(large.work):.0f} MB"
        report(f"A fit of {name}, 30,000 rows; the peer has 3,000", large, small, note=note)


def coverage(data: Path) -> None:
    for name, job in WITH_COVERAGE.items():
        for n_rows in (1_000, 10_000):
            ours, plain = race(job(n_rows, coverage=0.9), job(n_rows), rounds=1)
            note = f"{ours.seconds / plain.seconds:.1f} times as long"
            report(f"`coverage=0.9`, {name}, {n_rows:,} rows, against none", ours, plain, note=note)


def _peak(work: Job) -> float:
    """The most megabytes that it holds at once. The process's peak would count earlier jobs."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6
