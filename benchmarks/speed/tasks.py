"""Real ensembles and regression, each against the linear stack that a practitioner would try."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
from deskit.des.dewsu import DEWSU
from scipy import stats
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from threadpoolctl import threadpool_limits

import fusionkit as fk
from benchmarks import ensembles as real
from benchmarks import tables
from benchmarks.speed.harness import race, report


def ensembles(data: Path) -> None:
    ratios = [_ensemble(path) for path in real.paths(data, "classes")]
    tables.row("… the geometric mean", "", "", "", "", f"{stats.gmean(ratios):.3g}×", "")


def _ensemble(path: Path) -> float:
    case = next(iter(real.cases(path, "all")))

    def logs(X: fk.Views) -> np.ndarray:
        scores = X.scores.astype(float)
        if scores.min() < 0 or scores.max() > 1:
            return scores.reshape(len(X), -1)
        others = np.log((1 - scores).clip(1e-6)) if scores.ndim == 2 else 0
        return (np.log(scores.clip(1e-6)) - others).reshape(len(X), -1)

    def logistic() -> np.ndarray:
        model = LogisticRegressionCV(Cs=7, cv=5, scoring="neg_log_loss", max_iter=1_000)
        # It is up to ten times slower on several BLAS threads.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            return model.fit(logs(case.X), case.y).predict_proba(logs(case.test))

    ours, peer = race(
        lambda: fk.ScoreFusion().fit(case.X, case.y).predict_proba(case.test), logistic, rounds=3
    )
    report(f"`auto` on {path.stem}; the peer is `LogisticRegressionCV`", ours, peer)
    return peer.seconds / ours.seconds


def forecasts(n_rows: int, n_views: int = 20) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    y = rng.normal(50, 10, n_rows)
    return y[:, None] + rng.normal(size=(n_rows, n_views)) * np.linspace(1, 4, n_views), y


def regression(data: Path) -> None:
    for n_rows in (2_000, 100_000, 1_000_000):
        _regression(*forecasts(n_rows))


def _regression(X: np.ndarray, y: np.ndarray) -> None:
    half = len(y) // 2
    train, labels, test = X[:half], y[:half], X[half:]

    def deskit() -> np.ndarray:
        model = DEWSU(task="regression", metric="mae", mode="min", preset="fast")
        model.fit(train, labels, dict(enumerate(train.T)))
        return model.predict(test, dict(enumerate(test.T)))

    ours, ridge = race(
        lambda: fk.RegressionFusion().fit(train, labels).predict(test),
        lambda: RidgeCV().fit(train, labels).predict(test),
    )
    title = f"`RegressionFusion`, 20 views, {half:,} + {half:,} rows"
    report(f"{title}; the peer is `RidgeCV`", ours, ridge)
    report("… the peer is deskit's DEWS-U", ours, *race(deskit, rounds=1))
