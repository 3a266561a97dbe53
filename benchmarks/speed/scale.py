"""Large inputs: growth in time and memory, and the stated extremes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fusionkit as fk
from benchmarks import datasets
from benchmarks.speed.harness import race, report
from benchmarks.speed.tasks import forecasts


def _fuse(strategy: Any, X: fk.Views, y: np.ndarray) -> float:
    """Learn from the first half, with the second unlabelled; the accuracy on that."""
    half = len(X) // 2
    model = fk.ScoreFusion(strategy).fit(X[:half], y[:half], unlabeled=X[half:])
    return float(np.mean(model.unlabeled_proba_.argmax(axis=1) == y[half:]))


def _growth(title: str, job: Callable[[int], Callable[[], Any]], data: Path) -> None:
    """``job`` makes the input for a number of rows, and returns the work to time."""
    (small,) = race(job(100_000), rounds=3)
    report(f"{title}, 100,000 rows", small)
    (large,) = race(job(1_000_000), rounds=1)
    note = f"{large.seconds / small.seconds:.1f} times as long"
    report(f"{title}, 1,000,000 rows", large, note=note)


def _classes(strategy: str, shape: tuple[int, int, int], n_rows: int) -> Callable[[], Any]:
    return partial(_fuse, strategy, *datasets.generated(n_rows, *shape))


def _gate(n_rows: int) -> Callable[[], Any]:
    """The context tells which of three views has been replaced by noise."""
    (X, y), random = datasets.generated(n_rows, 3), np.random.default_rng(0)
    context, scores = random.normal(size=(n_rows, 3)), X.scores.copy()
    scores[np.arange(n_rows), context.argmax(axis=1)] = random.dirichlet(np.ones(10), n_rows)
    strategy = fk.create("strategy", "weighted", weighter="gate")
    return partial(_fuse, strategy, fk.Views(scores, features={"context": context}), y)


def _regression(n_rows: int) -> Callable[[], Any]:
    (X, y), half = forecasts(n_rows), n_rows // 2
    return lambda: fk.RegressionFusion().fit(X[:half], y[:half]).predict(X[half:])


def search_job(n_rows: int) -> Callable[[], Any]:
    """A row is one of a query's 100 documents. Each of three runs lists its best 70."""
    random, docs = np.random.default_rng(0), np.array([f"d{number}" for number in range(100)])
    is_relevant = random.random((n_rows // len(docs), len(docs))) < 0.1
    qrels = {f"q{q}": dict.fromkeys(docs[row].tolist(), 1) for q, row in enumerate(is_relevant)}
    runs: dict[str, Any] = {}
    for noise in (0.5, 1, 2):
        scores = is_relevant + noise * random.normal(size=is_relevant.shape)
        runs[f"noise {noise}"] = {
            query: dict(zip(docs[best].tolist(), row[best].tolist()))
            for query, row, best in zip(qrels, scores, np.argsort(-scores)[:, :70])
        }
    return lambda: fk.RankFusion().fit(runs, qrels).fuse(runs)


auto_growth = partial(_growth, "`auto`", partial(_classes, "auto", (6, 10, 0)))
sslf_growth = partial(_growth, "`sslf`", partial(_classes, "sslf", (3, 10, 16)))
gate_growth = partial(_growth, "The gate with context", _gate)
regression_growth = partial(_growth, "`RegressionFusion`", _regression)
search_growth = partial(_growth, "`RankFusion`", search_job)


def graph(data: Path) -> None:
    """The six nearest of every row, with the building and tuning of the index."""
    X, checked = datasets.generated(1_000_000, 3, 10, 16)[0], np.arange(0, 1_000_000, 5_000)
    (ours,) = race(lambda: fk.Points.of(X).neighbors(6), rounds=1)
    points = fk.Points.of(X)
    exact = [np.argpartition(points[[row]].distances(points)[0], 6)[:7] for row in checked]
    recall = np.mean([np.isin(a, b) for a, b in zip(ours.result.indices[checked], exact)])
    report("The neighbours of 1,000,000 rows", ours, note=f"recall {recall:.1%}")


def all_of_fashion(data: Path) -> None:
    views, y = datasets.fashion_views()
    X = fk.Views(features=views)
    (ours,) = race(lambda: fk.FusionClassifier().fit(X, y), rounds=1)
    accuracy = fk.FusionClassifier().fit(X[:60_000], y[:60_000]).score(X[60_000:], y[60_000:])
    note = f"accuracy {100 * accuracy:.1f} on the official split"
    report("`FusionClassifier`, all 70,000 Fashion-MNIST rows", ours, note=note)
    (ours,) = race(lambda: fk.create("weighter", "dominant-set").fit(X, y), rounds=1)
    report("`dominant-set`, the same rows", ours)


def limits(data: Path) -> None:
    for title, strategy, shape in (
        ("a batch of 5,000 rows, 3 classes", "low-rank", (10_000, 6, 3)),
        ("1,000 classes, 60 views, 3,000 + 3,000 rows", "auto", (6_000, 60, 1_000)),
    ):
        X, y = datasets.generated(*shape)
        (ours,) = race(partial(_fuse, strategy, X, y), rounds=1)
        note = f"accuracy {100 * ours.result:.1f}; `average` {100 * _fuse('average', X, y):.1f}"
        report(f"`{strategy}`, {title}", ours, note=note)
