"""Large inputs: growth in time and memory, and the stated extremes."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fusionkit as fk
from benchmarks import datasets
from benchmarks.speed.harness import race, report


def _fuse(strategy: Any, X: fk.Views, y: np.ndarray) -> float:
    """Learn from the first half, with the second unlabelled; the accuracy on that."""
    half = len(X) // 2
    model = fk.ScoreFusion(strategy).fit(X[:half], y[:half], unlabeled=X[half:])
    return float(np.mean(model.unlabeled_proba_.argmax(axis=1) == y[half:]))


def _growth(strategy: str, shape: tuple[int, int, int], data: Path) -> None:
    seconds = []
    for n_rows, rounds in ((100_000, 5), (1_000_000, 1)):
        X, y = datasets.generated(n_rows, *shape)
        (ours,) = race(partial(_fuse, strategy, X, y), rounds=rounds)
        seconds.append(ours.seconds)
        size = (X.scores.nbytes + sum(M.nbytes for M in X.features.values())) / 1e9
        note = f"{seconds[-1] / seconds[0]:.1f} times as long; input {size:.2f} GB"
        report(f"`{strategy}`, {n_rows:,} rows", ours, note=note * (len(seconds) > 1))


auto_growth = partial(_growth, "auto", (6, 10, 0))
sslf_growth = partial(_growth, "sslf", (3, 10, 16))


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
