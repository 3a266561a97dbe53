"""Regression and search, each against its own peers."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from deskit.des.dewsu import DEWSU
from sklearn.linear_model import RidgeCV

import fusionkit as fk
from benchmarks.speed.harness import race, report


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
