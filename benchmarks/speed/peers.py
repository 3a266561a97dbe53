"""Whole jobs against deskit and scikit-learn. Both sides may use every core."""

from __future__ import annotations

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from deskit.des.knorau import KNORAU
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import fusionkit as fk
from benchmarks import datasets
from benchmarks.accuracy import mean_ap
from benchmarks.speed.harness import Side, race, report
from fusionkit.geometry import index

RULES = ["average", "product", "median", "vote", "borda"]
TEN = ["auto", "sslf", "weighted", "dempster-shafer", "stacking", *RULES]
warnings.filterwarnings("ignore", module="deskit")


def _for_deskit(X: fk.Views) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Its neighbours are by the features, or else by the scores side by side."""
    features = np.hstack(list(X.features.values()) or [X.scores.reshape(len(X), -1)])
    return features, dict(enumerate(X.scores.swapaxes(0, 1)))


def _quality(truth: np.ndarray, ours: Side, peer: Side) -> str:
    found = [np.asarray(side.result[1]) for side in (ours, peer)]
    right = [f"{100 * np.mean(proba.argmax(axis=1) == truth):.1f}" for proba in found]
    ranked = [f"{mean_ap(truth, proba):.1f}" for proba in found]
    return f"accuracy {' against '.join(right)}, mAP {' against '.join(ranked)}"


def _against_deskit(title: str, strategy: str, X: fk.Views, y: np.ndarray, latency: bool) -> Any:
    half = len(X) // 2
    train, test = X[:half], X[half:]
    (features, scores), new = _for_deskit(train), _for_deskit(test)

    def fusionkit() -> tuple[Any, np.ndarray]:
        model = fk.ScoreFusion(strategy).fit(train, y[:half])
        return model, model.predict_proba(test)

    def deskit() -> tuple[Any, np.ndarray]:
        model = KNORAU(task="classification", metric="prob_correct", mode="max", k=7, preset="fast")
        model.fit(features, y[:half], scores)
        return model, model.predict(*new)

    ours, peer = race(fusionkit, deskit)
    report(
        f"`{strategy}`, {title}: {half:,} + {half:,} rows",
        ours,
        peer,
        note=_quality(y[half:], ours, peer),
    )
    for size in (1, 1000) if latency else ():
        given = test[:size] if test.features else test.scores[:size]
        predict, theirs = ours.result[0].predict_proba, peer.result[0].predict
        pair = race(partial(predict, given), partial(theirs, *_for_deskit(test[:size])))
        report(f"… its `predict_proba` for {size:,}", *pair)
    return ours.result[0]


def auto_from_scores(data: Path) -> None:
    for n_rows in (100_000, 2_000):
        _against_deskit("6 views, 10 classes", "auto", *datasets.generated(n_rows), latency=True)
    views, y = datasets.fashion_views()
    scores = fk.Views(datasets.fashion_scores(views, y).scores)
    _against_deskit("Fashion-MNIST scores", "auto", scores, y[10_000:], latency=True)


def one_row(data: Path) -> None:
    """With features, both strategies search a graph for each view, and `auto` adds kernels."""
    for strategy in ("sslf", "auto"):
        X, y = datasets.generated(4_000, 3, 10, 16)
        _against_deskit("3 views with features", strategy, X, y, latency=True)


def sslf_on_fashion(data: Path) -> None:
    views, y = datasets.fashion_views()
    X = datasets.fashion_scores(views, y)
    model = _against_deskit("Fashion-MNIST", "sslf", X, y[10_000:], latency=True)
    points = model.strategy_.graph_.points_
    new = points.locate(X[-2_000:])
    (found,) = race(lambda: new.neighbors(6, points), rounds=1)
    index.LEAST_ROWS = len(X)
    (exact,) = race(lambda: new.neighbors(6, points), rounds=1)
    recall = np.mean([np.isin(a, b) for a, b in zip(exact.result.indices, found.result.indices)])
    report(
        "… neighbours of 2,000 rows; the peer is the exact search",
        found,
        exact,
        note=f"recall {recall:.1%}",
    )


def fusion_classifier(data: Path) -> None:
    for name in ("flower17", "handwritten", "ccv"):
        _against_stacking(name, *next(datasets.suite_splits(data, name, "end to end")))


def _against_stacking(
    name: str, X: fk.Views, y: np.ndarray, test: fk.Views, truth: np.ndarray
) -> None:
    ends = np.cumsum([M.shape[1] for M in X.features.values()]).tolist()
    columns = [
        make_column_transformer((StandardScaler(), slice(*s))) for s in zip([0, *ends], ends)
    ]
    svms = [make_pipeline(c, CalibratedClassifierCV(SVC(C=10), ensemble=False)) for c in columns]
    stack = StackingClassifier(
        list(zip(X.names, svms)), LogisticRegression(max_iter=1000), n_jobs=2
    )
    wide, wide_test = (np.hstack(list(rows.features.values())) for rows in (X, test))
    ours, peer = race(
        lambda: (None, fk.FusionClassifier().fit(X, y).predict_proba(test)),
        lambda: (None, stack.fit(wide, y).predict_proba(wide_test)),
        rounds=1,
    )
    report(f"`FusionClassifier`, {name}", ours, peer, note=_quality(truth, ours, peer))


def compare_ten(data: Path) -> None:
    """The peer is a comparison of its own for each strategy, with the same settings."""
    for task in datasets.TASKS:
        X, y, test, truth = next(datasets.suite_splits(data, "flower17", task))
        run = partial(fk.compare, X.join(test), np.r_[y, truth], leave_out=False)
        pair = race(partial(run, TEN), lambda run=run: [run(one) for one in TEN], rounds=1)  # type: ignore[misc]
        report(f"`compare`, ten strategies, flower17, {task}", *pair)


def contributions(data: Path) -> None:
    run = partial(fk.compare, *datasets.generated(2_400, 16))
    ours, without = race(run, partial(run, leave_out=False), rounds=2)
    note = f"{ours.seconds / without.seconds:.1f} times as long"
    report(
        "`compare`, 16 views, 2,400 rows; the peer skips contributions", ours, without, note=note
    )
