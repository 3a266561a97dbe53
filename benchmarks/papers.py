"""The two papers' protocols, on the suite's features or on the official Flower-17 distances."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, stats

import fusionkit as fk
from benchmarks import tables
from benchmarks.accuracy import mean_ap
from benchmarks.datasets import suite_views

COSTS = (0.1, 1.0, 10.0, 100.0, 1000.0)
N_SPLITS = 10
Parts = list[np.ndarray]
Results = dict[str, float]


def run(data: Path) -> None:
    for name, (X, y, official) in _datasets(data):
        sizes = np.bincount(y)
        # Flower-17 has 80 images a class: 40, 20 and 20. Scene-15 trains on 100 a class.
        n_train = 100 if name == "scene15" else sizes.min() // 2
        splits = official or [_split(y, seed, [n_train, n_train // 2]) for seed in range(3)]
        _show(f"{name}: mAP", [first_paper(X, y, *split) for split in splits], "SSLF")
        if name == "scene15":
            halves = [_split(y, seed, [n_train]) for seed in range(N_SPLITS)]
        else:
            halves = [_split(y, seed, [sizes.min() * 3 // 4]) for seed in range(N_SPLITS)]
        _show(f"{name}: accuracy", [second_paper(X, y, *half) for half in halves], "dominant set")


def first_paper(X: fk.Views, y: np.ndarray, train: Any, labeled: Any, test: Any) -> Results:
    """SVMs learn from the training rows. The validation rows choose C, and are then the labels."""
    rest, seen, truth = np.r_[labeled, test], y[labeled], y[test]

    def best_over_costs(make: Any, predict: str, views: fk.Views) -> np.ndarray:
        tried = [getattr(make(C).fit(views[train], y[train]), predict)(views[rest]) for C in COSTS]
        return max(tried, key=lambda scores: mean_ap(seen, scores[: len(seen)]))

    def svm(C: float) -> Any:
        return fk.create("learner", "svm", C=C)

    scores = np.stack([best_over_costs(svm, "predict", X.only([v])) for v in X.names], axis=1)
    averaged = best_over_costs(lambda C: fk.create("strategy", "kernel-sum", C=C), "fuse", X)
    results = {"kernel averaging": mean_ap(truth, averaged[len(seen) :])}
    scored = X[rest].replace(scores=scores)
    strategies = {
        "ALF": "average",
        "LRLF": "low-rank",
        "FWLF": "fixed-weight",
        "SSLF": "sslf",
        "SSLF over the average": fk.create("strategy", "sslf", weighter="uniform"),
        "SSLF as published (anchor 0)": fk.create(
            "strategy", "sslf", weighter="uniform", anchor=0, solver__tol=1e-4
        ),
        "auto": "auto",
    }
    for title, strategy in strategies.items():
        model = fk.ScoreFusion(strategy).fit(
            scored[: len(seen)], seen, unlabeled=scored[len(seen) :]
        )
        results[title] = mean_ap(truth, model.unlabeled_scores_)
    return results


def second_paper(X: fk.Views, y: np.ndarray, train: Any, test: Any) -> Results:
    """The mean rate of recognition over the classes, with C = 1000 and exponent 4."""
    truth, svm = y[test], fk.create("learner", "svm", C=1000.0)
    model = fk.FusionClassifier("average", svm).fit(X[train], y[train])
    scores = model.view_scores(X[test])
    weighter = fk.create("weighter", "dominant-set", exponent=4).fit(X[train], y[train])
    kernels = fk.create("strategy", "kernel-sum", weighter=weighter, C=1000.0).fit(
        X[train], y[train]
    )

    def rate(fused: np.ndarray) -> float:
        return 100 * float(
            np.mean([np.mean(fused[truth == c].argmax(1) == c) for c in np.unique(y)])
        )

    return {
        "best single": max(rate(view) for view in scores.swapaxes(0, 1)),
        "average": rate(scores.mean(axis=1)),
        "dominant set": rate(weighter.weights_ @ scores),
        "dominant set, on the kernels": rate(kernels.fuse(X[test])),
    }


def read_official(folder: Path) -> tuple[fk.Views, np.ndarray, list[Parts]]:
    """``datasplits.mat`` and ``distancematrices*.mat``. The images come in 17 equal runs."""
    distances = {
        name.removeprefix("D_"): (matrix + matrix.T) / 2
        for path in sorted(folder.glob("distancematrices*.mat"))
        for name, matrix in io.loadmat(path).items()
        if name.startswith("D_")
    }
    X, file = fk.Views(distances=distances), io.loadmat(folder / "datasplits.mat")
    splits = [
        [file[f"{part}{n}"].ravel().astype(int) - 1 for part in ("trn", "val", "tst")]
        for n in (1, 2, 3)
    ]
    return X, np.arange(len(X)) // (len(X) // 17), splits


def _datasets(data: Path) -> Iterator[tuple[str, tuple[fk.Views, np.ndarray, list[Parts]]]]:
    if (data / "datasplits.mat").exists():
        yield "Flower-17", read_official(data)
        return
    chi2 = fk.create("distance", "chi2")
    for name in ("flower17", "scene15"):
        views, y = suite_views(data, name)
        yield name, (fk.Views(distances={v: chi2.pairwise(M) for v, M in views.items()}), y, [])


def _split(y: np.ndarray, seed: int, sizes: list[int]) -> Parts:
    """So many rows of each class for each part, and the rest for a last one."""
    random = np.random.default_rng(seed)
    by_class = [
        np.split(random.permutation(np.flatnonzero(y == c)), np.cumsum(sizes)) for c in np.unique(y)
    ]
    return [np.concatenate(part) for part in zip(*by_class)]


def _show(title: str, runs: list[Results], proposed: str) -> None:
    tables.header(title, f"mean ± sd of {len(runs)} splits", f"splits that {proposed} wins")
    for method in runs[0]:
        values = [run[method] for run in runs]
        wins = "" if method == proposed else sum(run[proposed] > run[method] for run in runs)
        tables.row(method, f"{np.mean(values):.1f} ± {stats.tstd(values):.1f}", wins)
