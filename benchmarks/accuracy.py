"""Accuracy on the suite: of the defaults against the peers, and of every method.

``reference.csv`` has the peers' ``dataset``, ``input``, ``method``, ``map`` and ``accuracy``.
``bssr1.npz`` holds ``labeled_scores``, ``labeled_y``, ``test_scores`` and ``test_y``.
"""

from __future__ import annotations

import csv
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics

import fusionkit as fk
from benchmarks import tables
from benchmarks.datasets import TASKS, Split, suite_names, suite_splits

Change = Callable[[Split], Split]


def mean_ap(y: np.ndarray, scores: np.ndarray) -> float:
    return 100 * float(
        np.mean([metrics.average_precision_score(y == c, scores[:, c]) for c in np.unique(y)])
    )


def measure(
    data: Path,
    name: str,
    task: str,
    strategy: Any = "auto",
    joint: bool = True,
    change: Change | None = None,
) -> np.ndarray:
    """mAP, accuracy and log loss, averaged over the splits."""
    results = []
    for split in suite_splits(data, name, task):
        X, y, test, truth = change(split) if change else split
        model: Any = (fk.FusionClassifier if X.scores is None else fk.ScoreFusion)(strategy)
        model.fit(X, y, unlabeled=test if joint else None)
        proba = model.unlabeled_proba_ if joint else model.predict_proba(test)
        loss = metrics.log_loss(truth, proba, labels=model.classes_)
        ranking = model.unlabeled_scores_ if joint else proba
        results.append(
            [mean_ap(truth, ranking), 100 * np.mean(proba.argmax(axis=1) == truth), loss]
        )
    return np.mean(results, axis=0)


def best_peers(data: Path, task: str, column: str) -> list[float]:
    """The best peer on each data set, and then the best of any one peer's means."""
    inputs = {task, "scores"} if task == "scores and features" else {task}
    by_method: dict[tuple[str, str], dict[str, float]] = {}
    with (data / "reference.csv").open() as file:
        for line in csv.DictReader(file):
            if line["input"] in inputs and not line["method"].startswith("proto-") and line[column]:
                method = by_method.setdefault((line["input"], line["method"]), {})
                method[line["dataset"]] = float(line[column])
    table = np.array(
        [[one.get(n, np.nan) for n in suite_names(data)] for one in by_method.values()]
    )
    return [*np.nanmax(table, axis=0), np.nanmax(table.mean(axis=1))]


def defaults(data: Path) -> None:
    names = suite_names(data)
    for task in TASKS:
        titles = ["mAP", "best peer", "accuracy", "best peer", "log loss"]
        tables.header(task, *titles, "plain mAP", "plain accuracy", "plain log loss")
        ours = [np.r_[measure(data, n, task), measure(data, n, task, joint=False)] for n in names]
        peers = zip(best_peers(data, task, "map"), best_peers(data, task, "accuracy"))
        for name, r, (ap, accuracy) in zip([*names, "**mean**"], [*ours, np.mean(ours, 0)], peers):
            tables.row(name, r[0], ap, r[1], accuracy, f"{r[2]:.3f}", r[3], r[4], f"{r[5]:.3f}")
    tables.header(
        "mean mAP", "as given", "with three noise views", "random labels", "random scores"
    )
    for task in TASKS:
        changes = (None, _with_noise, _with_random_labels)
        means = [np.mean([measure(data, n, task, change=c)[0] for n in names]) for c in changes]
        tables.row(task, *(f"{mean:.2f}" for mean in [*means, _chance(data, task)]))
    with np.load(data / "bssr1.npz") as file:
        model = fk.ScoreFusion(missing_values=-1).fit(file["labeled_scores"], file["labeled_y"])
        ap = metrics.average_precision_score(
            file["test_y"], model.predict_proba(file["test_scores"])[:, 1]
        )
    print(f"\nAverage precision on bssr1: {100 * ap:.2f}")


def methods(data: Path) -> None:
    """Each method with its defaults, on the scores and features, with the test rows unlabelled."""
    strategies = {name: name for name in _for_classes("strategy") if name != "weighted"}
    for weighter in _for_classes("weighter"):
        strategies[f"weighted, {weighter}"] = fk.create("strategy", "weighted", weighter=weighter)
    tables.header("method", "mean mAP", "seconds")
    for title, strategy in strategies.items():
        start = time.perf_counter()
        results = [measure(data, n, "scores and features", strategy)[0] for n in suite_names(data)]
        tables.row(title, np.mean(results), round(time.perf_counter() - start))


def _for_classes(kind: str) -> list[str]:
    return [name for name in fk.available(kind) if "classification" in fk.create(kind, name).tasks]


def _with_noise(split: Split) -> Split:
    X, y, test, truth = split
    both, random = X.join(test), np.random.default_rng(0)
    scores, features = both.scores, dict(both.features)
    if scores is not None:
        noise = random.dirichlet(np.ones(scores.shape[2]), (len(both), 3))
        scores = np.concatenate([scores, noise], axis=1)
    if features:
        features |= {f"noise {v}": random.normal(size=(len(both), 30)) for v in range(3)}
    noisy = fk.Views(scores, features)
    return noisy[: len(X)], y, noisy[len(X) :], truth


def _with_random_labels(split: Split) -> Split:
    X, y, test, truth = split
    random = np.random.default_rng(0)
    return X, random.permutation(y), test, random.permutation(truth)


def _chance(data: Path, task: str) -> float:
    """The mean mAP of random scores, which small classes put above their share."""
    random = np.random.default_rng(0)
    truths = (truth for n in suite_names(data) for *_, truth in suite_splits(data, n, task))
    return float(np.mean([mean_ap(t, random.random((len(t), t.max() + 1))) for t in truths]))
