"""What a comparison needs to know of search."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.model.training import Training
from fusionkit.tasks.search.estimator import RankFusion, read_runs

_FEWEST_QUERIES = 10
"""With fewer, a few like gains can pass the t-test by luck."""


def read(runs: Any, qrels: Any, task: str | None, lower_is_better: Any = None) -> Training:
    training = read_runs(runs, qrels, lower_is_better)
    assert training.y is not None
    if (n_queries := count_queries(training.y)) < _FEWEST_QUERIES:
        raise ValueError(
            f"Comparing runs takes at least {_FEWEST_QUERIES} judged queries; the runs and the "
            f"qrels share {n_queries}."
        )
    return training


def check_cv(cv: Any) -> None:
    if not isinstance(cv, numbers.Integral):
        raise ValueError("For runs, cv must be a number of folds, which are made of whole queries.")


def count_queries(y: Labels) -> int:
    return int(y.units.max()) + 1


def fuser(strategy: Any, coverage: None, **options: Any) -> RankFusion:
    return RankFusion(strategy, **options)


def not_retrieved(y: Labels) -> dict[str, np.ndarray]:
    return {"scores": np.full((1, 1), -np.inf)}
