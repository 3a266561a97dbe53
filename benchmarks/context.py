"""Accuracy and time where real context decides which view is right.

``context/`` is laid out like ``classes/``, with each row's ``category`` and ``numbers``.
``reference-fresh.csv`` has the plain average's log loss.
"""

from __future__ import annotations

import csv
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import fusionkit as fk
from benchmarks import ensembles, tables
from benchmarks.ensembles import Case

_FLOOR = 1e-6
"""The reference figures floor probabilities here."""


def cases(path: Path, labels: str) -> Iterator[Case]:
    for case in ensembles.cases(path, labels):
        categories = pd.DataFrame(case.file["category"]).add_prefix("category ")
        table = categories.join(pd.DataFrame(case.file["numbers"]).add_prefix("number "))
        X = fk.Views(case.file["scores"], {"context": table})
        yield attrs.evolve(case, X=X[case.is_train], test=X[case.is_test])


def fused(case: Case, strategy: Any = "auto") -> np.ndarray:
    groups = case.file["groups"][case.is_train] if "groups" in case.file else None
    return fk.ScoreFusion(strategy).fit(case.X, case.y, groups=groups).predict_proba(case.test)


def boosted(case: Case) -> np.ndarray:
    """The mean of five LightGBM stackers, each stopped early on its own fold."""
    import lightgbm

    scores = case.file["scores"]
    codes = [np.unique(column, return_inverse=True)[1] for column in case.file["category"].T]
    matrix = np.column_stack([*codes, case.file["numbers"], scores.reshape(len(scores), -1)])
    train, found = matrix[case.is_train], np.zeros((len(case.truth), case.file["y"].max() + 1))
    for fit, stop in StratifiedKFold(5, shuffle=True, random_state=0).split(train, case.y):
        model = lightgbm.LGBMClassifier(n_estimators=1000, n_jobs=1, verbose=-1).fit(
            train[fit],
            case.y[fit],
            eval_set=[(train[stop], case.y[stop])],
            categorical_feature=list(range(len(codes))),
            callbacks=[lightgbm.early_stopping(20, verbose=False)],
        )
        found[:, model.classes_] += np.divide(model.predict_proba(matrix[case.is_test]), 5)
    return found


def measure(method: Callable[[Case], np.ndarray], case: Case) -> tuple[float, float]:
    """The log loss, and the processor's seconds to fit and predict."""
    start = time.process_time()
    right = method(case)[np.arange(len(case.truth)), case.truth]
    return float(-np.log(right.clip(_FLOOR)).mean()), time.process_time() - start


def average_losses(data: Path, labels: str) -> dict[str, float]:
    with (data / "reference-fresh.csv").open() as file:
        lines = list(csv.reader(file))
    wanted = ["context", labels, "average"]
    return {line[1]: float(line[-1]) for line in lines if [line[0], *line[2:4]] == wanted}


@threadpool_limits.wrap(limits=1)
def run(data: Path) -> None:
    paths = ensembles.paths(data, "context")
    for path in paths:  # Imports and compilation are not timed.
        fused(next(cases(path, "few")))
    for labels in ensembles.LABELS:
        tables.header(f"log loss over the average's, {labels} labels", "auto", "LightGBM", "speed")
        rows, average = [], average_losses(data, labels)
        for path in paths:
            found = [[measure(m, case) for m in (fused, boosted)] for case in cases(path, labels)]
            losses, seconds = np.mean(found, axis=0).T
            rows.append([*losses / average[path.stem], seconds[1] / seconds[0]])
            tables.row(path.stem, *(f"{figure:.3f}" for figure in rows[-1]))
        tables.row("**geometric mean**", *(f"{figure:.3f}" for figure in stats.gmean(rows)))
